"""Finds the data folder, and the games of a split in it."""

import hashlib
import json
import os
import re
from functools import lru_cache
from pathlib import Path

from agentgym.alfworld.download import DATA_FOLDER, GAME_FILE, cache_folder
from agentgym.alfworld.reader import PARTS, read_document
from agentgym.errors import InputError, check_known, unknown

SPLITS = ("train", "valid_seen", "valid_unseen", "valid_train")
_FETCH = "Run `agentgym data alfworld` to download the games"
_TAIL_BYTES = 4096


def find_split(data: str | os.PathLike[str] | None, split: str) -> Path:
    """The split's folder under `data`, else under $ALFWORLD_DATA, else in the cache."""
    if not isinstance(split, str):
        raise unknown("split", split, SPLITS)
    root = _find_root(data)
    known = {*SPLITS, *(folder.name for folder in root.iterdir() if folder.is_dir())}
    check_known("split", split, known)
    if not (root / split).is_dir():
        raise InputError(f"{root} has no {split} folder. {_FETCH}, or pass another split.")
    return root / split


def list_tasks(folder: Path) -> tuple[str, ...]:
    """The sorted ids of the games that the alfworld package plays. A process scans a folder once."""
    return _list_tasks(folder, folder.stat().st_mtime_ns)


def hash_tasks(folder: Path, task_ids: tuple[str, ...]) -> str:
    """A hash of the ids and the games, wherever they lie and however their JSON is laid out."""
    digest = hashlib.sha256()
    for task_id in task_ids:
        document = read_document(folder / task_id / GAME_FILE)
        digest.update(json.dumps([task_id, *(document[part] for part in PARTS)]).encode())
    return digest.hexdigest()


def _find_root(data: str | os.PathLike[str] | None) -> Path:
    origin = ""
    if data is None and os.environ.get("ALFWORLD_DATA"):
        data, origin = os.environ["ALFWORLD_DATA"], " (from $ALFWORLD_DATA)"
    elif data is None:
        data = cache_folder()
    elif not isinstance(data, str | os.PathLike):
        raise InputError(f"data must be the path of a folder, not {data!r}.")
    given = Path(os.path.abspath(os.path.expanduser(data)))
    for root in (given / DATA_FOLDER, given):
        has_a_split = any(os.path.isdir(root / split) for split in SPLITS)
        if has_a_split or (root.name == DATA_FOLDER and os.path.isdir(root)):
            return root
    raise InputError(
        f"No ALFWorld games in {given}{origin}. {_FETCH}, "
        f"or pass data= the {DATA_FOLDER} folder or the folder that holds it."
    )


@lru_cache(maxsize=16)
def _list_tasks(folder: Path, modified: int) -> tuple[str, ...]:
    files = {file.parent.relative_to(folder).as_posix(): file for file in folder.glob(f"*/*/{GAME_FILE}")}
    task_ids = tuple(
        task_id
        for task_id, file in sorted(files.items())
        if "movable" not in task_id and "Sliced" not in task_id and not _is_unsolvable(file)
    )
    if not task_ids:
        raise InputError(f"{folder} has no solvable <task>/<trial>/{GAME_FILE}. {_FETCH}.")
    return task_ids


def _is_unsolvable(file: Path) -> bool:
    try:
        # The mark is near the end, and parsing all 3,553 training games would take seconds.
        with file.open("rb") as stream:
            stream.seek(max(0, file.stat().st_size - _TAIL_BYTES))
            if re.search(rb'(?<!\\)"solvable":\s*true', stream.read()):
                return False
        return not read_document(file).get("solvable")
    except (OSError, InputError):
        # A damaged game stays listed: playing it names the fault, and a split never shrinks in silence.
        return False
