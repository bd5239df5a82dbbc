"""Plain numbers, which are compared without a computer algebra system."""

import re
from fractions import Fraction
from typing import NamedTuple

_SMALL = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_WORD_VALUES = {word: value for value, word in enumerate(_SMALL)} | {
    word: 10 * value for value, word in enumerate(_TENS, 2)
}
# seven, forty or forty-two
NUMBER_WORDS = re.compile(
    rf"\b(?:({'|'.join(_TENS)})(?:[- ]({'|'.join(_SMALL[1:10])}))?|({'|'.join(_SMALL)}))\b", re.IGNORECASE
)
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}

_DIGITS = r"(?:[1-9]\d{0,2}(?:,\d{3})++|[1-9]\d{0,2}(?: \d{3})++|\d++)"  # 1,250 or 1 250 or 1250
_TEN_TO_THE = r"10 ?\^ ?[{(]? ?(?P<%s>[-+]? ?\d{1,3}+) ?[})]?"  # 10^{-5}; %s is the name of the group
NUMERAL = re.compile(
    r"(?:[a-zA-Z] ?= ?)?(?P<sign>[-+]?) ?"  # x = -
    r"(?:(?P<top>\d++) ?/ ?(?P<bottom>\d++)"  # 3/4
    r"|(?P<whole>\d++ ?)?\\[dt]?frac\{(?P<over>-?\d++)\}\{(?P<under>\d++)\}"  # 1\frac{3}{4}
    rf"|{_TEN_TO_THE % 'power'}"
    rf"|(?P<decimal>{_DIGITS}(?:\.\d*+)?|\.\d++)"  # 2.5, which one of these may follow:
    r"(?:[eE](?P<exponent>[-+]?\d{1,3}+)"  # e6
    rf"| ?(?:\\times|\\cdot|[xX*]) ?{_TEN_TO_THE % 'times'}"  # \times 10^6
    rf"| (?P<scale>{'|'.join(_SCALES)})\b"  # million
    r"|(?:st|nd|rd|th)\b| ?\^ ?\{? ?(?:st|nd|rd|th) ?\}?)?)"  # the th of 4th or 4^{th}
    r"(?P<percent> ?\\?%| per ?cent\b| \((?:\\?%|percent)\))?",
    re.ASCII,
)
_LONGEST_NUMERAL = 2000  # Python refuses to convert integers of over 4,300 digits
_FLOAT_NOISE = Fraction(1, 10**15)
# A decimal stands for the fraction that it rounds from six places on, as in math-verify, if it is this near.
_COARSEST_ROUNDING = Fraction(1, 10**6)
_ROUNDING_TOLERANCE = Fraction(1, 10**4)


class Number(NamedTuple):
    value: Fraction
    last_place: Fraction | None  # the worth of a decimal's last digit; None for a number that is exact
    is_percent: bool


def read_number(text: str) -> Number | None:
    """The value of text such as 18, 025, 1,250.50, 3/4, 1e3, 2 \\times 10^{-5}, 1.5 million or x = 2."""
    found = NUMERAL.fullmatch(text) if len(text) <= _LONGEST_NUMERAL else None
    if not found:
        return None
    last_place = None
    if found["decimal"]:
        digits = found["decimal"].replace(",", "").replace(" ", "")
        whole, _, decimals = digits.partition(".")
        power = found["exponent"] or found["times"] or str(_SCALES.get(found["scale"], 0))
        place = Fraction(10) ** (int(power.replace(" ", "")) - len(decimals))
        value = int(whole + decimals) * place
        last_place = place if value.denominator > 1 else None
    elif found["power"]:
        value = Fraction(10) ** int(found["power"].replace(" ", ""))
    elif (denominator := int(found["bottom"] or found["under"])) == 0:
        return None
    else:
        value = Fraction(int(found["top"] or found["over"]), denominator)
        if found["whole"]:
            if not 0 < value < 1:  # no mixed number, so perhaps a product
                return None
            value += int(found["whole"])
    return Number(-value if found["sign"] == "-" else value, last_place, bool(found["percent"]))


def in_digits(text: str) -> str:
    """`text` with the English words for numbers below a hundred written in digits."""
    return NUMBER_WORDS.sub(
        lambda found: str(sum(_WORD_VALUES.get(word.lower(), 0) for word in found.groups() if word)), text
    )


def same_number(gold: Number, answer: Number) -> bool:
    """Whether the two are equal, or one is a rounding of the other. Every tolerance is relative."""
    if gold.is_percent != answer.is_percent:
        percent, plain = (gold, answer) if gold.is_percent else (answer, gold)
        return plain.value in (percent.value, percent.value / 100)
    if gold.value == answer.value:
        return True
    last_place = gold.last_place or answer.last_place
    if not last_place or gold.value.denominator == 1 or answer.value.denominator == 1:
        return False
    difference, size = abs(gold.value - answer.value), abs(gold.value)
    if difference <= size * _FLOAT_NOISE:  # a stored float may be 0.30000000000000004
        return True
    if gold.last_place and answer.last_place:
        return False
    return last_place <= _COARSEST_ROUNDING and difference <= min(last_place / 2, size * _ROUNDING_TOLERANCE)
