"""Finding the code in a reply, running it on a task's tests, and saying what went wrong."""

import json
import re
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import NamedTuple

from agentgym.coding.tasks import Case, CodeTask
from agentgym.errors import EnvError
from agentgym.sandbox import CodeFailed, Sandbox
from agentgym.sandbox.session import Session

GUEST = "agentgym.coding.guest"
FEEDBACK_CHARACTERS = 2000

_FAILURES_SHOWN = 2
_PART_CHARACTERS = 300
_BLOCK = re.compile(
    r"```[ \t]*+(\w*+)[^\n`]*+\n(.*?)(?:^[ \t]*+```|```[ \t\r]*+$|\Z)", re.DOTALL | re.MULTILINE
)

Runner = Callable[[Case], str | None]  # None if the test passes, and else the wrong output


class Verdict(NamedTuple):
    passed: bool
    feedback: str = ""  # of public tests alone
    valid: bool = True  # whether the reply held Python


class _NotPython(Exception):
    pass


def code_in(reply: str, functions: tuple[str, ...] = ()) -> str:
    """The last fenced block, or all of a reply that has none.

    A block that defines one of `functions` comes before others, and one marked as Python before the rest.
    """

    def rank(block: tuple[str, str]) -> tuple[bool, bool]:
        return any(f"def {name}(" in block[1] for name in functions), block[0].lower().startswith("py")

    blocks = _BLOCK.findall(reply)
    return textwrap.dedent(max(reversed(blocks), key=rank)[1] if blocks else reply)


def grade(reply: str, task: CodeTask, sandbox: Sandbox) -> Verdict:
    """Whether the reply's code passes every test. Raises `EnvError` if the sandbox fails."""
    if not (code := code_in(reply, task.functions)).strip():
        return Verdict(False, "No code was given.", valid=False)
    try:
        with _runner(code, task, sandbox) as run:
            # The feedback is complete before the code has seen any hidden input, which it could repeat.
            if failures := _public_failures(task, run):
                return Verdict(False, _clipped("\n\n".join(failures), FEEDBACK_CHARACTERS))
            if _passes(task.hidden_cases(), run):
                return Verdict(True)
    except (_NotPython, CodeFailed) as error:
        return Verdict(False, _clipped(str(error), FEEDBACK_CHARACTERS), isinstance(error, CodeFailed))
    return Verdict(False, "The public tests pass. " * bool(task.public) + "A hidden test fails.")


def same_output(printed: str, expected: str) -> bool:
    """LiveCodeBench's rule: the stripped lines are equal as text, or as lists of exact decimals."""
    ours, theirs = ([line.strip() for line in text.strip().split("\n")] for text in (printed, expected))
    try:
        return len(ours) == len(theirs) and all(
            line == other or list(map(Decimal, line.split())) == list(map(Decimal, other.split()))
            for line, other in zip(ours, theirs, strict=True)
        )
    except ArithmeticError:
        return False


def _public_failures(task: CodeTask, run: Runner) -> list[str]:
    failures: list[str] = []
    for case in sorted(task.public, key=lambda case: len(case.input) + len(case.output)):
        test = _part("Test" if task.style == "assert" else "Input", case.input)
        try:
            output = run(case)
        except CodeFailed as error:  # its process may be gone, and a second such failure would say no more
            return [*failures, f"Failed\n{test}\n{_clipped(str(error), 2 * _PART_CHARACTERS)}"]
        if output is not None:
            expected = "" if task.style == "assert" else "\n" + _part("Expected", case.output)
            failures.append(f"Wrong answer\n{test}\n{_part('Output', output)}{expected}")
            if len(failures) == _FAILURES_SHOWN:
                break
    return failures


def _passes(cases: tuple[Case, ...], run: Runner) -> bool:
    try:
        return all(run(case) is None for case in cases)
    except CodeFailed:
        return False


@contextmanager
def _runner(code: str, task: CodeTask, sandbox: Sandbox) -> Iterator[Runner]:
    if task.style == "stdin":
        if error := sandbox.call(f"{GUEST}:syntax_error", code):
            raise _NotPython(error)
        yield partial(_run_program, sandbox, code, task.prelude)
        return
    with sandbox.session() as solution:
        if error := solution.call(f"{GUEST}:load_solution", code, task.prelude, task.stub):
            raise _NotPython(error)
        if task.style == "json":
            yield partial(_run_function, solution, sandbox.seconds, task.functions[0])
            return
        with sandbox.session(beside=True) as checker:
            try:
                checker.call(f"{GUEST}:load_assertions", task.setup, task.functions)
            except CodeFailed as failure:
                raise EnvError(f"The tests of task {task.id!r} cannot be set up. {failure}") from None
            yield partial(_run_assertions, solution, checker, sandbox.seconds)


def _run_program(sandbox: Sandbox, code: str, prelude: str, case: Case) -> str | None:
    printed, failure = sandbox.run(code, case.input, prelude)
    if failure:
        raise failure
    return None if same_output(printed, case.output) else printed


def _run_function(solution: Session, seconds: float, name: str, case: Case) -> str | None:
    solution.allow(seconds)
    result = solution.call(f"{GUEST}:call_with_json", name, case.input)
    return None if result == json.loads(case.output) else json.dumps(result, ensure_ascii=False)


def _run_assertions(solution: Session, checker: Session, seconds: float, case: Case) -> str | None:
    solution.allow(seconds)
    checker.allow(seconds)
    relay = partial(solution.call, f"{GUEST}:call_with_pickle")
    return checker.call(f"{GUEST}:check", case.input, answer=lambda call: relay(*call))


def _part(label: str, text: str) -> str:
    return f"{label}:\n{_clipped(text.strip(), _PART_CHARACTERS) or '(nothing)'}"


def _clipped(text: str, most: int) -> str:
    """`text` without its middle if it is too long, and without halves of characters."""
    half = (most - 5) // 2
    return (
        (text if len(text) <= most else f"{text[:half]} ... {text[-half:]}").encode(errors="replace").decode()
    )
