"""Exact match and F1, as open-domain question answering defines them.

The published normal form knows ASCII punctuation alone, so typeset text is first spelt as it is typed.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

from agentgym.questions.grading.maths import grade_choice
from agentgym.questions.records import Question

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")

_APOSTROPHES = "\u2018\u2019\u201a\u201b\u2039\u203a\u2032\u02b9\u02bb\u02bc\u00b4"
_QUOTES = "\u201c\u201d\u201e\u201f\u00ab\u00bb\u2033\u300c\u300d\u300e\u300f"
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
# The soft hyphen, zero-width characters and direction marks.
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u2060\ufeff"
# Full-width ASCII, Latin ligatures and the ellipsis. NFKC of everything would make 10² equal 102.
_COMPATIBLE = map(chr, (*range(0xFF01, 0xFF5F), *range(0xFB00, 0xFB07), 0x2026))
_TYPED = str.maketrans(
    {
        **dict.fromkeys(_APOSTROPHES, "'"),
        **dict.fromkeys(_QUOTES, '"'),
        **dict.fromkeys(_DASHES, "-"),
        **dict.fromkeys(_INVISIBLE, ""),
        **{character: unicodedata.normalize("NFKC", character) for character in _COMPATIBLE},
        "\u2044": "/",
        "\u3001": ",",
        "\u3002": ".",
    }
)

_WHOLE_WITH_A_POINT = re.compile(r"(-?\d+)\.0+")
_AFTER_NO_LETTER = r"(?<![^\W\d])"
_TYPESET_SIGN = re.compile(rf"{_AFTER_NO_LETTER}[{_DASHES}]\d")
_TYPED_SIGN = re.compile(rf"{_AFTER_NO_LETTER}-(?=\d)")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_TOKEN = re.compile(rf"\d+(?:[.,]\d+)+|[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def grade(answer: str, question: Question) -> tuple[bool, float, str]:
    """Whether a Search-QA answer is right, its F1, and its normal form or the option that it picks."""
    if verdict := grade_choice(answer, question):
        return verdict.correct, float(verdict.correct), verdict.answer
    golds = question.answers
    return exact_match(answer, golds), f1(answer, golds), normalise(answer) or answer.lower()


def normalise(text: str) -> str:
    """The published normal form: lower case, with no punctuation, articles or extra white space."""
    return " ".join(_published_words(_typed(text)))


def exact_match(answer: str, golds: Iterable[str]) -> bool:
    return any(ours == theirs for ours, theirs in _word_pairs(answer, golds) if theirs)


def f1(answer: str, golds: Iterable[str]) -> float:
    """The best overlap of words with any gold answer."""
    scores = [0.0]
    for ours, theirs in _word_pairs(answer, golds):
        if shared := (Counter(ours) & Counter(theirs)).total():
            scores.append(2 * shared / (len(ours) + len(theirs)))
    return max(scores)


def mentions(text: str, answer: str) -> bool:
    """Whether `text` has the words of `answer` in a row. "Lune's" and "Wyre/Lune" both mention "Lune"."""
    text, answer = _typed(text), _typed(answer)
    if not _published_words(answer):
        return _in_a_row(answer.split(), text.split())
    return any(_in_a_row(words(answer), words(text)) for words in (_published_words, _TOKEN.findall))


def _typed(text: str) -> str:
    """`text` in lower case, with a keyboard's punctuation and composed accents."""
    return text.lower() if text.isascii() else unicodedata.normalize("NFC", text.translate(_TYPED).lower())


def _published_words(typed: str) -> list[str]:
    return _ARTICLE.sub(" ", typed.translate(_NO_PUNCTUATION)).split()


def _word_pairs(answer: str, golds: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
    """The words of the answer and of each gold answer, in the form in which the two are compared."""
    typed = _typed(answer)
    words, signed = _published_words(typed), _TYPESET_SIGN.search(answer)
    golds = tuple(golds)
    for gold in golds:
        typed_gold = _typed(gold)
        if (whole := _WHOLE_WITH_A_POINT.fullmatch(gold)) and whole[1] in golds:  # 7.0 beside 7 is not 70
            yield typed.rstrip(".").split(), [gold]
        elif signed or _TYPESET_SIGN.search(gold):
            yield _signed_words(typed), _signed_words(typed_gold)
        elif gold_words := _published_words(typed_gold):
            yield words, gold_words
        else:  # "*" or "The The" normalises to nothing, which any empty reply would equal
            yield typed.split(), typed_gold.split()


def _signed_words(typed: str) -> list[str]:
    """Keeps a number's minus sign or a range's dash, as the published form does when it is typeset."""
    return _published_words(_TYPED_SIGN.sub("\u2212", typed))


def _in_a_row(wanted: list[str], words: list[str]) -> bool:
    return bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(words)} "
