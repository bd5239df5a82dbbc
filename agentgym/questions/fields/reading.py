"""What is gathered while a set is read: questions, columns that the model is not shown, and warnings."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from agentgym.questions.fields.prompts import read_prompt
from agentgym.questions.fields.roles import EVERY_OTHER, NESTED, Kind, Roles
from agentgym.questions.records import Passage, Question
from agentgym.readers import names
from agentgym.readers.cells import is_blank

_FILLERS = ("-", "n/a", "none", "null", "nan", "[]", "{}")
_TASK_PARTS = (*names.CONTEXT, *names.IMAGES, *names.OPTIONS)
_KNOWN = {*names.ANSWER, *names.ALIASES, *names.CATEGORY, *names.QUESTION_ID, *names.OF_KNOWN_SETS}
_GIVEAWAYS = {*names.SOLUTION, *names.GIVEAWAYS}
_PROSE_WORDS = 12
_COLUMNS_NAMED = 12


class Reading:
    """What the rows of one set have given so far, and the settings that they are read with."""

    def __init__(self, kind: Kind, chosen: Roles, folder: Path, set_name: str) -> None:
        self.kind, self.set_name = kind, set_name
        self.chosen = chosen  # by the `columns` argument
        self.folder = folder  # where the names of pictures and clips start from
        self.place = ""  # the file and row that are being read
        self.rows = 0
        self.questions: list[Question] = []
        self.splits: list[str] = []  # each question's cell in the `split` column, if there is one
        self.passages: list[Passage] = []
        self.unanswered: list[InputError] = []
        self.unshown: dict[str, None] = {}
        self._suspects: dict[str, None] = {}
        self._doubts: dict[str, tuple[str, str]] = {}
        self._counts = Counter[str]()

    def doubt(self, topic: str, message: str) -> None:
        """Note a warning about the current row. Each topic keeps its first, and counts the rest."""
        self._doubts.setdefault(topic, (self.place, message))
        self._counts[topic] += 1

    def review(self, fields: Mapping[str, Any], used: set[str], question: Question) -> None:
        """Note the row's columns that hold something and are not among `used`."""
        for name, cell in fields.items():
            if name in used or name in self._suspects or _is_structure(name, self.kind) or is_blank(cell):
                continue
            self.unshown[name] = None
            if not _is_harmless(name, fields, self.kind) and not _adds_nothing(name, cell, question):
                self._suspects[name] = None

    def warnings(self, path: Path) -> Iterator[str]:
        if self.unanswered:
            yield f"Left out {len(self.unanswered)} of {self.rows:,} rows. {self.unanswered[0]}"
        for topic, (place, message) in self._doubts.items():
            more = self._counts[topic] - 1
            yield f"{place} and {more:,} more: {message}" if more else f"{place}: {message}"
        if self._suspects and EVERY_OTHER not in self.chosen.ignore:
            listed = ",".join(name[:60] for name in list(self._suspects)[:_COLUMNS_NAMED])
            others = len(self._suspects) - _COLUMNS_NAMED
            yield (
                f"{path} has columns that the model is not shown: {listed.replace(',', ', ')}"
                f"{f' and {others:,} more' if others > 0 else ''}. To show one, give it a role, as in "
                f"columns=context:{next(iter(self._suspects))[:60]}. To leave them out without this warning, "
                f"give columns=ignore:{EVERY_OTHER if others > 0 else listed}"
            )


@lru_cache(maxsize=1024)
def _is_structure(name: str, kind: Kind) -> bool:
    """Whether the field has no role but is read anyway, such as `split`, or is nested in another."""
    column, _, inside = name.partition(".")
    if inside and column in NESTED:
        if column == "question":
            return inside in ("stem", "text", "role", "content")
        return kind != "math" or inside not in _TASK_PARTS
    own = {"math": ("body",), "search": names.CARRIED_PASSAGES, "video": names.CLIP_DETAILS}[kind]
    return name in (*own, "split", "reward_model", "data_source")


def _is_harmless(name: str, fields: Mapping[str, Any], kind: Kind) -> bool:
    """Whether the column is bookkeeping, or would give the answer away."""
    word, cell = re.sub(r"_?\d+$", "", name).rpartition("_")[2], fields[name]
    if name in _KNOWN or word in _GIVEAWAYS or names.GPQA_REVIEWS.search(name):
        return True
    if word in ("equation", "formula"):  # the solution in SVAMP and ASDiv, and elsewhere perhaps the problem
        return "body" in fields
    if name == "title":  # of the passage, or else perhaps half of the question
        return kind != "math" or any(passage in fields for passage in names.CARRIED_PASSAGES)
    if name == "image":  # MathVista has both the picture and its file's name
        return kind == "math" and "decoded_image" in fields
    if name == "format":  # the version in files that `write_clips` wrote, and else perhaps an instruction
        return str(cell).isdigit()
    if word == "caption":
        return kind == "video"
    # A `source` may be a citation, or the text that the question is about.
    is_prose = isinstance(cell, str) and cell[0] not in "[{" and cell.count(" ") >= _PROSE_WORDS
    return word in names.BOOKKEEPING and not is_prose


def _adds_nothing(name: str, cell: Any, question: Question) -> bool:
    """Whether the cell is a filler, a row number with no header, or a repeat of what is shown."""
    if isinstance(cell, dict):
        return False
    try:
        prompt = read_prompt(cell)
    except InputError:
        return False
    if prompt.images or prompt.other_parts or not (prompt.text or isinstance(cell, str)):
        return False
    if prompt.text.lower() in _FILLERS or (name in ("column_1", "unnamed_0") and prompt.text.isdigit()):
        return True
    shown = " ".join((question.context, question.text, *question.options))
    texts = filter(None, (prompt.text, *prompt.earlier))
    return all((" " in text and text in shown) or _spaced(text) in _spaced(shown) for text in texts)


def _spaced(text: str) -> str:
    """The words and symbols of `text`, without the punctuation of sentences."""
    tokens = re.findall(r"\w+|[^\w\s.,?!]", text.casefold())
    return f" {' '.join(tokens)} "
