"""Plain numbers, which are compared without a computer algebra system."""

import re
from fractions import Fraction
from typing import NamedTuple

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})++|[1-9]\d{0,2}(?: \d{3})++|\d++)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d{{1,3}}(?!\d))?"
_NUMBER = re.compile(
    rf"(?:[a-zA-Z] ?= ?)?(?P<sign>[-+]?) ?(?:\\?\$|[€£¥])? ?(?P<late_sign>-?)"
    rf"(?:(?P<top>\d++) ?/ ?(?P<bottom>\d++)|\\[dt]?frac\{{(?P<over>-?\d++)\}}\{{(?P<under>\d++)\}}"
    rf"|(?P<decimal>{_DECIMAL}))"
    r"(?P<percent> ?\\?%| percent)?(?P<unit>(?: [a-zA-Z]++){0,4})",
    re.ASCII,
)
_SHORT_UNITS = {"cm", "mm", "km", "kg", "mg", "ml", "ft", "in", "mi", "oz", "lb", "hr", "sq", "of", "a"}
# Words that change a number or take it back are no units.
_NOT_UNITS = re.compile(
    r"\b(?:and|not|but|maybe|perhaps|possibly|wrong|incorrect|plus|minus|times|over|squared|cubed|factorial"
    r"|root|sqrt|sin|cos|tan|log|xyz|abc|half|halves|thirds?|dozens?|(?:hundred|thousand|[a-z]+illion)(?:th)?s?"
    r"|one|two|three|four|five|six|seven|eight|nine|ten|[a-z]+teen|twenty|thirty|forty|fifty)\b|^ a$",
    re.IGNORECASE,
)


class Number(NamedTuple):
    value: Fraction
    is_decimal: bool  # written with a point, so possibly rounded
    is_percent: bool


def read_number(text: str) -> Number | None:
    """The value of text such as 18, 025, 1,250.50, 1e3, -$4, 3/4, x = 2 or "18 eggs". Else None."""
    found = _NUMBER.fullmatch(text)
    if not found or (found["sign"] and found["late_sign"]) or not is_unit(found["unit"]):
        return None
    if found["decimal"]:
        value = Fraction(found["decimal"].replace(",", "").replace(" ", ""))
    elif denominator := int(found["bottom"] or found["under"]):
        value = Fraction(int(found["top"] or found["over"]), denominator)
    else:
        return None
    negative = "-" in (found["sign"], found["late_sign"])
    is_decimal = bool(found["decimal"]) and value.denominator > 1
    return Number(-value if negative else value, is_decimal, bool(found["percent"]))


def is_unit(words: str) -> bool:
    return not changes_value(words) and all(len(it) > 2 or it.lower() in _SHORT_UNITS for it in words.split())


def changes_value(words: str) -> bool:
    return bool(_NOT_UNITS.search(words))


def same_number(gold: Number, answer: Number) -> bool:
    if gold.is_percent != answer.is_percent:
        percent, plain = (gold, answer) if gold.is_percent else (answer, gold)
        return plain.value in (percent.value, percent.value / 100)
    difference = abs(gold.value - answer.value)
    if gold.is_decimal and answer.is_decimal:  # a stored float may end in noise: 0.30000000000000004
        return difference <= abs(gold.value) / 10**15
    if gold.is_decimal != answer.is_decimal and gold.value.denominator > 1 and answer.value.denominator > 1:
        # math-verify's rule, that 0.333333 is 1/3, without its blind spot below a millionth.
        return round(gold.value, 6) == round(answer.value, 6) and difference <= abs(gold.value) / 10**4
    return difference == 0
