"""An evaluation file as `compare` and the report use it: outcomes by task, and the run that it scored."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from trainers.storage.evaluation_files import Episode, outcomes_by_task, read_evaluation
from trainers.storage.stored_runs import StoredRun


@dataclass(frozen=True)
class Result:
    path: Path
    outcomes: dict[str, list[bool]]  # by task, of its episodes that have a score
    categories: dict[str, str]  # by task
    failed: list[tuple[str, str]]  # the task and category of each episode that ended in an error
    recorded: dict[str, Any] = field(repr=False)  # all that the file holds but its episodes
    training: StoredRun | None = None
    returns: dict[str, list[float]] = field(default_factory=dict)  # as `outcomes`; empty for an older file
    right_letters: dict[str, list[str]] = field(default_factory=dict)  # of its multiple-choice tasks

    @property
    def errors(self) -> int:
        return len(self.failed)

    @property
    def split(self) -> str | None:
        arguments = self.recorded.get("env_args")
        return arguments.get("split") if isinstance(arguments, dict) else None


def read_result(path: Path, training: StoredRun | None = None) -> Result:
    stored = read_evaluation(path)
    episodes = stored.pop("episodes")
    scored = [episode for episode in episodes if episode["success"] is not None]
    if not scored:
        raise InputError(f"{path} has no episode with a score.")
    categories = dict(map(_task_and_category, scored))
    returns: dict[str, list[float]] = {}
    if all(type(row.get("return")) in (int, float) and math.isfinite(row["return"]) for row in scored):
        for episode in scored:
            returns.setdefault(str(episode["task_id"]), []).append(episode["return"])
    failed = [_task_and_category(episode) for episode in episodes if episode["success"] is None]
    letters = {
        str(episode["task_id"]): list(map(str, episode["right_letters"]))
        for episode in scored
        if isinstance(episode.get("right_letters"), list)
    }
    return Result(path, outcomes_by_task(scored), categories, failed, stored, training, returns, letters)


def _task_and_category(episode: Episode) -> tuple[str, str]:
    return str(episode["task_id"]), str(episode.get("category") or "")
