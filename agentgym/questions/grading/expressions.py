"""Formulas, which math-verify compares once what it would misread is ruled out."""

import re

from agentgym.questions.grading import checkers
from agentgym.questions.grading.notation import after_first_text, braces_pair_up, words_in
from agentgym.questions.grading.numerals import read_number
from agentgym.questions.grading.quantities import changes_value

SENTENCE_WORDS = 3

_NUMBERS_IN_A_ROW = re.compile(r"-?[\d.]++(?: [\d.]++)++")  # 17 18
_IN_A_BASE = re.compile(r"\(?([0-9A-F]+)\)?_\{?(\d+)\}?")  # 52_8
_E_NOTATION = re.compile(r"(?<![\w.])(\d+\.?\d*|\.\d+)[eE]([-+]?\d{1,3})(?![\d.])")  # 2.2e6
_MAY_BE_EULERS = re.compile(r"(?<![\w.])\d+e[-+][1-9](?![\d.])")  # 2e-1
_X_AS_TIMES = re.compile(r"(?<=\d) ?x ?(?=10 ?\^)")  # 2 x 10^6
_PAIR = re.compile(r"\[[^,]+,[^,]+\]")
_DIGIT_OR_COMMAND = re.compile(r"[\d\\]")
_OPERATOR = re.compile(r"[-+*/^,=]")
_DIGIT_OUTSIDE_POWER = re.compile(r"(?<![\^{])\d")
# A variable, which is group 1, or else what holds letters that are none: text, a command or a subscript.
_VARIABLE = re.compile(
    r"\\(?:text[a-z]*|mbox|mathbb|begin|end|operatorname) ?\{[^{}]*\}|\\[a-zA-Z]+|_\{[^{}]*\}|_\w|([a-zA-Z])"
)
_SPARE_SYMBOLS = (r"\xi", r"\chi", r"\psi", r"\kappa", r"\upsilon", r"\iota", r"\eta", r"\nu")


def same_expression(gold: str, answer: str, symbolic: bool) -> bool:
    """Whether two formulas are equal. Unless `symbolic`, none that needs a worker process is."""
    if base := _IN_A_BASE.fullmatch(gold):  # math-verify ignores the base
        other = _IN_A_BASE.fullmatch(answer)
        return other.groups() == base.groups() if other else answer == base[1]
    if not symbolic or not _worth_checking(gold, answer):
        return False
    if checkers.equivalent(*_with_cases_apart(_with_powers_of_ten(gold), _with_powers_of_ten(answer))):
        return True
    has_two_readings = _MAY_BE_EULERS.search(f"{gold} {answer}") and "e" in gold and "e" in answer
    return bool(has_two_readings) and checkers.equivalent(*_with_cases_apart(gold, answer))


def _with_powers_of_ten(text: str) -> str:
    """math-verify reads the e of 2.2e6 as Euler's number, and the x of 2 x 10^6 as a variable."""
    return _X_AS_TIMES.sub(r" \\times ", _E_NOTATION.sub(r"{\1 \\times 10^{\2}}", text))


def _with_cases_apart(gold: str, answer: str) -> tuple[str, str]:
    """math-verify takes R for r. Where one formula has both, the capital becomes an unused Greek letter."""
    capitals: set[str] = set()
    for text in (gold, answer):
        letters = set(_VARIABLE.findall(text))
        capitals |= {letter for letter in letters if letter.isupper() and letter.lower() in letters}
    unused = [f" {symbol} " for symbol in _SPARE_SYMBOLS if symbol not in gold + answer]
    renamed = dict(zip(sorted(capitals), unused, strict=False))

    def rename(found: re.Match[str]) -> str:
        symbol = renamed.get(found[0], found[0])
        return symbol.rstrip() if found.string.startswith("_", found.end()) else symbol

    return _VARIABLE.sub(rename, gold), _VARIABLE.sub(rename, answer)


def _worth_checking(gold: str, answer: str) -> bool:
    """False for text that is not mathematics, and for what math-verify would wrongly accept."""
    if _NUMBERS_IN_A_ROW.fullmatch(answer) or not answer.isprintable():  # it adds 17 18 up to 35
        return False
    if not braces_pair_up(answer):  # it would read only as far as the stray brace
        return False
    if _PAIR.fullmatch(gold) and read_number(answer):  # to it, [2, 2] is an interval that holds only 2
        return False
    gold_words, answer_words = words_in(gold), words_in(answer)
    if not _DIGIT_OR_COMMAND.search(answer):
        # Letters alone equal no number, and words equal only the same words.
        if read_number(gold) or not re.search("[a-zA-Z]", answer):
            return False
        if answer_words and not _OPERATOR.search(answer):
            return bool(re.fullmatch("[a-zA-Z ]+", gold))
    gold_is_one_value = not after_first_text(gold) and "," not in gold
    skipped = after_first_text(answer)  # such as "\text{ or } 17"
    if gold_is_one_value and (_DIGIT_OUTSIDE_POWER.search(skipped) or changes_value(skipped)):
        return False
    if len(answer_words) >= SENTENCE_WORDS + len(gold_words):
        return False
    return bool(gold_words) or not changes_value(" ".join(answer_words))
