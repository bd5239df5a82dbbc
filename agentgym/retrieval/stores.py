"""Passages by row number, in memory or read on demand from a JSON Lines file."""

import codecs
import hashlib
import json
import mmap
import shlex
import struct
import tarfile
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from agentgym.common.files import reading
from agentgym.common.progress import count_progress
from agentgym.errors import EnvError, InputError
from agentgym.questions.passages import passage_from_fields
from agentgym.questions.records import Passage
from agentgym.retrieval.storage import atomic_stream, cache_path, file_stamp

PASSAGES_FILE, OFFSETS_FILE = "passages.jsonl", "passages.offsets"
_OFFSETS_VERSION = 1
_OFFSET = struct.Struct("<Q")
_DIGEST_BYTES = hashlib.sha256().digest_size
_QUIET_BYTES = 2**28
_COMPRESSORS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh": "bzip2"}
_TAR_MAGIC, _TAR_MAGIC_AT = b"ustar", 257


class MemoryStore:
    def __init__(self, passages: tuple[Passage, ...]) -> None:
        self.passages = passages

    @cached_property
    def digest(self) -> str:
        """Equal to the digest of an index folder made from these passages."""
        digest = hashlib.sha256()
        for passage in self.passages:
            digest.update(_line(passage))
        return digest.hexdigest()

    def __len__(self) -> int:
        return len(self.passages)

    def __getitem__(self, row: int) -> Passage:
        return self.passages[row]


class FileStore:
    """A memory-mapped JSON Lines file, whose rows end at byte `end` or with the file.

    The file `offsets` holds where each row starts, where the last one ends, then the SHA-256 of the rows.
    """

    def __init__(
        self, path: Path, offsets: Path, parse: Callable[[Any, int], Passage], end: int | None = None
    ) -> None:
        self._path, self._parse = path, parse
        self._rows, table = _map(path), _map(offsets)
        self._offsets = np.frombuffer(table, "<u8")[: -_DIGEST_BYTES // _OFFSET.size]
        self.digest = table[-_DIGEST_BYTES:].hex()
        if len(self._offsets) < 2 or self._offsets[-1] != (end or len(self._rows)):
            raise InputError(f"{offsets} does not fit {path}: one of them is damaged.")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> Passage:
        start, end = self._offsets[row : row + 2].tolist()
        try:
            return self._parse(_json_object(self._rows[start:end]), row + 1)
        except (ValueError, TypeError) as error:
            raise EnvError(f"Cannot read row {row + 1} of {self._path}: {error}") from error


Store = MemoryStore | FileStore  # `digest` is the SHA-256 of its rows, which identifies the corpus


def write_store(passages: Iterable[Passage], folder: Path) -> None:
    """Write `passages` and their offsets into `folder`, for `open_store`."""
    digest = hashlib.sha256()
    with atomic_stream(folder / OFFSETS_FILE) as offsets, atomic_stream(folder / PASSAGES_FILE) as rows:
        size = 0
        for line in map(_line, passages):
            offsets.write(_OFFSET.pack(size))
            size += rows.write(line)
            digest.update(line)
        if not size:
            raise InputError("The corpus has no passages.")
        offsets.write(_OFFSET.pack(size) + digest.digest())


def open_store(folder: Path) -> FileStore:
    return FileStore(folder / PASSAGES_FILE, folder / OFFSETS_FILE, lambda fields, _: Passage(**fields))


def open_json_lines(path: Path) -> FileStore:
    """Open a JSON Lines corpus in place. Its offsets are found once and kept in the cache."""
    with reading(path):
        span = _corpus_span(path)
        _check_first_row(path, span)
    offsets = cache_path(_OFFSETS_VERSION, file_stamp(path)).with_suffix(".offsets")
    if not offsets.exists():
        _write_offsets(path, span, offsets)
    return FileStore(path, offsets, passage_from_fields, span.stop)


def _check_first_row(path: Path, span: range) -> None:
    with path.open("rb") as file:
        file.seek(span.start)
        start = file.read(min(len(span), 2**24))
    try:
        first_row = start.removeprefix(codecs.BOM_UTF8).lstrip().partition(b"\n")[0].decode()
        passage_from_fields(_json_object(first_row), 1)
    except ValueError as error:
        raise InputError(
            f"The corpus of an existing index must be unpacked JSON Lines in UTF-8, a passage to a row. "
            f"{path} is not: {error}"
        ) from error


def _write_offsets(path: Path, span: range, target: Path) -> None:
    digest, position = hashlib.sha256(), span.start
    with (
        path.open("rb") as file,
        atomic_stream(target) as offsets,
        count_progress(len(span) > _QUIET_BYTES) as bars,
    ):
        bar = bars.add_task("Finding rows (MB)", total=span.stop // 10**6)
        file.seek(span.start)
        while position < span.stop and (lines := file.readlines(2**20)):
            for line in lines:
                line = line[: span.stop - position]  # an archive goes on after its file
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    offsets.write(_OFFSET.pack(position))
                position += len(line)
                digest.update(line)
            bars.update(bar, completed=position // 10**6)
        offsets.write(_OFFSET.pack(position) + digest.digest())


def _json_object(row: str | bytes) -> dict[str, Any]:
    if not isinstance(fields := json.loads(row), dict):
        raise ValueError("a row is not a JSON object")
    return fields


def _line(passage: Passage) -> bytes:
    return json.dumps({"id": passage.id, "title": passage.title, "text": passage.text}).encode() + b"\n"


def _map(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _corpus_span(path: Path) -> range:
    """The bytes that hold the corpus: all, or the one member of a tar archive such as Search-R1's."""
    with path.open("rb") as file:
        start = file.read(tarfile.BLOCKSIZE)
    quoted = shlex.quote(str(path))
    if start.startswith(_TAR_MAGIC, _TAR_MAGIC_AT) and b"\0" in start:
        return _only_member(path, quoted)
    for magic, program in _COMPRESSORS.items():
        if start.startswith(magic):
            raise InputError(
                f"The corpus of an existing index must be unpacked JSON Lines, and {path} is compressed. "
                f"Run `{program} -dc < {quoted} > {shlex.quote(f'{path}.unpacked')}`, and give that file."
            )
    return range(path.stat().st_size)


def _only_member(path: Path, quoted: str) -> range:
    try:
        with tarfile.open(path, "r:") as archive:
            # macOS adds a ._NAME file for each file's attributes.
            files = [
                member
                for member in archive
                if member.isfile() and not PurePosixPath(member.name).name.startswith("._")
            ]
    except tarfile.TarError as error:
        raise InputError(f"{path} is a damaged or incomplete tar archive: {error}.") from error
    if len(files) != 1 or files[0].issparse():
        raise InputError(
            f"{path} is a tar archive, and not of one plain file. "
            f"Unpack it with `tar -xvf {quoted}`, and give the corpus file that this lists."
        )
    return range(files[0].offset_data, files[0].offset_data + files[0].size)
