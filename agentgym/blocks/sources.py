"""From an environment's `data`, `split` and `tasks` arguments to its tasks."""

import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

from agentgym.blocks.catalogue import catalogue
from agentgym.blocks.task_set import SPLITS, TaskSet
from agentgym.common.splits import choose_split
from agentgym.errors import InputError
from agentgym.readers.streams import stamp

Data = str | os.PathLike[str] | None
Patterns = str | Sequence[str] | None


def load_tasks(data: Data = None) -> TaskSet:
    """The catalogue, or the tasks in a file or a folder of OpenHA's or JARVIS-VLA's."""
    if data is None:
        return _catalogue()
    if not isinstance(data, str | os.PathLike) or not str(data):
        raise InputError(f"data is the path of a task file or folder, not {data!r}.")
    from agentgym.blocks.jarvis import SUFFIXES  # pydantic is slow to import

    path = Path(data).expanduser().resolve()
    files = [path]
    if path.is_dir():
        typed = (file for file in path.rglob("*") if file.suffix.lower() in (".json", *SUFFIXES))
        files = [file for file in typed if not any(part[0] == "." for part in file.relative_to(path).parts)]
    # The stamps are part of the cache's key. They include the files beside `path`, which it may build on.
    beside = [base for suffix in SUFFIXES for base in path.parent.glob(f"*{suffix}")]
    return _read(path, tuple(sorted(files)), tuple(map(stamp, sorted({*files, *beside}))))


def choose_tasks(source: TaskSet, split: str, tasks: Patterns) -> TaskSet:
    """The tasks of `source` that `tasks` names or, if it is None, those in `split`."""
    split = choose_split(split, SPLITS, "a block world")
    if tasks is None:
        return _choose(source, split, ())
    patterns = tasks.split(",") if isinstance(tasks, str) else tasks
    if not isinstance(patterns, Sequence) or not all(isinstance(pattern, str) for pattern in patterns):
        raise InputError(f"tasks is a list of ids or patterns such as 'mine/*', not {tasks!r}.")
    given = tuple(filter(None, map(str.strip, patterns)))
    if not given:
        raise InputError("tasks is empty. Leave it out to get all the tasks of the split.")
    return _choose(source, split, given)


@cache
def _catalogue() -> TaskSet:
    return TaskSet(catalogue())


@lru_cache(maxsize=8)
def _read(path: Path, files: tuple[Path, ...], stamps: object) -> TaskSet:
    from agentgym.blocks import jarvis, openha

    yaml_files = [file for file in files if file.suffix.lower() in jarvis.SUFFIXES]
    parts = [
        openha.read_openha(file)
        for file in files
        if file not in yaml_files and (file == path or openha.holds_tasks(file))
    ]
    whole = TaskSet()
    for part in parts + jarvis.read_jarvis(yaml_files):
        repeated = {*part.tasks, *part.broken} & {*whole.tasks, *whole.broken}
        if repeated:
            raise InputError(f"Two files in {path} define the task {min(repeated)!r}.")
        whole.tasks |= part.tasks
        whole.broken |= part.broken
        whole.mended |= part.mended
        whole.unlisted |= part.unlisted
    if not whole.tasks:
        advice = whole.report()[:2000] or "Expected OpenHA's JSON files or JARVIS-VLA's YAML files."
        detail = f"\n{advice}" if len(whole.broken) > 1 else f" {advice.strip()}"
        raise InputError(f"{path} holds no usable task.{detail}")
    return whole


@lru_cache(maxsize=32)
def _choose(source: TaskSet, split: str, patterns: tuple[str, ...]) -> TaskSet:
    chosen = source.matching(patterns) if patterns else source.in_split(split)
    if not chosen.tasks:
        where = f"matches {', '.join(patterns)}" if patterns else f"is in the split {split!r}"
        raise InputError(f"No usable task {where}.\n{chosen.report()}".strip())
    return chosen
