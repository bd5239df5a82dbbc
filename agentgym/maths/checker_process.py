"""A program that compares answers with math-verify. A request is a line of JSON, and a reply one byte.

It ends when its input does, or by itself when a comparison overruns, so it cannot outlive its parent.
"""

import contextlib
import faulthandler
import json
import logging
import os
import re
import signal
import sys
from dataclasses import replace
from typing import Any

MEMORY_BYTES = 2**30
_GRACE_SECONDS = 1.0  # the parent's deadline comes first


def equivalent(gold: str, answer: str) -> bool:
    from math_verify import LatexExtractionConfig, parse, verify

    # LaTeX alone: the reader of plain expressions hands its text to eval().
    config = LatexExtractionConfig(boxed_match_priority=0)
    if re.search(r"(\d|[-+] ?)[a-z]$", gold):  # the t of 3t is a variable, and no unit to be dropped
        config = replace(config, normalization_config=replace(config.normalization_config, units=False))
    parsed = [
        parse(f"\\boxed{{{text}}}", [config], extraction_mode="first_match", parsing_timeout=None)
        for text in (gold, answer)
    ]
    # Six places count from the first digit that is not zero, or all small numbers would be equal.
    zeros = re.match(r"-?0?\.(0*)", gold)
    places = 6 + (len(zeros[1]) if zeros else 0)
    return bool(verify(*parsed, float_rounding=places, allow_set_relation_comp=True, timeout_seconds=None))


def _forbid_python_text() -> None:
    """SymPy evaluates as Python any string that reaches it. Let it have numerals only."""
    import sympy.physics.units  # noqa: F401 (simplify() loads it, and it parses its own names)
    from sympy.parsing import sympy_parser

    translate = sympy_parser.stringify_expr

    def numerals_only(text: str, *args: Any, **kwargs: Any) -> Any:
        if not re.fullmatch(r"-?[\d.]+([eE][-+]?\d+|/\d+)?", text):
            raise ValueError("only numerals may be evaluated")
        return translate(text, *args, **kwargs)

    sympy_parser.stringify_expr = numerals_only


def _bound_memory() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # Windows has no such limit; macOS may refuse
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.disable()
    # The parser prints its complaints, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    _forbid_python_text()
    _bound_memory()
    # The first comparison loads much. It also shows up a broken installation, which would fail every answer.
    if not equivalent(r"\frac{(x+1)^2}{2}", r"0.5 x^2 + x + \sqrt{1/4}"):
        sys.exit("math-verify is installed but does not work. Reinstall it.")
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    replies.write(b"R")
    for line in sys.stdin.buffer:
        gold, answer, seconds = json.loads(line)
        # This timer runs in C, so it fires even in the middle of one endless multiplication.
        faulthandler.dump_traceback_later(seconds + _GRACE_SECONDS, exit=True)
        verdict = equivalent(gold, answer)
        faulthandler.cancel_dump_traceback_later()
        replies.write(b"1" if verdict else b"0")


if __name__ == "__main__":
    main()
