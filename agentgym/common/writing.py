"""Writing to a full disk: one error whichever library wrote, and appends that leave no half record."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NoRoom(OSError):
    """The disk is full, or a quota or a limit on file size is reached."""

    def __str__(self) -> str:
        return f"Cannot write {self.filename or 'a file'}: {self.strerror}. Make room, then try again."


@contextmanager
def writing(path: Path | None = None) -> Iterator[None]:
    """Raise `NoRoom`, naming `path`, if a write in the block fails for lack of space."""
    try:
        yield
    except NoRoom:
        raise
    except Exception as error:
        if (number := _error_number(error)) not in _NO_ROOM:
            raise
        raise NoRoom(number, os.strerror(number), path or getattr(error, "filename", None)) from error


def append(path: Path, record: bytes) -> None:
    """Add all of `record` to the end of the file, or none of it."""
    with writing(path):
        size = path.stat().st_size if path.exists() else 0
        file = path.open("ab")
        try:
            with file:
                file.write(record)
        except OSError:
            os.truncate(path, size)
            raise


def _error_number(error: Exception) -> int:
    if isinstance(error, shutil.Error):  # copytree keeps only the text of each file's error
        return next((number for number in _NO_ROOM if f"[Errno {number}]" in str(error)), 0)
    if isinstance(error, OSError):
        short_write = re.fullmatch(r"\d+ requested and \d+ written", str(error))  # NumPy's has no number
        return errno.ENOSPC if short_write else error.errno or 0
    # safetensors and tokenizers pass on Rust's text, in types that derive straight from Exception.
    if Exception not in (type(error), *type(error).__bases__):
        return 0
    from_rust = re.search(r"\(os error (\d+)\)$|Os \{ code: (\d+),", str(error))
    return int(from_rust[1] or from_rust[2]) if from_rust else 0
