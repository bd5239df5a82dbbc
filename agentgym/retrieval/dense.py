"""Dense search: a memory-mapped faiss index, an encoder, and the passages in the order of the index."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from agentgym.errors import EnvError, InputError, require
from agentgym.retrieval.base import Hit, PerProcess, Retriever
from agentgym.retrieval.encoder import ENCODER_BY_WIDTH, E5Encoder
from agentgym.retrieval.storage import LISTS_SUFFIX
from agentgym.retrieval.stores import Store

Match = tuple[int, float]  # a row and its score

_BLAS_QUERIES = 3  # from here on, one matrix product beats a scan for each query
_SPARE_CANDIDATES = 8
_ROUNDING = 1e-5
_MAX_TIES = 4096
_faiss_settings = PerProcess(threading.Lock)


class VectorIndex:
    """A faiss file of `size` unit vectors, each `width` wide, memory-mapped."""

    def __init__(self, path: Path) -> None:
        self._faiss = faiss = require("faiss", "search")
        try:
            self._index = _map_index(faiss, path)
        except (RuntimeError, MemoryError) as error:
            cause = str(error).strip().rpartition(": ")[2]
            raise InputError(f"{path} is not a whole faiss index: {cause}") from error
        if self._index.metric_type not in (faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2):
            raise InputError(f"{path} measures neither inner products nor L2 distances.")
        self.width, self.size = int(self._index.d), int(self._index.ntotal)
        self._exact = isinstance(self._index, faiss.IndexFlat)

    def describe(self) -> dict[str, Any]:
        index, faiss = self._index, self._faiss
        if isinstance(index, faiss.IndexHNSW):
            return {"index": "hnsw", "ef_search": index.hnsw.efSearch}
        if isinstance(index, faiss.IndexIVF):
            kind = "ivfpq" if isinstance(index, faiss.IndexIVFPQ) else type(index).__name__
            return {"index": kind, "lists": index.nlist, "probes": index.nprobe}
        return {"index": "flat" if self._exact else type(index).__name__}

    def search(self, queries: np.ndarray, top_k: int) -> list[list[Match]]:
        """The best rows for each of `queries` [queries, width], by cosine and then by row, in any batch."""
        top_k = min(top_k, self.size)
        if self._exact:
            return self._search_exactly(queries, top_k, top_k + _SPARE_CANDIDATES)
        return [_best(*found, top_k) for found in zip(*self._candidates(queries, top_k), strict=True)]

    def _search_exactly(self, queries: np.ndarray, top_k: int, wanted: int) -> list[list[Match]]:
        """faiss's rounding depends on the batch, so fetch `wanted` candidates and rescore them exactly."""
        rows, scores = self._candidates(queries, min(wanted, self.size))
        results = [_best(found, self._rescore(queries[at], found), top_k) for at, found in enumerate(rows)]
        tied = np.flatnonzero(scores[:, top_k - 1] - scores[:, -1] < _ROUNDING)
        if len(tied) and wanted < min(self.size, top_k + _MAX_TIES):
            wider = self._search_exactly(queries[tied], top_k, 16 * wanted)
            for position, result in zip(tied, wider, strict=True):
                results[position] = result
        return results

    def _candidates(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that faiss finds and their cosines, both [queries, count]."""
        settings = self._faiss.cvar
        use_blas = self._exact and len(queries) >= _BLAS_QUERIES
        # Left alone, faiss reads a flat index once for each query unless there are hundreds of them.
        with _faiss_settings.get():
            usual = settings.distance_compute_blas_threshold
            settings.distance_compute_blas_threshold = 0 if use_blas else 2**31 - 1
            try:
                scores, rows = self._index.search(queries, count)
            finally:
                settings.distance_compute_blas_threshold = usual
        return rows, 1 - scores / 2 if self._index.metric_type == self._faiss.METRIC_L2 else scores

    def _rescore(self, query: np.ndarray, rows: np.ndarray) -> np.ndarray:
        vectors = self._index.reconstruct_batch(rows.clip(min=0)).astype(np.float64)
        if self._index.metric_type == self._faiss.METRIC_L2:
            return 1 - np.square(vectors - query).sum(axis=1) / 2
        return (vectors * query).sum(axis=1)


def _map_index(faiss: Any, path: Path) -> Any:
    # The older IO_FLAG_MMAP copies flat and HNSW indexes into private memory, and IVF-PQ's table can take
    # most of a gigabyte.
    flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY | faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE
    if not (lists_file := path.with_suffix(LISTS_SUFFIX)).exists():
        return faiss.read_index(str(path), flags)
    # IO_FLAG_ONDISK_SAME_DIR would find the lists too, but it prints to stdout.
    index = faiss.read_index(str(path), flags | faiss.IO_FLAG_SKIP_IVF_DATA)
    lists = faiss.downcast_InvertedLists(index.invlists)
    if lists.totsize != lists_file.stat().st_size:
        raise InputError(f"{lists_file} does not fit {path}: one of them is damaged.")
    lists.filename, lists.prefetch_nthread = str(lists_file), 0  # else every search starts threads
    lists.do_mmap()
    return index


def _best(rows: np.ndarray, scores: np.ndarray, top_k: int) -> list[Match]:
    rows, scores = rows[rows >= 0], scores[rows >= 0]  # faiss pads with -1 when it finds too few
    order = np.lexsort((rows, -scores))[:top_k]
    return list(zip(rows[order].tolist(), scores[order].tolist(), strict=True))


class DenseRetriever(Retriever):
    def __init__(self, store: Store, index: VectorIndex, encoder: E5Encoder) -> None:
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
    """The retriever over the faiss file at `path`. With no `encoder`, its width picks the E5 model."""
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
