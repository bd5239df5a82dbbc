"""Removing what dresses an answer, and telling words from mathematics."""

import re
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
        "\xb0": r"^\circ",
        "\xb2": "^2",
        "\xb3": "^3",
    }
) | {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # full-width digits and signs
_WRAPPERS = (("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]"), ("**", "**"), ("`", "`"), ('"', '"'))
_TEXT = re.compile(r"\\(?:text(?:bf|it|rm|normal)?|mbox|math(?:rm|bf))\s*\{([^{}]*)\}")
_MATHS_WORDS = re.compile(
    r"\\(?:begin|end|operatorname)\{[a-z*]+\}|\\[a-zA-Z]+"
    r"|\b(?:sqrt|(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|exp|inf|infinity|and)\b"
)


def undressed(answer: str) -> str:
    """The answer without dollar signs, bold marks, spacing commands or a full stop."""
    text = re.sub(r"(?<!\\)\\(?:!\s*|left\b|right\b|displaystyle\b)", "", answer.translate(_SIGNS))
    text = re.sub(r"(?<!\\)\\(?:[,;: ]|q?quad\b)", " ", text).replace("{,}", ",")
    text = re.sub(r"\\sqrt(\d{2,})", r"\\sqrt{\1}", text) if "\u221a" in answer else text
    text, previous = " ".join(text.split()), None
    while text != previous:
        previous, text = text, text.removesuffix(".").strip()
        for opening, closing in _WRAPPERS:
            inside = text[len(opening) : -len(closing)]
            if text.startswith(opening) and text.endswith(closing) and inside:
                text = inside.strip()
    # What is left of `$1$, $2$` or of `**18** eggs`.
    return _as_latex(re.sub(r"(?<!\\)\$|\\[()]|(?<![\w)])\*\*|\*\*(?![\w(])", "", text).strip())


def _as_latex(text: str) -> str:
    """x**2, 2 pi and 1 4/5, as people type them."""
    text = re.sub(r"(?<![a-zA-Z\\])pi\b", r"\\pi", text.replace("**", "^"))
    return re.sub(r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", text)


def with_text_unwrapped(text: str) -> str:
    return " ".join(_TEXT.sub(r" \1 ", text).split())


def spelling(text: str) -> str:
    """A form in which two answers are equal if only their typesetting differs."""
    text = re.sub(r"\\[dt]frac", r"\\frac", with_text_unwrapped(text))
    if letter := re.fullmatch(r"\(([A-Z])\)", text):
        return letter[1]
    if re.fullmatch(r"[^\W\d_]{3,}(?: [^\W\d_]+)*", text):
        return text.casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def words_in(text: str) -> list[str]:
    """The runs of three or more letters that are neither commands nor functions."""
    return re.findall(r"[^\W\d_]{3,}", _MATHS_WORDS.sub(" ", _TEXT.sub(" ", text)))


def braces_pair_up(text: str) -> bool:
    depths = [0, *accumulate({"{": 1, "}": -1}.get(it, 0) for it in re.findall(r"\\.|[{}]", text))]
    return min(depths) == depths[-1] == 0


def after_first_text(text: str) -> str:
    """All from the first `\\text` that follows a value. math-verify may drop it as a unit."""
    found = _TEXT.search(text)
    return with_text_unwrapped(text[found.start() :]) if found and found.start() else ""
