"""The server's side of a session: one client's environment, on one thread."""

import json
import logging
import queue
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

import gymnasium as gym
import pydantic

from agentgym.common.terminal import one_line
from agentgym.errors import EnvError, InputError, unknown
from agentgym.openenv import protocol
from agentgym.openenv.protocol import Refusal, to_json

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class Served:
    """An environment to serve. `make` takes a split's name, or None if it has no splits."""

    name: str
    make: Callable[[str | None], gym.Env[Any, Any]]
    splits: dict[str, str]  # by role

    def split_named(self, split: str | None) -> str | None:
        """The split with this name or role. None means the first, which is train if there is one."""
        if split is None:
            return next(iter(self.splits.values()), None)
        if split in self.splits.values():
            return split
        if split not in self.splits:
            raise unknown(f"split of {self.name}:", split, set(self.splits.values()))
        return self.splits[split]


class CallQueue:
    """Calls that one thread makes in order. Unlike an executor's, that can be a daemon or the main thread."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = queue.SimpleQueue()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()  # so that it runs even if its caller is cancelled
        self._calls.put((call, result))
        return result

    def run(self) -> None:
        """Make the calls on this thread, until `stop`."""
        for call, result in iter(self._calls.get, None):
            try:
                result.set_result(call())
            except Exception as error:
                result.set_exception(error)

    def stop(self) -> None:
        self._calls.put(None)


class _Reset(pydantic.BaseModel, extra="forbid", strict=True):
    seed: int | None = pydantic.Field(None, ge=0)
    split: str | None = None
    task_id: str | None = None
    index: int | None = pydantic.Field(None, ge=0)
    episode_id: str | None = pydantic.Field(None, max_length=255)


class _Action(pydantic.BaseModel, extra="forbid"):
    action: Any
    metadata: dict[str, Any] = {}  # OpenEnv's typed clients always send it


class Session:
    """Answers one client's messages. Every method is called on the same thread."""

    def __init__(self, served: Served) -> None:
        self._served = served
        self._env: gym.Env[Any, Any] | None = None
        self._split: str | None = None
        self._state: dict[str, Any] = {"episode_id": None, "step_count": 0}
        self._playing = False

    def answer(self, text: str | bytes) -> str | None:
        """The reply to a message, or None if it says `close`."""
        try:
            kind, data = _parse(text)
            if kind == "close":
                return None
            if kind == "state":
                return to_json({"type": "state", "data": self._state})
            result = self._reset(_checked(_Reset, data)) if kind == "reset" else self._step(data)
            return to_json({"type": "observation", "data": result})
        except Refusal as refusal:
            return refusal.as_json()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # even sys.exit() in an environment ends only its own episode
            code = protocol.EXECUTION_ERROR if self._env else protocol.FACTORY_ERROR
            message = f"The environment failed: {type(error).__name__}: {error}"
            log.warning("%s", one_line(message), exc_info=not isinstance(error, EnvError | InputError))
            self.close()
            return Refusal(code, message).as_json()

    def close(self) -> None:
        env, self._env, self._playing = self._env, None, False
        try:
            if env:
                env.close()
        except Exception as error:
            log.warning("An environment failed to close: %s", one_line(repr(error)))

    def _reset(self, request: _Reset) -> dict[str, Any]:
        self._playing = False
        try:
            env = self._open(self._served.split_named(request.split))
            task_id = _chosen_task(env, request)
            options = None if task_id is None else {"task_id": task_id}
            observation, info = env.reset(seed=request.seed, options=options)
        except InputError as error:
            if isinstance(error, EnvError):
                raise
            raise Refusal(protocol.VALIDATION_ERROR, str(error)) from None
        self._state = {"episode_id": request.episode_id or str(uuid.uuid4()), "step_count": 0}
        self._state |= {"task_id": info.get("task_id"), "split": self._split}
        return self._result(observation, None, False, False, info)

    def _step(self, data: Any) -> dict[str, Any]:
        if not (self._env and self._playing):
            cause = "The episode is over" if self._state["episode_id"] else "No episode has started"
            raise Refusal(protocol.EXECUTION_ERROR, f"{cause}. Send a reset first.")
        action = _checked(_Action, data).action
        # verifiers reads a reply such as 42 as JSON before it sends it.
        text = action if isinstance(action, str) else json.dumps(action, ensure_ascii=False)
        observation, reward, terminated, truncated, info = self._env.step(text)
        if not protocol.is_reward(float(reward)):
            raise EnvError(f"Its reward is {reward}.")
        self._state["step_count"] += 1
        return self._result(observation, float(reward), bool(terminated), bool(truncated), info)

    def _result(
        self, observation: Any, reward: float | None, terminated: bool, truncated: bool, info: dict[str, Any]
    ) -> dict[str, Any]:
        self._playing = not (terminated or truncated)
        # Clients show the model all of `observation`, so `info` goes beside it.
        metadata = {"terminated": terminated, "truncated": truncated, "info": info}
        return {"observation": observation, "reward": reward, "done": not self._playing, "metadata": metadata}

    def _open(self, split: str | None) -> gym.Env[Any, Any]:
        if not self._env or split != self._split:
            self.close()
            try:
                self._env, self._split = self._served.make(split), split
            except InputError as error:  # the server's arguments are at fault, and not the client's
                raise EnvError(str(error)) from error
        return self._env


def _parse(text: str | bytes) -> tuple[str, Any]:
    try:
        message = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(protocol.INVALID_JSON, f"The message is not JSON: {error}") from None
    kind = message.get("type") if isinstance(message, dict) else None
    if kind not in ("reset", "step", "state", "close"):
        advice = 'A message is {"type": ..., "data": {...}}, and its type is reset, step, state or close.'
        raise Refusal(protocol.UNKNOWN_TYPE, advice)
    return kind, message.get("data") or {}


def _checked(model: type[pydantic.BaseModel], data: Any) -> Any:
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = f"{first['loc'][0]}: {first['msg']}" if first["loc"] else "data must be an object"
        message = f"{cause}. The fields are {', '.join(model.model_fields)}."
        raise Refusal(protocol.VALIDATION_ERROR, message) from None


def _chosen_task(env: gym.Env[Any, Any], request: _Reset) -> str | None:
    if request.index is None:
        return request.task_id
    ids = env.get_wrapper_attr("task_ids")
    if request.task_id is not None or request.index >= len(ids):
        raise InputError(f"Give either a task_id, or an index below {len(ids)}.")
    return str(ids[request.index])
