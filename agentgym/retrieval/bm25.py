"""BM25 search with bm25s."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import bm25s
import numpy as np

from agentgym.questions.records import Passage
from agentgym.retrieval.base import Hit, Retriever

K1, B = 0.9, 0.4
_INSTANT_PASSAGES = 20_000
_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)
_WORD = re.compile(r"\w+")
_ACCENT = re.compile("[\u0300-\u036f]")


def terms(text: str) -> list[str]:
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return [word for word in _WORD.findall(text.casefold()) if word not in _STOP_WORDS]


class Bm25Retriever(Retriever):
    def __init__(self, passages: Sequence[Passage]) -> None:
        self._passages = passages
        self._model = bm25s.BM25(k1=K1, b=B)
        self._model.index([terms(passage.contents) for passage in passages], show_progress=False)
        self.instant = len(passages) <= _INSTANT_PASSAGES

    def describe(self) -> dict[str, Any]:
        return {"kind": "bm25", "passages": len(self._passages)}

    def _search(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        return [self._hits(query, top_k) for query in queries]

    def _hits(self, query: str, top_k: int) -> list[Hit]:
        scores = self._model.get_scores_from_ids(self._model.get_tokens_ids(terms(query)))
        rows = np.flatnonzero(scores)
        best = rows[np.argsort(-scores[rows], kind="stable")[:top_k]]
        return [Hit(self._passages[row], float(scores[row])) for row in best.tolist()]
