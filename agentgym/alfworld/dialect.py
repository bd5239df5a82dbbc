"""Checks that a game file has the rules and sentences built into the fast engine, and finds its wording.

A file is brought to one normal form, without layout, comments or the parts that differ between ALFWorld's
releases, and the digest of that form must be the known one.
"""

import hashlib
import json
import re
from functools import lru_cache
from typing import Literal, NamedTuple

from agentgym.alfworld import pddl
from agentgym.errors import InputError, explaining
from agentgym.household.feedback import HELP, PUT_COMMAND, PUT_FEEDBACK

_DOMAIN_DIGEST = "7f6d5e4aacc34729"
_GRAMMAR_DIGEST = "a5c3dc9973eee6a2"

_TASK = re.compile(r'"Your task is to: ((?:[^"\\\n]|\\.)*)"')
_GRAMMAR_SYNTAX = re.compile(r'[;|"<>\[\]#{}]')
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_GRAMMAR_TOKEN = re.compile(r'"""|"(?:[^"\\]|\\.)*"|\w+|\S')
_HELP_RULE = "(:action help :parameters (?a - agent) :precondition () :effect (and (checked ?a)))"
_HELP_TEXT = "\n" + HELP
# As the released games have it, and as the grammar that ships with the alfworld package has it.
_HELP_GRAMMARS = (
    f' action help {{ template : : "help" ; feedback : : "{_HELP_TEXT}" ; }}',
    ' action help { template : : "help" ; feedback : : "#help.feedback#" ; grammar : : """ '
    f'{{ "help.feedback" : [ {{ "rhs" : {json.dumps(_HELP_TEXT)} }} ] }} """ ; }}',
)
_SINK_CLEANS = " (receptacletype ?r sinktype)"
_GO_TEMPLATES = ('"go to [{r.name | receptacleatlocation(r:receptacle, lend:location)}]"', '"go to {r}"')
_ARRIVAL_AT_LOCATION, _ARRIVAL_AT_RECEPTACLE = "You arrive at {lend.name}.", "You arrive at {r.name}."


class Dialect(NamedTuple):
    """The ways in which ALFWorld's releases differ."""

    wording: Literal["move", "put"]
    names_locations: bool
    has_help: bool
    sinks_clean: bool  # the domain that ships with the package cleans in basins only


def recognise(domain: str, grammar: str) -> tuple[str, Dialect]:
    """A game file's task sentence and dialect. Raises `InputError` if its rules are not ALFWorld's."""
    found = _TASK.findall(grammar)
    if len(found) != 1:
        raise InputError(f'its grammar has {len(found)} sentences "Your task is to: ...", not one')
    with explaining(lambda error: f"its task sentence {found[0]!r} is not a valid JSON string", ValueError):
        sentence = json.loads(f'"{found[0]}"')
        sentence.encode()
    if "UNKNOWN GOAL" in sentence or not sentence.strip():
        raise InputError("its task sentence was never filled in")
    if syntax := _GRAMMAR_SYNTAX.search(sentence):
        raise InputError(f"its task sentence has {syntax[0]!r}, which is syntax in a TextWorld grammar")
    return sentence, _dialect(domain, _TASK.sub('""', grammar))


@lru_cache(maxsize=8)
def _dialect(domain: str, grammar: str) -> Dialect:
    rules = pddl.unparse(pddl.parse(domain, "domain"))
    if _digest(rules.replace(f" {_HELP_RULE}", "").replace(_SINK_CLEANS, "")) != _DOMAIN_DIGEST:
        raise InputError("its PDDL domain differs from ALFWorld's, whose rules are built in")

    phrases = " ".join(_GRAMMAR_TOKEN.findall(_COMMENT.sub("", grammar)))
    dialect = Dialect(
        wording="put" if PUT_COMMAND["put"].format("{o}", "{r}") in phrases else "move",
        names_locations=_ARRIVAL_AT_LOCATION in phrases,
        has_help=_HELP_RULE in rules,
        sinks_clean=_SINK_CLEANS in rules,
    )
    if dialect.has_help and not any(form in phrases for form in _HELP_GRAMMARS):
        raise InputError("its domain has the help action, but its grammar lacks ALFWorld's text for it")
    for variant, normal in (
        (PUT_COMMAND[dialect.wording].format("{o}", "{r}"), "PUT_COMMAND"),
        (PUT_FEEDBACK[dialect.wording].format("{o.name}", "{r.name}"), "PUT_FEEDBACK"),
        (_ARRIVAL_AT_LOCATION, _ARRIVAL_AT_RECEPTACLE),
        _GO_TEMPLATES,
        *((form, "") for form in _HELP_GRAMMARS),
    ):
        phrases = phrases.replace(variant, normal)
    if _digest(phrases) != _GRAMMAR_DIGEST:
        raise InputError("its grammar is neither of ALFWorld's two wordings, whose sentences are built in")
    return dialect


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
