"""Showing text from environments, models and files as text, whatever it contains."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stderr
from traceback import format_exception
from typing import Any, TextIO

from agentgym.common.terminal import one_line, visible

__all__ = ["escape_diagnostics", "escaping_usage_errors", "one_line", "plain_warnings", "visible"]

_standard_format = warnings.formatwarning


def escape_diagnostics() -> None:
    """Escape control characters in this process's warnings, log and tracebacks, which may quote any text."""
    warnings.formatwarning = lambda *args, **kwargs: visible(_standard_format(*args, **kwargs))
    if logging.lastResort:
        logging.lastResort.setFormatter(_EscapingFormatter())
    sys.excepthook = lambda *exc_info: sys.stderr.write(visible("".join(format_exception(*exc_info))))


def escaping_usage_errors(argv: Sequence[str]) -> AbstractContextManager[object]:
    """Escape stderr if an argument has control characters, as argparse and tyro quote arguments raw."""
    if all(visible(word) == word for word in argv):
        return nullcontext()
    return redirect_stderr(_Escaping(sys.stderr))


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Show each warning once, on one line, without the source that raised it."""
    shown: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        text = visible(" ".join(line.strip() for line in str(message).strip().split("\n")))
        # Under torchrun, every rank reads the same files and would say the same.
        if text not in shown and os.environ.get("RANK", "0") == "0":
            shown.add(text)
            print(f"Warning: {text}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = show
        yield


class _Escaping(io.StringIO):
    """It is not a terminal, so libraries add no colour codes that would be escaped too."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(visible(text))
        return len(text)

    def fileno(self) -> int:
        return self._stream.fileno()


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return visible(super().format(record))
