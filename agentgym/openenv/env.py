"""agentgym/OpenEnv-v0: any OpenEnv server as a Gymnasium environment."""

import copy
import math
import re
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import gymnasium
import httpx

from agentgym import spaces
from agentgym.common.episodic import checked_render_mode, started
from agentgym.common.http_replies import http_url
from agentgym.common.tasks import FRESH_TASKS, chosen_task, whole_number
from agentgym.errors import EnvError, InputError, require
from agentgym.openenv import protocol
from agentgym.openenv.actions import Malformed
from agentgym.openenv.connections import Connection, pool_for, shown
from agentgym.openenv.protocol import Refusal
from agentgym.openenv.remotes import OtherServer, OwnServer, Routes, SessionEnded, Turn
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity

Observation = dict[str, Any]

MAX_STEPS = 50


class _AnyValue(spaces.AnySize[Any]):
    """The space of an entry that the server's environment added to its observations."""

    def sample(self, mask: Any = None, probability: Any = None) -> tuple[()]:
        return ()

    def contains(self, x: Any) -> bool:
        return True


_SPACES: dict[str, Any] = {
    "task": spaces.UnicodeText,
    "text": spaces.UnicodeText,
    "admissible": spaces.text_tuple,
    "images": spaces.Frames,
    "frame_times": spaces.Times,
    "audio": spaces.Sound,
    "messages": lambda: gymnasium.spaces.Sequence(_AnyValue()),
}


class OpenEnvClient(gymnasium.Env[Observation, str]):
    """Plays an OpenEnv server. An action is text, or JSON if the server's action has several fields.

    Args:
        url: The server's address, such as "http://127.0.0.1:8000".
        split: One of the server's splits. If it has none, "train", "valid" and "test" are disjoint seeds.
        max_steps: The steps after which an episode is truncated. By default 50, or that of `agentgym serve`.
        timeout: The seconds that the server may take to answer.
        wait: The seconds to wait for a session while other programs hold them all.
        fields: The fields of an observation to show. By default all but those meant for the grader.
        reset_args: More arguments for the server's `reset`.
        invalid_errors: A regular expression. An exception in the server's `step` that matches it is an
            invalid step, and not an error.
        render_mode: "ansi" makes `render()` return the last text.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["ansi"],
        "render_fps": 1,
        "description": "Any OpenEnv server, at url=",
        "holds_sessions": True,  # the collector then calls `end_episode` and `expect_no_steps`
    }

    def __init__(
        self,
        url: str | None = None,
        split: str | None = None,
        max_steps: int | None = None,
        timeout: float = 60.0,
        wait: float = 20.0,
        fields: str | Sequence[str] | None = None,
        reset_args: dict[str, Any] | None = None,
        invalid_errors: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        self._url = _server_url(url)
        require("websockets", "openenv")
        self._timeout, self._wait = _seconds("timeout", timeout), _seconds("wait", wait)
        self._limit = None if max_steps is None else whole_number("max_steps", max_steps)
        self.render_mode = checked_render_mode(render_mode, "ansi")
        if not isinstance(reset_args or {}, dict) or {"seed", "index"} & set(reset_args or {}):
            raise InputError(
                f"reset_args is a dict without seed or index, which tasks set, not {reset_args!r}."
            )
        routes = Routes(self._url, self._timeout)
        contract = routes.fetch(protocol.CONTRACT_ROUTE)
        self._server: OwnServer | OtherServer
        if isinstance(contract, dict) and "format" in contract:
            if fields or reset_args or invalid_errors:
                raise InputError("fields, reset_args and invalid_errors do not apply to `agentgym serve`.")
            self._server = OwnServer(routes, contract, split)
        else:
            chosen = fields.replace(",", " ").split() if isinstance(fields, str) else fields
            self._server = OtherServer(routes, split, chosen, reset_args or {}, _pattern(invalid_errors))
            self._limit = self._limit or MAX_STEPS
        self.split = self._server.split
        self.max_steps = min(filter(None, [self._limit, self._server.max_steps]), default=None)
        self.metadata = {**self.metadata, **self._server.metadata}
        self.action_space = spaces.UnicodeText()
        self.observation_space = gymnasium.spaces.Dict(
            {key: _SPACES.get(key, _AnyValue)() for key in self._server.keys}
        )
        self._connection: Connection | None = None
        self._turn: Turn | None = None
        self._steps = 0
        self._closed = threading.Event()
        self._resets_only = False

    @cached_property
    def task_ids(self) -> list[str]:
        return self._server.task_ids()

    def data_hash(self) -> str | None:
        return self._server.data_hash()

    def check_data(self) -> list[str]:
        """Notes on what a score from this server leaves out. It starts an episode twice."""
        starts = [self.reset(seed=0)[1].get("state_key") for _ in range(2)]
        self.end_episode()
        notes = []
        if starts[0] != starts[1]:
            notes.append(
                "The server starts differently for the same task and seed. A group's rollouts may then play "
                "different tasks, evaluations do not repeat, and test tasks may not be held out."
            )
        if not self.metadata["splits"].keys() - {"train"}:
            notes.append("The server holds no tasks out, so evaluation plays those of training.")
        if self._server.hidden:
            notes.append(f"The agent is not shown {', '.join(self._server.hidden)}. Choose with fields=.")
        return notes

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        task_id = chosen_task(options)
        self.end_episode()
        self._closed.clear()
        # The session may be a new one, so an unseeded reset cannot rely on the server's generator.
        episode_seed = int(self.np_random.integers(FRESH_TASKS)) if seed is None else seed

        def begin(connection: Connection) -> Turn:
            return self._server.reset(partial(connection.ask, timeout=self._timeout), episode_seed, task_id)

        try:
            self._connection, turn = pool_for(self._url).take(begin, self._timeout, self._wait, self._closed)
        except Refusal as refusal:
            if refusal.code == protocol.VALIDATION_ERROR and isinstance(self._server, OwnServer):
                raise InputError(str(refusal)) from None
            raise self._failure("reset", refusal) from None
        self._turn, self._steps = turn, 0
        if self._resets_only:
            self.end_episode()
        return turn.observation, {"step": 0, **turn.info}

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        last = started(self._turn)
        if not isinstance(action, str):
            raise InputError(f"An action is a string, not {action!r}.")
        if self._connection is None:
            turn = _refused(last, "The episode is over.", IMPOSSIBLE)
        else:
            turn = self._play(self._connection, action, last)
            self._steps += 1
        turn.truncated |= not turn.terminated and self._steps == self._limit
        if turn.terminated or turn.truncated:
            self.end_episode()
        self._turn = turn
        return (
            turn.observation,
            turn.reward,
            turn.terminated,
            turn.truncated,
            {"step": self._steps, **turn.info},
        )

    def render(self) -> Any:
        return started(self._turn).observation["text"] if self.render_mode else None

    def end_episode(self, reusable: bool = True) -> None:
        """Abandon any episode under way, so that another environment can have its session."""
        connection, self._connection, self._turn = self._connection, None, None
        if connection:
            pool_for(self._url).release(connection, reusable)

    def expect_no_steps(self) -> None:
        """Give the session back after each reset, for a caller that only looks at tasks."""
        self._resets_only = True

    def close(self) -> None:
        self._closed.set()
        self.end_episode(reusable=False)
        pool_for(self._url).close_idle()

    def __deepcopy__(self, memo: dict[int, Any]) -> "OpenEnvClient":
        raise InputError(
            "An OpenEnv server's episode cannot be copied, as hindsight blocks and the audit need."
        )

    def _play(self, connection: Connection, action: str, last: Turn) -> Turn:
        try:
            return self._server.step(partial(connection.ask, timeout=self._timeout), action)
        except Malformed as mistake:
            turn = _refused(last, f"Invalid action. {mistake}", MALFORMED)
            # The server has not counted this step, so its own limit might never come.
            turn.truncated = self._steps + 1 >= (self.max_steps or MAX_STEPS)
            if isinstance(mistake, SessionEnded):
                self.end_episode(reusable=False)
                turn.truncated = True
            return turn
        except BaseException as error:
            self.end_episode(reusable=False)  # a late reply would be taken for the next one
            if isinstance(error, Refusal):
                raise self._failure("step", error) from None
            raise

    def _failure(self, kind: str, refusal: Refusal) -> EnvError:
        errors = f" {refusal.details['errors']}" if refusal.details.get("errors") else ""
        return EnvError(
            f"The server at {shown(self._url)} failed in a {kind}: {refusal}{errors} ({refusal.code})"
        )


def _refused(last: Turn, text: str, reason: str) -> Turn:
    """A step that changed nothing on the server."""
    last = copy.deepcopy(last)  # the caller may keep or change what it was given
    observation = {**last.observation, "text": text}
    if "messages" in observation:
        observation["messages"] = ({"role": "user", "content": text},)
    return replace(last, observation=observation, info=last.info | validity(reason), reward=0.0)


def _server_url(url: object) -> httpx.URL:
    text = re.sub(r"^ws(s?)://", r"http\1://", url.strip()) if isinstance(url, str) else ""
    parsed = http_url(text if "://" in text else f"http://{text}")
    if not parsed:
        raise InputError(
            f"url must be an OpenEnv server's address, such as http://127.0.0.1:8000, not {url!r}."
        )
    return parsed.copy_with(path=parsed.path.rstrip("/").removesuffix("/ws"))


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number of seconds, not {value!r}.")
    return value


def _pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(str(text)) if text else None
    except re.error as error:
        raise InputError(f"invalid_errors is not a regular expression: {error}.") from None
