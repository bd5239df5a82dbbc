"""Exact match and F1, as open-domain question answering defines them."""

import re
import string
from collections import Counter
from collections.abc import Iterable

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def normalise(text: str) -> str:
    return " ".join(re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split())


def exact_match(answer: str, golds: Iterable[str]) -> bool:
    return any(ours == theirs for ours, theirs in (_words(answer, gold) for gold in golds) if theirs)


def f1(answer: str, golds: Iterable[str]) -> float:
    """The best overlap of words with any gold answer."""
    scores = [0.0]
    for ours, theirs in (_words(answer, gold) for gold in golds):
        if shared := (Counter(ours) & Counter(theirs)).total():
            scores.append(2 * shared / (len(ours) + len(theirs)))
    return max(scores)


def mentions(text: str, answer: str) -> bool:
    return bool(normalise(answer)) and f" {normalise(answer)} " in f" {normalise(text)} "


def _words(answer: str, gold: str) -> tuple[list[str], list[str]]:
    # A gold answer such as "*" or "The The" normalises to nothing, which any empty reply would equal.
    clean = normalise if normalise(gold) else str.lower
    return clean(answer).split(), clean(gold).split()
