"""The errors that callers are expected to catch."""

import difflib
import importlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any


class EnvError(RuntimeError):
    """An environment's engine, server or worker process failed, so the episode has no score."""


class InputError(ValueError):
    """An argument, setting or file is wrong. The message names it."""


class MissingExtra(ImportError):
    """An optional dependency is not installed. The message gives the command."""


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"{error.name} is not installed. In the agentgym checkout, run: pip install '.[{extra}]'"
        ) from error


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not among `known`, with the nearest one suggested."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(str(name), choices, n=1)
    advice = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(choices)}." if 0 < len(choices) <= 20 else ""
    return InputError(f"Unknown {what} {name!r}.{advice}{listing}")


def check_known(what: str, name: object, known: Collection[str]) -> None:
    """Raise `unknown` unless `name` is among `known`."""
    if not isinstance(name, str) or name not in known:
        raise unknown(what, name, known)


@contextmanager
def explaining(explain: Callable[[Any], object], *kinds: type[Exception]) -> Iterator[None]:
    """Turn an error of these `kinds` into an InputError that says `explain(error)`, unless it is one."""
    try:
        yield
    except InputError:
        raise
    except kinds as error:
        raise InputError(str(explain(error))) from error
