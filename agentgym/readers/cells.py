"""Rows, the names of their fields, and the text in their cells."""

import ast
import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from agentgym.errors import InputError

_QUOTED = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
# Python writes ['a', 'b'] and numpy ['a' 'b'], which Python itself would read as ['ab'].
_PRINTED_LIST = re.compile(rf"\[\s*+(?:{_QUOTED}\s*+,?\s*+)*+\]")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Row(NamedTuple):
    """One row of a data file."""

    number: int  # from 1: the line of JSON Lines, the spreadsheet's row, or the position in a list
    fields: dict[str, Any]


class Numeral(str):
    """The text of a JSON or parquet number. The type tells the index 2 from the option "2"."""

    __slots__ = ()


class UnclearNumber(str):
    """A spreadsheet cell whose value depends on local custom: (4), 4-, or 2,5 between semicolons or tabs."""


class LikelyThousands(str):
    """A cell such as 1,250 between tabs or bars, which may also be a decimal."""


class LikelyList(str):
    """A cell such as "2,5" between commas, which may also be a decimal."""


class WholeFloat(str):
    """A table's cell such as 7.0, which is how pandas writes 7 in a column with gaps or fractions."""


def row_error(path: Path, number: int, cause: object) -> InputError:
    return InputError(f"{path}, row {number}: {cause}")


@lru_cache(maxsize=1024)
def field_name(key: str) -> str:
    """`answerKey`, `Answer Key` and `ANSWER-KEY` all become `answer_key`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key)
    return re.sub(r"[\W_]+", "_", words).strip("_").lower()


def named(fields: Mapping[str, Any]) -> dict[str, Any]:
    """`fields` with normalised names. If two keys get one name, the key that was already normal wins."""
    result: dict[str, Any] = {}
    for key, value in fields.items():
        name = field_name(str(key))
        if name == key or name not in result:
            result[name] = value
    return result


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value == {}


def first(fields: Mapping[str, Any], names: Iterable[str]) -> Any:
    """The first of these fields that holds something, or None."""
    for name in names:
        if name in fields and not is_blank(fields[name]):
            return fields[name]
    return None


def inner(fields: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The fields of the object under `name`, if there is one."""
    value = unpacked(fields.get(name))
    return named(value) if isinstance(value, dict) else {}


def text_of(value: object, what: str) -> str:
    if value is None:
        return ""
    if isinstance(value, list | dict):
        raise InputError(f"the {what} is {'a list' if isinstance(value, list) else 'an object'}, not text.")
    if isinstance(value, bytes):
        raise InputError(f"the {what} is binary data, not text.")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    # JSON can spell half of a character, which no tokenizer accepts.
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def unpacked(value: Any) -> Any:
    """The list or dict that a text cell spells out in JSON or Python. Any other value is unchanged."""
    if not isinstance(value, str) or (text := value.strip())[:1] not in ("[", "{"):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=Numeral, parse_float=Numeral)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _PRINTED_LIST.fullmatch(text):
            return [_unquoted(item) for item in re.findall(_QUOTED, text)]
        if text.startswith("{'") and isinstance(fields := ast.literal_eval(text), dict):
            return {str(key): item for key, item in fields.items()}
        if text.startswith("[{'"):  # numpy puts a line end between objects, and no comma
            return ast.literal_eval(re.sub(r"\}\n *\{", "}, {", text))
    return value


def _unquoted(literal: str) -> str:
    """Undoes only the escapes of quotes and backslashes, so that a typed '\\frac' keeps its f."""
    return re.sub(r"""\\([\\'"])""", r"\1", literal[1:-1])
