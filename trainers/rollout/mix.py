"""Several environments in one run: `env = "mix"`, with a table of `env_args` for each member."""

import hashlib
import heapq
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
from pydantic import SkipValidation

from agentgym.errors import InputError, unknown
from trainers.config.settings import Positive, Section, merge, validate
from wrappers import Chat

MIX = "mix"

_NAME = re.compile(r"[A-Za-z0-9][\w-]*")
_OWN_CHAT_SETTINGS = ("template", "reply_format")  # the rest are the model's, or the algorithm relies on them
_JOINED_METADATA = ("keywords", "action_tokens")


@dataclass
class Member(Section):
    """One environment of a mix."""

    env: SkipValidation[str]
    weight: Positive = 1.0
    chat: dict[str, Any] = field(default_factory=dict)
    args: dict[str, Any] = field(default_factory=dict)


def members_of(args: Mapping[str, Any]) -> dict[str, Member]:
    """The members by name. In a member's table, any key but `env`, `weight` and `chat` is its argument."""
    tables = merge(*(_nested(key, value) for key, value in args.items() if key != "split"))
    if not tables:
        raise InputError("A mix needs members: give --env more than once, or tables such as [env_args.NAME].")
    members = {}
    for name, table in tables.items():
        if not (isinstance(table, dict) and "env" in table):
            known = ", ".join(
                key for key, value in tables.items() if isinstance(value, dict) and "env" in value
            )
            raise InputError(
                f"{name} is no environment of the mix ({known}). Give arguments as NAME.KEY=VALUE."
            )
        if not _NAME.fullmatch(name) or table["env"] == MIX or not isinstance(table["env"], str):
            raise InputError(
                f"A mix's member has a name of letters, digits, - and _, and an env: see {name!r}."
            )
        ours = {key: value for key, value in table.items() if key in ("env", "weight", "chat")}
        arguments = {key: value for key, value in table.items() if key not in ours}
        members[name] = validate(Member, {**ours, "args": arguments}, f"env_args.{name}.")
        for key in members[name].chat.keys() - _OWN_CHAT_SETTINGS:
            raise unknown(f"chat setting for {name} alone:", key, _OWN_CHAT_SETTINGS)
    return members


def member_of(task_id: str) -> str:
    """The member that a mix's task, "<member>/<its own id>", belongs to."""
    return task_id.partition("/")[0]


def turns(weights: Mapping[str, float]) -> Iterator[tuple[str, int]]:
    """Whose task comes next, and how many it has had. Every stretch is as near the weights as it can be."""

    def times(name: str) -> Iterator[tuple[float, str, int]]:
        return (((count + 0.5) / weights[name], name, count) for count in itertools.count())

    return ((name, count) for _, name, count in heapq.merge(*map(times, weights)))


class Named(gym.Wrapper[Any, Any, Any, Any]):
    """Takes a member's name off the task id that it is given, and puts it before its categories."""

    def __init__(self, env: gym.Env[Any, Any], name: str) -> None:
        super().__init__(env)
        self._prefix = f"{name}/"

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if options and "task_id" in options:
            options = {**options, "task_id": options["task_id"].removeprefix(self._prefix)}
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, info | {"category": f"{self._prefix}{info.get('category') or 'all'}"}


class Mix:
    """Stands in for a `Chat`: it is the member that was last reset, and has what all the members have.

    The collector plays each episode on a member's own `Chat`, from `open`.
    """

    def __init__(
        self, members: dict[str, Member], open_member: Callable[[str], Chat], split: str | None
    ) -> None:
        self.weights = {name: member.weight for name, member in members.items()}
        self.open = open_member
        self.chats: dict[str, Chat] = {}
        try:
            for name in members:
                self.chats[name] = open_member(name)
            if len({chat.append_only for chat in self.chats.values()}) > 1:
                raise InputError("A member of the mix keeps its whole conversation. Add: --chat.history full")
        except BaseException:
            self.close()
            raise
        self._current = next(iter(self.chats.values()))
        self.metadata = _shared_metadata({name: chat.metadata for name, chat in self.chats.items()})
        self.metadata["splits"] = {role: role for role in ("train", "validation", "test")}
        on_test = (
            members[name].args.get("split", "") == chat.metadata.get("splits", {}).get("test")
            for name, chat in self.chats.items()
        )
        if split == "validation" and any(on_test):  # so that no checkpoint is chosen on it
            self.metadata["splits"]["test"] = split

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._current, name)

    def reset(self, *, seed: int | None = None, options: dict[str, Any]) -> Any:
        name = member_of(options["task_id"])
        if name not in self.chats:
            raise unknown("member of the mix", name, self.chats)
        self._current = self.chats[name]
        return self._current.reset(seed=seed, options=options)

    def has_wrapper_attr(self, name: str) -> bool:
        return name in ("task_ids", "data_hash") or all(
            chat.has_wrapper_attr(name) for chat in self.chats.values()
        )

    def get_wrapper_attr(self, name: str) -> Any:
        if not self.has_wrapper_attr(name):
            raise AttributeError(name)
        if name == "task_ids":
            return [
                f"{member}/{own}"
                for member, chat in self.chats.items()
                for own in chat.get_wrapper_attr(name)
            ]
        if name == "max_steps":
            limits = [chat.get_wrapper_attr(name) for chat in self.chats.values()]
            return None if None in limits else max(limits)
        return self._data_hash if name == "data_hash" else self._current.get_wrapper_attr(name)

    def close(self) -> None:
        for chat in self.chats.values():
            chat.close()

    def _data_hash(self) -> str | None:
        hashed = [chat for chat in self.chats.values() if chat.has_wrapper_attr("data_hash")]
        hashes = [chat.get_wrapper_attr("data_hash")() for chat in hashed]
        return hashlib.sha256(repr(hashes).encode()).hexdigest() if hashes else None


def chats_in(env: Any) -> dict[str, Any]:
    """A mix's members by name, or else `env` itself under ""."""
    return env.chats if isinstance(env, Mix) else {"": env}


def _shared_metadata(by_member: dict[str, dict[str, Any]]) -> dict[str, Any]:
    first, *others = listed = list(by_member.values())
    shared = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    for key in _JOINED_METADATA:
        if joined := _once(item for metadata in listed for item in metadata.get(key, ())):
            shared[key] = joined
    rules = [f"{name}: {own['success_rule']}" for name, own in by_member.items() if own.get("success_rule")]
    return shared | {
        "success_rule": " ".join(rules) or None,
        "endless": any(own.get("endless") for own in listed),
    }


def _once(items: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(items))


def _nested(dotted: str, value: Any) -> dict[str, Any]:
    """`a.b = 1` as {"a": {"b": 1}}, which is how a flag names one member's argument."""
    first, dot, rest = dotted.partition(".")
    return {first: _nested(rest, value) if dot else value}
