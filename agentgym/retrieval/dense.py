"""Dense search: an encoder, a faiss index and the passages in the index's order."""

from pathlib import Path
from typing import Any

from agentgym.errors import EnvError, InputError
from agentgym.retrieval.base import Hit, Retriever
from agentgym.retrieval.encoder import ENCODER_BY_WIDTH, E5Encoder, Encoder
from agentgym.retrieval.stores import Store
from agentgym.retrieval.vectors import VectorIndex


class DenseRetriever(Retriever):
    def __init__(self, store: Store, index: VectorIndex, encoder: Encoder) -> None:
        super().__init__()
        self._store, self._index, self._encoder = store, index, encoder

    def describe(self) -> dict[str, Any]:
        corpus = {"passages": len(self._store), "corpus": self._store.digest}
        return {"kind": "dense", "encoder": self._encoder.name, **self._index.describe(), **corpus}

    def _search(self, queries: list[str], top_k: int) -> list[list[Hit]]:
        try:
            found = self._index.search(self._encoder.encode(queries, "query"), top_k)
        except RuntimeError as error:  # torch's and faiss's failures, such as a full GPU
            raise EnvError(f"Dense search failed: {error}") from error
        if any(row >= len(self._store) for matches in found for row, _ in matches):
            raise EnvError("The faiss index holds ids that are not row numbers of its corpus.")
        return [[Hit(self._store[row], score) for row, score in matches] for matches in found]


def open_dense(store: Store, path: Path, encoder: str | None) -> DenseRetriever:
    """Search the faiss file at `path`. With no `encoder`, use the E5 model that has its width."""
    index = VectorIndex(path)
    if index.size != len(store):
        raise InputError(
            f"{path} has {index.size:,} vectors, but the corpus has {len(store):,} passages. "
            "Give the corpus that the index was built from."
        )
    name = encoder or ENCODER_BY_WIDTH.get(index.width)
    if name is None:
        raise InputError(f"No E5 model has the width of {path}, {index.width}. Name its encoder.")
    model = E5Encoder(name)
    if model.width != index.width:
        raise InputError(
            f"The vectors in {path} are {index.width} wide, but {name}'s are {model.width} wide."
        )
    return DenseRetriever(store, index, model)
