"""BM25 search with bm25s."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import bm25s
import numpy as np

from agentgym.retrieval.base import Hit, Retriever
from agentgym.retrieval.stores import MemoryStore, Store

K1, B = 0.9, 0.4
_INSTANT_PASSAGES = 20_000
_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)
_WORD = re.compile(r"\w+")
_ACCENT = re.compile("[\u0300-\u036f]")


def terms(text: str) -> list[str]:
    """The words of `text` that BM25 matches on. Index folders depend on this: see FORMAT_VERSION."""
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return [word for word in _WORD.findall(text.casefold()) if word not in _STOP_WORDS]


class Bm25Retriever(Retriever):
    def __init__(self, store: Store, model: bm25s.BM25, term_ids: Callable[[list[str]], list[int]]) -> None:
        super().__init__(instant=isinstance(store, MemoryStore) and len(store) <= _INSTANT_PASSAGES)
        self._store, self._model, self._term_ids = store, model, term_ids

    def describe(self) -> dict[str, Any]:
        return {"kind": "bm25", "k1": K1, "b": B, "passages": len(self._store), "corpus": self._store.digest}

    def _search(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        return [self._hits(query, top_k) for query in queries]

    def _hits(self, query: str, top_k: int) -> list[Hit]:
        if not (ids := self._term_ids(terms(query))):
            return []
        scores = self._model.get_scores_from_ids(ids)
        rows = np.flatnonzero(scores > 0)
        if len(rows) > top_k:
            matching = scores[rows]
            rows = rows[matching >= np.partition(matching, -top_k)[-top_k]]
        # bm25s's own selection breaks ties as it likes. Here the earlier row wins.
        best = rows[np.argsort(-scores[rows], kind="stable")[:top_k]]
        return [Hit(self._store[row], float(scores[row])) for row in best.tolist()]


def bm25_in_memory(store: MemoryStore) -> Bm25Retriever:
    vocabulary: dict[str, int] = {}
    documents = [
        [vocabulary.setdefault(term, len(vocabulary)) for term in terms(passage.contents)]
        for passage in store.passages
    ]
    model = bm25s.BM25(k1=K1, b=B)
    if vocabulary:
        model.index((documents, vocabulary), show_progress=False)
    return Bm25Retriever(
        store, model, lambda words: [vocabulary[word] for word in words if word in vocabulary]
    )
