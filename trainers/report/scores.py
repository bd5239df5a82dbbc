"""Evaluated success and its paired differences, as `agentgym compare` gives them, under the page's names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentgym.errors import InputError
from trainers.comparison.comparing import Comparison, Pool, Row, compare_tables
from trainers.comparison.sources import ResultsByName, gather
from trainers.storage.results import Result, read_result
from trainers.storage.stored_runs import StoredRun

BEFORE, LATEST = "Before training", "Last evaluation"


def evaluations_of(run: StoredRun) -> dict[int, Result]:
    """The evaluations made during training, by update."""
    return {update: read_result(path) for update, path in run.folder.evaluation_files().items()}


def milestones(run: StoredRun, during: dict[int, Result]) -> dict[str, Result]:
    """The evaluations that get a table: the first, the last, and those that a sweep made afterwards."""
    named = {BEFORE: during[0]} if 0 in during else {}
    if last := max(during, default=0):
        named[LATEST] = during[last]
    return named | {name: read_result(path) for name, path in run.folder.final_evaluation_files().items()}


def held_out_curve(seeds: list[dict[int, Result]]) -> list[dict[str, Any]]:
    """Success and its interval at each update, over the seeds that were evaluated there."""
    updates = sorted({update for during in seeds for update in during})
    pools = {update: Pool([during[update] for during in seeds if update in during]) for update in updates}
    return [{"update": update, **_cell(pool)} for update, pool in pools.items() if pool.tasks]


def pooled(results: list[Result]) -> dict[str, Any] | None:
    """The seeds' success, overall and by category. None if no task has a score in all of them."""
    pool = Pool(results)
    if not pool.tasks:
        return None
    return {
        "all": _cell(pool),
        "categories": {category: _cell(pool, category) for category in pool.categories()},
        "env": results[0].recorded.get("env"),
        "split": results[0].split,
        "updates": sorted({result.recorded["update"] for result in results if "update" in result.recorded}),
        "errors": pool.errors,
        "dropped": pool.dropped,
    }


def _cell(pool: Pool, category: str | None = None) -> dict[str, Any]:
    tasks = pool.tasks_in(category)
    return {**pool.success(tasks)._asdict(), "n": len(tasks), "seeds": pool.success_by_run(tasks)}


def differences(
    folders: Sequence[Path], methods: dict[str, list[StoredRun]], files: Sequence[Path] = ()
) -> dict[str, Any]:
    """A comparison for each baseline that the page's reader may choose, and warnings on runs left out."""
    names = {run.folder.path: name for name, runs in methods.items() for run in runs}
    sources, unevaluated = _sources(folders, [run for runs in methods.values() for run in runs])
    if not (sources or files):
        return {"baselines": [], "warnings": []}
    warnings = [f"{run.name} has no evaluation, so it is not compared." for run in unevaluated]
    try:
        found, on_reading = gather(sources) if sources else ({}, [])
        if files:
            read = {
                result.path.resolve() for rows in found.values() for own in rows.values() for result in own
            }
            others = [file for file in files if file.resolve() not in read]
            found, on_reading = gather([*sources, *others], apart=True)
        tables = {evaluation: _renamed(rows, names) for evaluation, rows in found.items()}
        baselines = dict.fromkeys(name for rows in tables.values() for name in rows)
        compared = [_described(name, compare_tables(tables, on_reading, name)) for name in baselines]
    except InputError as error:
        return {"baselines": [], "warnings": [*warnings, f"Nothing is compared. {error}"]}
    return {"baselines": compared, "warnings": warnings}


def _sources(folders: Sequence[Path], runs: list[StoredRun]) -> tuple[list[Path], list[StoredRun]]:
    """The paths to compare, and the runs that have no evaluation."""
    given = [folder.resolve() for folder in folders]
    sources, unevaluated = [], []
    for run in runs:
        # A whole sweep also brings its untrained models, and knows which of its runs are missing.
        if run.sweep and any(map(run.sweep.is_relative_to, given)):
            sources.append(run.sweep)
        elif run.folder.final_evaluation_files() or run.folder.evaluation_files():
            sources.append(run.folder.path)
        else:
            unevaluated.append(run)
    return list(dict.fromkeys(sources)), unevaluated


def _renamed(rows: ResultsByName, names: dict[Path, str]) -> ResultsByName:
    renamed: ResultsByName = {}
    for name, results in rows.items():
        for result in results:
            if result.training:
                own = names.get(result.path.parent.parent.resolve(), name)
            else:  # a file is no seed of a method, even if it is named after one
                own = str(result.path) if name in names.values() else name
            renamed.setdefault(own, []).append(result)
    return renamed


def _described(baseline: str, comparison: Comparison) -> dict[str, Any]:
    return {"name": baseline, "rows": list(map(_row, comparison.rows)), "warnings": comparison.warnings}


def _row(row: Row) -> dict[str, Any]:
    return {
        "evaluation": row.evaluation,
        "name": row.name,
        "success": {**row.success._asdict(), "n": row.tasks, "seeds": row.by_run},
        "differences": [
            {**paired.estimate._asdict(), "n": paired.tasks, "verdict": paired.verdict}
            for paired in row.differences
        ],
    }
