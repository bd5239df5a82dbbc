"""Writing and reading the JSON file that holds an evaluation."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from agentgym.common.files import write_atomic
from trainers.common.stored_files import DamagedFile, Shape, read_json, shape_fault

EVALUATION_FORMAT = 1

Episode = dict[str, Any]  # an entry of the file's `episodes`


def write_evaluation(result: dict[str, Any], path: Path) -> None:
    write_atomic(path, json.dumps(result, indent=1, default=str) + "\n")


def read_evaluation(path: Path, shape: type[Shape] | None = None, advice: str = "") -> dict[str, Any]:
    """The file's contents. Every episode has a task and an outcome, and `shape` may ask for more.

    `advice` ends the message if the file is damaged.
    """
    stored = read_json(path, None, EVALUATION_FORMAT, advice)  # `_episodes_fault` is more exact than a shape
    fault = _episodes_fault(stored) or (shape and shape_fault(stored, shape))
    if fault:
        advice = advice or "`agentgym eval` writes one."
        raise DamagedFile(f"{path} is not an evaluation file, or is damaged: {fault}. {advice}")
    return stored


def outcomes_by_task(episodes: Iterable[Episode]) -> dict[str, list[bool]]:
    """Whether each episode succeeded, by task id. Episodes that ended in an error are left out."""
    outcomes: dict[str, list[bool]] = {}
    for episode in episodes:
        if episode["success"] is not None:
            outcomes.setdefault(str(episode["task_id"]), []).append(episode["success"])
    return outcomes


def shortened(text: str, longest: int) -> str:
    """`text`, or its start and end with a count of what lies between."""
    half, extra = longest // 2, len(text) - longest
    return f"{text[:half]} [{extra:,} characters are left out] {text[-half:]}" if extra > 50 else text


def _episodes_fault(stored: Any) -> str:
    if not (isinstance(stored, dict) and isinstance(stored.get("episodes"), list)):
        return "it lists no episodes"
    for number, episode in enumerate(stored["episodes"], 1):
        if not (isinstance(episode, dict) and type(episode.get("task_id")) in (str, int)):
            return f"episode {number}: it has no task_id"
        if episode.get("success", "") not in (True, False, None):
            return f"episode {number}: success must be true, false, or null for an error"
    return ""
