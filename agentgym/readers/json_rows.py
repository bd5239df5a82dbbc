"""Rows of JSON Lines, and of the shapes that a whole JSON document takes."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from agentgym.common.splits import SPLIT_ROLES
from agentgym.errors import InputError
from agentgym.readers import limits, names
from agentgym.readers.cells import Numeral, Row, field_name, named, row_error
from agentgym.readers.streams import Lines

_WRAPPERS = ("data", "rows", "records", "items", "examples", "results", "instances")
_SPACE = re.compile(r"[\s\ufeff]*")
# pandas writes NaN for an empty cell. Typed files have raw tabs inside strings.
_DECODER = json.JSONDecoder(
    parse_int=Numeral,
    parse_float=Numeral,
    parse_constant=lambda name: None if name == "NaN" else name,
    strict=False,
)


def json_rows(opening: str, lines: Lines, named_as_lines: bool) -> Iterator[Row]:
    """The rows of JSON or JSON Lines, told apart by content. `opening` is the first line with any text."""
    start, line = lines.number, opening.strip()
    if len(opening) > lines.row_size:
        if named_as_lines:
            raise lines.too_long()
        return _document_rows(opening, lines, start + 1)
    if line.startswith("{") and line != "{":
        if named_as_lines:
            return _line_rows(chain([opening], lines), start, lines.path)
        if _is_whole(line) and (second := next(filter(str.strip, lines), None)):
            rest = _line_rows(chain([second], lines), lines.number, lines.path)
            return chain(_line_rows([opening], start, lines.path), rest)
    return _document_rows(opening, lines, start)


def _is_whole(line: str) -> bool:
    try:
        _DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def _line_rows(lines: Iterable[str], start: int, path: Path) -> Iterator[Row]:
    for number, line in enumerate(lines, start):
        # Files that were joined keep their byte-order marks, and lines cut from a list their commas.
        if not (text := line.strip().lstrip("\ufeff\x1a").removesuffix(",")):
            continue
        try:
            value = _DECODER.decode(text)
        except json.JSONDecodeError as error:
            raise row_error(path, number, f"not valid JSON: {error.msg} (column {error.colno}).") from error
        except RecursionError as error:
            raise row_error(path, number, "the JSON is nested too deeply.") from error
        if not isinstance(value, dict):
            raise row_error(path, number, "a line of JSON Lines must be an object, in braces.")
        yield Row(number, named(value))


def _document_rows(opening: str, lines: Lines, start: int) -> Iterator[Row]:
    path = lines.path
    values = _values("\n" * (start - 1) + _whole_text(opening, lines), path)
    document = values[0] if len(values) == 1 else values
    shared = _shared_context(document)
    for number, item in enumerate(_without_articles(_items(document, path), path), 1):
        if not isinstance(item, dict | str):
            raise row_error(path, number, "a row must be an object with named fields.")
        yield Row(number, shared | named(item) if isinstance(item, dict) else {"value": item})


def _shared_context(document: Any) -> dict[str, Any]:
    """The instruction or passage that stands beside a document's list of rows, and belongs to each row."""
    if not isinstance(document, dict) or not any(map(_is_table, document.values())):
        return {}
    fields = named(document)
    return {name: text for name, text in fields.items() if name in names.CONTEXT and isinstance(text, str)}


def _whole_text(opening: str, lines: Lines) -> str:
    parts, size, stored = [opening], len(opening), lines.path.stat().st_size
    while max(size, stored) <= limits.DOCUMENT_SIZE:
        if not (part := lines.read(limits.ROW_SIZE)):
            return "".join(parts).rstrip("\x1a")
        parts.append(part)
        size += len(part)
    raise InputError(
        f"{lines.path} is over {limits.DOCUMENT_SIZE // limits.MIB:,} MiB, the limit for one JSON "
        "document. Save it as JSON Lines or parquet, which are read a row at a time."
    )


def _values(text: str, path: Path) -> list[Any]:
    """The document, or the several that tools such as jq print one after another."""
    values, at = [], 0
    try:
        while (space := _SPACE.match(text, at)) and space.end() < len(text):
            value, at = _DECODER.raw_decode(text, space.end())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON: {error.msg} (column {error.colno})."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path}: the JSON is nested too deeply.") from error
    return values


def _items(document: Any, path: Path) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    content = [value for key, value in document.items() if field_name(key) in names.CONTENT]
    # A key such as "Passage" or "Gold" may also be one title among the thousands of a corpus.
    if len(document) < 100:
        if any(isinstance(value, str) for value in content):
            return [document]
        if len(content) > 1 and (columns := _from_columns(document)):
            return columns
    tables = {key: value for key, value in document.items() if _is_table(value)}
    if len(tables) > 1 and all(field_name(key) in SPLIT_ROLES for key in tables):
        return [{"split": key, **item} for key, table in tables.items() for item in table]
    wrappers = [key for key in document if field_name(key) in _WRAPPERS]
    if len(tables) == 1 and all(not isinstance(value, dict) for value in document.values()):
        return next(iter(tables.values()))
    if len(wrappers) == 1 and len(document) < 100 and _wraps(document[wrappers[0]], alone=len(document) == 1):
        return _items(document[wrappers[0]], path)
    if len(tables) == 1 and not any(map(_is_row, document.values())):
        return next(iter(tables.values()))
    if len(tables) > 1:
        raise InputError(f"{path} holds several lists of rows ({', '.join(list(tables)[:5])}). Keep one.")
    return [_with_id(key, value) for key, value in document.items()]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _is_row(value: Any) -> bool:
    return isinstance(value, dict) and any(
        field_name(key) in names.CONTENT and isinstance(item, str) for key, item in value.items()
    )


def _wraps(value: Any, alone: bool) -> bool:
    if isinstance(value, list):
        return alone or not all(isinstance(item, str) for item in value)
    return isinstance(value, dict) and not _is_row(value)


def _with_id(key: str, value: Any) -> dict[str, Any]:
    return {"id": key, **value} if isinstance(value, dict) else {"id": key, "value": value}


def _from_columns(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that is stored by column, as pandas does by default."""
    columns = {
        name: dict(enumerate(cells)) if isinstance(cells, list) else cells for name, cells in document.items()
    }
    keys = [list(cells) if isinstance(cells, dict) else None for cells in columns.values()]
    if not keys[0] or any(other != keys[0] for other in keys):
        return []
    return [{name: cells[key] for name, cells in columns.items()} for key in keys[0]]


def _without_articles(items: list[Any], path: Path) -> Iterator[Any]:
    """SQuAD nests questions in paragraphs and those in articles. Each question becomes a row."""
    for number, item in enumerate(items, 1):
        paragraphs = item.get("paragraphs") if isinstance(item, dict) else None
        if not (paragraphs and _is_table(paragraphs) and "qas" in paragraphs[0]):
            yield item
            continue
        for paragraph in paragraphs:
            if not isinstance(questions := paragraph.get("qas"), list) or not _is_table(questions or [{}]):
                raise InputError(f"{path}, article {number}: each paragraph needs a list of objects, `qas`.")
            for question in questions:
                yield {"title": item.get("title"), "context": paragraph.get("context"), **question}
