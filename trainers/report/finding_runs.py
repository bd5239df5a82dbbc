"""Finding run folders, and telling which of them are seeds of one method."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from agentgym.errors import InputError
from trainers.storage.run_folder import RunFolder
from trainers.storage.stored_runs import StoredRun

_DEEPEST = 3
_SETTINGS_IN_A_NAME = 2
_REQUIRED = ("env", "model", "updates")


def find_runs(folders: Sequence[str | os.PathLike[str]]) -> list[StoredRun]:
    """The runs in and under these folders, each once."""
    if not folders:
        raise InputError("Give a run's folder, or a folder of runs.")
    found: dict[Path, None] = {}
    for folder in (Path(given).expanduser() for given in folders):
        if not folder.exists():
            raise InputError(f"There is no folder at {folder}.")
        if not folder.is_dir():
            raise InputError(f"{folder} is a file, not a run's folder.")
        if not (inside := list(_run_folders(folder, _DEEPEST))):
            raise InputError(
                f"There is no run in {folder}, and no evaluation. A run's folder has config.toml and "
                "metrics.jsonl."
            )
        found |= dict.fromkeys(path.resolve() for path in inside)
    root = os.path.commonpath([path.parent for path in found])
    return [StoredRun(path, path.relative_to(root).as_posix(), _REQUIRED) for path in found]


def has_runs(folder: Path) -> bool:
    return any(_run_folders(folder, _DEEPEST))


def by_method(runs: list[StoredRun]) -> dict[str, list[StoredRun]]:
    """Group the runs that differ only in their seeds, and give each group a distinct name."""
    pools: dict[tuple[str, str], list[StoredRun]] = {}
    several_envs = len({run.env for run in runs}) > 1
    for run in runs:
        parent = run.folder.path.parent  # in a sweep, the method's folder
        name, key = (parent.name, str(parent)) if run.sweep else (run.algorithm, run.recipe_key)
        name = f"{name} on {run.env.rpartition('/')[2]}" if several_envs else name
        pools.setdefault((name, key), []).append(run)
    named: dict[str, list[StoredRun]] = {}
    uses: Counter[str] = Counter()
    for (name, _), members in pools.items():
        if namesakes := [pool[0] for key, pool in pools.items() if key[0] == name and pool is not members]:
            name = f"{name} ({_distinction(members[0], namesakes)})"
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name} {uses[name]}"] = members
    return named


def _distinction(run: StoredRun, others: list[StoredRun]) -> str:
    own = [key for key in run.recipe if any(other.recipe.get(key) != run.recipe[key] for other in others)]
    text = ", ".join(f"{key.rpartition('.')[2]}={run.recipe[key]}" for key in own)
    return text if 0 < len(own) <= _SETTINGS_IN_A_NAME and len(text) <= 40 else run.name


def _run_folders(folder: Path, depth: int) -> Iterator[Path]:
    if RunFolder(folder).config.is_file() and RunFolder(folder).metrics.is_file():
        yield folder
    elif depth:
        for child in sorted(folder.glob("[!.]*/")):
            yield from _run_folders(child, depth - 1)
