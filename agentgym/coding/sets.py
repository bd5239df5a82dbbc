"""The programming tasks of a file or a folder, read once for all the environments of a process."""

import datetime
import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import astuple
from functools import lru_cache
from pathlib import Path
from typing import Any

from agentgym.coding.layouts import STATEMENT, task_of
from agentgym.coding.tasks import CodeTask
from agentgym.common.files import reading
from agentgym.common.splits import SPLIT_ROLES, choose_split, hashed_split, roles_of
from agentgym.errors import InputError
from agentgym.questions.folders import stem
from agentgym.questions.records import QuestionSet
from agentgym.questions.rows import read_rows, row_error, table_suffix
from agentgym.readers.limits import MIB
from agentgym.readers.streams import FileStamp, stamp

_ROW_SIZE = 512 * MIB  # a row of LiveCodeBench holds all its tests
_MBPP_SPLITS = ((10, "prompt"), (510, "test"), (600, "valid"), (974, "train"))  # by the last id of each

Files = tuple[tuple[str, FileStamp], ...]  # each with the split that its name gives it
Dates = tuple[str, str]


def load_tasks(data: Any, split: str | None, since: object = None, until: object = None) -> QuestionSet:
    """The tasks of `split` whose `contest_date` is from `since` to `until`. With no split, all of a file."""
    if not isinstance(data, str | os.PathLike) or not os.fspath(data):
        raise InputError(f"`data` must be the path of a file or a folder, not {data!r}.")
    path, dates = Path(data).expanduser().absolute(), (_date("since", since), _date("until", until))
    return _task_set(_files(path) if path.is_dir() else (("", stamp(path)),), split, dates, path)


def _files(folder: Path) -> Files:
    with reading(folder):
        tables = [file for file in sorted(folder.iterdir()) if table_suffix(file)]
    by_word = [(re.split("[^a-z]", stem(file).lower())[0], file) for file in tables]
    if files := tuple((word, stamp(file)) for word, file in by_word if word in SPLIT_ROLES):
        return files
    if len(tables) != 1:
        raise InputError(
            f"{folder} must hold one file of tasks, or files such as train.jsonl and test.jsonl."
        )
    return (("", stamp(tables[0])),)


@lru_cache(maxsize=8)
def _task_set(files: Files, split: str | None, dates: Dates, where: Path) -> QuestionSet:
    rows = _rows(files, dates)
    if not rows:
        raise InputError(f"{where} has no tasks{' between these dates' * any(dates)}.")
    names: set[str] = set()
    if split is not None or files[0][0]:
        names = {name for name, _ in rows}
        if "" in names:
            raise InputError(f"{where}: some rows have nothing in the `split` column.")
        chosen = choose_split(split, names, where)
        rows = [row for row in rows if row[0] == chosen]
    tasks: dict[str, CodeTask] = {}
    digest = hashlib.sha256()
    for _, task in rows:
        if tasks.setdefault(task.id, task) is not task:
            raise InputError(f"{where}: two tasks have the id {task.id!r}.")
        digest.update(ascii(astuple(task)).encode())
    return QuestionSet(tasks, digest.hexdigest(), roles_of(names))


@lru_cache(maxsize=4)
def _rows(files: Files, dates: Dates) -> list[tuple[str, CodeTask]]:
    return list(_read(files, dates))


def _read(files: Files, dates: Dates) -> Iterator[tuple[str, CodeTask]]:
    rows = ((name, file, row) for name, file in files for row in read_rows(file.path, STATEMENT, _ROW_SIZE))
    for position, (name, file, row) in enumerate(rows):
        try:
            if any(dates):
                day = _date("its `contest_date`", str(row.fields.get("contest_date") or "")[:10])
                if not dates[0] <= day <= (dates[1] or day):
                    continue
            task = task_of(row.fields, position)
        except InputError as error:
            raise row_error(file.path, row.number, error) from None
        yield name or _split_of(task, row.fields), task


def _split_of(task: CodeTask, fields: dict[str, Any]) -> str:
    if "split" in fields:
        return str(fields["split"] or "").strip().lower()
    if "test_list" in fields and "task_id" in fields and re.fullmatch("[0-9]{1,3}", task.id):
        return next((name for last, name in _MBPP_SPLITS if int(task.id) <= last), "train")
    return hashed_split(task.text)


def _date(name: str, value: object) -> str:
    try:
        return "" if value is None else datetime.date.fromisoformat(str(value)).isoformat()
    except ValueError:
        raise InputError(f"{name} must be a date such as 2025-02-01, not {value!r}.") from None
