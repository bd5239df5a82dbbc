"""Rollouts on disk: gzipped JSON Lines, one group a line."""

import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentgym.common.files import atomic_file
from agentgym.common.formats import check_format
from agentgym.errors import explaining
from trainers.data import stored_media
from trainers.data.records import Group, Media, Step, Task, Tokens, Trajectory

TRAJECTORY_FORMAT = 2  # in 1, each rollout held its own images
_DAMAGE = (OSError, EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError)

StepCredit = dict[str, float | list[float]]  # by name, one value for the step or one for each token
GroupCredit = list[list[StepCredit | None]]  # for each step of each rollout; None if it was not trained on


def write_groups(path: Path, groups: list[Group], credit: bool = False) -> None:
    """Write the file atomically. With `credit`, each step's advantage and traces are stored too."""
    with (
        atomic_file(path) as partial,
        partial.open("wb") as packed,
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=packed, mtime=0) as file,
    ):
        for group in groups:
            rollouts = list(map(to_plain, group.trajectories))
            line = {"format": TRAJECTORY_FORMAT, **vars(group.task), "trajectories": rollouts}
            if credit:
                line["credit"] = credit_of(group)
            if media := stored_media.media_of(group.trajectories):
                line["media"] = list(map(stored_media.to_text, media.values()))
            file.write(json.dumps(line, separators=(",", ":")).encode() + b"\n")


def credit_of(group: Group) -> GroupCredit:
    """Each step's advantage and traces as they are stored: to five digits, for a third of the space."""

    def rounded(value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        return list(map(rounded, value)) if isinstance(value, list) else float(f"{value:.5g}")

    def credit(step: Step) -> StepCredit | None:
        values = {"advantage": step.advantage, **step.traces}
        return None if step.advantage is None else {name: rounded(value) for name, value in values.items()}

    return [list(map(credit, rollout.steps)) for rollout in group.trajectories]


def read_groups(path: str | Path) -> list[Group]:
    """The groups in one of a run's trajectory files, as the collector made them."""
    with stored_lines(Path(path)) as lines:
        return list(map(group_of, lines))


@contextmanager
def stored_lines(path: Path) -> Iterator[Iterator[dict[str, Any]]]:
    """A file's groups as JSON objects. An error inside the `with` is reported as damage to the file."""

    def parse(text: bytes) -> dict[str, Any]:
        line: dict[str, Any] = json.loads(text)
        check_format(path, line["format"], TRAJECTORY_FORMAT)
        return line

    with (
        explaining(lambda error: f"{path} is not a whole trajectory file: {error!r}", *_DAMAGE),
        gzip.open(path) as file,
    ):
        yield map(parse, file)


def group_of(line: dict[str, Any]) -> Group:
    """The group in one of `stored_lines`."""
    task = Task(line["task_id"], line["seed"], line.get("hint", ""))
    media = {record.key: record for record in map(stored_media.from_text, line.get("media", ()))}
    return Group(task, [from_plain(task, stored, media) for stored in line["trajectories"]])


def to_plain(trajectory: Trajectory) -> dict[str, Any]:
    """A rollout, less its task and with keys for its media, as values that JSON can hold."""
    steps = []
    before: Tokens = ()
    seen: dict[Media, int] = {}
    for step in trajectory.steps:
        # An append-only episode would otherwise repeat its whole history at every step.
        kept = len(before) if step.context[: len(before)] == before else 0
        media = [seen.setdefault(record, len(seen)) for record in step.media]
        values = {name: value for name, value in vars(step).items() if name not in ("advantage", "traces")}
        if not step.feedback:  # most environments give none
            del values["feedback"]
        steps.append({**values, "media": media, "context_kept": kept, "context": step.context[kept:]})
        before = step.context + step.ids
    values = {key: value for key, value in vars(trajectory).items() if key != "task"}
    return {**values, "steps": steps, "media": [record.key for record in seen]}


def from_plain(task: Task, stored: dict[str, Any], known: Mapping[str, Media]) -> Trajectory:
    """The inverse of `to_plain`. `known` has the media, by key."""
    steps = []
    before: Tokens = ()
    media = [
        known[entry] if isinstance(entry, str) else stored_media.from_text(entry)
        for entry in stored.pop("media", ())
    ]
    for values in stored["steps"]:
        kept = values.pop("context_kept")
        step = Step(**values)
        step.context, step.ids = before[:kept] + tuple(step.context), tuple(step.ids)
        step.logprobs = None if step.logprobs is None else tuple(step.logprobs)
        step.allowed = None if step.allowed is None else tuple(map(tuple, step.allowed))
        step.media = tuple(media[index] for index in values["media"])
        step.spans = {name: (start, end) for name, (start, end) in step.spans.items()}
        steps.append(step)
        before = step.context + step.ids
    return Trajectory(**{**stored, "task": task, "steps": steps})
