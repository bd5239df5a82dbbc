"""What every retriever offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from agentgym.errors import InputError
from agentgym.questions.records import Passage

MAX_QUERY_CHARACTERS = 4096  # the rest of a query is ignored


@dataclass(frozen=True, slots=True)
class Hit:
    passage: Passage
    score: float


class Retriever(ABC):
    """Safe to use from any thread. Environments share one, so copying an environment does not copy it."""

    instant = False  # whether a search is too quick to be worth a thread

    def search(self, query: str, top_k: int) -> list[Hit]:
        """At most `top_k` hits, best first."""
        return self.search_many([query], top_k)[0]

    def search_many(self, queries: Sequence[str], top_k: int) -> list[list[Hit]]:
        """What `search` gives for each query."""
        if not isinstance(top_k, Integral) or top_k < 1:
            raise InputError(f"top_k must be a whole number of at least 1, not {top_k!r}.")
        return self._search([_well_formed(query) for query in queries], int(top_k))

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What a result depends on, as JSON."""

    @abstractmethod
    def _search(self, queries: list[str], top_k: int) -> list[list[Hit]]: ...

    def __deepcopy__(self, memo: object) -> "Retriever":
        return self


def _well_formed(query: str) -> str:
    return query[:MAX_QUERY_CHARACTERS].encode(errors="replace").decode().strip()
