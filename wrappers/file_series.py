"""Naming the files of one writer in a folder that other environments and processes write to as well."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentgym.common.files import PARTIAL_SUFFIX, atomic_file

_NUMBER = "{episode}"


class FileSeries:
    """Writes files named after `pattern`, and never over one that it did not write.

    `{episode}` in the name becomes the next number that is free. Without it, each file replaces this
    series' last, and a name that is taken gets -1, -2 and so on before its suffix.

    Attributes:
        latest: The last file that was written, if any.
    """

    def __init__(self, pattern: Path) -> None:
        self.latest: Path | None = None
        self._pattern, self._number = pattern, 0
        self._latest_identity: tuple[int, int] | None = None
        if pattern.is_file() and not pattern.stat().st_size:
            pattern.unlink(missing_ok=True)  # the caller only reserved the name, as `tempfile` does

    @contextmanager
    def new_file(self) -> Iterator[Path]:
        """Yield a path to write to. The file gets its name when the `with` statement succeeds."""
        draft = self._pattern.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
        try:
            with atomic_file(draft) as partial:
                yield partial
            identity = _identity(draft)
            self.latest = draft.replace(self._claim_name())
            self._latest_identity = identity
        finally:
            draft.unlink(missing_ok=True)

    def _claim_name(self) -> Path:
        if self.latest and _NUMBER not in self._pattern.name:
            try:
                if _identity(self.latest) == self._latest_identity:  # no other file has taken its place
                    return self.latest
            except FileNotFoundError:
                self._number -= 1  # its name is free again
        while True:
            path = self._name(self._number)
            self._number += 1
            with suppress(FileExistsError):
                path.touch(exist_ok=False)  # of several processes that try at once, only one succeeds
                return path

    def _name(self, number: int) -> Path:
        pattern = self._pattern
        if _NUMBER in pattern.name:
            return pattern.with_name(pattern.name.replace(_NUMBER, str(number)))
        return pattern.with_stem(f"{pattern.stem}-{number}") if number else pattern


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ino, status.st_mtime_ns
