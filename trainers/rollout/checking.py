"""Testing an environment against the contract, by playing it."""

import copy
import itertools
import random
import re
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from agentgym.errors import InputError
from trainers.common.errors import EXPECTED_ERRORS, ContractError
from trainers.config.naming import named_settings
from trainers.rollout.contract import STEP_CAP, SUCCESS_RULE, Contract, takes_numbers
from trainers.rollout.environments import Role, data_notes, make_env, with_split
from trainers.rollout.quick_check import (
    FEW_TASKS,
    NOT_FIXED,
    SPLIT_IGNORED,
    Finding,
    Start,
    digest,
    fresh_random_states,
    global_state_findings,
    keeping_global_random_state,
    start_of,
)

Env = gym.Env[Any, Any]

_TASKS, _COMPARED_STEPS, _COMPARED_TASKS = 8, 30, 200
_SECONDS = 10.0  # after which a check of a slow environment settles for what it has seen
_GUESSES = ("5", "50", "1", "yes", "a", "look", "20", "0", "500")  # for an environment that offers no actions
_ODD_ACTIONS = (
    *("", " ", "no such action", "-1", "3.5", "9" * 30, "{", "[]", "null", "'\"\\", "a\nb", "a; b"),
    *("%s {0}", "<answer></answer>", "é中🙂", "\0", "word " * 2000),
)
_LABEL = r"(answer|solution|reference|gold|secret|hint|correct|expected|debug)\w*( \w+)?\W?\s*(is|[:=])\W*"


@dataclass
class CheckReport:
    """The result of `check_env`.

    Attributes:
        results: For each check that was run, what it found. An empty list is a pass.
        skipped: The checks that an earlier fault made pointless.
    """

    results: dict[str, list[Finding]] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        """Each way in which the environment breaks the contract, with what to change."""
        return [found.text for findings in self.results.values() for found in findings if found.fault]

    @property
    def notes(self) -> list[str]:
        """What is allowed, but good to know."""
        return [found.text for findings in self.results.values() for found in findings if not found.fault]

    @property
    def ok(self) -> bool:
        """Whether the environment keeps the contract."""
        return not self.faults

    def __bool__(self) -> bool:
        return self.ok


def check_env(env: str | Callable[..., Env], env_args: Mapping[str, Any] | None = None) -> CheckReport:
    """Test an environment against the contract. It plays some dozens of episodes, with odd actions too.

    Args:
        env: A registered id, or a class or function that makes the environment: itself, `module:name`
            or `path/to/file.py:name`.
        env_args: The environment's arguments.

    Raises:
        InputError: There is no such environment, or it refuses the arguments.
    """
    named = named_settings({"env": env, "env_args": dict(env_args or {})})
    report, playable = CheckReport(), True
    with ExitStack() as stack, keeping_global_random_state(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "An episode had not ended|.* has no test split")  # see the findings
        checker = _Checker(named["env"], named["env_args"], stack)
        for name, check in checker.checks().items():
            if not playable or (check == checker.instances and not checker.repeatable):
                report.skipped.append(name)
                continue
            try:
                report.results[name] = list(check())
            except Exception as error:
                refused = isinstance(error, EXPECTED_ERRORS) and not isinstance(error, ContractError)
                if refused and not checker.made:
                    raise
                report.results[name] = [Finding(_explain(error))]
                playable = check not in (checker.resets, checker.steps)
    return report


@dataclass
class _Played:
    task_id: str
    actions: list[Any] = field(default_factory=list)
    events: list[Any] = field(default_factory=list)  # all that the environment gave, to compare
    info: dict[str, Any] = field(default_factory=dict)  # the last
    ended: bool = False


class _Checker:
    def __init__(self, name: str, args: dict[str, Any], stack: ExitStack) -> None:
        self._name, self._args, self._stack = name, args, stack
        self.made = False
        self._ids: list[str] = []
        self._episodes: list[_Played] = []  # each on a new instance; the later checks play them again
        self.repeatable = True
        self._env: Env

    def checks(self) -> dict[str, Callable[[], Iterable[Finding]]]:
        return {
            "reset and tasks": self.resets,
            "step": self.steps,
            "odd actions": self.odd_actions,
            "episodes end": self.endings,
            "random state": self.random_state,
            "repeatable": self.repeats,
            "instances are apart": self.instances,
            "on another thread": self.threads,
            "splits": self.splits,
            "expert": self.expert,
            "reference": self.reference,
            "copies": self.copies,
        }

    def resets(self) -> Iterator[Finding]:
        env = self._env = self._stack.enter_context(closing(self._make()))
        self.made = True
        if not env.has_wrapper_attr("task_ids") or not (ids := env.get_wrapper_attr("task_ids")):
            raise ContractError("task_ids lists no tasks. List them, or remove it and tasks will be seeds.")
        self._ids = list(ids[:: max(1, len(ids) // _TASKS)][:_TASKS])
        if takes_numbers(env.action_space):
            yield Finding(f"Actions must be text, but action_space is {env.action_space}.")
        yield from (Finding(note, fault=False) for note in data_notes(env))
        if isinstance(env, Contract):
            for found in env.quick_findings():  # but for those of which later checks see more
                if found.text not in (FEW_TASKS, SPLIT_IGNORED) and "global state" not in found.text:
                    yield found
        _play(env, ids[0], [])

    def steps(self) -> Iterator[Finding]:
        for task_id in _while_quick(self._ids):
            with closing(self._make()) as env:
                try:
                    self._episodes.append(_play(env, task_id, _ordinary_actions(env, task_id)))
                except _StepRaised:  # `odd_actions` reports it
                    self._episodes.append(_play(env, task_id, []))
        if any(episode.info.get("success_inferred") for episode in self._episodes):
            yield Finding(SUCCESS_RULE, fault=False)

    def odd_actions(self) -> Iterator[Finding]:
        failures, wins = [], []
        for action, task_id in zip((*_ODD_ACTIONS, *_GUESSES), itertools.cycle(self._ids)):
            try:
                wins.append(_play(self._env, task_id, [action]).info["success"])
            except _StepRaised as error:
                failures.append(error)
        try:
            for task_id in _while_quick(self._ids):
                _play(self._env, task_id, _ordinary_actions(self._env, task_id))
        except _StepRaised as error:
            failures.append(error)
        if failures:
            yield Finding(_explain(failures[0]))
        elif all(wins):
            yield Finding("Any action at all is a success, even an empty one.", fault=False)

    def endings(self) -> Iterator[Finding]:
        env = self._env
        limit = env.get_wrapper_attr("max_steps") if env.has_wrapper_attr("max_steps") else None
        if isinstance(limit, int) and limit >= STEP_CAP:
            return
        for actions in (itertools.repeat("no such action"), _exploring_actions(env, self._ids[0])):
            try:
                episode = _play(env, self._ids[0], _while_quick(actions), STEP_CAP)
            except _StepRaised:
                continue
            if len(episode.actions) == STEP_CAP:
                yield Finding(
                    f"An episode had not ended after {STEP_CAP} steps of actions such as "
                    f"{episode.actions[0]!r}. Count every step, valid or not, and return truncated=True at a "
                    "limit. Or give --env-arg max_steps=N."
                )
                return
            if not episode.ended and not limit:
                yield Finding(f"An episode had not ended after {len(episode.actions)} slow steps.", False)
                return

    def random_state(self) -> Iterator[Finding]:
        before = fresh_random_states()
        for episode in self._episodes:
            _play(self._env, episode.task_id, episode.actions)
        yield from global_state_findings(before)

    def repeats(self) -> Iterator[Finding]:
        self.repeatable = False
        for episode in self._episodes:
            with closing(self._make()) as env:
                if not _repeats(env, episode):
                    shared = " State in a class or a module also outlives an instance: keep it on self."
                    yield Finding(NOT_FIXED.format(what="episodes for the same actions") + shared)
                    return
        if not all(_repeats(self._env, episode) for episode in self._episodes * 2):
            yield Finding(
                "An episode goes differently after other episodes than on a new instance. "
                "Have reset set up all the state that step changes."
            )
            return
        self.repeatable = True

    def instances(self) -> Iterator[Finding]:
        if self._env.metadata.get("holds_sessions"):
            yield Finding("Two episodes were not played at once, as a server may have one session.", False)
            return
        with closing(self._make()) as first, closing(self._make()) as second:
            if first.unwrapped is second.unwrapped:
                yield Finding("The factory returns the same object each time. Have it make a new one.")
                return
            for pair in itertools.pairwise([*self._episodes, self._episodes[0]]):
                again = [_Played(episode.task_id) for episode in pair]
                turns = map(_playing, (first, second), again, (episode.actions for episode in pair))
                list(itertools.zip_longest(*turns))
                if [episode.events for episode in again] != [episode.events for episode in pair]:
                    yield Finding(
                        "Two instances that take turns disturb each other, and many are played at once. Keep "
                        "state on self, not in the class, a module, a default argument or a shared file."
                    )
                    return

    def threads(self) -> Iterator[Finding]:
        if self._env.metadata.get("instant") or not isinstance(self._env, Contract):
            return
        with closing(self._make(own_thread=True)) as env:
            same = [_repeats(env, episode) for episode in self._episodes]
        if self.repeatable and not all(same):
            yield Finding(
                "An episode goes differently on a thread of its own than on the main thread. Open what it "
                'needs in __init__ or reset, or set metadata["instant"] = True to keep it on the main thread.'
            )

    def splits(self) -> Iterator[Finding]:
        if "split" in self._args:
            return
        try:
            names = {with_split(self._name, self._args, role).get("split") for role in ("train", "test")}
        except InputError:  # it has only held-out tasks
            return
        if len(names) == 1:
            advice = "To hold some out, give the environment a `split` parameter."
            yield Finding(f"Training and evaluation play the same tasks. {advice}", fault=False)
            return
        with closing(self._make("train")) as train, closing(self._make("test")) as test:
            test_ids = list(test.get_wrapper_attr("task_ids")[:_COMPARED_TASKS])
            # Those with a test task's id come first, as they are the likeliest to be the same task.
            listed = set(test_ids)
            train_ids = sorted(train.get_wrapper_attr("task_ids"), key=lambda task_id: task_id not in listed)
            held_out, trained = _task_keys(test, test_ids), set(_task_keys(train, train_ids))
        shared = sum(key in trained for key in held_out)
        text = f"{shared} of {len(held_out)} test tasks start as a training task does."
        if isinstance(self._env, Contract) and self._env.seeds_are_tasks:
            if shared > len(held_out) / 10 and len(set(held_out)) > 1:
                advice = "Their seeds differ, but give few tasks. Have a `split` parameter keep them apart."
                yield Finding(f"{text} {advice}", fault=False)
        elif shared:
            alike = len(set(held_out)) > 1 or test_ids[0] in train_ids
            advice = "Have `split` choose tasks that the other splits lack."
            yield Finding(f"{text} {advice}", fault=alike and shared > len(held_out) / 2)

    def expert(self) -> Iterator[Finding]:
        env = self._env
        if not env.has_wrapper_attr("expert_action"):
            yield Finding("There is no expert_action(), which sft and --agent expert need.", fault=False)
            return
        episodes = [
            _play(env, task_id, _ordinary_actions(env, task_id), 10 * STEP_CAP)
            for task_id in _while_quick(self._ids)
        ]
        if lost := [episode.task_id for episode in episodes if not episode.info["success"]]:
            yield Finding(
                f"expert_action() lost {len(lost)} of {len(episodes)} tasks, such as {lost[0]!r}. Mend the "
                'expert, or how a win is reported: info["success"] on the last step.',
                fault=len(lost) >= len(episodes) / 2,
            )

    def reference(self) -> Iterator[Finding]:
        env, shown, answers = self._env, [], []
        if not env.has_wrapper_attr("reference"):
            return
        for task_id in _while_quick(self._ids):
            observation, _ = env.reset(seed=0, options={"task_id": task_id})
            texts = {key: value for key, value in observation.items() if isinstance(value, str)}
            shown.append("\n".join(f"{key}: {text}" for key, text in texts.items()))
            answers.append(re.escape(str(env.get_wrapper_attr("reference")()).strip()))

        def always(before: str, candidates: Iterable[str]) -> bool:
            pairs = zip(candidates, shown, strict=True)
            return all(gold and re.search(rf"(?i:{before})(?<!\w){gold}(?!\w)", text) for gold, text in pairs)

        # The letters of a multiple choice are in every task's text, whichever is right.
        if always("", answers) and not all(always("", [answer] * len(shown)) for answer in answers):
            yield Finding(
                "The first observation shows what reference() returns, so an agent can copy it. "
                "Unless that is the task, take it out.",
                fault=always(_LABEL, answers),
            )

    def copies(self) -> Iterator[Finding]:
        self._env.reset(seed=0, options={"task_id": self._ids[0]})
        try:
            copy.deepcopy(self._env)
        except Exception as error:
            yield Finding(
                f"copy.deepcopy fails ({error}). Only the audit and sft's hindsight blocks need copies. "
                "A __deepcopy__ method can say how one is made.",
                fault=False,
            )

    def _make(self, role: Role = "test", own_thread: bool = False) -> Env:
        args = with_split(self._name, self._args, role)
        return make_env(self._name, args, own_thread)


class _StepRaised(Exception):
    """`step` raised for the action in `args`."""


def _playing(env: Env, episode: _Played, actions: Iterable[Any]) -> Iterator[None]:
    """Play and record an episode, with a pause after each call."""
    observation, episode.info = env.reset(seed=0, options={"task_id": episode.task_id})
    episode.events.append(digest(observation))
    if env.has_wrapper_attr("reference"):  # it shows a secret that the observation does not
        episode.events.append(str(env.get_wrapper_attr("reference")()))
    yield
    for choice in actions:
        action = choice(observation) if callable(choice) else choice
        try:
            observation, reward, terminated, truncated, episode.info = env.step(action)
        except ContractError:
            raise
        except Exception as error:
            raise _StepRaised(action) from error
        episode.actions.append(action)
        episode.events.append((digest(observation), reward, terminated, truncated, episode.info["success"]))
        episode.ended = terminated or truncated
        yield
        if episode.ended:
            return


def _play(env: Env, task_id: str, actions: Iterable[Any], limit: int = _COMPARED_STEPS) -> _Played:
    """`actions` are strings, or functions that choose one from the observation."""
    episode = _Played(task_id)
    list(_playing(env, episode, itertools.islice(actions, limit)))
    _free_session(env)
    return episode


def _free_session(env: Env) -> None:
    """A server may have one session, which the next instance needs."""
    if env.metadata.get("holds_sessions"):
        env.get_wrapper_attr("end_episode")()


def _repeats(env: Env, episode: _Played) -> bool:
    try:
        return _play(env, episode.task_id, episode.actions).events == episode.events
    except _StepRaised:
        return False


def _ordinary_actions(env: Env, task_id: str) -> Iterator[Any]:
    if env.has_wrapper_attr("expert_action"):
        return itertools.repeat(lambda observation: _as_sent(env.get_wrapper_attr("expert_action")()))
    return _exploring_actions(env, task_id)


def _exploring_actions(env: Env, task_id: str) -> Iterator[Any]:
    rng = random.Random(task_id)

    def choose(observation: Mapping[str, Any]) -> Any:
        if env.has_wrapper_attr("random_action"):
            return env.get_wrapper_attr("random_action")(rng)
        words = re.findall(r"\w+", observation["text"])[:50]
        guesses = list(_GUESSES)
        return rng.choice(list(observation.get("admissible", ())) or rng.choice([guesses, words or guesses]))

    return itertools.repeat(choose)


def _as_sent(action: Any) -> Any:
    """An expert's action as the trainers send it. MineRL's are dicts."""
    return action if isinstance(action, Mapping) else str(action)


def _task_keys(env: Env, ids: list[str]) -> list[str]:
    """For the first tasks, a text that is equal where two are the same task."""
    starts: list[Start] = [start_of(env, {"task_id": task}) for task in _while_quick(ids[:_COMPARED_TASKS])]
    _free_session(env)
    if len({start.seen for start in starts}) > 0.9 * len(starts):
        return [start.seen for start in starts]
    secrets = [name for name in starts[0].hidden if len({start.hidden.get(name) for start in starts}) > 1]
    return [repr([start.seen, *map(start.hidden.get, secrets)]) for start in starts]


def _while_quick(items: Iterable[Any]) -> Iterator[Any]:
    """At least two of the items, and then more until time is up."""
    deadline = time.monotonic() + _SECONDS
    for number, item in enumerate(items):
        if number >= 2 and time.monotonic() > deadline:
            return
        yield item


def _explain(error: BaseException) -> str:
    if isinstance(error, _StepRaised) and error.__cause__:
        return (
            f"step({error.args[0]!r:.40}) raised {_explain(error.__cause__)} An agent may write any string: "
            'answer a bad one with an observation that says so, and info["valid"] = False.'
        )
    if isinstance(error, ContractError):
        return str(error)
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, OSError | SystemExit):
        error = error.__cause__
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error!s:.200} ({Path(place.filename).name}, line {place.lineno})."
