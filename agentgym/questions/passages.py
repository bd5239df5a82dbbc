"""Passages from a corpus, or from a question file that carries its own."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from agentgym.questions.records import Passage
from agentgym.questions.rows import read_rows, row_error
from agentgym.readers import names
from agentgym.readers.cells import first, inner, named, text_of, unpacked

_TEXT = (*names.PASSAGE_TEXT, "context", "value")


def read_passages(path: str | os.PathLike[str]) -> Iterator[Passage]:
    """The passages of a file, as a stream.

    A corpus gives exactly one for each row, even an empty or repeated one, since an index finds them by
    position. A question file gives each distinct passage that its questions carry.
    """
    path = Path(path)
    rows = read_rows(path)
    if (opening := next(rows, None)) is None:
        raise InputError(f"{path} has no passages.")
    carried, seen = _carries_passages(opening.fields), set[bytes]()
    any_text = False
    for position, (number, fields) in enumerate(chain([opening], rows), 1):
        try:
            found = list(new_passages(fields, seen)) if carried else [passage_from_fields(fields, position)]
        except InputError as error:
            raise row_error(path, number, error) from None
        for passage in found:
            any_text = any_text or bool(passage.text)
            yield passage
    if not any_text:
        cause = "holds questions, and no passages with them" if carried else "has no text in any passage"
        raise InputError(f"{path} {cause}.")


def passage_from_fields(fields: Mapping[str, Any], number: int) -> Passage:
    """The passage in one row of a corpus. `number`, its position from 1, is its id if it has none."""
    fields = named(fields)
    if not is_passage(fields):
        raise InputError(
            "no passage text: it needs a field `contents` or `text`, and in a table a header row. "
            f"Its fields are: {', '.join(name[:30] for name in list(fields)[:12]) or 'none'}."
        )
    own_id = text_of(first(fields, names.PASSAGE_ID), "id").strip()
    title, text = _title_and_text(fields)
    # HotpotQA's corpus maps titles to sentences. Other corpora map ids such as doc17 to text.
    if fields.keys() == {"id", "value"}:
        is_code = " " not in own_id and any(map(str.isdigit, own_id))
        title = "" if is_code and isinstance(fields["value"], str) else own_id
    return Passage(own_id or str(number), title, text)


def is_passage(fields: Mapping[str, Any]) -> bool:
    return any(name in fields for name in _TEXT)


def new_passages(fields: Mapping[str, Any], seen: set[bytes]) -> Iterator[Passage]:
    """The passages in a question's row that no earlier row had. `seen` gathers their hashes."""
    for entry in _carried(fields):
        title, text = _title_and_text(entry)
        key = hashlib.blake2b(f"{title}\0{text}".encode(), digest_size=16).digest()
        if text and key not in seen:
            seen.add(key)
            # Their own ids are mostly positions within one question, so they repeat.
            yield Passage(str(len(seen)), title, text)


def _carries_passages(fields: Mapping[str, Any]) -> bool:
    has_text = any(name in fields for name in names.PASSAGE_TEXT if name not in names.CARRIED_PASSAGES)
    return not has_text and any(name in fields for name in names.QUESTION)


def _title_and_text(fields: Mapping[str, Any]) -> tuple[str, str]:
    title = text_of(first(fields, names.PASSAGE_TITLE), "title").strip()
    value = first(fields, _TEXT)
    if isinstance(value, list):
        return title, " ".join(filter(None, (text_of(part, "sentence").strip() for part in value)))
    text = text_of(value, "text")
    if value is not None and value is fields.get("contents"):
        heading, newline, rest = text.partition("\n")
        heading = heading.strip()
        quoted = len(heading) > 1 and heading[0] == heading[-1] == '"'
        bare = heading[1:-1] if quoted else heading
        # Search-R1 takes the first line for the title, in quotes or not.
        if newline and (title in (bare, heading) or (not title and (quoted or len(heading) <= 200))):
            return title or bare, rest.strip()
    return title, text.strip()


def _carried(fields: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    metadata = inner(fields, "metadata")  # where FlashRAG keeps the original set's fields
    for source in (fields, metadata):
        for name in names.CARRIED_PASSAGES:
            if value := source.get(name):
                yield from _entries(unpacked(value), source.get("title"))
    steps = metadata.get("question_decomposition")
    for step in steps if isinstance(steps, list) else ():
        if isinstance(step, dict):
            yield inner(step, "support_paragraph")


def _entries(value: Any, title: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(value, str):
        yield {"title": title, "text": value}
    elif isinstance(value, dict):
        columns = named(value)
        titles, texts = first(columns, names.PASSAGE_TITLE), first(columns, _TEXT)
        if not isinstance(titles, list):
            yield columns
        elif isinstance(texts, list) and len(texts) == len(titles):
            yield from ({"title": name, "text": text} for name, text in zip(titles, texts, strict=True))
        else:
            raise InputError("its passages do not have one text for each title.")
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, list) and len(item) == 2:
                yield {"title": item[0], "text": item[1]}
            elif isinstance(item, list):
                yield {"text": item}
            else:
                yield from _entries(item, None)
