"""Turning the Python objects that are given as settings into names that carry them."""

import copy
import os
from collections.abc import Sized
from dataclasses import fields, is_dataclass, replace
from datetime import date, time
from functools import partial
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np

from agentgym.common.objects import IMPORTED, IN_MEMORY, Named, import_path, in_memory
from agentgym.errors import InputError
from trainers.common.fingerprints import fingerprint
from trainers.config.algorithm_settings import ALGORITHMS, AlgorithmSettings
from trainers.config.model_objects import ModelObject, named_model

T = TypeVar("T")

# The longest text of an argument that is stored as it is. Task ids are settings, but rows are data.
_LONGEST_LIST, _LONGEST_ROWS = 20_000, 2_000
_PROMPTS = "agentgym/Prompts-v0"


def named_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """`resolve`'s or `resolve_eval`'s keyword arguments, with a name in place of each object and path."""
    settings = dict(settings)
    model, tokenizer = settings.get("model"), settings.pop("tokenizer", None)
    if not isinstance(model, str | os.PathLike | None):
        settings["model"] = named_model(model, tokenizer)
    elif tokenizer is not None:
        raise InputError("tokenizer goes with a model object. A model's name or folder brings its own.")
    return _named_setting("", settings, None)


def named(value: Any) -> Named:
    """An object under its import path, or else under its own name and its fingerprint."""
    if path := import_path(value):
        return Named(path, value)
    if isinstance(value, Sized) and not callable(value):
        return Named(f"{IN_MEMORY}{type(value).__name__}[{len(value)}]@{fingerprint(value)}", value)
    inner = value.func if isinstance(value, partial) else value
    title = str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")
    title = title if title.isidentifier() else "object"
    return Named(f"{IN_MEMORY}{title}@{fingerprint(value)}", value)


def named_anew(config: T) -> T:
    """A copy in which each object is hashed again, as it may have changed since it was resolved."""

    def renew(value: Any) -> Any:
        if isinstance(value, Named) and in_memory(value):
            given = value.value
            return (
                named_model(given.model, given.tokenizer) if isinstance(given, ModelObject) else named(given)
            )
        if is_dataclass(value) and not isinstance(value, type):
            value = copy.copy(value)
            vars(value).update(renew(vars(value)))
        elif type(value) is dict:
            return {key: renew(item) for key, item in value.items()}
        elif type(value) in (list, tuple):
            return type(value)(map(renew, value))
        return value

    return renew(config)


def named_algorithm(algorithm: Any) -> tuple[str, dict[str, Any]]:
    """The name of an algorithm that is given by name, class or object, and the object's settings."""
    if isinstance(algorithm, str):
        return algorithm, {}
    kind = algorithm if isinstance(algorithm, type) else type(algorithm)
    if not issubclass(kind, AlgorithmSettings):
        raise InputError(
            'The algorithm is a name such as "grpo", or a subclass of trainers.algorithms.base.Algorithm or '
            f"an object of one. It cannot be {algorithm!r:.80}."
        )
    path = named(kind)
    name = next((name for name, entry in ALGORITHMS.items() if entry.path == path), path)
    if algorithm is kind:
        return name, {}
    options = {field.name: getattr(algorithm, field.name) for field in fields(kind) if field.init}
    try:
        lost = vars(algorithm).keys() - vars(replace(algorithm)).keys()
    except TypeError:  # it has an __init__ of its own
        lost = vars(algorithm).keys() - options.keys() or {"its arguments"}
    if lost:
        raise InputError(
            f"A run makes its own {kind.__name__} from the dataclass's fields, which would lose "
            f"{', '.join(sorted(lost))}. Put @dataclass on the class, and declare each setting as a field."
        )
    return name, {key: value for key, value in options.items() if key != "name"}


def named_argument(value: Any, takes_paths: bool = False) -> Any:
    """An argument as a file can hold it. With `takes_paths`, its taker reads `module:name` itself."""
    if isinstance(value, os.PathLike):
        return Named(os.fspath(value), value)
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) or (_is_plain(value) and not _is_large(value)):
        return value
    if type(value) in (list, tuple) and any(map(callable, value)):
        return type(value)(named_argument(item, takes_paths) for item in value)
    if _is_table(value) and any(map(callable, value.values())):
        return {key: named_argument(item) for key, item in value.items()}
    if value is None:
        return Named(f"{IMPORTED}builtins:None", None)
    path = import_path(value)
    return Named(IMPORTED + path, value) if path and not takes_paths else named(value)


def _named_setting(key: str, value: Any, env: object) -> Any:
    if isinstance(value, gym.Env | gym.vector.VectorEnv):
        raise InputError(
            f"{key} is an environment, but each episode needs one of its own. Give a class or a function "
            f"that makes a new one, such as `lambda: {type(value.unwrapped).__name__}(...)`."
        )
    if key == "env_args" and isinstance(value, dict):
        return _named_arguments(value, env)
    if isinstance(value, dict) and key != "algorithm":  # its class gives the types
        return {name: _named_setting(name, item, value.get("env", env)) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_named_setting(key, item, env) for item in value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return (_registered_id(value) or named(value)) if callable(value) else value


def _named_arguments(arguments: dict[str, Any], env: object) -> dict[str, Any]:
    """An environment's arguments. A mix has a table for each member, with its `env` and `chat` among them."""

    def member(table: dict[str, Any]) -> dict[str, Any]:
        own = {key: _named_setting(key, table[key], None) for key in ("env", "chat") if key in table}
        rest = {key: value for key, value in table.items() if key not in own}
        return own | {key: named_argument(value, own.get("env") == _PROMPTS) for key, value in rest.items()}

    def argument(value: Any) -> Any:
        if _is_table(value) and (env == "mix" or (env is None and "env" in value)):
            return member(value)
        return None if value is None else named_argument(value, env == _PROMPTS)

    return {key: argument(value) for key, value in arguments.items()}


def _registered_id(factory: Any) -> str | None:
    """The id of a built-in environment's class, by which presets know it."""
    path = import_path(factory)
    built_in = (spec for spec in gym.registry.values() if spec.namespace == "agentgym" and not spec.kwargs)
    return next((spec.id for spec in built_in if spec.entry_point == path), None)


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(key, str) for key in value)


def _is_plain(value: Any) -> bool:
    """Whether TOML can hold it."""
    if _is_table(value):
        return all(map(_is_plain, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | date | time)


def _is_large(value: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    nested = any(isinstance(item, dict | list | tuple) for item in items)
    return len(repr(value)) > (_LONGEST_ROWS if nested else _LONGEST_LIST)


def storable(value: Any) -> Any:
    """A setting as TOML can hold it. A dataclass stays, and becomes a table later."""
    if _is_plain(value) or (is_dataclass(value) and not isinstance(value, type)):
        return value
    return named_argument(value)
