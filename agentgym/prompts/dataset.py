"""The rows of Prompts-v0, from a file, a folder of split files or a list of dicts."""

import hashlib
import json
import os
import pickle
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from agentgym.common.episodic import Shared
from agentgym.common.splits import SPLIT_ROLES, choose_split, hashed_split, roles_of
from agentgym.common.tool_calls import write_call
from agentgym.errors import InputError, unknown
from agentgym.questions.folders import stem
from agentgym.questions.rows import read_rows, table_suffix
from agentgym.readers.cells import Numeral, is_blank, unpacked
from agentgym.readers.streams import FileStamp, stamp

_ROLES = ("system", "user", "assistant")


class Prompt(NamedTuple):
    messages: tuple[dict[str, str], ...]
    columns: dict[str, Any]
    split: str  # "" if the data names none


@dataclass(frozen=True, eq=False)
class PromptSet(Shared):
    """The prompts of one split by task id, and the name of each role's split. Environments share it."""

    prompts: dict[str, Prompt]
    splits: dict[str, str]

    @cached_property
    def columns(self) -> set[str]:
        return {name for prompt in self.prompts.values() for name in prompt.columns}

    @cached_property
    def digest(self) -> str:
        rows = {task_id: prompt.columns for task_id, prompt in self.prompts.items()}
        return hashlib.sha256(json.dumps(rows, default=_stable, skipkeys=True).encode()).hexdigest()


def load_prompts(data: Any, split: str | None) -> PromptSet:
    """The prompts of `split`, or with None all of them. Cached, as a run makes many environments."""
    if isinstance(data, str | os.PathLike):
        return _from_files(_files(Path(data).expanduser().absolute()), split, os.fspath(data))
    if isinstance(data, Mapping) and data and all(str(name).lower() in SPLIT_ROLES for name in data):
        data = [{**row, "split": name} for name, rows in data.items() for row in rows]
    if isinstance(data, Mapping) or not isinstance(data, Iterable) or iter(data) is data:
        raise InputError(f"data must be a file or a list of dicts, not a {type(data).__name__}.")
    rows = list(data)
    try:
        return _from_pickled(pickle.dumps(rows), split)  # our own bytes: a key that sees every change
    except (pickle.PicklingError, TypeError, AttributeError):
        return _prompt_set(_numbered(rows), split, "data")


def demonstration(prompt: Prompt) -> list[str]:
    """The replies in the row's `completion`: a text, or a list of texts or of chat messages."""
    given = prompt.columns.get("completion")
    turns = [] if is_blank(given) else given if isinstance(given, list | tuple) else [given]
    replies = [turn for turn in turns if not isinstance(turn, Mapping) or turn.get("role") == "assistant"]
    return [_as_reply(turn) if isinstance(turn, Mapping) else str(turn) for turn in replies]


def _as_reply(message: Mapping[str, Any]) -> str:
    functions = (call.get("function", call) for call in message.get("tool_calls") or ())
    calls = "".join(write_call(function["name"], function["arguments"]) for function in functions)
    return _text(message.get("content") or "") + calls


def _files(path: Path) -> tuple[tuple[str, FileStamp], ...]:
    """Each file with the split that its name gives it, which a lone file has not."""
    if not path.is_dir():
        return (("", stamp(path)),)
    named = ((stem(file).lower().partition("-")[0], file) for file in sorted(path.iterdir()))
    files = tuple((name, stamp(file)) for name, file in named if name in SPLIT_ROLES and table_suffix(file))
    if not files:
        raise InputError(f"{path} has no file named for a split, such as train.jsonl or test.parquet.")
    return files


@lru_cache(maxsize=8)
def _from_files(files: tuple[tuple[str, FileStamp], ...], split: str | None, where: str) -> PromptSet:
    rows = [
        (f"{file.path}, row {row.number}", _with_numbers(row.fields) | ({"split": name} if name else {}))
        for name, file in files
        for row in read_rows(file.path, ("prompt",))
    ]
    return _prompt_set(rows, split, where)


@lru_cache(maxsize=4)
def _from_pickled(rows: bytes, split: str | None) -> PromptSet:
    return _prompt_set(_numbered(pickle.loads(rows)), split, "data")


def _numbered(rows: list[Any]) -> list[tuple[str, Any]]:
    return [(f"data[{index}]", row) for index, row in enumerate(rows)]


def _with_numbers(value: Any) -> Any:
    """The reader keeps a number as it was written, and a reward function expects its value."""
    if isinstance(value, dict):
        return {key: _with_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    if isinstance(value, Numeral):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return str(value) if isinstance(value, str) else value


def _prompt_set(rows: list[tuple[str, Any]], split: str | None, where: str) -> PromptSet:
    if not rows:
        raise InputError(f"{where} has no rows.")
    prompts, marked = [], any(isinstance(row, Mapping) and row.get("split") for _, row in rows)
    for place, row in rows:
        try:
            prompts.append(_prompt(row, marked))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    if split is not None and not marked:
        prompts = [prompt._replace(split=hashed_split(prompt.messages[-1]["content"])) for prompt in prompts]
    names = {prompt.split for prompt in prompts} - {""}
    chosen = None if split is None else choose_split(split, names, where)
    by_id = zip(_task_ids(prompts), prompts, strict=True)
    return PromptSet(
        {name: prompt for name, prompt in by_id if chosen in (None, prompt.split)}, roles_of(names)
    )


def _task_ids(prompts: list[Prompt]) -> list[str]:
    """The rows' own ids if they tell the rows apart, and else their positions, from 0."""
    for column in ("task_id", "id"):
        ids = [prompt.columns.get(column) for prompt in prompts]
        if not any(map(is_blank, ids)) and max(Counter(map(str, ids)).values()) == 1:
            return list(map(str, ids))
    return list(map(str, range(len(prompts))))


def _prompt(row: object, needs_split: bool) -> Prompt:
    if not isinstance(row, Mapping):
        raise InputError(f"a row is a dict with a `prompt`, not a {type(row).__name__}.")
    if "prompt" not in row:
        raise InputError(f"there is no `prompt`. The columns are: {', '.join(map(str, row))}.")
    split = str(row.get("split") or "").strip().lower()
    if needs_split and not split:
        raise InputError("there is nothing in the `split` column, which other rows have.")
    given = row["prompt"]
    if isinstance(given, str) and given.lstrip().startswith("[{"):  # messages in a spreadsheet's cell
        cell = unpacked(given)
        given = cell if all(isinstance(turn, dict) and "role" in turn for turn in cell) else given
    turns = given if isinstance(given, list | tuple) else [{"role": "user", "content": given}]
    messages = tuple(map(_message, turns))
    if not messages or messages[-1]["role"] != "user" or not messages[-1]["content"].strip():
        raise InputError("the prompt must end with a user's message that has some text.")
    return Prompt(messages, {**row, "prompt": given}, split)


def _message(turn: object) -> dict[str, str]:
    if not (isinstance(turn, Mapping) and "role" in turn and "content" in turn):
        raise InputError(
            f"a prompt is text, or a list of dicts with `role` and `content`. It has {turn!r:.80}."
        )
    if turn["role"] not in _ROLES:
        raise unknown("role", turn["role"], _ROLES)
    return {"role": turn["role"], "content": _text(turn["content"])}


def _text(content: object) -> str:
    if isinstance(content, list) and all(isinstance(part, Mapping) and part.get("text") for part in content):
        return "".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"a prompt holds text alone, and this has {content!r:.80}.")
    return content


def _stable(value: object) -> object:
    """A value that JSON lacks, without the memory address or set order that differ between processes."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    return repr(value).partition(" at 0x")[0]
