"""The recording format: JSON Lines, one finished episode a line."""

import codecs
import dataclasses
import json
import math
import os
import re
import warnings
from pathlib import Path
from typing import Any

from agentgym.common.files import read_text, writing_to
from agentgym.common.formats import check_format
from agentgym.errors import InputError

FORMAT_VERSION = 1
_LINE_START = '{"format": '
_OPENING_BYTES = 256
_KINDS = {str: "a string", int: "a whole number", float: "a number", bool: "true or false", list: "a list"}


@dataclasses.dataclass(frozen=True)
class EpisodeStep:
    """One step: the bare command, the text that followed, its reward, and whether it was valid."""

    action: str
    text: str
    reward: float
    valid: bool


@dataclasses.dataclass(frozen=True)
class Episode:
    """A finished episode. `task_id`, `seed` and the actions replay it; `text` is its first observation."""

    env: str
    task_id: str
    seed: int
    category: str
    success: bool
    text: str
    steps: tuple[EpisodeStep, ...]


def check_appendable(path: Path) -> None:
    """Raise `InputError` if the file holds anything but JSON Lines in UTF-8, which appending would spoil."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        opening = file.read(_OPENING_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    if opening and not re.match(rb'\{ *("|\r?$|\r?\n\{)', opening):
        raise InputError(f"{path} is not a recording in UTF-8, so nothing is added to it. Name another file.")


def append_episode(path: Path, episode: Episode) -> None:
    """Add a line to the file, which other processes may be adding to as well."""
    line = json.dumps({"format": FORMAT_VERSION, **dataclasses.asdict(episode)}).encode() + b"\n"
    with writing_to(path), path.open("ab+", buffering=0) as file:
        if file.seek(0, os.SEEK_END):
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                line = b"\n" + line  # Close off what a killed writer left.
        # One write in append mode, so that the lines of several writers never interleave.
        written = file.write(line)
    if written != len(line):
        raise InputError(f"Cannot write a whole episode to {path}. Is the disk full?")


def read_episodes(path: str | os.PathLike[str]) -> list[Episode]:
    """The episodes of a recording, in order. A line cut short by a kill is skipped with a warning."""
    path = Path(path).expanduser()
    episodes = []
    # Not splitlines(), which also breaks at characters that JSON allows inside a string.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        line = line.strip().removeprefix("\ufeff")
        if not line:
            continue
        try:
            episodes.append(_episode_from(json.loads(line)))
        except json.JSONDecodeError as error:
            if not _is_torn(line, error):
                cause = f"Not valid JSON ({error.msg}, column {error.colno}). Each line holds one episode."
                raise InputError(f"{path}, line {number}: {cause}") from error
            warnings.warn(f"{path}, line {number}: Skipped an episode that was cut short.", stacklevel=2)
        except (ValueError, OverflowError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: {error}") from error
    return episodes


def _is_torn(line: str, error: json.JSONDecodeError) -> bool:
    """Whether `line` is the start of a line that `append_episode` writes, and not a damaged one."""
    if not (line.startswith(_LINE_START) or _LINE_START.startswith(line)):
        return False
    if error.msg.startswith("Unterminated string"):
        return True
    # A cut inside a literal, a number or an escape is reported at its start.
    rest = line[error.pos :]
    return len(rest) <= len("\\u0000") and not rest.endswith(("}", "]", ","))


def _episode_from(row: object) -> Episode:
    check_format("the episode", _field(row, "format", int), FORMAT_VERSION)
    steps = []
    for number, step in enumerate(_field(row, "steps", list), start=1):
        try:
            steps.append(EpisodeStep(**_plain_fields(step, EpisodeStep)))
        except ValueError as error:
            raise ValueError(f"Step {number}: {error}") from error
    episode = Episode(**_plain_fields(row, Episode), steps=tuple(steps))
    if episode.seed < 0:
        raise ValueError(f"'seed' must be 0 or more, not {episode.seed}.")
    return episode


def _plain_fields(row: object, record: type) -> dict[str, Any]:
    """The row's checked values for those fields of the dataclass `record` that are text, numbers or bools."""
    return {name: _field(row, name, kind) for name, kind in record.__annotations__.items() if kind in _KINDS}


def _field(row: object, name: str, kind: type) -> Any:
    if not isinstance(row, dict):
        raise ValueError(f"Expected a JSON object, not {json.dumps(row)[:40]}.")
    if name not in row:
        raise ValueError(f"{name!r} is missing.")
    value = row[name]
    if kind is float and type(value) is int:
        value = float(value)
    if type(value) is not kind or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{name!r} must be {_KINDS[kind]}, not {json.dumps(value)[:40]}.")
    return value
