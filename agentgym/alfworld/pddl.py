"""PDDL text as nested tuples."""

import re
from typing import Any

from agentgym.errors import InputError

Expression = tuple[Any, ...]


def parse(text: str, what: str) -> Expression:
    """The one expression in `text`, without comments and in lower case, as PDDL ignores case."""
    tokens = re.sub(r";.*", "", text).lower().replace("(", " ( ").replace(")", " ) ").split()
    enclosing: list[list[Any]] = []
    current: list[Any] = []
    for token in tokens:
        if token == "(":
            enclosing.append(current)
            current = []
        elif token != ")":
            current.append(token)
        elif enclosing:
            finished, current = tuple(current), enclosing.pop()
            current.append(finished)
        else:
            raise InputError(f"its PDDL {what} closes a bracket that was never opened")
    if enclosing or len(current) != 1 or current[0][:1] != ("define",):
        raise InputError(f"its PDDL {what} is not one complete (define ...)")
    return current[0]


def unparse(expression: Expression | str) -> str:
    """The expression as one line of PDDL."""
    return expression if isinstance(expression, str) else f"({' '.join(map(unparse, expression))})"


def section(problem: Expression, keyword: str) -> Expression:
    """What follows `keyword` in the one part of a problem that starts with it."""
    found = [part[1:] for part in problem if part[:1] == (keyword,)]
    if len(found) != 1:
        raise InputError(f"its problem has {len(found)} {keyword} sections, not one")
    return found[0]
