"""Flag handling that several commands share."""

import argparse
import dataclasses
import json
import re
from typing import Any

from agentgym.errors import InputError
from trainers.config.settings import merge

_FLAG = "--env-arg"
_ALWAYS_TEXT = ("data", "split", "corpus", "index", "media_root")  # a folder may well be called 2024


def take_env_args(argv: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Split off the environment's arguments. The flag may repeat, and may take several pairs."""
    pairs: list[str] = []
    rest: list[str] = []
    words = list(argv)
    while words:
        word = words.pop(0)
        if word.startswith(f"{_FLAG}="):
            pairs.append(word.removeprefix(f"{_FLAG}="))
        elif word == _FLAG:
            pairs.append(words.pop(0) if words else "")
            while words and "=" in words[0] and not words[0].startswith("-"):
                pairs.append(words.pop(0))
        else:
            rest.append(word)
    return dict(map(parse_pair, pairs)), rest


def with_envs(envs: list[str] | None, env_args: dict[str, Any]) -> dict[str, Any]:
    """The settings `env` and `env_args`. Several --env flags, each ID or NAME=ID, make a mix."""
    if len(envs or ()) < 2:
        return {"env_args": env_args, **({"env": envs[0]} if envs else {})}
    members: dict[str, Any] = {}
    for given in envs or ():
        name, _, env = given.rpartition("=")
        name = (
            name
            or re.sub(r"-v\d+$|\.py$", "", env.partition(":")[0].rpartition("/")[2])
            .rpartition(".")[2]
            .lower()
        )
        if name in members:
            raise InputError(f"Two environments would be called {name}. Name them: --env NAME={env}")
        members[name] = {"env": env}
    return {"env": "mix", "env_args": merge(members, env_args)}


def early_parser(command: str, options: list[str], switches: list[str]) -> argparse.ArgumentParser:
    """A parser for the flags that are needed before the rest can be parsed against their defaults."""
    parser = argparse.ArgumentParser(f"agentgym {command}", add_help=False, allow_abbrev=False)
    for flag in (*options, *switches):
        parser.add_argument(flag, action="store_true" if flag in switches else "store")
    return parser


def wants_help(argv: list[str]) -> bool:
    return "-h" in argv or "--help" in argv


def given_flags(parsed: Any, argv: list[str]) -> dict[str, Any]:
    """The settings of the dataclass `parsed` that `argv` names, as nested tables."""
    named = {word[2:].partition("=")[0].replace("-", "_") for word in argv if word.startswith("--")}

    def pick(section: Any, prefix: str) -> dict[str, Any]:
        given = {}
        for name in (field.name for field in dataclasses.fields(section)):
            value = getattr(section, name)
            if dataclasses.is_dataclass(value):
                given[name] = pick(value, f"{prefix}{name}.")
            elif named & {f"{prefix}{name}", f"{prefix}no_{name}"}:
                given[name] = value
        return given

    return pick(parsed, "")


def parse_pair(pair: str) -> tuple[str, Any]:
    """Split KEY=VALUE. The value is read as JSON if it is valid, and else as text."""
    key, equals, text = pair.partition("=")
    if not key or not equals:
        raise InputError(f"{_FLAG} takes KEY=VALUE, not {pair!r}.")
    if key.rpartition(".")[2] in _ALWAYS_TEXT:
        return key, text
    try:
        value = json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return key, text
    return key, text if value is None else value
