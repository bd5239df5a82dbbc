"""The one reader of tables, under question sets, corpora and hint files."""

import os
import shlex
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path

from agentgym.errors import InputError
from agentgym.readers import limits
from agentgym.readers.cells import Row, row_error
from agentgym.readers.delimited_rows import delimited_rows
from agentgym.readers.json_rows import json_rows
from agentgym.readers.streams import Lines, open_bytes

__all__ = ["SUFFIXES", "Row", "has_more_rows", "read_rows", "row_error", "table_suffix"]

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".csv", ".tsv")
_WORKBOOK = "Unpack it, or if it is a workbook, save the sheet as CSV."
_OTHER_FORMATS = (
    (0, b"PK\x03\x04", f"a zip archive. {_WORKBOOK}"),
    (0, b"\xd0\xcf\x11\xe0", "an Excel workbook. Save the sheet as CSV."),
    (257, b"ustar", "a tar archive. Unpack it with `tar -xvf {path}`, and give the file that this lists."),
    (0, b"\xfd7zXZ", "compressed with xz. Unpack it, or use gzip."),
    (0, b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it, or use gzip."),
    (4, b"1AY&SY", "compressed with bzip2. Unpack it, or use gzip."),
    (0, b"version https://git-lfs", "a Git LFS pointer. Fetch the data with `git lfs pull`."),
)


def read_rows(
    path: str | os.PathLike[str], expected: Collection[str] = (), row_size: int | None = None
) -> Iterator[Row]:
    """The rows of a JSON, JSON Lines, parquet, CSV or TSV file, which may be gzipped.

    Field names are in lower case with underscores. A value is text, a bool, None, or a list or dict of
    those: numbers stay as they were written. An entry of a JSON object that maps ids to plain values
    has the fields `id` and `value`. Only a whole JSON document is held in memory. A picture in a parquet
    file is bytes. `expected` has field names that help to find a table's header row. `row_size` replaces
    the limit on the characters in a line.
    """
    path = Path(path)
    with open_bytes(path) as stream:
        start = stream.peek(512)
        if start.startswith(b"PAR1"):
            from agentgym.readers.parquet_rows import parquet_rows  # pyarrow is slow to import

            yield from parquet_rows(stream, path)
            return
        for offset, magic, description in _OTHER_FORMATS:
            if start.startswith(magic, offset):
                raise InputError(f"{path} is {description.format(path=shlex.quote(str(path)))}")
        lines = Lines(stream, path, row_size)
        while (opening := lines.read(lines.row_size + 1).lstrip("\ufeff")).isspace():
            pass
        suffix = table_suffix(path)
        if not opening:
            return
        if suffix == ".parquet":
            raise InputError(f"{path} is not a parquet file.")
        if suffix in (".json", ".jsonl", ".ndjson") or (not suffix and opening.lstrip()[0] in "[{"):
            yield from json_rows(opening, lines, named_as_lines=suffix in (".jsonl", ".ndjson"))
        elif len(opening) > lines.row_size:
            raise lines.too_long()
        else:
            yield from delimited_rows(chain([opening], lines), lines.number, path, expected)


def has_more_rows(path: Path, most: int) -> bool:
    """Whether the file has over `most` rows. Rows are parsed only if a count of bytes leaves that open."""
    with open_bytes(path) as stream:
        if stream.peek(4).startswith(b"PAR1") and stream.seekable():
            from agentgym.readers.parquet_rows import parquet_row_count

            return parquet_row_count(stream) > most
        ends = objects = 0
        while max(ends, objects) < most and (chunk := stream.read(limits.MIB)):
            ends, objects = ends + chunk.count(b"\n"), objects + chunk.count(b"{")
    return max(ends, objects) >= most and any(islice(read_rows(path), most, None))


def table_suffix(path: Path) -> str:
    """The file's suffix before any `.gz` if it is one of `SUFFIXES`, and else ""."""
    suffix = Path(path.name.lower().removesuffix(".gz").removesuffix(".gzip")).suffix
    return suffix if suffix in SUFFIXES else ""
