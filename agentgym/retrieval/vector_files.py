"""Writing faiss files from shards of vectors. Only an HNSW graph is held whole in memory."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress

from agentgym.common.files import atomic_file
from agentgym.errors import require
from agentgym.retrieval.storage import LISTS_SUFFIX, atomic_stream, map_array, save_array

MIN_IVFPQ_PASSAGES = 1000
_HNSW_LINKS, _HNSW_SEARCH_DEPTH = 32, 128
_MAX_LISTS, _PROBES = 4096, 32
_SAMPLES_PER_CENTROID, _CODEBOOK_SIZE = 40, 256
_COUNT = struct.Struct("<Q")


def write_vector_index(kind: str, shards: Sequence[Path], path: Path, progress: Progress) -> None:
    """Index `shards`, .npy files of [rows, width], into `path`. Work that can resume is kept beside them."""
    faiss = require("faiss", "search")
    size, width = sum(len(map_array(shard)) for shard in shards), map_array(shards[0]).shape[1]
    if kind == "flat":
        return _write_flat(shards, size, width, path, progress)
    if kind == "hnsw":
        index = faiss.IndexHNSWFlat(width, _HNSW_LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efSearch = _HNSW_SEARCH_DEPTH
        for shard in progress.track(shards, description="Linking (shards)"):
            index.add(map_array(shard))
    else:
        trained = shards[0].with_name("trained.npy")
        if not trained.exists():
            for _ in progress.track(range(1), description="Training"):
                save_array(trained, faiss.serialize_index(_train_ivfpq(shards, size, width)))
        index = faiss.deserialize_index(map_array(trained), faiss.IO_FLAG_SKIP_PRECOMPUTE_TABLE)
        _add_on_disk(index, shards, path.with_suffix(LISTS_SUFFIX), progress)
    with atomic_stream(path) as file:
        faiss.write_index(index, faiss.PyCallbackIOWriter(file.write))


def _write_flat(shards: Sequence[Path], size: int, width: int, path: Path, progress: Progress) -> None:
    """faiss writes the header, and the vectors are appended here. A test compares the bytes with its own.

    `write_index` needs the vectors in memory, 64 GB for Wikipedia: a flat index has no on-disk storage, and
    Python can give it a view only of a finished faiss file.
    """
    faiss = require("faiss", "search")
    empty = faiss.IndexFlatIP(width)
    empty.ntotal = size
    header, no_floats = bytes(faiss.serialize_index(empty)), _COUNT.pack(0)
    if not header.endswith(no_floats):
        raise RuntimeError(f"faiss {faiss.__version__} has changed its file layout.")
    with atomic_stream(path) as file:
        file.write(header.removesuffix(no_floats) + _COUNT.pack(size * width))
        for shard in progress.track(shards, description="Writing (shards)"):
            file.write(map_array(shard).data)


def _train_ivfpq(shards: Sequence[Path], size: int, width: int) -> Any:
    faiss = require("faiss", "search")
    lists = min(math.isqrt(size), _MAX_LISTS)
    code_bytes = max(parts for parts in range(1, max(width // 4, 1) + 1) if width % parts == 0)
    # L2 ranks unit vectors as inner products do, and compresses E5's narrow cone of them with less loss.
    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(width), width, lists, code_bytes, 8)
    index.nprobe, index.use_precomputed_table = min(_PROBES, lists), -1
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1  # silences a warning
    index.pq.cp.max_points_per_centroid = _SAMPLES_PER_CENTROID
    index.pq.cp.niter = 10
    share, rng = _SAMPLES_PER_CENTROID * max(lists, _CODEBOOK_SIZE) / size, np.random.default_rng(0)
    index.train(np.concatenate([rows[rng.random(len(rows)) < share] for rows in map(map_array, shards)]))
    return index


def _add_on_disk(index: Any, shards: Sequence[Path], path: Path, progress: Progress) -> None:
    """Give `index` the vectors of `shards`, in faiss's on-disk inverted lists at `path`."""
    faiss = require("faiss", "search")
    sizes = np.zeros(index.nlist, np.uint64)
    with atomic_file(path) as partial:
        # Allocated now: faiss would grow a sparse file, and a write to it on a full disk kills the process.
        with partial.open("wb") as file:
            for shard in progress.track(shards, description="Compressing (shards)"):
                numbers, codes = _compressed(index, shard)
                np.add.at(sizes, numbers, 1)
                file.write(bytes(codes.nbytes + numbers.nbytes))  # a code and a 64-bit id for each row
        lists = faiss.OnDiskInvertedLists(index.nlist, index.code_size, str(partial))
        lists.set_all_lists_sizes(faiss.swig_ptr(sizes))
        lists.totsize = partial.stat().st_size
        lists.do_mmap()
        filled = [0] * index.nlist
        for shard in progress.track(shards, description="Writing (shards)"):
            numbers, codes = _compressed(index, shard)
            for number in np.unique(numbers).tolist():
                rows = np.flatnonzero(numbers == number)
                entries = rows + index.ntotal, codes[rows]
                lists.update_entries(number, filled[number], len(rows), *map(faiss.swig_ptr, entries))
                filled[number] += len(rows)
            index.ntotal += len(codes)
    lists.filename = f"SAME_DIR/{path.name}"  # a folder may move, so the reader fills it in
    lists.thisown = False  # the index frees them
    index.replace_invlists(lists, True)


def _compressed(index: Any, shard: Path) -> tuple[np.ndarray, np.ndarray]:
    """The inverted list [rows] and the code [rows, code_size] of each vector in `shard`."""
    path = shard.with_suffix(".codes.npy")
    if not path.exists():
        save_array(path, index.sa_encode(map_array(shard)))
    list_bytes, codes = np.hsplit(map_array(path), [index.coarse_code_size()])
    return list_bytes @ 256 ** np.arange(list_bytes.shape[1]), codes
