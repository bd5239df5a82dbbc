"""Writing and mapping the large files of an index."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from agentgym.common.files import atomic_file, cache_root, file_status
from agentgym.errors import explaining

LISTS_SUFFIX = ".faiss-lists"  # of the inverted lists that an IVF-PQ index keeps beside its faiss file


def retrieval_cache() -> Path:
    """The folder for cached vectors and row offsets, made if it is missing."""
    folder = cache_root() / "retrieval"
    advice = "AGENTGYM_CACHE moves the cache."
    with explaining(lambda error: f"Cannot make {folder}: {error.strerror}. {advice}", OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_path(*key: object) -> Path:
    """The place in the cache for what `key` identifies."""
    return retrieval_cache() / hashlib.sha256(repr(key).encode()).hexdigest()[:32]


def file_stamp(path: Path) -> tuple[str, int, int]:
    """The path, size and modification time: a cache key that changes when the file does."""
    status = file_status(path)
    return str(path.resolve()), status.st_size, status.st_mtime_ns


@contextmanager
def atomic_stream(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that becomes `path` once the block succeeds."""
    with atomic_file(path) as partial, partial.open("w+b") as file:
        yield file


def save_array(path: Path, array: np.ndarray) -> None:
    with atomic_stream(path) as file:
        np.save(file, array, allow_pickle=False)


def map_array(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
