"""The options of a multiple-choice row, and which of them is right."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from agentgym.errors import InputError
from agentgym.questions.fields.roles import OPTION_COLUMN, Roles
from agentgym.questions.grading.choices import LETTERS, options_with_text
from agentgym.readers.cells import Numeral, field_name, first, is_blank, named, text_of, unpacked

_LABELLED = re.compile(r"\(?([A-Za-z])[).:]\s*(.*)", re.DOTALL)
_POSITION = re.compile(r"\(?(\d\d?)(?:\.0?|\))?")
_FIRST_POSITION = {"index": 0, "number": 1}
_FORM_BY_FIRST_LABEL = {"0": "index", "1": "number"}


class TextOrPosition(InputError):
    """An answer is the text of one option and the position of another."""

    def __init__(self, message: str, form: str = "") -> None:
        super().__init__(message)
        self.form = form  # how the position counts: "index" or "number"


class _Listing(NamedTuple):
    values: list[Any]
    labels: list[str]  # the row's own, as in ARC, or none
    form: str = ""  # how an answer that is a number counts them, if it may


def read_options(
    fields: Mapping[str, Any], question: str, gold: Any, text_first: bool, roles: Roles
) -> tuple[tuple[str, ...], str] | None:
    """The options and the right one's letter, or None if the row is not multiple choice.

    With `text_first`, a gold such as "2" that is an option's text is never taken for an index.
    """
    answer = text_of(gold, "answer").strip()
    if roles.distractors:
        return _shuffled(question, answer, [fields.get(name) for name in roles.distractors])
    listing = _listing(fields, roles.options)
    options = [text_of(value, "option").strip() for value in listing.values]
    if not options or options == [answer]:  # a quiz's open question keeps its answer in the first column
        return None
    if not 2 <= len(options) <= len(LETTERS):
        raise InputError(f"it has {len(options)} options, and multiple choice needs 2 to {len(LETTERS)}.")
    prefixes = [found for option in options if (found := _LABELLED.fullmatch(option))]
    if "".join(found[1] for found in prefixes).upper() == LETTERS[: len(options)]:
        options = [found[2] for found in prefixes]
    if form := roles.answer_form:
        letter = "".join(_by_text(answer, options)[:1]) if form == "text" else _at(answer, options, form)
        if not letter:
            raise InputError(f"the answer {answer[:60]!r} is not {_described(form, len(options))}.")
    else:
        letter = _gold_letter(gold, options, listing, text_first, roles)
    if not options[LETTERS.index(letter)] and any(options):
        raise InputError(f"the answer {answer[:60]!r} points to option {letter}, which is empty.")
    return tuple(options), letter


def points_to_one(answer: str, texts: list[str]) -> bool:
    """Whether `answer` could be the letter, number or text of one of `texts`."""
    letters = list(LETTERS[: len(texts)])
    return bool(answer.upper() in letters or _at(answer, texts, "number") or _by_text(answer, texts))


def _shuffled(question: str, right: str, wrong: list[Any]) -> tuple[tuple[str, ...], str] | None:
    """Options for a row that lists its wrong answers apart, as GPQA does, in an order fixed by a hash."""
    lists = [value if isinstance(value, list) else [value] for value in map(unpacked, wrong)]
    texts = {right, *(text_of(value, "option").strip() for values in lists for value in values)} - {""}
    if not 2 <= len(texts) <= len(LETTERS):
        return None
    options = sorted(texts, key=lambda text: hashlib.sha256(f"{question}\0{text}".encode()).digest())
    return tuple(options), LETTERS[options.index(right)]


def _listing(fields: Mapping[str, Any], columns: tuple[str, ...]) -> _Listing:
    values = [fields.get(name) for name in columns]
    while values and is_blank(values[-1]):
        values.pop()
    if len(columns) == 1 and values:
        return _from_list(unpacked(values[0]))
    found = OPTION_COLUMN.fullmatch(columns[0]) if columns else None
    return _Listing(values, [], _FORM_BY_FIRST_LABEL.get(found["label"], "") if found else "")


def _from_list(listed: Any) -> _Listing:
    if isinstance(listed, dict):
        columns = named(listed)
        if isinstance(texts := columns.get("text"), list):
            labels = columns.get("label")
            return _labelled(texts, labels if isinstance(labels, list) else [])
        present = {str(label): text for label, text in listed.items() if not is_blank(text)}
        keys = sorted(present, key=lambda key: (key.isdigit() and len(key), key))
        values = [present[key] for key in keys]
        for form, start in _FIRST_POSITION.items():
            if keys == [str(start + n) for n in range(len(keys))]:
                return _Listing(values, [], form)
        return _Listing(values, keys)
    if not isinstance(listed, list):
        text = text_of(listed, "list of options").strip()
        separator = "\n" if "\n" in text else "|"
        if separator not in text:
            raise InputError('its options are not a list. Write them as ["one", "two"] or as one|two.')
        return _labelled(text.split(separator), [])
    if listed and all(isinstance(item, dict) for item in listed):
        items = [named(item) for item in listed]
        labels = [item["label"] for item in items if "label" in item]
        return _labelled([first(item, ("text", "content", "value", "option")) for item in items], labels)
    return _labelled(listed, [])


def _labelled(values: list[Any], labels: list[Any]) -> _Listing:
    if values and all(map(is_blank, values)):
        raise InputError("its options have no text.")
    return _Listing(values, list(map(str, labels)), "" if labels else "index")


def _gold_letter(gold: Any, options: list[str], listing: _Listing, text_first: bool, roles: Roles) -> str:
    answer, letters = text_of(gold, "answer").strip(), list(LETTERS[: len(options)])
    label, column = answer.strip("()."), roles.answer[0] if roles.answer else "NAME"
    if label in listing.labels and len(listing.labels) == len(options):
        return letters[listing.labels.index(label)]
    if label in letters:
        return label
    by_text, by_position = _by_text(answer, options), _at(answer, options, listing.form)
    if by_text and by_position and by_position not in by_text:
        # JSON's 2 beside a list of texts is an index. The sets of clips do not keep to that.
        is_index = isinstance(gold, Numeral) and not any(isinstance(cell, Numeral) for cell in listing.values)
        if listing.form == "index" and is_index != text_first:
            return by_position if is_index else by_text[0]
        raise TextOrPosition(
            f"the answer {answer} may be the text of option {by_text[0]} or the {listing.form} of option "
            f"{by_position}. Give the letter, or say which with columns=answer_text:{column} or "
            f"columns=answer_{listing.form}:{column}",
            listing.form,
        )
    if by_position or by_text:
        return by_position or by_text[0]
    if label.upper() in letters:
        return label.upper()
    if field_name(answer) in roles.options[: len(options)] and len(roles.options) > 1:  # "Option 2"
        return letters[roles.options.index(field_name(answer))]
    if (both := _LABELLED.fullmatch(answer)) and both[1].upper() in options_with_text(both[2], options):
        return both[1].upper()
    counts_from_one = _at(answer, options, "number")
    position = f", {_described(listing.form, len(options))}" if listing.form else ""
    raise InputError(
        f"the answer {answer[:60]!r} is not a letter from A to {letters[-1]}{position} or an option's text."
        + (f" If it counts from 1, give columns=answer_number:{column}" if counts_from_one else "")
    )


def _described(form: str, count: int) -> str:
    forms = {"index": f"an index from 0 to {count - 1}", "number": f"a number from 1 to {count}"}
    return forms.get(form, "an option's text")


def _by_text(answer: str, options: list[str]) -> list[str]:
    """The letters of the options with this text, ignoring a ".0" that pandas added on either side."""
    return options_with_text(answer, options) or options_with_text(
        answer.removesuffix(".0"), [option.removesuffix(".0") for option in options]
    )


def _at(answer: str, options: list[str], form: str) -> str:
    """The letter of the option whose position `answer` is, if it is one."""
    if form not in _FIRST_POSITION or not (found := _POSITION.fullmatch(answer)):
        return ""
    index = int(found[1]) - _FIRST_POSITION[form]
    return LETTERS[index] if 0 <= index < len(options) else ""
