"""Rows of a parquet file, a small batch at a time."""

import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from agentgym.errors import InputError
from agentgym.readers import limits
from agentgym.readers.cells import Numeral, Row, named, row_error
from agentgym.readers.streams import check_expansion

_BATCH_ROWS = 64
_PICTURE = re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}|II\*\0|MM\0\*", re.DOTALL)


def parquet_row_count(file: IO[bytes]) -> int:
    try:
        return int(pq.read_metadata(file).num_rows)
    except (pa.ArrowException, OSError):
        return 0  # reading it will say what is wrong


def parquet_rows(file: IO[bytes], path: Path) -> Iterator[Row]:
    if not file.seekable():  # parquet is read from its end, which a gzip stream cannot do
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(file, copy)
            yield from parquet_rows(copy, path)
        return
    number = 0
    try:
        table = pq.ParquetFile(file, buffer_size=limits.MIB, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
        check_expansion(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
        for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
            if batch.nbytes > limits.ROW_SIZE:
                for index in range(len(batch)):
                    if batch.slice(index, 1).nbytes > limits.ROW_SIZE:
                        raise row_error(path, number + index + 1, f"it is over {limits.ROW_SIZE:,} bytes.")
            for index, column in enumerate(batch.schema):
                # Python would print the float32 0.1 as 0.10000000149011612.
                if (doubles := _widened(column.type, pa.float64())) != column.type:
                    wide = batch.column(index).cast(_widened(column.type, pa.string())).cast(doubles)
                    batch = batch.set_column(index, column.name, wide)
            for fields in batch.to_pylist():
                number += 1
                yield Row(number, named(_as_text(fields)))
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise row_error(path, number + 1, f"the parquet file is damaged or incomplete: {error}") from error


def _widened(kind: Any, wide: Any) -> Any:
    """The Arrow type `kind` with `wide` in place of float32, also inside lists and structs."""
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_widened(field.type, wide)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_widened(kind.value_type, wide)))
    return wide if pa.types.is_float32(kind) else kind


def _as_text(value: Any) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    if isinstance(value, int | float):
        return None if math.isnan(value) else Numeral(value)
    if isinstance(value, bytes):
        return value if _PICTURE.match(value) else value.decode(errors="replace")
    # pandas stores a date as a timestamp.
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime) else str(value)
