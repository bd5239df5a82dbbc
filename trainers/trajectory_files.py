"""Rollouts on disk: gzipped JSON Lines, one group a line."""

import gzip
import json
import zlib
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from agentgym.files import write_atomic
from trainers.presets import check_format
from trainers.records import Group, Media, Step, Task, Tokens, Trajectory

TRAJECTORY_FORMAT = 1


def write_groups(path: Path, groups: list[Group]) -> None:
    lines = [
        {
            "format": TRAJECTORY_FORMAT,
            **vars(group.task),
            "trajectories": list(map(to_plain, group.trajectories)),
        }
        for group in groups
    ]
    text = "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)
    write_atomic(path, gzip.compress(text.encode(), compresslevel=3, mtime=0))


def read_groups(path: str | Path) -> list[Group]:
    """The groups in one of a run's trajectory files, as the collector made them."""
    groups = []
    try:
        for line in map(json.loads, gzip.decompress(Path(path).read_bytes()).splitlines()):
            check_format(Path(path), line["format"], TRAJECTORY_FORMAT)
            task = Task(line["task_id"], line["seed"], line.get("hint", ""))
            groups.append(Group(task, [from_plain(task, stored) for stored in line["trajectories"]]))
    except (OSError, EOFError, zlib.error, json.JSONDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not a whole trajectory file: {error!r}") from error
    return groups


def to_plain(trajectory: Trajectory) -> dict[str, Any]:
    """A rollout, less its task, as values that JSON can hold."""
    steps = []
    before: Tokens = ()
    for step in trajectory.steps:
        # An append-only episode would otherwise repeat its whole history at every step.
        kept = len(before) if step.context[: len(before)] == before else 0
        media = [vars(each) for each in step.media]
        steps.append({**vars(step), "media": media, "context_kept": kept, "context": step.context[kept:]})
        before = step.context + step.ids
    return {**{key: value for key, value in vars(trajectory).items() if key != "task"}, "steps": steps}


def from_plain(task: Task, stored: dict[str, Any]) -> Trajectory:
    steps = []
    before: Tokens = ()
    for values in stored["steps"]:
        kept = values.pop("context_kept")
        step = Step(**values)
        step.context, step.ids = before[:kept] + tuple(step.context), tuple(step.ids)
        step.logprobs = None if step.logprobs is None else tuple(step.logprobs)
        step.allowed = None if step.allowed is None else tuple(map(tuple, step.allowed))
        step.media = tuple(Media(**each) for each in values["media"])
        step.spans = {name: (start, end) for name, (start, end) in step.spans.items()}
        steps.append(step)
        before = step.context + step.ids
    return Trajectory(**{**stored, "task": task, "steps": steps})
