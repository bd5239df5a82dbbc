"""The interface that every retriever has."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from agentgym.common.episodic import Shared
from agentgym.common.tasks import whole_number
from agentgym.questions.records import Passage
from agentgym.retrieval.batching import Batcher

MAX_QUERY_CHARACTERS = 4096  # the rest of a query is ignored
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found. A higher score is a better match."""

    passage: Passage
    score: float


class Retriever(Shared, ABC):
    """Searches a corpus, from any thread. Environments share one, so a deep copy is the same object."""

    def __init__(self, instant: bool = False) -> None:
        self.instant = instant  # whether a search is too quick to be worth a thread
        self._batcher = PerProcess(lambda: Batcher(self._search, self._search_once))

    def search(self, query: str, top_k: int) -> list[Hit]:
        """At most `top_k` hits, best first. A blank query has none."""
        return self.search_many([query], top_k)[0]

    def search_many(self, queries: Sequence[str], top_k: int) -> list[list[Hit]]:
        """The hits of each query, as `search` returns them."""
        top_k = whole_number("top_k", top_k)
        queries = [well_formed(query[:MAX_QUERY_CHARACTERS]).strip() for query in queries]
        search = self._search if self.instant else self._batcher.get()
        found = iter(search([query for query in queries if query], top_k))
        return [list(next(found)) if query else [] for query in queries]

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The settings and corpus that the results depend on, as a dictionary that JSON can hold."""

    @abstractmethod
    def _search(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        """Answer one batch. Unless the retriever is instant, one thread makes all these calls."""

    def _search_once(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        """`_search` without any retries."""
        return self._search(queries, top_k)


def well_formed(text: str) -> str:
    """`text` without lone surrogates, which tokenizers and servers refuse."""
    return text.encode(errors="replace").decode()


class PerProcess(Generic[T]):
    """A value made anew in each process: after a fork, threads are gone and locks may stay held."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_process: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        if process not in self._by_process:
            self._by_process.setdefault(process, self._make())  # of two racing threads, the first wins
        return self._by_process[process]
