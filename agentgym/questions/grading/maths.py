"""Whether a reply answers a mathematics question. The verdict is the same from any thread or process."""

import re
from dataclasses import dataclass

from agentgym.questions.grading import checkers, choices, cues
from agentgym.questions.grading.expressions import SENTENCE_WORDS
from agentgym.questions.grading.kinds import Comparison
from agentgym.questions.grading.notation import spelling, undressed, with_text_unwrapped, words_in
from agentgym.questions.grading.numerals import read_number
from agentgym.questions.grading.quantities import read_amount
from agentgym.questions.grading.replies import LONGEST_ANSWER, final_answers, without_reasoning
from agentgym.questions.records import Question

_OR = re.compile(r",? ?(?:\\text\{ ?or ?\}|\bor\b) ?", re.IGNORECASE)
_SIGN_OF_A_LIST = re.compile(r"[,;\u6216]|\\pm|\\cup|\b(?:or|and)\b")  # \u6216 is the Chinese "or"
_MOST_RESTATEMENTS = 3  # of one value, as in "1/2 or 0.5"
_INTEGER = re.compile(r"-?[0-9]{1,100}")
# A capital that stands alone, or a small letter as in "b)".
_MAY_NAME_AN_OPTION = re.compile(r"(?<![a-zA-Z\\])[A-J](?![a-zA-Z])|(?<![a-zA-Z\\])[a-j] ?\)")


@dataclass(frozen=True, slots=True)
class Verdict:
    correct: bool
    answer: str  # what was read from the reply; empty if it gave no answer
    timed_out: bool = False


def grade(reply: str, question: Question, symbolic: bool = True) -> Verdict:
    """Grade a bare answer, or a longer reply that marks its answer.

    Unless `symbolic`, no worker process is asked, and formulas are equal only if they are spelt alike.
    No reply raises. EnvError means that the process which runs math-verify could not be started.
    """
    if not question.options and all(map(_INTEGER.fullmatch, (reply, *question.answers))):
        return Verdict(int(reply) in map(int, question.answers), reply)
    if verdict := grade_choice(reply, question):
        return verdict
    marked = final_answers(reply)
    offered = marked or [without_reasoning(reply)]
    read = ", ".join(offered)
    answers = list(map(undressed, offered)) if len(read) <= LONGEST_ANSWER else [""]
    if not all(answers):
        return Verdict(False, "")
    comparison = Comparison(question.text, symbolic)
    # The gold may be the value of an option that the question lists, and the answer its letter.
    if _MAY_NAME_AN_OPTION.search(read):
        options = choices.listed_options(question.text)
        right = choices.options_with_text(question.answers[0], options, _same_value)
        if len(right) == 1 and (letter := choices.chosen_option(reply, options, _same_value)):
            return Verdict(True, question.answers[0]) if letter in right else Verdict(False, read)
    try:
        if any(_is_right(answers, gold, comparison) for gold in question.answers):
            return Verdict(True, read)
    except checkers.Overrun:
        return Verdict(False, read, timed_out=True)
    is_prose = not marked and len(words_in(answers[0])) >= SENTENCE_WORDS and not read_amount(answers[0])
    return Verdict(False, "" if is_prose else read)


def grade_choice(reply: str, question: Question) -> Verdict | None:
    """The verdict if the question is multiple choice, with its options in a column or in its text."""
    if not (choice := choices.options_of(question)):
        return None
    options, right = choice
    if len(right[0]) == 1:
        letters = choices.chosen_option(reply, options, _same_value)
    else:
        letters = choices.chosen_options(reply, options)
        is_set = not cues.mentions_order(question.text) and list(right[0]) == sorted(right[0])
        letters = "".join(sorted(letters)) if is_set else letters
    return Verdict(bool(letters) and letters in right, letters)


def kind_of_gold(question: Question) -> str:
    """How the question's first gold is compared: as a choice, or as one of `kinds.Kind`."""
    if choices.options_of(question):
        return "choice"
    return Comparison(question.text).kind_of(undressed(question.answers[0][:LONGEST_ANSWER]))


def shared_form(answer: str) -> str:
    """The same text for equal numbers, and for answers that differ only in their typesetting."""
    bare = undressed(answer)
    number = read_amount(with_text_unwrapped(bare))
    return str(number.value) if number else spelling(bare)


def _same_value(option: str, text: str) -> bool:
    if max(len(option), len(text)) > LONGEST_ANSWER:
        return False
    return Comparison("", symbolic=False).equal(undressed(option), undressed(text))


def _is_right(answers: list[str], gold: str, comparison: Comparison) -> bool:
    """Several answers must each be right, unless together they are the list that the gold is."""
    if len(gold) > LONGEST_ANSWER:
        return False
    gold = undressed(gold)
    parts = [part for answer in answers for part in _OR.split(answer)]
    if len(parts) == 1:
        return comparison.equal(gold, parts[0])
    if spelling(gold) == spelling(answers[0]) and len(answers) == 1:
        return True
    parts = list(dict.fromkeys(map(undressed, parts)))
    is_list = not read_number(gold) and _SIGN_OF_A_LIST.search(gold)
    if is_list and comparison.equal(gold, ", ".join(parts)):
        return True
    return len(parts) <= _MOST_RESTATEMENTS and all(comparison.equal(gold, part) for part in parts)
