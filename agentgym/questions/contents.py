"""All the questions of a file, or of the shards of one split."""

import warnings
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from agentgym.errors import InputError, check_known
from agentgym.questions.fields.layouts import clip_rows, is_unanswerable, question_from_fields
from agentgym.questions.fields.options import TextOrPosition
from agentgym.questions.fields.reading import Reading
from agentgym.questions.fields.roles import Kind, Roles, with_inner_fields
from agentgym.questions.passages import new_passages
from agentgym.questions.records import Question
from agentgym.questions.rows import has_more_rows, read_rows, row_error
from agentgym.readers import limits
from agentgym.readers.cells import text_of
from agentgym.readers.streams import FileStamp

# Large public sets have a few rows with no answer. More than this share is a fault of the file.
_UNANSWERED_SHARE = 0.001
_NO_ANSWER = {
    "search": "no answer: it needs a field `answer`, `answers` or `golden_answers` that is not empty.",
    "math": "no answer: it needs a field `answer` that is not empty, or a `solution` with \\boxed{...}.",
    "video": "no answer: it needs a field `answer` that is not empty, or a `solution` with <answer> tags.",
}


@dataclass(frozen=True)
class Source:
    files: tuple[FileStamp, ...]
    kind: Kind
    label: str  # a row with no id gets this and its position among the rows
    chosen: Roles
    set_name: str = ""  # stands in for a missing `data_source`


@lru_cache(maxsize=8)
def read_questions(source: Source) -> Reading:
    _check_roles(source.chosen, source.kind)
    try:
        reading = _read(source, source.chosen)
    except TextOrPosition as error:
        # The other rows settle it, if all their answers fit one form and not the other.
        fitting = []
        for form in ("text", error.form):
            with suppress(InputError):
                fitting.append(_read(source, replace(source.chosen, answer_form=form)))
        if len(fitting) != 1:
            raise
        reading = fitting[0]
    for message in reading.warnings(source.files[0].path):
        warnings.warn(message, stacklevel=2)
    return reading


def _read(source: Source, chosen: Roles) -> Reading:
    paths, kind = [file.path for file in source.files], source.kind
    reading = Reading(kind, chosen, paths[0].parent, source.set_name)
    seen_passages, ids, columns, size = set[bytes](), Counter[str](), set[str](), 0
    for path in paths:
        _check_size(path, reading.rows)
        rows = read_rows(path, chosen.names)
        for number, fields in clip_rows(rows) if kind == "video" else rows:
            reading.rows += 1
            reading.place = f"{path}, row {number}"
            fields = with_inner_fields(fields, chosen)
            if chosen.names:
                columns.update(fields)
                _check_present((*chosen.question, *chosen.answer[:1]), columns, path)
            try:
                if reading.rows > limits.QUESTIONS:
                    raise InputError(f"a set may have at most {limits.QUESTIONS:,} questions.")
                if size > limits.QUESTION_FILE_SIZE:
                    raise InputError(f"a set may hold at most {limits.QUESTION_FILE_SIZE:,} characters.")
                for passage in new_passages(fields, seen_passages) if kind == "search" else ():
                    reading.passages.append(passage)
                    size += len(passage.text)
                if is_unanswerable(fields):
                    continue
                question = question_from_fields(fields, f"{source.label}-{reading.rows}", reading)
                split = text_of(fields.get("split"), "split").strip().lower()
            except TextOrPosition as error:
                raise TextOrPosition(str(row_error(path, number, error)), error.form) from None
            except InputError as error:
                raise row_error(path, number, error) from None
            except RecursionError:
                raise row_error(path, number, "its lists are nested too deeply.") from None
            if question.answers:
                reading.questions.append(_with_new_id(question, ids))
                reading.splits.append(split)
                size += _size(question)
            else:
                reading.unanswered.append(row_error(path, number, _NO_ANSWER[kind]))
                if len(reading.unanswered) > limits.QUESTIONS * _UNANSWERED_SHARE:
                    raise reading.unanswered[0]
    if len(reading.unanswered) > reading.rows * _UNANSWERED_SHARE:
        raise reading.unanswered[0]
    if not reading.questions:
        raise InputError(f"{paths[0]} has no questions.")
    _check_present((name for name in chosen.names if name not in chosen.ignore), columns, paths[0])
    return reading


def _check_roles(chosen: Roles, kind: Kind) -> None:
    if chosen.images and kind != "math":
        raise InputError(
            "columns: only Math-v0 has the role images. VideoQA-v0 takes a picture as its video."
        )
    if (chosen.video or chosen.audio) and kind != "video":
        raise InputError("columns: only VideoQA-v0 has the roles video and audio.")


def _check_present(names: Iterable[str], columns: Collection[str], path: Path) -> None:
    for name in names:
        check_known(f"column of {path}:", name, columns)


def _size(question: Question) -> int:
    held = [picture.source for picture in question.pictures if isinstance(picture.source, bytes)]
    texts = (question.context, question.text, question.solution, *question.answers, *question.options)
    return sum(map(len, texts)) + sum(map(len, held))


def _check_size(path: Path, rows_before: int) -> None:
    if path.stat().st_size > limits.QUESTION_FILE_SIZE:
        raise InputError(
            f"{path} is over {limits.QUESTION_FILE_SIZE // limits.MIB:,} MiB, the limit for a question file."
        )
    if has_more_rows(path, limits.QUESTIONS - rows_before):
        raise InputError(f"{path} has too many rows: a set may have at most {limits.QUESTIONS:,} questions.")


def _with_new_id(question: Question, ids: Counter[str]) -> Question:
    """A repeated id becomes `id#2`, so that no row hides another."""
    own = new = question.id
    while ids[new]:
        ids[own] += 1
        new = f"{own}#{ids[own]}"
    ids[new] = 1
    return question if new == own else replace(question, id=new)
