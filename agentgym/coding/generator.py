"""Small functions on a list of numbers. An id fixes its task in every release."""

import json
import random
import zlib
from functools import lru_cache
from typing import Any

from agentgym.coding.tasks import Case, CodeTask

# Each is the wording and the Python of one step, with {} for a number.
_STEPS = (
    ("keeps the numbers above {}", "[x for x in xs if x > {}]"),
    ("keeps the numbers below {}", "[x for x in xs if x < {}]"),
    ("drops the multiples of {}", "[x for x in xs if x % {} != 0]"),
    ("adds {} to each number", "[x + {} for x in xs]"),
    ("subtracts {} from each number", "[x - {} for x in xs]"),
    ("multiplies each number by {}", "[x * {} for x in xs]"),
    ("replaces each number by its remainder modulo {}", "[x % {} for x in xs]"),
    ("keeps the first {} numbers", "xs[:{}]"),
    ("drops the first {} numbers", "xs[{}:]"),
    ("squares each number", "[x * x for x in xs]"),
    ("reverses the list", "xs[::-1]"),
    ("sorts the list in ascending order", "sorted(xs)"),
)
_RESULTS = (
    ("the list", "xs"),
    ("the sum", "sum(xs)"),
    ("how many numbers are left", "len(xs)"),
    ("how many different numbers there are", "len(set(xs))"),
    ("the largest number, or 0 if there is none", "max(xs, default=0)"),
    ("the smallest number, or 0 if there is none", "min(xs, default=0)"),
)
_SPLIT_OF_DIGIT = ("test", "valid", *["train"] * 8)
_PUBLIC, _HIDDEN = 2, 16


@lru_cache(maxsize=1024)
def generate(split: str, number: int) -> CodeTask:
    rng = random.Random(f"code/{split}/{number}")
    count = rng.randint(1, 3)
    while True:
        operands = [rng.randint(2, 9) for _ in range(count)]
        steps = [[part.format(operand) for part in rng.choice(_STEPS)] for operand in operands]
        result = rng.choice(_RESULTS)
        lines = [f"xs = {python}" for _, python in steps] + [f"return {result[1]}"]
        # The program decides the split, so none is in two of them.
        if _SPLIT_OF_DIGIT[zlib.crc32(repr(lines).encode()) % 10] != split:
            continue
        inputs = [rng.choices(range(-5, 16), k=rng.randint(5, 12)) for _ in range(_PUBLIC + _HIDDEN)] + [[]]
        outputs = _outputs(lines, inputs)
        shortened = (_outputs(lines[:index] + lines[index + 1 :], inputs) for index in range(count))
        if len(set(map(repr, outputs))) > 2 and outputs not in shortened:  # every step must matter
            break
    cases = tuple(
        Case(json.dumps(xs), json.dumps(output)) for xs, output in zip(inputs, outputs, strict=True)
    )
    story = ", then ".join([*(words for words, _ in steps), f"returns {result[0]}"])
    examples = "\n".join(f"solve({case.input}) == {case.output}" for case in cases[:_PUBLIC])
    return CodeTask(
        id=f"{split}/{number}",
        text=f"Write a Python function solve(xs) for a list of integers. It {story}.\n\n{examples}",
        answers=(_source(lines),),
        category=f"{count} step{'s' * (count > 1)}",
        style="json",
        functions=("solve",),
        public=cases[:_PUBLIC],
        hidden=cases[_PUBLIC:],
    )


def _source(lines: list[str]) -> str:
    return "\n    ".join(["def solve(xs):", *lines])


def _outputs(lines: list[str], inputs: list[list[int]]) -> list[Any]:
    names: dict[str, Any] = {}
    exec(_source(lines), names)  # made of this file's own lines
    return list(map(names["solve"], inputs))
