"""Checks that a game file has the rules and sentences built into the fast engine, and finds its wording."""

import hashlib
import json
import re
from functools import lru_cache
from typing import Literal, NamedTuple

from agentgym.alfworld import pddl
from agentgym.errors import InputError

_DOMAIN_DIGEST = "5d9550c7b5ec75d9"
_GRAMMAR_DIGEST = "0799a5c634545513"
_TASK = re.compile(r'"Your task is to: ((?:[^"\\]|\\.)*)"')


class Dialect(NamedTuple):
    wording: Literal["move", "put"]
    names_locations: bool
    has_help: bool


def recognise(domain: str, grammar: str) -> tuple[str, Dialect]:
    """The task sentence and the dialect."""
    sentences = _TASK.findall(grammar)
    if len(sentences) != 1:
        raise InputError("its grammar has no task sentence")
    return json.loads(f'"{sentences[0]}"'), _dialect(domain, _TASK.sub('""', grammar))


@lru_cache(maxsize=8)
def _dialect(domain: str, grammar: str) -> Dialect:
    if _digest(pddl.unparse(pddl.parse(domain))) != _DOMAIN_DIGEST:
        raise InputError("its PDDL domain is not ALFWorld's")
    if _digest(" ".join(grammar.split())) != _GRAMMAR_DIGEST:
        raise InputError("its grammar is not ALFWorld's")
    return Dialect("move", False, True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
