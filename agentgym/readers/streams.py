"""A file as a stream of bytes or of lines, whatever its compression and encoding."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from agentgym.common.charsets import text_chunks
from agentgym.common.files import file_status
from agentgym.errors import InputError
from agentgym.readers import limits


class FileStamp(NamedTuple):
    """A file's path, time of change and size. As a cache key, it makes an edited file be read again."""

    path: Path
    modified: int
    size: int


def stamp(path: Path) -> FileStamp:
    status = file_status(path)
    return FileStamp(path, status.st_mtime_ns, status.st_size)


class _Inflated(io.RawIOBase):
    """The unpacked bytes of a gzip file. Reading raises `InputError` past the limit on expansion."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._file, self._path = file, path
        self._contents = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._contents.readinto(buffer)
        check_expansion(self._path, self._file.tell(), self._contents.tell())
        return count


def _inflate(file: io.BufferedReader, path: Path) -> io.BufferedReader:
    if file.seekable():
        # Unpacking finds a bomb a hundred times sooner than parsing its millions of rows would.
        trial, size = _Inflated(file, path), 0
        while size < 4 * limits.EXPANSION_ALLOWANCE and (chunk := trial.read(limits.MIB)):
            size += len(chunk)
        file.seek(0)
    return io.BufferedReader(_Inflated(file, path), 2**16)


def check_expansion(path: Path, stored: int, unpacked: int) -> None:
    if unpacked > max(limits.EXPANSION_ALLOWANCE, limits.EXPANSION * stored):
        raise InputError(
            f"{path} unpacks to more than {limits.EXPANSION} times its size, which is the limit. "
            "If you trust it, store it uncompressed."
        )


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, unpacked if it is gzip. A failure to read them is an InputError."""
    try:
        with path.open("rb") as file:
            yield _inflate(file, path) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error


class Lines(Iterator[str]):
    """Decoded lines that end in a plain newline. None is longer than the limit on a row."""

    def __init__(self, stream: io.BufferedReader, path: Path, row_size: int | None = None) -> None:
        self.path, self.row_size = path, row_size or limits.ROW_SIZE
        self.number = 0
        self._chunks = text_chunks(stream, path)
        self._chunk = io.StringIO()

    def __next__(self) -> str:
        line = self.read(self.row_size + 1)
        if not line:
            raise StopIteration
        if len(line) > self.row_size:
            raise self.too_long()
        return line

    def read(self, size: int) -> str:
        """The next line, or its first `size` characters."""
        parts, left = [self._chunk.readline(size)], size
        while not parts[-1].endswith("\n") and (left := left - len(parts[-1])):
            if (chunk := next(self._chunks, None)) is None:
                break
            self._chunk = io.StringIO(chunk)
            parts.append(self._chunk.readline(left))
        self.number += left > 0
        return "".join(parts)

    def too_long(self) -> InputError:
        return InputError(
            f"{self.path}, line {self.number + 1}: "
            f"a row may have at most {self.row_size:,} characters, and this one has more."
        )
