"""What runs in the sandbox. A solution has one process, and assertions have another that it cannot reach."""

import base64
import json
import pickle
import random
import statistics  # noqa: F401 (LiveCodeBench's prelude then finds it loaded)
import textwrap
from contextlib import suppress
from functools import partial
from typing import Any

from agentgym.coding.values import decode, encode
from agentgym.sandbox.guest import SOURCE_NAME, ask, load, short_trace

# Both processes use this name, so an argument of the tests' class becomes one of the solution's.
_MODULE = "solution"
_names: dict[str, Any] = {}
_returned: list[Any] = []


def syntax_error(source: str) -> str:
    """Why `source` is not Python, or "" if it is."""
    try:
        compile(source, SOURCE_NAME, "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return short_trace(error)
    return ""


def load_solution(source: str, prelude: str, stub: bool) -> str:
    """Run the solution's definitions, or return its syntax error. With `stub` it may be a body alone."""
    if (error := syntax_error(source)) and stub:
        # A chat reply has lost the indent of its first line, or never had any.
        bodies = (source, "    " + source, textwrap.indent(source, "    "))
        if not (whole := next((prelude + body for body in bodies if not syntax_error(prelude + body)), "")):
            return error
        source, prelude = whole, ""
    elif error:
        return error
    _names.update(load(source, _MODULE, prelude))
    return ""


def call_with_json(name: str, lines: str) -> Any:
    """The result of a function, or of a method of `Solution`, for arguments that are a JSON value a line."""
    function = getattr(_names["Solution"](), name) if "Solution" in _names else _function(name)
    result = function(*map(json.loads, lines.strip().split("\n")))
    if isinstance(result, list | tuple) and _has_tuples(result):  # JSON would hide the difference
        raise TypeError("The function returned tuples inside its result, where lists are expected.")
    return result


def call_with_pickle(name: str, arguments: str) -> str:
    """A function's result, as a text that only the assertions' process will parse."""
    positional, keywords = pickle.loads(base64.b64decode(arguments))
    return json.dumps(encode(_function(name)(*positional, **keywords)))


def load_assertions(setup: str, functions: tuple[str, ...]) -> None:
    """Prepare for `check`, with a stand-in for each of the solution's functions."""
    stand_ins = {name: partial(_call_solution, name) for name in functions}
    names = load(setup, _MODULE)
    names.update(stand_ins)
    _names.update(names)


def check(assertions: str) -> str | None:
    """None if the assertions hold, and else the last value that the solution returned."""
    random.seed(0)
    _returned.clear()
    try:
        exec(assertions, _names)
    except Exception:
        with suppress(ValueError, IndexError):
            return repr(_returned[0])
        return "(not shown)"
    return None


def _call_solution(name: str, /, *positional: Any, **keywords: Any) -> Any:
    arguments = base64.b64encode(pickle.dumps((positional, keywords))).decode()
    _returned[:] = [decode(json.loads(ask([name, arguments])))]
    return _returned[0]


def _function(name: str) -> Any:
    if name not in _names:
        raise NameError(f"The code does not define {name}.")
    return _names[name]


def _has_tuples(items: Any) -> bool:
    return any(isinstance(item, tuple) or (isinstance(item, list) and _has_tuples(item)) for item in items)
