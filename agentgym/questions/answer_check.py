"""Checking, before training on a data set, that its gold answers can be earned and are not given away."""

import re
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from os import PathLike
from typing import NamedTuple

from agentgym.common.tasks import whole_number
from agentgym.questions.fields.roles import Columns, Kind
from agentgym.questions.grading import clips, matching, maths
from agentgym.questions.grading.choices import LETTERS, listed_options, options_of
from agentgym.questions.grading.notation import undressed, with_text_unwrapped
from agentgym.questions.grading.quantities import split_unit
from agentgym.questions.grading.times import read_date
from agentgym.questions.records import Question, QuestionSet
from agentgym.questions.sets import load_questions

__all__ = ["AnswerReport", "Finding", "check_answers"]

REFUSES_ITSELF = "does not score against itself"
IS_PROSE = "is a long text, which only the same words match"
LACKS_OPTIONS = "is an option's letter, but the question shows no options"
REFUSES_SPELLING = "refuses an ordinary spelling"
ACCEPTS_OTHER = "accepts another answer"

_ROWS_AT_LOAD = 500
_OTHER_ROWS = 3
_PROSE_WORDS = {"math": 15, "video": 15, "search": 40}  # SQuAD's spans run to a sentence
_FEWEST_LETTER_ROWS = 5  # a set of a few rows may ask for the points A and B
_LETTER = re.compile(r"\(?[A-J]\)?")
_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{2,}")  # of two letters or more, and no LaTeX command
_ARTICLE = re.compile(r"^(?:the|an?) ", re.IGNORECASE)
_COMMAND = re.compile(r"\\[a-z]+")
_SIGN_LETTER_OR_DIGIT = re.compile(r"^-|[^\W_]")
_DECIMAL = re.compile(r"-?(?:\d{1,30}(?:\.\d{1,30})?|\d(?:\.\d{1,30})?[eE][-+]?\d\d?)")
_FRACTION = re.compile(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_warned: weakref.WeakSet[QuestionSet] = weakref.WeakSet()


class Finding(NamedTuple):
    task_id: str
    gold: str
    fault: str
    reply: str = ""  # that was wrongly refused or accepted


@dataclass(frozen=True)
class AnswerReport:
    questions: int
    checked: int
    kinds: dict[str, int]  # how many of the checked golds are compared as each kind
    commonest: tuple[str, float]  # the commonest gold, and the share of the questions that have it
    unshown: tuple[str, ...]  # columns that the model never sees
    findings: list[Finding]


def check_answers(
    data: str | PathLike[str],
    kind: Kind = "math",
    split: str | None = None,
    columns: Columns = None,
    limit: int | None = None,
) -> AnswerReport:
    """Grade each gold against itself, its ordinary spellings, a changed digit and other rows' golds.

    `data`, `split` and `columns` are as for the environment of that `kind`. With `limit`, that many rows
    are checked, evenly spread over the file.
    """
    question_set = load_questions(data, split, kind, columns)
    everything = list(question_set.questions.values())
    questions = _spread(everything, len(everything) if limit is None else whole_number("limit", limit))
    findings = _plain_faults(questions, kind)
    unusable = {finding.task_id for finding in findings}
    for place, question in enumerate(questions):
        if question.id not in unusable:
            others = [questions[(place + step) % len(questions)] for step in range(1, _OTHER_ROWS + 1)]
            findings += _wrong_verdicts(question, [other.answers[0] for other in others], kind)
    gold, count = Counter(question.answers[0] for question in everything).most_common(1)[0]
    kinds = Counter(_kind_of(question, kind) for question in questions)
    commonest = (gold, count / len(everything))
    return AnswerReport(
        len(everything), len(questions), dict(kinds.most_common()), commonest, question_set.unshown, findings
    )


def warn_of_unusable_golds(question_set: QuestionSet, kind: Kind, data: object) -> None:
    """Run the quick part of `check_answers` and warn of what it finds, once for each loaded set."""
    if question_set in _warned:
        return
    _warned.add(question_set)
    questions = _spread(list(question_set.questions.values()), _ROWS_AT_LOAD)
    if findings := _plain_faults(questions, kind):
        first = findings[0]
        warnings.warn(
            f"{data}: a right answer may not score on {len(findings):,} of {len(questions):,} rows checked. "
            f"The gold {first.gold[:60]!r} of {first.task_id!r} {first.fault}. "
            f"`agentgym data answers --kind {kind}` lists them.",
            stacklevel=2,
        )


def _plain_faults(questions: Sequence[Question], kind: Kind) -> list[Finding]:
    """The faults that need no worker process to find."""
    letters = [question.answers[0] for question in questions if _LETTER.fullmatch(question.answers[0])]
    # Letters are no choices where most golds are something else, as in a set of chemical symbols.
    is_choice_set = len(letters) >= max(_FEWEST_LETTER_ROWS, len(questions) / 2) and len(set(letters)) > 1
    findings = []
    for question in questions:
        gold = question.answers[0]
        if not _scores(f"<answer>{gold}</answer>", question, kind, symbolic=False):
            findings.append(Finding(question.id, gold, REFUSES_ITSELF))
        elif all(len(_WORD.findall(text)) > _PROSE_WORDS[kind] for text in question.answers):
            findings.append(Finding(question.id, gold, IS_PROSE))
        elif is_choice_set and _LETTER.fullmatch(gold) and not _may_show_options(question):
            findings.append(Finding(question.id, gold, LACKS_OPTIONS))
    return findings


def _may_show_options(question: Question) -> bool:
    return bool(question.options or question.pictures or listed_options(question.text))


def _wrong_verdicts(question: Question, other_golds: list[str], kind: Kind) -> Iterable[Finding]:
    gold = question.answers[0]
    is_text = _kind_of(question, kind) == "text"
    for reply in [f"<answer> {gold.lower()} </answer>"] if is_text else _ordinary_spellings(question):
        if not _scores(reply, question, kind):
            yield Finding(question.id, gold, REFUSES_SPELLING, reply)
            break
    own = set(map(_bare_form, question.answers))
    changed = re.sub(r"\d", lambda digit: str(int(digit[0]) % 9 + 1), gold, count=1)
    for other in dict.fromkeys([changed, *other_golds]):
        if _bare_form(other) not in own and _scores(f"<answer>{other}</answer>", question, kind):
            yield Finding(question.id, gold, ACCEPTS_OTHER, other)
            break


def _ordinary_spellings(question: Question) -> list[str]:
    """Replies that are all right: the gold under each mark of an answer, and other spellings of its kind."""
    gold = question.answers[0]
    boxed = gold.strip("$") if gold.count("$") > 1 else gold
    marked = [rf"So we get $\boxed{{{boxed}}}$.", f"**Answer:** {gold}"]
    return marked + [f"<answer>{other}</answer>" for other in _other_spellings(question)]


def _other_spellings(question: Question) -> list[str]:
    if choice := options_of(question):
        options, (letter, *_) = choice
        if len(letter) > 1:
            return [", ".join(letter)]
        text = options[LETTERS.index(letter)]
        return [f"({letter})", f"{letter}. {text}", rf"\textbf{{({letter})}}\ {text}"]
    gold = undressed(question.answers[0])
    plain = with_text_unwrapped(gold)
    match maths.kind_of_gold(question):
        case "number" if _DECIMAL.fullmatch(plain):
            mantissa, _, power = f"{Decimal(plain):e}".partition("e")
            return [f"{Decimal(plain):,f}", rf"{mantissa} \times 10^{{{int(power)}}}", f"{plain} units"]
        case "number" if fraction := _FRACTION.fullmatch(plain):
            return [f"{fraction[1]}/{fraction[2]}"]
        case "quantity":
            amount, unit = split_unit(gold, question.text, is_gold=True)
            return [amount, rf"{amount} \text{{ {unit} }}"]
        case "date" if (date := read_date(plain)) and date.year and date.day and not plain[0].isdigit():
            return [f"{date.year}-{date.month:02}-{date.day:02}"]
        case "time" | "word":
            return [plain.lower(), rf"\text{{{plain}}}"]
        case "ratio":
            return [gold.replace(":", " : ")]
    return []


def _scores(reply: str, question: Question, kind: Kind, symbolic: bool = True) -> bool:
    if kind == "math":
        return maths.grade(reply, question, symbolic).correct
    if kind == "video":
        return clips.grade(reply, question).correct
    correct, *_ = matching.grade(reply.removeprefix("<answer>").partition("</answer>")[0], question)
    return correct


def _kind_of(question: Question, kind: Kind) -> str:
    found = maths.kind_of_gold(question)
    is_read_so = kind == "math" or found == "choice" or (kind == "video" and found in clips.MEASURED)
    return found if is_read_so else "text"


def _bare_form(gold: str) -> str:
    """The gold without its typesetting, so that two spellings of one answer do not count as different."""
    form = maths.shared_form(_ARTICLE.sub("", gold)).casefold()
    return "".join(_SIGN_LETTER_OR_DIGIT.findall(_COMMAND.sub("", form))) or form


def _spread(questions: list[Question], count: int) -> list[Question]:
    count = min(count, len(questions))
    return [questions[place * len(questions) // count] for place in range(count)]
