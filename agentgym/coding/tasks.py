"""A programming task and its tests, whatever file they came from."""

import base64
import json
import pickletools
import zlib
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from agentgym.errors import InputError
from agentgym.questions.records import Question
from agentgym.readers.limits import MIB

UNPACKED_SIZE = 1024 * MIB

_PICKLE_FRAMING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "STOP"}


class Case(NamedTuple):
    """One test. What the two texts hold depends on the task's `style`."""

    input: str
    output: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class CodeTask(Question):
    """`answers` has the reference solution, which is "" if the data gives none.

    Attributes:
        style: "stdin" if a test is a program's input and output. "json" if it is a function's arguments, a
            line for each, and its result. "assert" if its input is Python that calls the `functions`.
        hidden: The tests that no observation shows. A text is LiveCodeBench's form, which is far smaller.
        prelude: Python that runs before the solution.
        stub: Whether the prelude ends with the function's header, so that a solution may be its body alone.
        setup: Python that runs before the assertions.
    """

    style: Literal["stdin", "json", "assert"]
    public: tuple[Case, ...]
    hidden: tuple[Case, ...] | str
    functions: tuple[str, ...] = ()
    prelude: str = ""
    stub: bool = False
    setup: str = ""
    seconds: float = 6.0

    def hidden_cases(self) -> tuple[Case, ...]:
        return cases_in(self.hidden) if isinstance(self.hidden, str) else self.hidden


def cases_in(tests: Any) -> tuple[Case, ...]:
    """The tests in a list of objects with `input` and `output`, in its JSON, or in that JSON packed."""
    if isinstance(tests, str):
        try:
            tests = json.loads(tests if tests.lstrip().startswith("[") else _unpacked(tests))
        except (ValueError, zlib.error, RecursionError) as error:
            raise InputError(f"the tests are not JSON, plain or packed: {error}.") from None
    if not isinstance(tests, list) or not all(map(_is_case, tests)):
        raise InputError("the tests must be a list of objects, each with an `input` and an `output` as text.")
    return tuple(Case(str(test["input"]), str(test["output"])) for test in tests)


def _is_case(test: object) -> bool:
    return isinstance(test, dict) and all(isinstance(test.get(part), str) for part in Case._fields)


def _unpacked(packed: str) -> str:
    """The text in base64 of zlib of a pickled string. The pickle is read, and never run."""
    inflater = zlib.decompressobj()
    pickled = inflater.decompress(base64.b64decode(packed), UNPACKED_SIZE)
    if inflater.unconsumed_tail:
        raise ValueError(f"they unpack to over {UNPACKED_SIZE // MIB:,} MiB")
    texts: list[str] = []
    for operation, argument, _ in pickletools.genops(pickled):
        if "UNICODE" in operation.name and not texts:
            texts.append(str(argument))
        elif operation.name not in _PICKLE_FRAMING:
            raise ValueError("their pickle holds more than one string")
    return "".join(texts)
