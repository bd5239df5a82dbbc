"""BM25 search with bm25s, over an index in memory or on disk.

bm25s indexes only what fits in memory, so the score matrix on disk is put together here from shards. Its
terms are sorted 64-bit hashes, which can be memory-mapped where a dictionary would have to be loaded.
"""

import hashlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from pathlib import Path
from typing import Any

import bm25s
import numpy as np
from numpy.lib.format import open_memmap
from rich.progress import Progress

from agentgym.common.files import write_atomic
from agentgym.common.writing import writing
from agentgym.errors import InputError
from agentgym.retrieval.base import Hit, Retriever
from agentgym.retrieval.storage import atomic_stream, map_array, save_array
from agentgym.retrieval.stores import MemoryStore, Store

K1, B = 0.9, 0.4
_INSTANT_PASSAGES = 20_000
_STOP_WORDS = frozenset(bm25s.stopwords.STOPWORDS_EN)
_WORD = re.compile(r"\w+")
_ACCENT = re.compile("[\u0300-\u036f]")
SHARD_PASSAGES = 20_000
_TERMS, _SCORES, _ROWS = "terms.npy", "data.csc.index.npy", "indices.csc.index.npy"
_STARTS, _PARAMETERS = "indptr.csc.index.npy", "params.index.json"
BM25_FILES = (_TERMS, _SCORES, _ROWS, _STARTS, _PARAMETERS)


def terms(text: str) -> list[str]:
    """The words of `text` that BM25 matches on. Index folders depend on this: see FORMAT_VERSION."""
    if not text.isascii():
        text = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return [word for word in _WORD.findall(text.casefold()) if word not in _STOP_WORDS]


class Bm25Retriever(Retriever):
    """`term_ids` maps the terms of a query to their ids in `model`, and drops unknown ones."""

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
        scores = self._model.get_scores_from_ids(ids)  # [passages]
        rows = np.flatnonzero(scores > 0)
        if len(rows) > top_k:
            matching = scores[rows]
            rows = rows[matching >= np.partition(matching, -top_k)[-top_k]]
        # bm25s's own selection breaks ties arbitrarily. Here the earlier row wins.
        best = rows[np.argsort(-scores[rows], kind="stable")[:top_k]]
        return [Hit(self._store[row], float(scores[row])) for row in best.tolist()]


def bm25_in_memory(store: MemoryStore) -> Bm25Retriever:
    """Index `store` in memory and return its retriever."""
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


def write_bm25(store: Store, folder: Path, scratch: Path, progress: Progress) -> None:
    """Index `store` into `folder`. Shards already in `scratch` are not counted again."""
    shards = []
    for first in progress.track(range(0, len(store), SHARD_PASSAGES), description="Counting terms (shards)"):
        shards.append(scratch / f"terms-{first}.npz")
        if not shards[-1].exists():
            _write_shard(store, range(first, min(first + SHARD_PASSAGES, len(store))), shards[-1])
    vocabulary, frequencies, words = _totals(progress.track(shards, description="Merging terms (shards)"))
    if not words:
        raise InputError("The corpus has no words to index.")

    starts = np.concatenate([[0], np.cumsum(frequencies)])
    idf = np.log1p((len(store) - frequencies + 0.5) / (frequencies + 0.5))
    scores = _new_map(folder / _SCORES, np.float32, int(starts[-1]))
    rows = _new_map(folder / _ROWS, np.int32, len(scores))
    next_free = starts[:-1].copy()
    for path in progress.track(shards, description="Scoring (shards)"):
        with np.load(path, allow_pickle=False) as shard:
            ids, sizes = np.searchsorted(vocabulary, shard["terms"]), shard["frequencies"]
            places = np.repeat(next_free[ids] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
            repeats, relative_length = shard["repeats"], shard["lengths"] * (len(store) / words)
            saturation = repeats / (repeats + K1 * (1 - B + B * relative_length))
            scores[places], rows[places] = np.repeat(idf[ids], sizes) * saturation, shard["rows"]
            next_free[ids] += sizes
    scores.flush()
    rows.flush()
    save_array(folder / _STARTS, starts)
    save_array(folder / _TERMS, vocabulary)
    write_atomic(folder / _PARAMETERS, json.dumps({"k1": K1, "b": B, "num_docs": len(store)}))


def open_bm25(store: Store, folder: Path) -> Bm25Retriever:
    """The retriever over the files that `write_bm25` wrote to `folder`, memory-mapped."""
    model = bm25s.BM25.load(folder, mmap=True, load_vocab=False, allow_pickle=False)
    for part in ("data", "indices", "indptr"):  # plain views of the maps are quicker to slice
        model.scores[part] = np.asarray(model.scores[part])
    vocabulary = map_array(folder / _TERMS)

    def term_ids(words: list[str]) -> list[int]:
        hashes = _hashes(words)
        ids = np.searchsorted(vocabulary, hashes).clip(max=len(vocabulary) - 1)
        return ids[vocabulary[ids] == hashes].tolist()

    return Bm25Retriever(store, model, term_ids)


def _new_map(path: Path, dtype: type, length: int) -> np.memmap:
    """A memory-mapped array, allocated now: a write to a sparse file on a full disk kills the process."""
    zeros = memoryview(bytes(2**20))
    with writing(path):
        array = open_memmap(path, "w+", dtype, (length,))
        with path.open("r+b") as file:
            file.seek(array.offset)
            for done in range(0, array.nbytes, len(zeros)):
                file.write(zeros[: array.nbytes - done])
    return array


def _write_shard(store: Store, rows: range, path: Path) -> None:
    """Save one entry for each term of each passage, sorted by term and then by row."""
    numbers: defaultdict[str, int] = defaultdict(count().__next__)
    documents = [[numbers[term] for term in terms(store[row].contents)] for row in rows]
    lengths = np.array([len(document) for document in documents])
    vocabulary, ranks = np.unique(_hashes(numbers), return_inverse=True)
    occurrences = ranks[np.array([number for document in documents for number in document], np.int64)]
    pairs = occurrences * len(rows) + np.repeat(np.arange(len(rows)), lengths)
    pairs, repeats = np.unique(pairs, return_counts=True)
    term, position = np.divmod(pairs, len(rows))
    with atomic_stream(path) as file:
        np.savez(
            file,
            terms=vocabulary,
            frequencies=np.bincount(term, minlength=len(vocabulary)),
            words=lengths.sum(),
            rows=(position + rows.start).astype(np.int32),
            repeats=repeats.astype(np.int32),
            lengths=lengths[position].astype(np.int32),
        )


def _totals(shards: Iterable[Path]) -> tuple[np.ndarray, np.ndarray, int]:
    """All terms, the number of passages that have each, and the length of the corpus in words."""
    vocabulary, frequencies, words = np.empty(0, np.uint64), np.empty(0, np.int64), 0
    for path in shards:
        with np.load(path, allow_pickle=False) as shard:
            hashes = shard["terms"]
            places = np.searchsorted(vocabulary, hashes)
            new = places == np.searchsorted(vocabulary, hashes, side="right")
            vocabulary = np.insert(vocabulary, places[new], hashes[new])
            frequencies = np.insert(frequencies, places[new], 0)
            frequencies[np.searchsorted(vocabulary, hashes)] += shard["frequencies"]
            words += int(shard["words"])
    return vocabulary, frequencies, words


def _hashes(words: Iterable[str]) -> np.ndarray:
    digests = (hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    return np.frombuffer(b"".join(digests), "<u8")
