"""Finding and calling the user's functions."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from agentgym.common.imports import import_object
from agentgym.errors import InputError

Function = Callable[..., Any]


def functions_in(given: object, argument: str) -> list[Function]:
    """The callables in `given`: one, `module:name`, several of those between commas, or a list of them."""
    if isinstance(given, str):
        paths = [path.strip() for path in given.split(",")]
        if not all(":" in path for path in paths):
            raise InputError(f"{argument} takes a function or module:name, not {given!r}.")
        return [function for path in paths for function in _listed(import_object(path), argument)]
    return _listed(given, argument)


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)  # a partial
    return str(getattr(function, "__name__", type(function).__name__))


def call(function: Function, arguments: dict[str, Any]) -> Any:
    """The function's result, which is awaited if it is a coroutine."""
    result = function(**arguments)
    if not inspect.iscoroutine(result):
        return result
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread already runs an event loop
        return thread.submit(asyncio.run, result).result()


def _listed(given: object, argument: str) -> list[Function]:
    if isinstance(given, list | tuple):
        return [function for item in given for function in functions_in(item, argument)]
    if not callable(given):
        raise InputError(f"{argument} takes functions or their paths as module:name, not {given!r:.80}.")
    return [given]
