"""Settings without their keys and passwords, for a service outside the machine."""

import os
import re
from typing import Any

HIDDEN = "(hidden)"

_LONGEST_LIST = 20  # a longer one is data, such as the user's prompts
_SHORTEST_SECRET = 8
_WORDS = r"key|token|secret|passw(?:or)?d|pwd|passphrase|credential|authorization|cookie"
# A number of `tokens` is no secret. `extra` is laid over requests, and may hold anything.
_SECRET_NAME = re.compile(
    rf"(?:{_WORDS}|(?:key|secret|password|credential|cookie|header)s)(?![a-z])"
    r"|(?<![a-z])(?:auth|pass|pin|dsn|bearer|extra)(?![a-z])"
)
_SECRET_TEXT = re.compile(
    rf"""
    (?<=://) \S+ (?=@)                                  # a URL's user and password
    | (?<=[?\#]) \S+=\S*                                # its query
    | (?:{_WORDS}) ["']? \s* [=:] .+ | (?:--[\w-]*(?:{_WORDS})|bearer) \s .+
    | \b (?:sk|hf|ghp|xox[a-z]) [-_] [\w-]{{8,}}        # the usual prefixes of keys
    | (?<![a-z\d]) (?=[a-z]*\d) (?=\d*[a-z]) [a-z\d]{{24,}}
    """,
    re.VERBOSE | re.IGNORECASE,
)


def without_secrets(value: Any) -> Any:
    """`value` less what has a secret's name or look, or is the value of a variable with such a name."""
    if isinstance(value, dict):
        return {
            name: HIDDEN if _is_secret(name) and not isinstance(member, bool) else without_secrets(member)
            for name, member in value.items()
        }
    if isinstance(value, list):
        if len(value) > _LONGEST_LIST:
            return f"({len(value)} items)"
        is_flag = [isinstance(word, str) and word.startswith("-") and _is_secret(word) for word in value]
        after = zip(value, [False, *is_flag], strict=False)
        return [HIDDEN if follows_flag else without_secrets(member) for member, follows_flag in after]
    if not isinstance(value, str):
        return value
    for name, secret in os.environ.items():
        if len(secret) >= _SHORTEST_SECRET and name not in ("PWD", "OLDPWD") and _is_secret(name):
            value = value.replace(secret, HIDDEN)
    return _SECRET_TEXT.sub(HIDDEN, value)


def _is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
