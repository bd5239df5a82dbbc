"""Which files of a folder hold its splits and its corpus."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from agentgym.common.files import reading
from agentgym.common.splits import SPLIT_ROLES
from agentgym.errors import InputError
from agentgym.questions.fields.layouts import has_question
from agentgym.questions.fields.roles import Roles
from agentgym.questions.passages import is_passage
from agentgym.questions.rows import SUFFIXES, read_rows, table_suffix
from agentgym.readers.streams import FileStamp

_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")
_CORPUS_WORDS = {"corpus", "passages", "psgs", "collection", "documents", "docs"}
_METADATA = {"dataset_info", "dataset_infos", "dataset_dict", "state", "metadata", "config", "stats"}


@dataclass(frozen=True)
class Folder:
    splits: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    single: Path | None = None  # the one question file, where the folder has no splits
    corpus: Path | None = None


@lru_cache(maxsize=16)
def read_folder(stamped: FileStamp, chosen: Roles) -> Folder:
    folder = stamped.path
    files = _tables(folder) or _tables(folder / "data")
    corpora = [file for file in files if _words(file) & _CORPUS_WORDS]
    files = [file for file in files if file not in corpora]
    if exact := [file for file in files if _SHARD.sub("", stem(file)).lower() in SPLIT_ROLES]:
        files = exact
    elif len(files) > 1:
        openings = {file: next((row.fields for row in read_rows(file, chosen.names)), {}) for file in files}
        files = [file for file in files if has_question(openings[file], chosen)]
        corpora = corpora or [file for file in openings if file not in files and is_passage(openings[file])]
    if not files:
        raise InputError(
            f"{folder} has no question file. Its name should end in {', '.join(SUFFIXES)} or .gz."
        )
    corpus = corpora[0] if len(corpora) == 1 else None
    # A lone file such as hotpotqa_train.json has to give the held-out questions too.
    if len(files) == 1 and not exact and SPLIT_ROLES.get(_split_name(files[0])) in (None, "train"):
        return Folder(single=files[0], corpus=corpus)
    splits: dict[str, tuple[Path, ...]] = {}
    for file in files:
        name = _split_name(file)
        splits[name] = (*splits.get(name, ()), file)
    for name, shards in splits.items():
        if not name or (len(shards) > 1 and not all(_SHARD.search(stem(file)) for file in shards)):
            listing = ", ".join(file.name for file in files[:10])
            raise InputError(
                f"Cannot tell the splits of {folder} from its files: {listing}. "
                "Give one file, or keep one for each of train, valid and test."
            )
    return Folder(splits=splits, corpus=corpus)


def stem(file: Path) -> str:
    """The name without the suffixes of its format."""
    return re.sub(r"(?i)(\.(jsonl?|ndjson|parquet|csv|tsv|txt))?(\.gz(ip)?)?$", "", file.name)


def _tables(folder: Path) -> list[Path]:
    with reading(folder):
        files = sorted(folder.iterdir()) if folder.is_dir() else []
    return [
        file
        for file in files
        if table_suffix(file) and file.is_file() and file.name[0] not in ".~" and stem(file) not in _METADATA
    ]


def _words(file: Path) -> set[str]:
    return set(re.findall("[a-z]+", stem(file).lower()))


def _split_name(file: Path) -> str:
    found = _words(file) & SPLIT_ROLES.keys()
    return found.pop() if len(found) == 1 else ""
