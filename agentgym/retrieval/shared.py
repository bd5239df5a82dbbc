"""One retriever per process for equal arguments."""

import os

from agentgym.errors import InputError
from agentgym.questions.records import Passage
from agentgym.retrieval.base import Retriever
from agentgym.retrieval.bm25 import Bm25Retriever

_opened: dict[object, Retriever] = {}


def open_retriever(
    retriever: str,
    corpus: str | os.PathLike[str] | tuple[Passage, ...] | None,
    *,
    index: str | os.PathLike[str] | None = None,
    encoder: str | None = None,
    timeout: float = 30.0,
    retries: int = 3,
) -> Retriever:
    if retriever != "bm25" or not isinstance(corpus, tuple):
        raise InputError("Only BM25 over passages in memory is available.")
    if id(corpus) not in _opened:
        _opened[id(corpus)] = Bm25Retriever(corpus)
    return _opened[id(corpus)]
