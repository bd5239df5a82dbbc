"""A file as a stream of bytes or of lines, whatever its compression and encoding."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from agentgym.questions import limits

_UNDECODED = re.compile("[\udc80-\udcff]")
# Western text has single accented letters. A run of such bytes is Cyrillic, Chinese or the like.
_NOT_WESTERN = re.compile("[\udc80-\udcff]{4}|[^\x00-\x7f\udc80-\udcff]")


class _Inflated(io.RawIOBase):
    """The contents of a gzip file, which stop with an error once they outgrow it too far."""

    def __init__(self, file: io.BufferedReader, path: Path) -> None:
        self._file, self._path = file, path
        self._contents = gzip.GzipFile(fileobj=file)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._contents.readinto(buffer)
        if limits.expands_too_far(self._file.tell(), self._contents.tell()):
            raise too_compressed(self._path)
        return count


def _inflate(file: io.BufferedReader, path: Path) -> io.BufferedReader:
    if file.seekable():
        # Unpacking finds a bomb a hundred times sooner than parsing its millions of rows would.
        trial, size = _Inflated(file, path), 0
        while size < 4 * limits.EXPANSION_ALLOWANCE and (chunk := trial.read(limits.MIB)):
            size += len(chunk)
        file.seek(0)
    return io.BufferedReader(_Inflated(file, path), 2**16)


def too_compressed(path: Path) -> InputError:
    return InputError(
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


class Lines:
    """Decoded lines that end in a plain newline. None is longer than the limit on a row."""

    def __init__(self, stream: io.BufferedReader, path: Path) -> None:
        self.path = path
        self.number = 0
        encoding = _encoding(stream.peek(4)[:4])
        errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
        self._text = io.TextIOWrapper(stream, encoding, errors)

    def __iter__(self) -> "Lines":
        return self

    def __next__(self) -> str:
        line = self.read(limits.ROW_SIZE + 1)
        if not line:
            raise StopIteration
        if len(line) > limits.ROW_SIZE:
            raise self.too_long()
        return line

    def read(self, size: int) -> str:
        """The next line, or its first `size` characters."""
        self.number += 1
        try:
            line = self._text.readline(size)
        except UnicodeError as error:
            raise self._error(f"it is not valid {self._text.encoding.upper()} from about here on.") from error
        if not line.endswith("\n") and len(line) == size:
            self.number -= 1
        if "\0" in line:
            raise self._error("it holds binary data. Give JSON, JSON Lines, CSV, TSV or parquet.")
        return line if line.isascii() or not _UNDECODED.search(line) else self._from_windows(line)

    def too_long(self) -> InputError:
        return InputError(
            f"{self.path}, line {self.number + 1}: "
            f"a row may have at most {limits.ROW_SIZE:,} characters, and this one has more."
        )

    def _from_windows(self, line: str) -> str:
        """Decided by line, since a stream's first accented letter may come after a gigabyte."""
        try:
            if not _NOT_WESTERN.search(line):
                return line.encode("utf-8", "surrogateescape").decode("cp1252")
        except UnicodeDecodeError:
            pass
        raise self._error("it is not UTF-8, UTF-16 or Windows-1252. Save the file as UTF-8.")

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self.path}, line {self.number}: {cause}")


def _encoding(start: bytes) -> str:
    if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return "utf-32"
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if re.fullmatch(rb"([^\0]\0){2}|(\0[^\0]){2}", start):
        return "utf-16-le" if start[0] else "utf-16-be"
    return "utf-8-sig"
