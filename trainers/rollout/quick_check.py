"""The part of `agentgym check` that `train` and `eval` run first. It resets, and never steps."""

import hashlib
import numbers
import pickle
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

Env = gym.Env[Any, Any]

_SEQUENCE = 30  # resets, which are too many to be alike by chance
_TRIES = 6  # tasks or seeds that must all start alike
# By the birthday problem, these find a pool of up to about 10,000 tasks, if resets are quick.
_SAMPLED, _RECURRENCES, _SAMPLING_SECONDS = 300, 3, 0.5
_DEPTH, _ITEMS = 3, 100  # of the attributes that are compared

NOT_FIXED = (
    "The same task id and seed gave different {what}, so results cannot be repeated and the rollouts of a "
    "group differ in their task. Call super().reset(seed=seed), and draw from self.np_random alone."
)
_IDS_IGNORED = (
    "Every id in task_ids gives the same task, so an evaluation would play one task over and over. "
    'In reset, start the task that options["task_id"] names. Or remove task_ids, and tasks will be seeds.'
)
_SAME_SEQUENCE = (
    "Every new instance goes through the same sequence of tasks, whatever the seed. Many run at once, so "
    "an evaluation would play the first few tasks over and over. In reset, call super().reset(seed=seed) and "
    "draw the task from self.np_random, not from a counter or a generator that __init__ seeds."
)
FEW_TASKS = (
    "The seed seems to pick among few tasks, and only the seeds differ between splits, so test tasks are "
    "also trained on. To hold some out, have a `split` parameter choose the tasks."
)
SPLIT_IGNORED = (
    "The environment is given a split, but has the same tasks as with the train split, so these tasks are "
    "also trained on. Pass `split` on to whatever chooses the tasks."
)
_ONE_TASK = (
    "Every seed seems to give the same task, so the held-out tasks are the training task. If they are "
    "meant to differ, call super().reset(seed=seed) and draw the task from self.np_random."
)


class Finding(NamedTuple):
    """Something that a check found, and what to change."""

    text: str
    fault: bool = True  # if False, it is a note
    spoils_scores: bool = False  # an evaluation must not go on


class Start(NamedTuple):
    """How an episode begins."""

    seen: str  # a hash of the observation
    hidden: dict[str, str]  # the environment's attributes, which may hold a secret such as a word to guess


class WatchedOptions(dict[str, Any]):
    """The options of a reset, which note whether anything in them was looked at."""

    read = False

    def __getattribute__(self, name: str) -> Any:
        if name != "read":
            self.read = True
        return super().__getattribute__(name)

    def __getitem__(self, key: str) -> Any:
        self.read = True
        return super().__getitem__(key)

    def __iter__(self) -> Iterator[str]:
        self.read = True
        return super().__iter__()


def quick_findings(
    env: Env, seeds_are_tasks: bool, splits_are_seeds: bool, make_another: Callable[[], Env]
) -> list[Finding]:
    """What resets show. A reset of the wrong shape raises.

    Args:
        env: The environment, with its contract.
        seeds_are_tasks: Whether it lists no tasks of its own.
        splits_are_seeds: Whether it also takes no split, or ignores it.
        make_another: Makes a new instance.
    """
    ids = env.get_wrapper_attr("task_ids")
    if not ids:
        return []  # choosing tasks says so
    findings = []
    if len(set(ids)) < len(ids):
        findings.append(Finding("task_ids lists an id twice. Give each task an id of its own."))
    options = WatchedOptions(task_id=ids[0])
    with keeping_global_random_state():
        first = start_of(env, options)  # it may import something that draws numbers
        before = fresh_random_states()
        again = start_of(env, {"task_id": ids[0]})
        findings += global_state_findings(before)
        if first.seen != again.seen:
            if _new_instances_play_alike(make_another, ids):
                return [*findings, Finding(_SAME_SEQUENCE, spoils_scores=True)]
            return [*findings, Finding(NOT_FIXED.format(what="first observations"))]
        steady = [name for name, value in first.hidden.items() if again.hidden.get(name) == value]

        def looks_different(other: Start) -> bool:
            return other.seen != first.seen

        def differs(other: Start) -> bool:
            return looks_different(other) or any(other.hidden.get(key) != first.hidden[key] for key in steady)

        spread = ids[1:][:: max(1, len(ids) // _TRIES)]
        other_tasks = (start_of(env, {"task_id": task_id}) for task_id in spread)
        other_seeds = (start_of(env, {"task_id": ids[0]}, seed) for seed in range(1, _TRIES))
        if seeds_are_tasks:
            if not any(map(differs, other_tasks)):
                findings.append(Finding(_ONE_TASK, fault=False))
            elif splits_are_seeds and _starts_recur(env, ids, steady):
                findings.append(Finding(FEW_TASKS, fault=False))
        elif spread and not options.read:
            if not any(map(looks_different, other_tasks)):
                findings.append(Finding(_IDS_IGNORED, spoils_scores=any(map(differs, other_seeds))))
        elif spread and not any(map(looks_different, other_tasks)) and any(map(looks_different, other_seeds)):
            # The id may choose a secret, but hardly where the seed chooses what is shown.
            findings.append(Finding(_IDS_IGNORED.replace("gives", "seems to give")))
    return findings


def have_same_tasks(env: Env, other: Env) -> bool:
    """Whether both list the same ids, and the first few, which are not all alike, start the same in both."""
    ids = env.get_wrapper_attr("task_ids")
    if ids != other.get_wrapper_attr("task_ids"):
        return False
    starts = set()
    with keeping_global_random_state():
        for task_id in ids[:_TRIES]:
            seen = start_of(env, {"task_id": task_id}).seen
            if start_of(other, {"task_id": task_id}).seen != seen:
                return False
            starts.add(seen)
    return len(starts) > 1


def _starts_recur(env: Env, ids: Sequence[str], attributes: list[str]) -> bool:
    """Whether different seeds keep giving the same start, as they do if they pick rows of a data set."""
    starts, deadline = set(), time.monotonic() + _SAMPLING_SECONDS
    for count, task_id in enumerate(ids[:_SAMPLED], start=1):
        start = start_of(env, {"task_id": task_id})
        starts.add((start.seen, *map(start.hidden.get, attributes)))
        if count - len(starts) >= _RECURRENCES:
            return True
        if time.monotonic() > deadline:
            break
    return False


def _new_instances_play_alike(make: Callable[[], Env], ids: Sequence[str]) -> bool:
    """Whether two new instances go through one sequence of tasks, whatever they are asked for."""
    starts = set()
    with closing(make()) as first, closing(make()) as second:
        for seed in range(_SEQUENCE):
            seen = start_of(first, {"task_id": ids[0]}, seed).seen
            if start_of(second, {"task_id": ids[-1]}, _SEQUENCE + seed).seen != seen:
                return False
            starts.add(seen)
    return len(starts) > 1


def start_of(env: Env, options: dict[str, Any], seed: int = 0) -> Start:
    observation, _ = env.reset(seed=seed, options=options)
    attributes = {name: value for name, value in vars(env.unwrapped).items() if "np_random" not in name}
    return Start(digest(observation), {name: _describe(value) for name, value in attributes.items()})


def digest(value: Any) -> str:
    """A hash of an observation, with its pixels and sound."""
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, tuple | list):
        value = " ".join(map(digest, value))
    data = value.tobytes() if hasattr(value, "tobytes") else _describe(value).encode(errors="replace")
    return hashlib.blake2b(data, digest_size=8).hexdigest()


@contextmanager
def keeping_global_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def fresh_random_states() -> dict[str, bytes]:
    """Move the global generators to states that no seeding in an environment leads to, and return those."""
    random.seed()
    np.random.seed()
    return _random_states()


def global_state_findings(before: dict[str, bytes]) -> list[Finding]:
    return [
        Finding(
            f"The environment uses the global state of `{name}`, which episodes that run side by side share. "
            "Call super().reset(seed=seed), and draw from self.np_random."
        )
        for name, state in _random_states().items()
        if state != before[name]
    ]


def _random_states() -> dict[str, bytes]:
    return {"random": pickle.dumps(random.getstate()), "numpy.random": pickle.dumps(np.random.get_state())}


def _describe(value: Any, depth: int = _DEPTH) -> str:
    """The plain data in a value, as far as it is small. Connections, generators and the like give nothing."""
    if isinstance(value, str | bytes | numbers.Number | np.generic | np.ndarray):
        return str(value)
    if not depth or isinstance(value, gym.Space | random.Random) or callable(value):
        return ""
    value = value if isinstance(value, dict | list | tuple | set) else getattr(value, "__dict__", ())
    if len(value) > _ITEMS:
        return f"{len(value)} items"
    items = list(value.items() if isinstance(value, dict) else value)
    return ",".join(_describe(item, depth if isinstance(value, dict) else depth - 1) for item in items)
