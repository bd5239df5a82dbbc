"""Evaluation files as the page shows them: their scores, and a sample of their failures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from agentgym.errors import InputError
from trainers.common.stored_files import DamagedFile, Shape, read_json, shape_fault
from trainers.comparison.columns import in_order
from trainers.comparison.sources import gather
from trainers.comparison.wide import Column, wide_table
from trainers.report.choosing import in_turn
from trainers.report.page import as_json
from trainers.storage.evaluation_files import EVALUATION_FORMAT, Episode, read_evaluation, shortened
from trainers.storage.results import Result
from trainers.storage.run_folder import RunFolder
from trainers.storage.sweep_folder import SweepFolder

_LONGEST_TEXT = 20_000


class _Failure(Shape):
    """Older files lack some of these."""

    seed: int | None = None
    total_reward: float | None = Field(None, alias="return")
    error: str | None = None
    ending: str | None = None
    task: str = ""
    replies: list[str] = Field(default_factory=list)
    observations: list[str] | None = None
    invalid: list[int] | None = None
    invalid_steps: int = 0
    reasoning: list[str] | None = None
    failures: list[str] | None = None


def is_evaluation(file: Path) -> bool:
    """An audit's file has only a count of its episodes."""
    stored = read_json(file, None, EVALUATION_FORMAT)
    return isinstance(stored, dict) and isinstance(stored.get("episodes"), list)


def evaluations_under(folder: Path, notes: list[str], depth: int = 1) -> Iterator[Path]:
    """The evaluation files in a folder and in those inside it, but for those of runs and sweeps."""
    run = RunFolder(folder)
    markers = run.config, run.metrics, SweepFolder(folder).index, folder / "config.json"
    if any(marker.is_file() for marker in markers):
        return
    for file in sorted(folder.glob("[!.]*.json")):
        try:
            if is_evaluation(file):
                yield file
        except InputError as error:
            notes.append(f"{file} is left out. {error}")
    notes += [f"{file} is unfinished, and is left out." for file in sorted(folder.glob("*.json.progress"))]
    for child in sorted(folder.glob("[!.]*/")) if depth else ():
        yield from evaluations_under(child, notes, depth - 1)


def described(files: Sequence[Path], most: int, task: str, room: float) -> dict[str, Any]:
    """The scores, and up to `most` failures whose task ids contain `task`, in `room` characters."""
    tables, warnings = gather(files, apart=True)
    table = wide_table(tables, warnings)
    labelled = [
        (" on ".join(filter(None, (name, evaluation if len(tables) > 1 else ""))), result)
        for evaluation in in_order(tables)
        for name, results in tables[evaluation].items()
        for result in results
    ]
    summaries, candidates = [], []
    for index, (name, result) in enumerate(labelled):
        failures = _failures(result.path)
        summaries.append(_summary(name, result, failures))
        kinds: dict[tuple[str, str], list[Episode]] = {}
        for failure in failures:
            if task in failure["task_id"]:
                kinds.setdefault((failure["category"], failure["ending"]), []).append(
                    {**failure, "file": index}
                )
        candidates.append(list(in_turn(kinds.values()))[:most])

    groups: dict[str, list[Column]] = {}
    for column in table.columns:
        groups.setdefault(column.group, []).append(column)
    held = []
    for failure in list(in_turn(candidates))[:most]:
        if (size := len(as_json(failure))) <= room:
            room -= size
            held.append(failure)
    return {
        "names": table.names,
        "groups": [
            {"name": group, "columns": [_column(column, table.names) for column in columns]}
            for group, columns in groups.items()
        ],
        "legend": table.legend,
        "warnings": table.warnings,
        "files": summaries,
        "categories": list(
            in_order({kind["category"] for own in summaries for kind in own["kinds"]}).items()
        ),
        "failures": sorted(held, key=lambda failure: (failure["file"], failure["episode"])),
    }


def _column(column: Column, names: list[str]) -> dict[str, Any]:
    cells = [column.cells[name]._asdict() if name in column.cells else None for name in names]
    return {"heading": column.heading, "is_rate": column.is_rate, "cells": cells}


def _summary(name: str, result: Result, failures: list[Episode]) -> dict[str, Any]:
    recorded, outcomes = result.recorded, [won for tries in result.outcomes.values() for won in tries]
    kinds = Counter((failure["category"], failure["ending"]) for failure in failures)
    suite, metrics = recorded.get("suite"), recorded.get("metrics")
    numbers = metrics.items() if isinstance(metrics, dict) else ()
    departures = suite.get("departures") if isinstance(suite, dict) else None
    return {
        "name": name,
        "path": result.path,
        "env": " ".join(map(str, filter(None, (recorded.get("env"), result.split)))),
        "agent": str(recorded.get("model") or recorded.get("agent") or ""),
        "won": sum(outcomes),
        "lost": len(outcomes) - sum(outcomes),
        "errors": result.errors,
        "departures": list(map(str, departures)) if isinstance(departures, list) else [],
        "numbers": [(key, value) for key, value in numbers if isinstance(value, int | float)],
        "kinds": [{"category": kind[0], "ending": kind[1], "count": count} for kind, count in kinds.items()],
    }


def _failures(path: Path) -> list[Episode]:
    """The episodes that were lost or that ended in an error."""
    failures = []
    for number, episode in enumerate(read_evaluation(path)["episodes"], 1):
        if episode["success"]:
            continue
        if fault := shape_fault(episode, _Failure):
            raise DamagedFile(f"{path} is damaged: episode {number}: {fault}.")
        row, is_error = _Failure.model_validate(episode), episode["success"] is None
        failures.append(
            {
                **row.model_dump(by_alias=True),
                "episode": number,
                "task_id": str(episode["task_id"]),
                "category": str(episode.get("category") or ""),
                "ending": "error" if is_error else row.ending or "terminated",
                "replies": [shortened(reply, _LONGEST_TEXT) for reply in row.replies],
                "reasoning": [shortened(text, _LONGEST_TEXT) for text in row.reasoning or ()],
            }
        )
    return failures
