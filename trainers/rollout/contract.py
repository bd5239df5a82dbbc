"""The wrapper that gives a user's environment the full contract of docs/environments.md."""

import copy
import inspect
import itertools
import math
import numbers
import re
import reprlib
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from typing import Any, cast

import gymnasium as gym
import numpy as np

from agentgym.common.episodic import state_key
from agentgym.common.splits import SPLIT_ROLES
from agentgym.common.tasks import chosen_task, listed_ids, task_number, whole_number
from agentgym.common.threads import is_thread_error
from agentgym.errors import EnvError
from agentgym.spaces import UnicodeText
from trainers.common.errors import EXPECTED_ERRORS, ContractError
from trainers.data.records import NUMBER_PREFIX
from trainers.rollout.env_thread import ThreadWatch
from trainers.rollout.quick_check import (
    SPLIT_IGNORED,
    Finding,
    WatchedOptions,
    have_same_tasks,
    quick_findings,
)
from wrappers import InvalidActionPenalty, InvalidStreakLimit, RevisitPenalty

ROLES = ("train", "validation", "test")
STEP_CAP = 1000
SUCCESS_RULE = (
    'The environment gives no info["success"], so an episode is a success if it terminates with a positive '
    "total reward."
)
SPLITS_SHAPE = (
    'Declare splits in the environment as metadata = {"splits": {"train": NAME, "validation": NAME, '
    '"test": NAME}}.'
)
_FRESH_TASKS = 2**29  # keeps task seeds under 2**31, which some environments need
_LARGEST_METRIC = 1e38  # TensorBoard stores float32
_ADAPT = "wrappers.TextAdapter describes other environments in words (see docs/wrappers.md)."
_RETYPE = "If step does take strings, set it to a gymnasium.spaces.Text."
_ON_FAILURE = "To count such an episode as an error and go on, raise agentgym.EnvError."
_RESET_SHAPE = "reset must return (observation, info), where info is a dict"
_STEP_SHAPE = "step must return (observation, reward, terminated, truncated, info), where info is a dict"
_WRAPPER_KEYS = {"penalty": (InvalidActionPenalty, RevisitPenalty), "stuck": (InvalidStreakLimit,)}
_METHODS = {
    "expert_action",
    "expert_reasoning",
    "random_action",
    "reference",
    "right_letters",
    "hint",
    "retrieval",
    "data_hash",
    "check_data",
}
_MEDIA = {"images", "frame_times", "audio"}
# An attribute of the user's object: the number of the wrapper that last reset it.
_PLAYER = "_agentgym_player"
_players = itertools.count()
_TEXT_KEYS = {"task_id", "category", "state_key", "reason", "answer"}
_CONTRACT_KEYS = {
    *_TEXT_KEYS,
    *("success", "is_success", "success_inferred", "step", "valid", "timed_out"),
    *("action", "spans", "penalty", "invalid_streak", "stuck"),
}


class Contract(gym.Wrapper[dict[str, Any], Any, Any, Any]):
    """Fills in what an environment leaves out, and refuses what would give a wrong score.

    Args:
        env: The user's environment.
        split: The split that it was made for.
        splits: Its splits by role, for when it declares none. None if it cannot be given a split.
        max_steps: A step limit to impose.
        make_another: Makes a new instance for the quick check. It takes any arguments that are to differ.
    """

    def __init__(
        self,
        env: gym.Env[Any, Any],
        split: str | None = None,
        splits: Mapping[str, str] | None = None,
        max_steps: int | None = None,
        *,
        make_another: Callable[..., "Contract"],
    ) -> None:
        super().__init__(env)
        self._make_another = make_another
        self.seeds_are_tasks = not (env.has_wrapper_attr("task_ids") or env.metadata.get("endless"))
        self._added: dict[str, Any] = {"endless": True} if self.seeds_are_tasks else {}
        self._takes_split = bool(splits)
        declared = env.metadata.get("splits") or {}
        if not isinstance(declared, Mapping):
            raise ContractError(SPLITS_SHAPE)
        if splits:
            self._added["splits"] = declared or dict(splits)
        else:
            self._added["splits"] = dict(zip(ROLES, ROLES, strict=True)) if self.seeds_are_tasks else {}
        self.metadata = {**env.metadata, **self._added}
        self._split = str(split or "train")
        self._imposed_limit = None if max_steps is None else whole_number("max_steps", max_steps)
        self._own_keys = [
            key
            for key, setters in _WRAPPER_KEYS.items()
            if not any(isinstance(layer, setters) for layer in layers(env))
        ]
        self._fresh = np.random.default_rng()
        self._maker, self._watch, self._player = threading.get_ident(), ThreadWatch(), next(_players)
        self._task, self._task_id, self._category = "", "", ""
        self._steps, self._return = 0, 0.0
        self._reported: bool | None = None
        self._check_reset()
        self._describe_spaces()

    @cached_property
    def task_ids(self) -> Sequence[str]:
        return listed_ids(self._split) if self.seeds_are_tasks else list(map(str, self._own_ids))

    @property
    def max_steps(self) -> int | None:
        """The step limit, if one is known."""
        limits = [
            layer._max_episode_steps
            for layer in layers(self.env)
            if isinstance(layer, gym.wrappers.TimeLimit)
        ]
        own = self.env.get_wrapper_attr("max_steps") if self.env.has_wrapper_attr("max_steps") else None
        limit = self._imposed_limit or min(limits, default=own)
        return int(float(limit)) if isinstance(limit, numbers.Real) and math.isfinite(limit) else None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        asked = (options or {}).get("task_id")
        if self.seeds_are_tasks:
            asked, seed = self._seeded_task(seed, options)
            options = None
        elif isinstance(options, WatchedOptions):  # only what the environment reads must count
            options["task_id"], options.read = self._own_id(asked), False
        elif asked is not None:
            options = {**(options or {}), "task_id": self._own_id(asked)}
        setattr(self.unwrapped, _PLAYER, self._player)
        with _failing_in(f"reset, for task {asked!r} and seed {seed}"):
            observation, info = self._watch.run(partial(self._reset, seed, options))
        info = _present(info)
        told = None if self.seeds_are_tasks else info.get("task_id")
        if None not in (asked, told) and str(told) != str(asked):
            raise ContractError(
                f'reset was asked for task {asked!r}, but info["task_id"] is {told!r}. '
                'Start the task that options["task_id"] names.'
            )
        self._task_id = str(next((name for name in (asked, told) if name is not None), ""))
        self._task, self._category = "", str(info.get("category", ""))
        self._steps, self._return, self._reported = 0, 0.0, None
        self.metadata |= {**self.env.metadata, **self._added}
        observation = self._observation(observation)
        return observation, self._info(observation, info, False)

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        if getattr(self.unwrapped, _PLAYER, self._player) != self._player:
            raise ContractError(
                "Two episodes are using one object. Have the factory make a new one each time."
            )
        step = partial(self._watch.run, partial(self.env.step, action))
        with _failing_in(f"step({action!r:.200}), in task {self._task_id!r}"):
            observation, paid, terminated, truncated, info = _checked(_STEP_SHAPE, 5, step)
        terminated, truncated = _truth("terminated", terminated), _truth("truncated", truncated)
        if observation is None and (terminated or truncated):
            observation = ""
        observation, reward, info = self._observation(observation), _reward(paid), _present(info)
        self._steps += 1
        self._return += reward + (0 if "penalty" in self._own_keys else info.get("penalty", 0))
        self._reported = self._reported or None  # a False on the way says nothing about the end
        for key in ("is_success", "success"):
            if key in info:
                self._reported = _truth(f'info["{key}"]', info[key])
        inferred = self._reported is None
        # Rounded, so that rewards which cancel out are not positive by a float's error.
        success = terminated and round(self._return, 9) > 0 if inferred else bool(self._reported)
        info = {"valid": True, **self._info(observation, info, success)}
        if inferred:
            info["success_inferred"] = True
        return observation, reward, terminated, truncated or (not terminated and self._out_of_steps()), info

    def quick_findings(self) -> list[Finding]:
        """The quick part of `agentgym check`. As a method, it can be run in the environment's process."""
        if not hasattr(self, "task_ids"):
            return []
        ignored = self._takes_split and self._ignores_split()
        splits_are_seeds = self.seeds_are_tasks and (ignored or not self._takes_split)
        findings = quick_findings(self, self.seeds_are_tasks, splits_are_seeds, self._make_another)
        return [*findings, Finding(SPLIT_IGNORED)] if ignored and not self.seeds_are_tasks else findings

    def close(self) -> None:
        try:
            self.env.close()
        except AttributeError:  # it closes what `reset` opens
            if hasattr(self.unwrapped, _PLAYER):
                raise
        except Exception as error:  # under rollout.overlap, an instant environment outlives its thread
            if threading.get_ident() == self._maker or not is_thread_error(error):
                raise

    def has_wrapper_attr(self, name: str) -> bool:
        """A string called `hint`, say, is not the method of that name."""
        found = super().has_wrapper_attr(name)
        return found and (name not in _METHODS or callable(self.get_wrapper_attr(name)))

    def _ignores_split(self) -> bool:
        """Whether an instance that is made for training has this held-out one's tasks."""
        train = self.metadata["splits"].get("train", self._split)
        if train == self._split or self.env.metadata.get("splits"):  # only an assumed split is in doubt
            return False
        # Evaluation must not need the training data.
        with suppress(Exception), closing(self._make_another(split=train)) as other:
            other._split = self._split  # where tasks are seeds, so that it has the same ones
            return have_same_tasks(self, other)
        return False

    def _reset(self, seed: int | None, options: dict[str, Any] | None) -> Any:
        arguments = {"options": options} if self._takes_options else {}
        try:
            return _checked(_RESET_SHAPE, 2, partial(self.env.reset, seed=seed, **arguments))
        except ValueError as error:  # NumPy's RandomState refuses the seeds of training, which have 48 bits
            if seed is None or seed < 2**32 or "2**32" not in str(error):
                raise
        return self._reset(seed % 2**32, options)

    @cached_property
    def _own_ids(self) -> Sequence[Any]:
        ids = self.env.get_wrapper_attr("task_ids")
        if isinstance(ids, str) or not hasattr(ids, "__iter__"):
            raise ContractError(f"task_ids must be a list of strings or integers, not {reprlib.repr(ids)}.")
        if isinstance(ids, set | frozenset):  # their order differs between processes
            return sorted(ids, key=str)
        return ids if isinstance(ids, Sequence) else list(ids)

    def _own_id(self, task_id: Any) -> Any:
        """The id as the environment lists it, which need not be a string."""
        ids = self._own_ids if self.env.has_wrapper_attr("task_ids") else ()
        if not ids or type(ids[0]) is type(ids[-1]) is str:
            return task_id
        if isinstance(ids[0], numbers.Integral) and re.fullmatch(r"-?\d+", str(task_id)):
            return int(task_id)
        return next((own for own in ids if str(own) == str(task_id)), task_id)

    def _seeded_task(self, seed: int | None, options: dict[str, Any] | None) -> tuple[str, int]:
        """A task's id and seed. The seed's remainder by 3 is its split, so that splits share none."""
        if seed is not None:
            self._fresh = np.random.default_rng(seed)
        task_id = chosen_task(options) or f"{self._split}/{self._fresh.integers(_FRESH_TASKS)}"
        splits = self.metadata["splits"]
        roles = {**{splits.get(role): role for role in reversed(ROLES)}, **SPLIT_ROLES}
        role = roles.get(self._split, "validation")
        return task_id, len(ROLES) * task_number(task_id, self._split, splits.values()) + ROLES.index(role)

    def _check_reset(self) -> None:
        inner = self.env.unwrapped
        if not accepts(inner.reset, "seed") and inner is self.env:
            raise ContractError("reset takes no seed. Write it as reset(self, *, seed=None, options=None).")
        self._takes_options = accepts(self.env.reset, "options")
        if accepts(inner.reset, "options") and self._takes_options:
            return
        if not self.seeds_are_tasks and not all(accepts(e.reset, "options") for e in _listing(self.env)):
            raise ContractError(
                "The environment has task_ids, but its reset takes no options, so no task can be chosen. "
                'Add options=None and start the task options["task_id"], or remove task_ids.'
            )
        if inner is not self.env and not accepts(inner.reset, "options"):  # a wrapper always passes them
            inner.reset = partial(_without_options, inner.reset)  # type: ignore[method-assign]

    def _describe_spaces(self) -> None:
        space = getattr(self.env, "observation_space", None)
        actions = getattr(self.env, "action_space", None)
        spaces = dict(space.spaces) if isinstance(space, gym.spaces.Dict) else {}
        if {"task", "text"} <= spaces.keys():
            self.action_space = actions or UnicodeText()
            return
        if "text" in spaces or isinstance(space, gym.spaces.Text | UnicodeText):
            self._added["plain_text"] = self.metadata["plain_text"] = True
        else:  # only an observation can tell
            listed = self.env.has_wrapper_attr("task_ids")
            first = {"task_id": self.task_ids[0]} if listed and self.task_ids else None
            with suppress(EnvError):  # a run counts such errors, episode by episode
                self.reset(seed=0, options=first)
        if takes_numbers(actions):
            raise ContractError(f"Actions must be text, but action_space is {actions}. {_RETYPE} {_ADAPT}")
        self.observation_space = gym.spaces.Dict({**spaces, "task": UnicodeText(), "text": UnicodeText()})
        self.action_space = UnicodeText()

    def _observation(self, given: Any) -> dict[str, Any]:
        observation = {"text": given} if isinstance(given, str) else given
        if not (isinstance(observation, Mapping) and isinstance(observation.get("text"), str)):
            raise ContractError(
                "An observation must be a string, or a dict with a string as `text`, "
                f"not {reprlib.repr(given)}. {_ADAPT}"
            )
        observation = _present(observation)
        if "admissible" in observation:
            observation["admissible"] = _commands(observation["admissible"])
        for key in observation.keys() & _MEDIA:  # a history must not change with a buffer that is used again
            observation[key] = copy.deepcopy(observation[key])
        if "task" not in observation and not self._steps and not self._task:
            self._added["plain_text"] = self.metadata["plain_text"] = True
        self._task = str(observation.get("task", self._task or observation["text"]))
        return {**observation, "task": self._task}

    def _info(self, observation: dict[str, Any], given: Mapping[str, Any], success: bool) -> dict[str, Any]:
        info = {"category": self._category, "step": self._steps, **given}
        for key in info.keys() & self._own_keys:  # these would be taken for a wrapper's
            info[NUMBER_PREFIX + key] = info.pop(key)
        if "plain_text" in self._added and observation.keys() <= {"task", "text", "admissible"}:
            seen = self._task, observation["text"], *observation.get("admissible", ())
            info.setdefault("state_key", state_key(*seen))
        return {**info, "task_id": self._task_id, "success": success}

    def _out_of_steps(self) -> bool:
        if self._imposed_limit:
            return self._steps >= self._imposed_limit
        if self._steps < STEP_CAP or self._steps < (self.max_steps or 0):
            return False
        warnings.warn(
            f"An episode had not ended after {self._steps} steps, so it was truncated. "
            "Set a limit with --env-arg max_steps=N, or in the environment.",
            stacklevel=1,
        )
        return True


def own_metrics(info: Mapping[str, Any]) -> dict[str, float]:
    """The finite numbers and truth values in `info` that are no part of the contract, as `env/NAME`."""
    if info.keys() <= _CONTRACT_KEYS:  # most steps of a built-in environment
        return {}
    found = {key: _scalar(value) for key, value in info.items() if key not in _CONTRACT_KEYS}
    return {
        NUMBER_PREFIX + str(key).removeprefix(NUMBER_PREFIX): float(value)
        for key, value in found.items()
        if isinstance(value, numbers.Real) and abs(cast(float, value)) < _LARGEST_METRIC
    }


def scalars_in(info: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers and texts of `info`, which are all that the trainers read, and can always be pickled."""
    found: dict[str, Any] = {}
    for key, given in info.items():
        value = _scalar(given)
        if isinstance(value, numbers.Real):
            found[str(key)] = value if type(value) in (bool, int) else float(value)
        elif isinstance(value, str) or key in _TEXT_KEYS:
            found[str(key)] = str(value)
    return found


def layers(env: gym.Env[Any, Any]) -> Iterator[gym.Env[Any, Any]]:
    """The environment's wrappers from the outside in, and then the environment itself."""
    yield env
    if isinstance(env, gym.Wrapper):
        yield from layers(env.env)


def accepts(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(value.kind is value.VAR_KEYWORD for value in parameters.values())


def takes_numbers(actions: Any) -> bool:
    """Whether an action space is numeric. `Discrete(1)` is a common placeholder."""
    numeric = gym.spaces.Discrete | gym.spaces.Box | gym.spaces.MultiDiscrete | gym.spaces.MultiBinary
    return isinstance(actions, numeric) and actions != gym.spaces.Discrete(1)


def _listing(env: gym.Env[Any, Any]) -> list[gym.Env[Any, Any]]:
    """The layers that a task id passes through, down to the one that lists it."""
    return [layer for layer in layers(env) if layer.has_wrapper_attr("task_ids")]


def _without_options(reset: Callable[..., Any], *, seed: int | None = None, options: Any = None) -> Any:
    if not accepts(reset, "seed"):
        raise ContractError("reset takes no seed. Write it as reset(self, *, seed=None, options=None).")
    return reset(seed=seed)


@contextmanager
def _failing_in(call: str) -> Iterator[None]:
    """Say which call an exception came from. The command line would take some for a clean end."""
    try:
        yield
    except (BrokenPipeError, SystemExit) as error:
        raise RuntimeError(f"The environment raised {error!r} in {call}. {_ON_FAILURE}") from error
    except Exception as error:
        if isinstance(error, OSError) or not isinstance(error, EXPECTED_ERRORS):
            error.add_note(f"The environment raised this in {call}. {_ON_FAILURE}")
        raise


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy without the entries that are None, which count as left out."""
    return {key: value for key, value in values.items() if value is not None}


def _commands(given: Any) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ContractError(f'observation["admissible"] must list strings, and not be {reprlib.repr(given)}.')
    commands = tuple(map(str, given))
    # The order of a set differs between processes.
    return tuple(sorted(commands)) if isinstance(given, set | frozenset) else commands


def _checked(shape: str, length: int, call: Callable[[], Any]) -> Any:
    """What `reset` or `step` returns, if it has the right shape."""
    old_gym = f"{shape}. Four values are the old Gym API: return `done` as terminated, then False."
    try:
        result = call()
    except ValueError as error:
        if "unpack (expected 5, got 4)" in str(error):  # inside one of Gymnasium's wrappers
            raise ContractError(old_gym) from error
        raise
    values = result if isinstance(result, tuple | list) else ()
    if length == 5 and len(values) == 4:
        raise ContractError(old_gym)
    if len(values) != length or not isinstance(values[-1], Mapping):
        raise ContractError(f"{shape}, even an empty one. It returned {reprlib.repr(result)}.")
    return values


def _reward(given: Any) -> float:
    try:
        reward = math.nan if isinstance(given, str | bytes) else float(_scalar(given))
    except (TypeError, ValueError):
        reward = math.nan
    if not math.isfinite(reward):
        raise ContractError(
            f"The reward must be a finite number, not {reprlib.repr(given)}. "
            "Return 0.0 for no reward, or raise agentgym.EnvError if the episode cannot be scored."
        )
    return reward


def _scalar(value: Any) -> Any:
    """A NumPy or torch scalar as a Python one."""
    return value.item() if getattr(value, "shape", None) in ((), (1,)) else value


def _truth(name: str, given: Any) -> bool:
    value = _scalar(given)
    if isinstance(value, numbers.Real) and value in (0, 1):
        return bool(value)
    # What `rows and rows == gold` or `re.match(...)` gives
    if value is None or isinstance(value, re.Match) or (isinstance(value, str | list | tuple) and not value):
        return bool(value)
    raise ContractError(f"{name} must be True or False, not {reprlib.repr(given)}.")
