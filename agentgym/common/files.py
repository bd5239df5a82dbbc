"""Reading text in any common encoding, and writing files and folders atomically."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from agentgym.common.charsets import text_chunks
from agentgym.common.writing import writing
from agentgym.errors import InputError, explaining

PARTIAL_SUFFIX = ".partial"
TEXT_SIZE = 2**30


def cache_root() -> Path:
    """Where downloads and indexes are kept. It may not exist yet."""
    if chosen := os.environ.get("AGENTGYM_CACHE"):
        return Path(chosen).expanduser()
    shared = Path(os.environ.get("XDG_CACHE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    return (shared if shared.is_absolute() else Path.home() / ".cache") / "agentgym"


def reading(path: Path) -> AbstractContextManager[None]:
    """Turn an OSError in the block into an InputError that names `path`."""
    return explaining(lambda error: f"Cannot read {path}: {error.strerror}.", OSError)


def writing_to(path: Path) -> AbstractContextManager[None]:
    """As `reading`, for a file that the user has named to be written."""
    return explaining(lambda error: f"Cannot write to {path}: {error.strerror}.", OSError)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def file_status(path: Path) -> os.stat_result:
    with reading(path):
        return path.stat()


def read_text(path: Path, limit: int = TEXT_SIZE) -> str:
    """The text of a Unicode or Windows-1252 file of at most `limit` bytes, with plain line ends."""
    too_large = InputError(f"{path} is over {limit / 2**20:,g} MiB, the limit for this kind of file.")
    if file_status(path).st_size > limit:
        raise too_large
    chunks, size = [], 0
    with reading(path), path.open("rb") as file:
        for chunk in text_chunks(file, path):
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:  # a pipe has no size to check first
                raise too_large
    return "".join(chunks)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace the file at `path` in one step."""
    with atomic_file(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield the path of a file to write, which takes the place of `path` once the block succeeds."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = _partial_beside(path)
        try:
            yield partial
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` once the block succeeds."""
    with writing(path):
        partial, previous = _partial_beside(path), _partial_beside(path)
        partial.mkdir(parents=True)
        try:
            yield partial
            for file in partial.rglob("*"):
                if file.is_file():
                    file.chmod(partial.stat().st_mode & 0o666)  # safetensors writes for its owner alone
                    _flush(file)
            replace_folder(path, partial, previous)
        finally:
            restore_folder(path, previous)
            shutil.rmtree(partial, ignore_errors=True)


def replace_folder(path: Path, new: Path, previous: Path) -> None:
    """Move the folder `new` to `path`, and what was there to `previous`. Follow it with `restore_folder`."""
    if path.exists():
        path.rename(previous)
    new.rename(path)


def restore_folder(path: Path, previous: Path) -> None:
    """Undo a `replace_folder` that stopped between its two renames, or else delete `previous`."""
    if previous.exists() and not path.exists():
        previous.rename(path)
    shutil.rmtree(previous, ignore_errors=True)


def _partial_beside(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
