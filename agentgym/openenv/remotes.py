"""The two kinds of server: `agentgym serve`, which keeps our contract, and any other."""

import hashlib
import json
import re
import time
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import httpx
import numpy as np

from agentgym.common.episodic import state_key
from agentgym.common.http_replies import Failure, client_for, post, refusal
from agentgym.common.splits import roles_of
from agentgym.common.tasks import GENERATED_SPLITS, listed_ids
from agentgym.errors import EnvError, InputError, unknown
from agentgym.openenv import protocol
from agentgym.openenv.actions import ActionFormat, Malformed
from agentgym.openenv.connections import MAX_REPLY_BYTES, route, shown
from agentgym.openenv.observations import ObservationReader, metadata_of
from agentgym.openenv.protocol import Refusal
from agentgym.reasons import IMPOSSIBLE, validity

Ask = Callable[[str, dict[str, Any]], dict[str, Any]]

SUCCESS_RULE = (
    "OpenEnv has no success flag, so an episode is a success if it terminates with a positive total reward."
)
_SEEDS = 2**31  # servers hand their seed to generators that take no more
_CACHE_SECONDS = 10
_SPLIT_NAMES = tuple(GENERATED_SPLITS.values())


@dataclass
class Turn:
    """What a reset or a step brought."""

    observation: dict[str, Any]
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


@dataclass(frozen=True)
class Routes:
    """A server's HTTP routes."""

    url: httpx.URL
    timeout: float

    def fetch(self, path: str, body: dict[str, Any] | None = None, **query: Any) -> Any:
        """The JSON at `path`, or None if the server lacks that route. With a `body`, it is a POST."""
        address = route(self.url, path).copy_merge_params({k: v for k, v in query.items() if v is not None})
        method = "GET" if body is None else "POST"
        try:
            # Plain HTTP has no use for the certificates, which take longer to load than the request does.
            with client_for(self.url, self.timeout, verify=self.url.scheme == "https") as client:
                response, content = post(client, address, MAX_REPLY_BYTES, method=method, json=body)
            text = content.decode(errors="replace")
            if response.status_code in (404, 405, 501):
                return None
            if not response.is_success:
                raise refusal(response.status_code, text[:300])
        except Failure as error:
            raise EnvError(f"Cannot read {shown(self.url)}{path}: {error}") from None
        try:
            return json.loads(text)
        except ValueError:  # some servers answer every unknown path with a page
            return None


class OwnServer:
    """`agentgym serve`. Observations and `info` arrive as its environment made them."""

    def __init__(self, routes: Routes, contract: dict[str, Any], split: str | None) -> None:
        if contract["format"] > protocol.CONTRACT_FORMAT:
            raise InputError(f"The server at {shown(routes.url)} is a newer agentgym. Upgrade this one.")
        self._routes = routes
        self.split = _chosen_split(split, contract["splits"], contract["splits"].values())
        if self.split != contract["split"]:
            contract = routes.fetch(protocol.CONTRACT_ROUTE, split=self.split)
        self.keys, self.max_steps, self._hash = (
            contract["observation"],
            contract["max_steps"],
            contract["data_hash"],
        )
        self.metadata = {**contract["metadata"], "splits": contract["splits"]}
        self.hidden: list[str] = []
        self._max_bytes = contract["max_message_bytes"]

    def task_ids(self) -> list[str]:
        return list(self._routes.fetch(protocol.CONTRACT_ROUTE, split=self.split, tasks=True)["task_ids"])

    def data_hash(self) -> str | None:
        return self._hash

    def reset(self, ask: Ask, seed: int, task_id: str | None) -> Turn:
        return self._turn(ask("reset", {"seed": seed, "split": self.split, "task_id": task_id}))

    def step(self, ask: Ask, action: str) -> Turn:
        data = {protocol.ACTION_FIELD: action}
        if len(json.dumps({"type": "step", "data": data})) > self._max_bytes:
            raise Malformed(f"A message may have at most {self._max_bytes} bytes.")
        return self._turn(ask("step", data))

    def _turn(self, result: dict[str, Any]) -> Turn:
        fields, metadata = result["observation"].items(), result["metadata"]
        observation = {name: tuple(value) if isinstance(value, list) else value for name, value in fields}
        ending = metadata["terminated"], metadata["truncated"]
        return Turn(observation, metadata["info"], result["reward"] or 0.0, *ending)


class SessionEnded(Malformed):
    """The server rejected an action and closed the session."""


class OtherServer:
    """Any OpenEnv server. Its tasks are those of its task API, or else seeds."""

    max_steps = None

    def __init__(
        self,
        routes: Routes,
        split: str | None,
        fields: Collection[str] | None,
        reset_args: dict[str, Any],
        invalid_errors: re.Pattern[str] | None,
    ) -> None:
        self._routes, self._reset_args, self._invalid_errors = routes, reset_args, invalid_errors
        self._schema = routes.fetch("/schema")
        if not (isinstance(self._schema, dict) and isinstance(self._schema.get("action"), dict)):
            raise EnvError(
                f"{shown(routes.url)} has no /schema, so it is not the address of an OpenEnv server."
            )
        observations = [self._schema.get(name) or {} for name in ("observation", "reset_observation")]
        declared = list(
            dict.fromkeys(name for schema in observations for name in schema.get("properties", ()))
        )
        for name in fields or ():
            if declared and name not in declared:
                raise unknown("field of the observation", name, declared)
        self._actions = ActionFormat(self._schema["action"], declared)
        self._reader = ObservationReader(declared, fields, self._actions.field is not None)
        self.keys, self.hidden = self._reader.keys, self._reader.hidden
        self._task_route, listed = self._task_api()
        by_type = {kind: name for name, kind in reversed(listed.items())}
        splits = _with_held_out(by_type | roles_of(listed)) if listed else GENERATED_SPLITS
        self.split = str(_chosen_split(split, splits, listed or _SPLIT_NAMES))
        self.metadata = {"splits": splits, "endless": not listed, "success_rule": SUCCESS_RULE}
        self._task = self._task_id = ""
        self._rewards: list[float] = []

    def task_ids(self) -> list[str]:
        if not self._task_route:
            return listed_ids(self.split)
        return [f"{self.split}/{index}" for index in range(self._task_count)]

    def data_hash(self) -> str:
        """The server does not show its data, so this covers only what it says of itself."""
        facts = [self._schema, self._description, self.split, self._reset_args, len(self.task_ids())]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()

    def reset(self, ask: Ask, seed: int, task_id: str | None) -> Turn:
        count = self._task_count if self._task_route else _SEEDS // len(_SPLIT_NAMES)
        drawn = f"{self.split}/{np.random.default_rng(seed).integers(count)}"
        self._task_id = drawn if task_id is None else task_id
        named = re.fullmatch(rf"{re.escape(self.split)}/(0|[1-9][0-9]{{0,17}})", self._task_id)
        if not named or (number := int(named[1])) >= count:
            known = f"'{self.split}/0' to '{self.split}/{count - 1}'"
            raise InputError(f"Unknown task id {task_id!r}. Those of this split are {known}.")
        if self._task_route:
            choice = {"split": self.split, "index": number, "seed": seed % _SEEDS}
        else:
            choice = {"seed": number * len(_SPLIT_NAMES) + _SPLIT_NAMES.index(self.split)}
        if self._actions.calls_tools and self._actions.tools is None:
            self._actions.tools = self._list_tools(ask)
        result = ask("reset", {**self._reset_args, **choice})
        if result.get("done"):
            raise EnvError(
                f"The server ended the episode at its reset: {self._reader.read(result, '')['text']}"
            )
        self._task, self._rewards = self._reader.task(result), []
        return self._turn(result)

    def step(self, ask: Ask, action: str) -> Turn:
        sent = self._actions.parse(action)
        try:
            result = ask("step", sent)
        except Refusal as error:
            raise self._rejection(error, sent) or error from None
        reward = result.get("reward")
        if reward is not None:
            if not protocol.is_reward(reward):
                raise EnvError(f"The server's reward is {reward!r}, which is not a finite number.")
            self._rewards.append(float(reward))
        turn = self._turn(result)
        turn.reward = float(reward or 0.0)
        turn.info |= validity(_tool_error(result["observation"]) if self._actions.tools else "")
        if result.get("done"):
            flags = (metadata_of(result), result["observation"])
            turn.truncated = any(isinstance(flag, dict) and flag.get("truncated") is True for flag in flags)
            turn.terminated = not turn.truncated
            turn.info["success"] = turn.terminated and round(sum(self._rewards), 9) > 0  # not a float's error
            if not self._rewards:
                warnings.warn(
                    "The server ended an episode with every reward null. That counts as 0.", stacklevel=1
                )
        return turn

    def _turn(self, result: dict[str, Any]) -> Turn:
        task = "\n\n".join(filter(None, [self._task or self._description, self._actions.help()]))
        observation = {"task": task, **self._reader.read(result, self._task)}
        pictures = [hashlib.sha256(image.tobytes()).hexdigest() for image in observation.get("images", ())]
        key = state_key(task, observation["text"], *observation.get("admissible", ()), *pictures)
        return Turn(
            observation, {"task_id": self._task_id, "category": "", "success": False, "state_key": key}
        )

    def _rejection(self, error: Refusal, sent: dict[str, Any]) -> Malformed | None:
        """The agent's mistake behind an error, if it was one."""
        if error.code == protocol.VALIDATION_ERROR:
            complaint = self._actions.complaint(error, sent)
            return Malformed(complaint) if complaint else None
        if (
            error.code == protocol.EXECUTION_ERROR
            and self._invalid_errors
            and self._invalid_errors.search(str(error))
        ):
            return Malformed(str(error))
        # OpenEnv 0.10 fails to put a custom validator's exception into its reply, and hangs up.
        if error.code == protocol.SESSION_ERROR and re.search(
            r"serialize.*(Value|Assertion)Error", str(error)
        ):
            return SessionEnded("It was rejected, and the server ended the episode.")
        return None

    def _list_tools(self, ask: Ask) -> list[Any]:
        try:
            observation = ask("step", {"type": "list_tools"})["observation"]
        except Refusal as error:
            if error.code != protocol.VALIDATION_ERROR:
                raise
            return []
        if not observation.get("tools"):
            raise EnvError("The server takes tool calls, but lists no tools.")
        return list(observation["tools"])

    def _recent(self, path: str, split: str | None = None) -> Any:
        """A server builds an environment for each of these answers, and a trainer makes many clients."""
        period = int(time.monotonic() / _CACHE_SECONDS)
        return _cached_fetch(self._routes, path, split, (json.dumps(self._schema), period))

    def _task_api(self) -> tuple[str, dict[str, str]]:
        """The path of the task API and the role of each split, both empty if there is none."""
        match self._recent("/list_environments"):
            case [str(name), *_]:
                path = f"/{name}"
                if splits := self._recent(f"{path}/splits"):
                    return path, {split["name"]: split.get("type", "validation") for split in splits}
        return "", {}

    @cached_property
    def _task_count(self) -> int:
        match self._recent(f"{self._task_route}/num_tasks", self.split):
            case {"num_tasks": int(count)} if count > 0:
                return count
        raise EnvError(
            f"The server at {shown(self._routes.url)} counts no tasks in the split {self.split!r}."
        )

    @cached_property
    def _description(self) -> str:
        return str((self._recent("/metadata") or {}).get("description") or "")


@lru_cache(maxsize=32)
def _cached_fetch(routes: Routes, path: str, split: str | None, version: object) -> Any:
    return routes.fetch(path, None if split is None else {"split": split})


def _chosen_split(split: str | None, roles: dict[str, str], names: Collection[str]) -> str | None:
    if split is None:
        return roles.get("train") or next(iter(names), None)
    if split not in names and split not in roles:
        raise unknown("split of the server:", split, set(names))
    return split if split in names else roles[split]


def _with_held_out(splits: dict[str, str]) -> dict[str, str]:
    """Validation and test substitute for each other."""
    held_out = splits.get("validation") or splits.get("test")
    return {"validation": held_out, "test": held_out, **splits} if held_out else splits


def _tool_error(observation: Any) -> str:
    """Why a tool call was invalid, or "". A failure to reach the tool is raised."""
    match observation:
        case {"error": {"error_type": "transport_error" | "timeout"} as error}:
            raise EnvError(f"The server's tool failed: {error.get('message')}")
        case {"error": {"error_type": "tool_not_found" | "invalid_args"}}:
            return IMPOSSIBLE
    return ""
