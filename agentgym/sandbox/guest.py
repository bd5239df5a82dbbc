"""What runs inside the sandbox. Requests come in as pickles, and only lines of JSON go out."""

import contextlib
import json
import linecache
import os
import pickle
import pkgutil
import random
import sys
import threading
import traceback
import types
from typing import IO, Any

SOURCE_NAME = "solution.py"

_RECURSION_LIMIT = 50_000  # as LiveCodeBench sets it
_THREAD_STACK_BYTES = 2**26
_TRACE_FRAMES = 4
_MESSAGE_CHARACTERS = 500
_pipes: list[IO[bytes]] = []


def serve(requests: int, replies: int) -> None:
    """Call each function that is asked for, until the process is killed."""
    _pipes[:] = os.fdopen(requests, "rb"), os.fdopen(replies, "wb")
    sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", encoding="utf-8", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.argv = [SOURCE_NAME]
    sys.setrecursionlimit(_RECURSION_LIMIT)
    threading.stack_size(_THREAD_STACK_BYTES)
    os.environ.clear()
    random.seed(0)
    _send("value", "ready")
    while True:
        function, arguments = pickle.load(_pipes[0])
        try:
            _send("value", pkgutil.resolve_name(function)(*arguments))
        except BaseException as error:
            _send("error", short_trace(error))


def ask(question: Any) -> Any:
    """What the caller's `answer` function gives for a JSON value."""
    _send("ask", question)
    return pickle.load(_pipes[0])


def load(source: str, name: str = "__main__", prelude: str = "") -> dict[str, Any]:
    """Run `prelude` and then `source` in a new module, and return its names."""
    module = sys.modules[name] = types.ModuleType(name)
    linecache.cache[SOURCE_NAME] = (len(source), None, source.splitlines(keepends=True), SOURCE_NAME)
    exec(prelude, vars(module))
    exec(compile(source, SOURCE_NAME, "exec"), vars(module))
    return vars(module)


def run_program(source: str, prelude: str = "") -> None:
    """Run `source` as Python runs a script: to the end of its threads, and then its exit handlers."""
    import atexit

    atexit._clear()
    try:
        load(source, prelude=prelude)
    except SystemExit as ending:
        if ending.code:
            raise
    while threads := [one for one in threading.enumerate()[1:] if not one.daemon]:
        threads[0].join()
    atexit._run_exitfuncs()
    _flush()
    vars(sys.modules["__main__"]).clear()  # which flushes a file that it opened on the standard output


def short_trace(error: BaseException) -> str:
    """The error, after the last few lines of the source that led to it."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__, -50) if frame.filename == SOURCE_NAME
    ]
    lines = [f"Line {frame.lineno}, in {frame.name}: {frame.line}\n" for frame in frames[-_TRACE_FRAMES:]]
    message = "".join(traceback.format_exception_only(error)).strip()
    return "".join(dict.fromkeys(lines)) + message[:_MESSAGE_CHARACTERS]


def _flush() -> None:
    for stream in (sys.stdout, sys.__stdout__, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def _send(kind: str, value: Any) -> None:
    line = json.dumps([kind, value], default=_from_numpy)
    _flush()
    _pipes[1].write(line.encode() + b"\n")
    _pipes[1].flush()


def _from_numpy(value: Any) -> Any:
    if type(value).__module__ != "numpy":
        raise TypeError(f"A value of type {type(value).__name__} is not plain data.")
    return value.tolist()
