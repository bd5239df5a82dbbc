"""Removing what dresses an answer, and telling words from mathematics."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import accumulate

_SIGNS = str.maketrans(
    {
        "\u2212": "-",
        "\u2013": "-",
        "\xd7": r"\times ",
        "\xb7": r"\cdot ",
        "\xf7": r"\div ",
        "\u03c0": r"\pi ",
        "\u221e": r"\infty ",
        "\u221a": r"\sqrt",
        "\xb1": r"\pm ",
        "\u222a": r"\cup ",
        "\u2264": r"\le ",
        "\u2265": r"\ge ",
        "\xb0": r"^\circ ",
        "\u22c5": r"\cdot ",
        "\u2103": r"^\circ C",
        "\u2109": r"^\circ F",
        "\u2236": ":",
        "\u2248": r"\approx ",
    }
) | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width digits and signs
_SUPERSCRIPTS = "\u2070\xb9\xb2\xb3\u2074\u2075\u2076\u2077\u2078\u2079\u207a\u207b"
_LOWERED = str.maketrans(_SUPERSCRIPTS, "0123456789+-")
_VULGAR_FRACTIONS = {  # a half or a third as one character
    code: r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", chr(code)).split("\u2044"))
    for code in (*range(0xBC, 0xBF), *range(0x2150, 0x215F))
}
_WRAPPERS = (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]"), ("**", "**"), ("`", "`"), ('"', '"'))
TEXT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf))\s*\{([^{}]*)\}")  # \text{...}
# "sec" is a function only before an argument, and else a second.
FUNCTIONS = r"(?:sqrt|(?:arc)?(?:sin|cos|tan|cot|sec(?= ?[(\d^]| [a-z]\b)|csc)h?|log|ln|exp|inf|infinity)"
_MATHS_WORDS = re.compile(rf"\\(?:begin|end|operatorname)\{{[a-z*]+\}}|\\[a-zA-Z]+|\b(?:{FUNCTIONS}|and)\b")
_BRACKET = re.compile(r"[(\[{]|[)\]}]|\\(?:begin|end|langle|rangle)\b")
_PRICE = re.compile(r"-?\$ ?-?[\d.,]+(?: ?/? ?[a-zA-Z][a-zA-Z ]*)?")  # $18, $18/day or $18 each
_SIZING = re.compile(r"(?<!\\)\\(?:!\s*|left\b|right\b|displaystyle\b)")
_SPACING = re.compile(r"(?<!\\)\\(?:[,;: ]|q?quad\b)|(?<=.)~")
# What is left of `$1$, $2$` or of `**18** eggs`. The ** of x**2 stays.
_STRAY_MARK = re.compile(r"(?<!\\)\$|\\[()]|(?<![\w)])\*\*|\*\*(?![\w(]|-\d)")
_ABOUT = re.compile(r"^(?:approximately|about|roughly) (?=[-\d$\\])")
_BOLD_FORMULA = re.compile(r"\\(?:math|text)bf\{(.*\\[dt]?frac\{.*)\}")  # TEXT does not reach into braces
_NEGATIVE_POWER = re.compile(r"(?:\*\*|\^)(-\d+)")  # 10^-3
_TYPED_COMMAND = re.compile(r"(?<![a-zA-Z\\])(pi\b|(?:ln|log|sin|cos|tan)(?= ?[(\d]| [a-z]\b))")  # ln(2)
_MIXED_NUMBER = re.compile(r"^(-?\d+) (\d+)/(\d+)(?=$| [(a-zA-Z\\])")  # 1 4/5
_SYNONYMS = {r"\varnothing": r"\emptyset", r"\boldsymbol": r"\mathbf", r"\mathring{A}": r"\AA"}
_VECTOR = re.compile(r"^\\langle([^<>|]*,[^<>|]*)\\rangle$")
_ONLY_WORDS = re.compile(r"[^\W\d_]{3,}(?: [^\W\d_]+)*")
_SPACE_BESIDE_NO_DIGIT = re.compile(r"(?<!\d) | (?!\d)")  # 1 8 is not 18


def undressed(answer: str) -> str:
    """The answer without dollar signs, bold marks, spacing commands or a full stop."""
    if answer.isascii() and answer.isdigit():
        return answer
    text = answer if answer.isascii() else _without_unicode_signs(answer)
    for synonym, usual in _SYNONYMS.items():
        text = text.replace(synonym, usual)
    text = _SPACING.sub(" ", _SIZING.sub("", text)).replace("{,}", ",").replace("{:}", ":")
    text = _unwrapped(_ABOUT.sub("", _unwrapped(" ".join(text.split()))))
    if (bold := _BOLD_FORMULA.fullmatch(text)) and braces_pair_up(bold[1]):
        text = bold[1]
    if _PRICE.fullmatch(text):
        return text.replace("$", r"\$")
    return _as_latex(_STRAY_MARK.sub("", text).strip())


def _without_unicode_signs(answer: str) -> str:
    text = re.sub(f"[{_SUPERSCRIPTS}]+", _power, answer)
    text = re.sub(r"\u221a(\d{2,})", r"\\sqrt{\1}", text)  # a typed root covers the whole number
    return text.translate(_VULGAR_FRACTIONS).translate(_SIGNS)


def _power(superscripts: re.Match[str]) -> str:
    digits = superscripts[0].translate(_LOWERED)
    return f"^{digits}" if len(digits) == 1 else f"^{{{digits}}}"


def _unwrapped(text: str) -> str:
    """Without the full stop, or the delimiters and quotes around the whole text."""
    previous = None
    while text != previous:
        previous, text = text, text.removesuffix(".").strip()
        for opening, closing in _WRAPPERS:
            inside = text[len(opening) : -len(closing)]
            if text.startswith(opening) and text.endswith(closing) and inside:
                text = inside.strip()
    return text


def _as_latex(text: str) -> str:
    """x**2, 2 pi, ln(2) and 1 4/5, as people type them."""
    text = _NEGATIVE_POWER.sub(r"^{\1}", text).replace("**", "^").removeprefix(r"\approx").lstrip()
    text = _TYPED_COMMAND.sub(r"\\\1", _VECTOR.sub(r"(\1)", text))
    return _MIXED_NUMBER.sub(r"\1\\frac{\2}{\3}", text)


def with_text_unwrapped(text: str) -> str:
    return " ".join((TEXT.sub(r" \1 ", text) if "\\" in text else text).split())


def without_commands(text: str) -> str:
    """`text` with no LaTeX commands, functions or words set as text, so that its letters are variables."""
    return _MATHS_WORDS.sub(" ", TEXT.sub(" ", text))


def spelling(text: str) -> str:
    """A form in which two answers are equal if only their typesetting differs."""
    text = re.sub(r"\\[dt]frac", r"\\frac", with_text_unwrapped(text))
    if letter := re.fullmatch(r"\(([A-Z])\)", text):
        return letter[1]
    if _ONLY_WORDS.fullmatch(text):
        return text.casefold()
    return _SPACE_BESIDE_NO_DIGIT.sub("", text)


def words_in(text: str) -> list[str]:
    """The runs of three or more letters that are neither commands nor functions."""
    return re.findall(r"[^\W\d_]{3,}", without_commands(text))


def braces_pair_up(text: str) -> bool:
    marks = re.findall(r"\\.|[{}]", text)  # an escaped brace is matched whole, and so not counted
    depths = [0, *accumulate({"{": 1, "}": -1}.get(mark, 0) for mark in marks)]
    return min(depths) == depths[-1] == 0


def outside_brackets(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """The matches that start inside no bracket, brace or environment."""
    depth, position = 0, 0
    for found in pattern.finditer(text):
        for bracket in _BRACKET.findall(text, position, found.start()):
            depth += 1 if bracket in ("(", "[", "{", r"\begin", r"\langle") else -1
        position = found.start()
        if depth == 0:
            yield found


def split_outside_brackets(separator: re.Pattern[str], text: str) -> list[str]:
    cuts = [0, *(end for found in outside_brackets(separator, text) for end in found.span()), len(text)]
    return [text[start:end].strip() for start, end in zip(cuts[::2], cuts[1::2], strict=True)]


def after_first_text(text: str) -> str:
    """All from the first `\\text` that follows a value."""
    found = TEXT.search(text)
    return with_text_unwrapped(text[found.start() :]) if found and found.start() else ""
