"""Searching a memory-mapped faiss file."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from agentgym.errors import InputError, require
from agentgym.retrieval.forking import PerProcess

Match = tuple[int, float]  # a row and its score

_BLAS_QUERIES = 3  # from here on, one matrix product beats a scan for each query
_SPARE_CANDIDATES = 8
_ROUNDING = 1e-5
_MAX_TIES = 4096
_faiss_settings = PerProcess(threading.Lock)


class VectorIndex:
    def __init__(self, path: Path) -> None:
        self._faiss = faiss = require("faiss", "search")
        # The older IO_FLAG_MMAP copies flat and HNSW indexes into private memory, and IVF-PQ's table can
        # take most of a gigabyte.
        flags = faiss.IO_FLAG_MMAP_IFC | faiss.IO_FLAG_READ_ONLY | faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE
        try:
            self._index = faiss.read_index(str(path), flags)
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
        """The best rows for each unit vector, by cosine and then by row, whatever else is in the batch."""
        top_k = min(top_k, self.size)
        if self._exact:
            return self._search_exactly(queries, top_k, top_k + _SPARE_CANDIDATES)
        return [_best(*found, top_k) for found in zip(*self._candidates(queries, top_k), strict=True)]

    def _search_exactly(self, queries: np.ndarray, top_k: int, wanted: int) -> list[list[Match]]:
        """faiss's rounding depends on the batch, so take all that it might have put on top and rescore."""
        rows, scores = self._candidates(queries, min(wanted, self.size))
        results = [
            _best(found, self._rescore(query, found), top_k)
            for query, found in zip(queries, rows, strict=True)
        ]
        tied = np.flatnonzero(scores[:, top_k - 1] - scores[:, -1] < _ROUNDING)
        if len(tied) and wanted < min(self.size, top_k + _MAX_TIES):
            for position, result in zip(
                tied, self._search_exactly(queries[tied], top_k, 16 * wanted), strict=True
            ):
                results[position] = result
        return results

    def _candidates(self, queries: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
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


def _best(rows: np.ndarray, scores: np.ndarray, top_k: int) -> list[Match]:
    rows, scores = rows[rows >= 0], scores[rows >= 0]  # faiss pads with -1 when it finds too few
    order = np.lexsort((rows, -scores))[:top_k]
    return list(zip(rows[order].tolist(), scores[order].tolist(), strict=True))
