"""Extends Gymnasium's two vector classes for environments that use `agentgym.spaces`, and for no others.

`make_vec` builds those classes itself for "sync" and "async", and they have no hook by which a lane could
learn its index. So their methods are wrapped, and all the stepping is still theirs.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from agentgym.errors import InputError
from agentgym.spaces import AnySize

Options = dict[str, Any] | None
Method = Callable[..., Any]

_EXTENDED = "_agentgym_lanes"  # an attribute that is true of the vector environments that this applies to


def extend_gymnasium() -> None:
    for cls, name, extension in [
        (SyncVectorEnv, "__init__", _sync_init),
        (SyncVectorEnv, "reset", _sync_reset),
        (SyncVectorEnv, "_add_info", _add_info),
        (AsyncVectorEnv, "__init__", _async_init),
        (AsyncVectorEnv, "reset_async", _async_reset),
        (AsyncVectorEnv, "_add_info", _add_info),
    ]:
        original = getattr(cls, name)
        setattr(cls, name, functools.wraps(original)(extension(original)))


class _LaneTasks(tuple[Any, ...]):
    """A task id, or None, for each lane."""


class _Lane(gym.Wrapper[Any, Any, Any, Any]):
    """Picks this lane's task out of the options, and can reset on the step after an episode's end."""

    def __init__(self, env: gym.Env[Any, Any], index: int, autoreset: bool = False) -> None:
        super().__init__(env)
        self._index, self._autoreset, self._ended = index, autoreset, False

    def reset(self, *, seed: int | None = None, options: Options = None) -> Any:
        self._ended = False
        if options and isinstance(options.get("task_id"), _LaneTasks):
            options = options | {"task_id": options["task_id"][self._index]}
            if options["task_id"] is None:
                del options["task_id"]
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        if self._autoreset and self._ended:
            self._ended = False
            observation, info = self.env.reset()
            return observation, 0.0, False, False, info
        result = self.env.step(action)
        self._ended = result[2] or result[3]
        return result

    def get_wrapper_attr(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        return self.env.set_wrapper_attr(name, value, **options)


def _holds(space: object, kind: type | tuple[type, ...]) -> bool:
    """Whether `space`, or a space at any depth inside it, is of that kind."""
    if isinstance(space, kind):
        return True
    if isinstance(space, gym.spaces.Sequence):
        return _holds(space.feature_space, kind)
    if isinstance(space, gym.spaces.Dict):
        return any(_holds(part, kind) for part in space.values())
    is_listed = isinstance(space, gym.spaces.Tuple | gym.spaces.OneOf)
    return is_listed and any(_holds(part, kind) for part in space.spaces)  # type: ignore[attr-defined]


def _uses_our_spaces(env: object) -> bool:
    """Looks under every wrapper, as one may have turned the text into arrays."""
    if any(_holds(getattr(env, name, None), AnySize) for name in ("observation_space", "action_space")):
        return True
    return isinstance(env, gym.Wrapper) and _uses_our_spaces(env.env)


def _lane_options(vector: gym.vector.VectorEnv, options: Options) -> Options:
    """`options`, with a list of task ids checked and marked for the lanes to pick from."""
    if not getattr(vector, _EXTENDED, False) or not options or "task_id" not in options:
        return options
    tasks = options["task_id"]
    tasks = tasks.tolist() if hasattr(tasks, "tolist") else tasks
    if isinstance(tasks, Sequence) and not isinstance(tasks, str | bytes):
        if len(tasks) != vector.num_envs:
            raise InputError(
                f"options['task_id'] lists {len(tasks)} for {vector.num_envs} lanes. Give a task id or None "
                "for every lane, even one that reset_mask leaves out, or one string for them all."
            )
        tasks = _LaneTasks(tasks)
    return options | {"task_id": tasks}


def _sync_init(original: Method) -> Method:
    def init(self: SyncVectorEnv, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if _uses_our_spaces(self.envs[0]):
            setattr(self, _EXTENDED, True)

    return init


def _sync_reset(original: Method) -> Method:
    def reset(self: SyncVectorEnv, *, seed: Any = None, options: Options = None) -> Any:
        if not getattr(self, _EXTENDED, False):
            return original(self, seed=seed, options=options)
        envs = self.envs  # which callers reach into, so they stay unwrapped outside this call
        self.envs = [_Lane(env, index) for index, env in enumerate(envs)]
        try:
            return original(self, seed=seed, options=_lane_options(self, options))
        finally:
            self.envs = envs

    return reset


def _async_init(original: Method) -> Method:
    def init(self: AsyncVectorEnv, env_fns: Sequence[Method], *args: Any, **kwargs: Any) -> None:
        settings = inspect.signature(original).bind(self, env_fns, *args, **kwargs).arguments
        # Gymnasium builds one environment to read its spaces, and closes it. It is handed this one for that.
        spare = [env_fns[0]()]
        builders = [lambda: spare.pop() if spare else env_fns[0](), *env_fns[1:]]
        is_ours, autoreset = _uses_our_spaces(spare[0]), False
        if is_ours:
            if _holds(spare[0].observation_space, (AnySize, gym.spaces.Text, gym.spaces.Sequence)):
                settings["shared_memory"] = False  # its buffers have a fixed size, and the pipes have none
            # Without shared memory, Gymnasium's worker still autoresets after a `reset` that follows an
            # episode's end, which would swap the chosen task for another. So the lanes autoreset themselves.
            mode = AutoresetMode(settings.get("autoreset_mode", AutoresetMode.NEXT_STEP))
            if autoreset := mode == AutoresetMode.NEXT_STEP and not settings.get("worker"):
                settings["autoreset_mode"] = AutoresetMode.DISABLED
            builders = [functools.partial(_built_lane, *lane, autoreset) for lane in enumerate(builders)]
            setattr(self, _EXTENDED, True)
        original(**settings | {"env_fns": builders})
        self.env_fns = env_fns
        if autoreset:
            self.autoreset_mode = self.metadata["autoreset_mode"] = AutoresetMode.NEXT_STEP

    return init


def _built_lane(index: int, build: Method, autoreset: bool) -> _Lane:
    return _Lane(build(), index, autoreset)


def _async_reset(original: Method) -> Method:
    def reset_async(self: AsyncVectorEnv, seed: Any = None, options: Options = None) -> None:
        original(self, seed, _lane_options(self, options))

    return reset_async


def _add_info(original: Method) -> Method:
    """Gymnasium types a key's array by the first lane that has it, so after a 0 it would cut 0.5 to 0."""

    def add_info(self: Any, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> Any:
        if not getattr(self, _EXTENDED, False):
            return original(self, vector_infos, env_info, env_num)
        usual = {}
        for key, value in env_info.items():
            column = vector_infos.get(key)
            if column is None or (isinstance(column, dict) and isinstance(value, dict)):
                usual[key] = value
            else:
                vector_infos[key] = _widened(column, vector_infos[f"_{key}"], value)
                vector_infos[key][env_num], vector_infos[f"_{key}"][env_num] = value, True
        return original(self, vector_infos, usual, env_num)

    return add_info


def _widened(column: Any, present: np.ndarray, value: object) -> np.ndarray:
    """A key's batched values, in an array that can also hold `value`."""
    if isinstance(column, np.ndarray):
        if column.dtype == object and column.ndim == 1:
            return column
        if isinstance(value, int | float | np.generic | np.ndarray):
            new = np.asarray(value)
            if new.shape == column.shape[1:] and {new.dtype.kind, column.dtype.kind} <= set("biuf"):
                return column.astype(np.promote_types(column.dtype, new.dtype), copy=False)
    objects = np.full(len(present), None, dtype=object)
    for lane in np.flatnonzero(present).tolist():
        objects[lane] = _lane_value(column, lane)
    return objects


def _lane_value(column: Any, lane: int) -> Any:
    if not isinstance(column, dict):
        return column[lane]
    keys = [key for key in column if f"_{key}" in column and column[f"_{key}"][lane]]
    return {key: _lane_value(column[key], lane) for key in keys}
