"""Whether a reply answers a question on a clip: by an option, a number or a few words."""

import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

from agentgym.questions.grading.kinds import Comparison
from agentgym.questions.grading.maths import grade_choice
from agentgym.questions.grading.notation import undressed
from agentgym.questions.grading.numerals import in_digits
from agentgym.questions.grading.quantities import read_amount
from agentgym.questions.grading.replies import LONGEST_ANSWER, final_answers, without_reasoning
from agentgym.questions.records import Question

_COUNTS = {"none": "0", "never": "0", "once": "1", "twice": "2", "thrice": "3"}
# \text, the delimiters of a formula, bold marks and braces
_MARKUP = re.compile(r"\\(?:text|math)[a-z]{0,6}(?=\{)|\\[()\[\]]|\*\*|[${}`]")
_TOKEN = re.compile(r"(?<![^\W_])-?\.?\d+(?:[.,:/]\d+)*|[^\W_]+[+#]*")  # -2.5, 1:30, a word or C++
# "Yes, it is", unless it goes on to hedge
_YES_OR_NO = re.compile(r"(yes|no)[,.!;:](?!.*\b(?:yes|no|or|maybe|perhaps)\b)", re.DOTALL)
# What is counted may follow the count, as in "3 times", unless it is a word that changes the number.
_COUNTED = re.compile(
    r"(?<=\d) (?!(?:hundred|thousand|[mb]illion|trillion|dozen|half|halves|third|quarter|plus)s?$)[a-z]{3,}$"
)
_ARTICLES = ("a", "an", "the")
MEASURED = ("number", "quantity", "time", "date", "ratio")


class Verdict(NamedTuple):
    correct: bool
    answer: str  # in the form that equal answers share; empty if the reply gives none, or several


def grade(reply: str, question: Question) -> Verdict:
    """Grade a bare answer, or a longer reply that marks its answer. No reply raises."""
    if verdict := grade_choice(reply, question):
        return Verdict(verdict.correct, verdict.answer)
    golds = {gold: _words(_plain(gold)) for gold in question.answers if len(gold) <= LONGEST_ANSWER}
    offered = final_answers(reply) or [without_reasoning(reply)]
    answers = {_shared_form(text, question.text, golds) for text in offered}
    answer = answers.pop() if len(answers) == 1 else ""
    return Verdict(bool(answer) and answer in golds.values(), answer)


def _shared_form(text: str, question: str, golds: Mapping[str, str]) -> str:
    """The form that `text` shares with equal answers. `golds` has each gold with its own."""
    if len(text) > LONGEST_ANSWER:
        return ""
    comparison = Comparison(question, symbolic=False)
    for gold, form in golds.items():
        bare = undressed(gold)
        if comparison.kind_of(bare) in MEASURED and comparison.equal(bare, undressed(text)):
            return form
    plain, forms = _plain(text), golds.values()
    if (words := _words(plain)) in forms:
        return words
    if {"yes", "no"} & set(forms) and (found := _YES_OR_NO.match(plain)):
        return found[1]
    if any(map(read_amount, forms)):
        return _COUNTS.get(words) or _number(_COUNTED.sub("", plain)) or words
    return words


def _plain(text: str) -> str:
    """In lower case and without markup, with numbers below a hundred in digits."""
    text = _MARKUP.sub("", unicodedata.normalize("NFKC", text)).casefold().replace("\u2212", "-")
    text = " ".join(text.replace("_", " ").split()).strip("\"'").rstrip(".!")
    return in_digits(text)


def _words(plain: str) -> str:
    tokens = [_number(token) or token for token in _TOKEN.findall(plain)]
    # An answer such as "A" or "?" would otherwise come to nothing.
    return " ".join([token for token in tokens if token not in _ARTICLES] or tokens) or plain


def _number(text: str) -> str:
    number = read_amount(text) if len(text) <= 100 else None
    if number is None or abs(number.value) > 1e100:
        return ""
    return str(number.value if number.value.denominator == 1 else float(number.value))
