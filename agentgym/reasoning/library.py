"""The calls to reasoning-gym. Each runs in a new process of the sandbox.

Some generators use the global random state or the order of a set, and some scorers execute the answer.
"""

import ast
import json
import pickle
import random
import re
import sys
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
import sympy
from reasoning_gym.factory import DATASETS, create_dataset

from agentgym.common.splits import hashed_split

_DRAWS = 256  # a held-out split has a tenth of the questions, so one of these is all but sure to be in it
# Generators whose entries have no answer, or one with an integral left to do.
_SOLUTIONS: dict[str, Callable[[dict[str, Any]], str]] = {
    "graph_color": lambda entry: json.dumps(entry["metadata"]["possible_answer"]),
    "intermediate_integration": lambda entry: str(sympy.parse_expr(entry["answer"]).doit()),
    "propositional_logic": lambda entry: entry["metadata"]["example_answer"],
    "rubiks_cube": lambda entry: entry["metadata"]["example_correct_answer"],
}
# These scorers pass the answer to eval, where it could read the solution from their variables.
_READ_AS_LISTS = ("binary_matrix", "n_queens", "spiral_matrix", "string_insertion")
# These pass it to sympy, where `integrate(...)` or `expand(...)` would do the task.
_ARITHMETIC = re.compile(r"(?:[\d\s()+-]|\*(?!\*)|/(?!/))*")
_FUNCTIONS = "(?:a|arc)?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|[Aa]bs|pi"
_FORMULA = re.compile(rf"(?:[\d\s()*/+-]|\.(?!\s*[A-Za-z])|(?:{_FUNCTIONS}|[A-Za-z])(?![A-Za-z]))*")
_NOTATIONS = {
    **dict.fromkeys(("countdown", "puzzle24"), _ARITHMETIC),
    **dict.fromkeys(
        ("intermediate_integration", "polynomial_multiplication", "simple_integration"), _FORMULA
    ),
}
# These scorers give 1 to wrong answers: any start of the right digits, NaN, any text, and any four numbers.
_ALSO_REQUIRED: dict[str, Callable[[str, dict[str, Any]], bool]] = {
    "coin_flip": lambda answer, entry: abs(Fraction(answer) - Fraction(entry["answer"])) <= 1e-4,
    "complex_arithmetic": lambda answer, entry: "nan" not in answer.lower(),
    "game_of_life_halting": lambda answer, entry: answer.lower() == entry["answer"].lower(),
    "puzzle24": lambda answer, entry: (
        sorted(map(int, re.findall(r"\d+", answer))) == sorted(entry["metadata"]["numbers"])
    ),
}

_scorers: dict[str, Any] = {}


def names() -> list[str]:
    return sorted(DATASETS.keys() - {"composite"})  # which only mixes the others


def generate(name: str, split: str, seed: int) -> tuple[str, str, str]:
    """The seed's first question that is in `split`, a solution or "", and the entry that `score` needs."""
    random.seed(seed)
    np.random.seed(seed)
    dataset = create_dataset(name, seed=seed, size=_DRAWS)
    for index in range(_DRAWS):
        entry = dataset[index]
        if hashed_split(entry["question"]) == split:
            solution = _SOLUTIONS[name](entry) if name in _SOLUTIONS else entry["answer"]
            return entry["question"], solution or "", pickle.dumps(entry).hex()  # not all entries fit JSON
    raise LookupError(f"none of {_DRAWS} questions is in the split")


def load_scorer(name: str) -> None:
    """Comes before `score`, so that a failure here is not taken for the answer's fault."""
    _scorers[name] = create_dataset(name, seed=0, size=1)
    if name in _READ_AS_LISTS:
        vars(sys.modules[type(_scorers[name]).__module__])["eval"] = ast.literal_eval


def score(name: str, answer: str, pickled_entry: str) -> float:
    entry = pickle.loads(bytes.fromhex(pickled_entry))
    if name in _NOTATIONS and not _NOTATIONS[name].fullmatch(answer):
        return 0.0
    if name in _ALSO_REQUIRED and not _ALSO_REQUIRED[name](answer, entry):
        return 0.0
    return float(_scorers[name].score_answer(answer, entry))
