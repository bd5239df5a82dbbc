"""Deciding what kind of answer a gold is, and comparing a reply's answer with it as that kind."""

import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from agentgym.questions.grading import cues
from agentgym.questions.grading.expressions import same_expression
from agentgym.questions.grading.notation import spelling, split_outside_brackets, with_text_unwrapped
from agentgym.questions.grading.numerals import read_number, same_number
from agentgym.questions.grading.quantities import Quantity, split_unit
from agentgym.questions.grading.times import read_date, read_time, same_date, same_time
from agentgym.questions.grading.units import same_unit
from agentgym.questions.grading.words import is_code, is_words, same_words

Kind = Literal["number", "quantity", "time", "date", "ratio", "list", "word", "expression"]

_MOST_ITEMS = 12  # in a list whose items may come in any order, as each pair is tried
_ITEM_SEPARATOR = re.compile(
    r"(?:[,;] ?)?(?:\\text\{ ?(?:and|or|\u6216) ?\}|\b(?:and|or)\b|\u6216)"  # \u6216 is the Chinese "or"
    r"|(?<!\\);|(?<![\\\d]),|(?<=\d),(?!\d{3}(?!\d))"  # a semicolon or a comma, but not that of 1,250
)
_UNION = re.compile(r"\\cup\b")
_INEQUALITY = re.compile(r"[<>]|\\[lg]eq?(?:slant)?\b")
_BRACKETED = re.compile(r"^(?:\\\{|[(\[])([^()\[\]]*?)(?:\\\}|[)\]])$")  # (1, 2), [1, 2] or \{1, 2\}
_ASSIGNMENT = re.compile(r"([a-zA-Z](?:_\{?\w+\}?)?) ?=")  # x = or x_1 =
_COLON = re.compile(r"(?<!\\):|\\colon\b")
_COLON_OR_TO = re.compile(rf"{_COLON.pattern}|\\text\{{ ?to ?\}}|\bto\b")
_NOT_A_TERM = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]{4,}|[=<>]|\\(?:to|mapsto)\b")  # a word, relation or map
_FRACTION = re.compile(r"(\d+)/(\d+)|\\[dt]?frac\{(\d+)\}\{(\d+)\}")
_PRODUCT_SIGN = re.compile(r"[*^]|\\(?:cdot|times|[dt]?frac)\b")
_BRACKETED_UNIT = re.compile(r" \(([^()]*)\)$")  # as in "9 (apples)"


@dataclass(frozen=True, slots=True)
class Comparison:
    """Compares undressed answers to one question."""

    question: str
    symbolic: bool = True  # whether a worker process may be asked

    def kind_of(self, gold: str) -> Kind:
        plain = with_text_unwrapped(gold)
        if read_number(plain):
            return "number"
        if (time := read_time(plain)) and (time.half or cues.colon_means(self.question) != "ratio"):
            return "time"
        if read_date(plain):
            return "date"
        if len(_items(gold)) > 1:
            return "list"
        if _ratio_terms(gold):
            return "ratio"
        quantity = split_unit(gold, self.question, is_gold=True)
        if quantity.unit and not is_words(quantity.amount, self.question):
            return "quantity"
        if read_number(quantity.amount):  # written in words
            return "number"
        return "word" if is_words(gold, self.question) else "expression"

    def equal(self, gold: str, answer: str) -> bool:
        if not gold or not answer:
            return False
        if (verdict := _plain_verdict(gold, answer)) is not None:
            return verdict
        match self.kind_of(gold):
            case "time":
                return self._same_time(with_text_unwrapped(gold), with_text_unwrapped(answer))
            case "date":
                day_first = cues.writes_day_first(self.question)
                return same_date(with_text_unwrapped(gold), with_text_unwrapped(answer), day_first)
            case "ratio":
                return self._same_ratio(gold, answer)
            case "list":
                return self._same_list(gold, answer)
            case "word":
                return same_words(gold, answer) or self._is_that_product(gold, answer)
            case "quantity":
                true = split_unit(gold, self.question, is_gold=True)
                # 5 (dozens) is also 5 dozens, where the word would else change the number.
                unbracketed = _BRACKETED_UNIT.sub(r" \1", gold)
                return self._same_quantity(true, answer) or spelling(unbracketed) == spelling(answer)
            case "number":
                return self._same_quantity(split_unit(gold), answer)
            case "expression":
                return self._same_quantity(Quantity(gold, ""), answer) or self._same_union(gold, answer)

    def _same_quantity(self, gold: Quantity, answer: str) -> bool:
        plain = with_text_unwrapped(answer)
        if time := read_time(plain):
            hour = read_time(gold.amount, bare_hour=True)  # GSM8K gives 2 for two o'clock
            if time.half or ":" not in plain or cues.colon_means(self.question) != "ratio":
                return bool(hour and same_time(hour, time)) and not gold.unit
        if terms := _ratio_terms(answer):
            return len(terms) == 2 and not gold.unit and self._same_amount(gold.amount, _quotient(*terms))
        if not read_number(plain) and (read_date(plain) or is_code(plain)):
            return False
        # Where the gold has a unit, its letters are no variables in the answer either.
        given = split_unit(answer, "" if gold.unit else self.question)
        if not same_unit(gold.unit, given.unit):
            return False
        not_percent = [side for side in (gold, given) if not _is_percent(side.amount)]
        if len(not_percent) == 1 and not_percent[0].unit:  # 7% is not $7
            return False
        if self._same_amount(gold.amount, given.amount):
            return True
        # The m of "2m" was a variable after all.
        has_letters = bool(given.unit) and not gold.unit and given.unit in gold.amount
        return has_letters and same_expression(gold.amount, answer, self.symbolic)

    def _same_amount(self, gold: str, answer: str) -> bool:
        verdict = _plain_verdict(gold, answer)
        return same_expression(gold, answer, self.symbolic) if verdict is None else verdict

    def _same_time(self, gold: str, answer: str) -> bool:
        true, given = read_time(gold), read_time(answer, bare_hour=True)
        if true and given:
            return same_time(true, given)
        # Where the question does not tell, 5:12 may be a ratio. Its own two numbers are right either way.
        fraction = _FRACTION.fullmatch(answer)
        terms = [term for term in fraction.groups() if term] if fraction else []
        return terms == gold.split(":") and not cues.colon_means(self.question)

    def _same_ratio(self, gold: str, answer: str) -> bool:
        true, given = split_outside_brackets(_COLON, gold), split_outside_brackets(_COLON_OR_TO, answer)
        if len(given) == 1:
            return len(true) == 2 and self._same_quantity(Quantity(_quotient(*true), ""), answer)
        if len(true) != len(given) or not all(map(_is_term, given)):
            return False
        values = [number.value for term in true + given if (number := read_number(term))]
        if len(values) == 2 * len(true):  # every term is a plain number
            return _in_proportion(values[: len(true)], values[len(true) :])
        return all(
            self._same_amount(_quotient(true[0], ours), _quotient(given[0], theirs))
            for ours, theirs in zip(true[1:], given[1:], strict=True)
        )

    def _same_list(self, gold: str, answer: str) -> bool:
        true = _items(gold)
        kinds = set(map(self.kind_of, true))
        is_maths = kinds <= {"number", "expression"} and not all(map(_is_capital, true))
        is_ordered = self._is_ordered(true, answer, is_maths)
        if is_maths and not is_ordered:
            return self._same_values(true, answer)
        given = _items(_BRACKETED.sub(r"\1", answer))
        if len(given) != len(true):
            is_text = bool(kinds & {"word", "quantity"}) or all(map(str.isalpha, true))
            chain = [part.strip() for part in re.split("[<>]", answer)]  # 1 < 2 < 3
            return (is_text and same_words(gold, answer)) or (is_ordered and chain == true)
        if is_ordered or len(true) > _MOST_ITEMS:
            return all(map(self.equal, true, given))
        return self._pair_off(true, given)

    def _same_values(self, true: list[str], answer: str) -> bool:
        """Numbers or formulas in any order, such as the roots of an equation."""
        if _INEQUALITY.search(gold := ", ".join(true)):
            if _UNION.search(answer):
                return self._pair_off(true, split_outside_brackets(_UNION, answer))
        elif _INEQUALITY.search(answer):  # math-verify would take 3 < x < 5 for the values 3 and 5
            return False
        names = {found[1] for item in true if (found := _ASSIGNMENT.match(item))}
        if len(names) == 1 and all(map(_ASSIGNMENT.match, true)):  # x = 1 or x = 2
            if _is_tuple(answer):  # an interval
                return False
            answer = re.sub(rf"\b({re.escape(names.pop())})_\{{?\d\}}?(?= ?=)", r"\1", answer)  # x_1 is x
        given = _items(_BRACKETED.sub(r"\1", answer))
        if _has_repeats(true) or _has_repeats(given):  # a set would drop them
            return self._pair_off(true, given)
        # math-verify also knows sets and the two values of a plus-or-minus.
        amounts = [split_unit(item, self.question).amount for item in _items(answer)]
        return same_expression(gold, ", ".join(amounts), self.symbolic)

    def _same_union(self, gold: str, answer: str) -> bool:
        """A union of intervals against its parts, as in "x < 1 or x > 2"."""
        true = split_outside_brackets(_UNION, gold)
        return len(true) > 1 and self._pair_off(true, _items(answer))

    def _pair_off(self, true: list[str], given: list[str]) -> bool:
        """Whether each item has its own equal among the other's, in any order."""
        if len(true) != len(given):
            return False
        if len(true) > _MOST_ITEMS:
            return sorted(map(spelling, true)) == sorted(map(spelling, given))
        unpaired = list(given)
        for item in true:
            match = next((other for other in unpaired if self.equal(item, other)), None)
            if match is None:
                return False
            unpaired.remove(match)
        return True

    def _is_ordered(self, items: list[str], answer: str, is_maths: bool) -> bool:
        if all(map(_is_capital, items)) and items != sorted(items):  # nobody shuffles a set of letters
            return True
        names = {found[1] for item in items if (found := _ASSIGNMENT.match(item))}
        if names:  # x = 1, y = 2 says which is which, and 1, 2 only by its order
            return len(names) == len(items) and "=" not in answer
        if r"\pm" in "".join([*items, answer]):
            return False
        if is_maths and _is_tuple(answer):  # (5, 3) claims an order, even where none is asked for
            return True
        return cues.asks_for_order(self.question) or (not is_maths and cues.mentions_order(self.question))

    def _is_that_product(self, gold: str, answer: str) -> bool:
        """A short word may be a product after all, if the answer is written as one."""
        may_be_product = re.fullmatch("[a-zA-Z]{2,3}", gold) and _PRODUCT_SIGN.search(answer)
        return bool(may_be_product) and same_expression(gold, answer, self.symbolic)


def _plain_verdict(gold: str, answer: str) -> bool | None:
    """The verdict, if both are plain numbers or are spelt alike. x = 5 against y = 5 is left to algebra."""
    true = read_number(with_text_unwrapped(gold))
    given = true and read_number(with_text_unwrapped(answer))
    names_differ = "=" in gold and "=" in answer and gold[0] != answer[0]
    if true and given and not names_differ:
        return same_number(true, given)
    return True if spelling(gold) == spelling(answer) else None


def _items(text: str) -> list[str]:
    return split_outside_brackets(_ITEM_SEPARATOR, text)


def _has_repeats(items: list[str]) -> bool:
    return len(set(map(spelling, items))) < len(items)


def _is_tuple(text: str) -> bool:
    return text.startswith("(") and bool(_BRACKETED.match(text))


def _ratio_terms(text: str) -> list[str]:
    """The terms of a ratio such as 2:3:8. Empty if the text is no ratio."""
    terms = split_outside_brackets(_COLON, text)
    return terms if len(terms) > 1 and all(map(_is_term, terms)) else []


def _is_term(text: str) -> bool:
    """Whether text can stand beside the colon of a ratio."""
    return bool(text) and not _NOT_A_TERM.search(text)


def _is_capital(text: str) -> bool:
    return bool(re.fullmatch("[A-Z]", spelling(text)))


def _is_percent(amount: str) -> bool:
    return bool((number := read_number(with_text_unwrapped(amount))) and number.is_percent)


def _quotient(top: str, bottom: str) -> str:
    return rf"\frac{{{top}}}{{{bottom}}}"


def _in_proportion(true: list[Fraction], given: list[Fraction]) -> bool:
    scale = next((theirs / ours for ours, theirs in zip(true, given, strict=True) if ours), 1)
    return scale > 0 and [ours * scale for ours in true] == given
