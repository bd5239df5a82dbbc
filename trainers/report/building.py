"""From run folders to a report."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import agentgym
from agentgym.common.files import write_atomic
from agentgym.errors import InputError, require
from trainers.audit.files import read_summary
from trainers.report import curves, evaluations, page, scores
from trainers.report.choosing import choose, in_turn
from trainers.report.finding_runs import by_method, find_runs, has_runs
from trainers.report.summaries import GroupSummary, success_by_category, success_by_length, summarise_update
from trainers.storage.stored_runs import StoredRun

OnProgress = Callable[[str, int, int], None]  # takes the activity, the amount done and the total

REPORT_FORMAT = 1
GROUPS, FAILURES, MEGABYTES = 40, 1000, 50


def write_report(
    *folders: str | os.PathLike[str],
    out: str | os.PathLike[str],
    groups: int = GROUPS,
    updates: Sequence[int] = (),
    task: str = "",
    model: str = "auto",
    megabytes: float = MEGABYTES,
    title: str = "",
    on_progress: OnProgress = lambda activity, done, total: None,
    failures: int = FAILURES,
) -> list[str]:
    """Write one self-contained HTML page on runs and evaluations: curves, scores, credit and failures.

    Args:
        *folders: Run folders, evaluation files, or folders that hold either. Or an audit's file.
        out: The HTML file to write.
        groups: The most groups that the page's trajectory browser holds.
        updates: Browse only the groups of these updates.
        task: Browse only the tasks whose ids contain this.
        model: What scores tokens for OPPO's and StepOPSD's credit: a model's name or folder; "nearest", the
            run's starting or final model; "auto", the same unless it is too large for a CPU; or "none".
        megabytes: The most space that the groups and failures may take.
        title: The page's title. By default, the folder's name.
        on_progress: Called with an activity's name, the amount of it that is done, and the total.
        failures: The most failed episodes of evaluation files that the page holds.

    Returns:
        Notes on what the page holds and what it leaves out.
    """
    if groups < 0 or not megabytes > 0:
        raise InputError("--groups must be 0 or more, and --megabytes above 0.")
    if failures < 0:
        raise InputError("--failures must be 0 or more.")
    notes: list[str] = []
    others, files, audits = _sorted_out([Path(folder).expanduser() for folder in folders], notes)
    methods = by_method(find_runs(others)) if others or not (files or audits) else {}
    runs = [run for members in methods.values() for run in members]
    width = curves.updates_per_point(runs)
    described = [_method(name, members, width) for name, members in methods.items()]
    summaries = _read_summaries(runs, notes, on_progress)
    by_run = {run: [outcome for group in summaries[run] for outcome in group.outcomes] for run in runs}
    outcomes = [[by_run[run] for run in members] for members in methods.values()]
    for method, own in zip(described, outcomes, strict=True):
        method["training_success"] = success_by_category(own)

    must_match = bool(updates) or not files  # the task may be an evaluation's
    # Every method has its turn before any method's second seed.
    chosen = choose([summaries[run] for run in in_turn(methods.values())], groups, updates, task, must_match)
    listing, contents = _browser(chosen, model, megabytes, notes, on_progress)
    stored = [summary for own in summaries.values() for summary in own]
    coverage = _coverage(stored, listing)
    room = megabytes * 1e6 - sum(map(len, contents))
    evaluated = evaluations.described(files, failures, task, room) if files else None
    if evaluated:
        failed = sum(file["lost"] + file["errors"] for file in evaluated["files"])
        if (held := len(evaluated["failures"])) < failed:
            notes.append(
                f"The page holds {held:,} of {failed:,} failed episodes, spread over files, categories and "
                "endings. The scores count them all. --failures, --task and --megabytes choose others."
            )
    if width > 1:
        notes.append(f"Each point of a training curve is the mean of {width} updates.")
    overview = {
        "format": REPORT_FORMAT,
        "version": agentgym.__version__,
        "methods": described,
        "comparison": scores.differences(others, methods, files),
        "evaluations": evaluated,
        "updates_per_point": width,
        "lengths": list(success_by_length(outcomes).items()),
        "episodes": sum(summary.episodes for summary in stored),
        "groups": listing,
        "coverage": coverage,
        "audits": audits,
        "notes": notes,
    }
    write_atomic(Path(out).expanduser(), page.render(title or _title(runs, files), overview, contents))
    return [coverage, *notes] if runs else notes


def _sorted_out(paths: list[Path], notes: list[str]) -> tuple[list[Path], list[Path], list[dict[str, Any]]]:
    """The folders to look for runs in, the evaluation files, each once, and the audits."""
    folders, files, audits = [], [], []
    for path in paths:
        if not path.is_file():
            files += (inside := list(evaluations.evaluations_under(path, notes)))
            folders += [path] if not inside or has_runs(path) else []
        elif evaluations.is_evaluation(path):
            files.append(path)
        else:
            audits.append(read_summary(path))
    return folders, list({file.resolve(): file for file in files}.values()), audits


def _title(runs: list[StoredRun], files: list[Path]) -> str:
    if files and not runs:
        return Path(os.path.commonpath([file.resolve() for file in files])).name.removesuffix(".json")
    if len(runs) < 2:
        return runs[0].name if runs else "Audit"
    return Path(os.path.commonpath([run.folder.path for run in runs])).name or "Runs"


def _method(name: str, runs: list[StoredRun], width: int) -> dict[str, Any]:
    by_update = list(map(scores.evaluations_of, runs))
    results = list(map(scores.milestones, runs, by_update))
    described = [
        {
            "name": run.name,
            "seed": run.seed,
            "training": curves.training_curves(run, width),
            "evaluation": curves.evaluation_curve(run, during),
        }
        for run, during in zip(runs, by_update, strict=True)
    ]
    moments = dict.fromkeys(moment for named in results for moment in named)
    return {
        "name": name,
        "env": runs[0].env,
        "model": runs[0].stages[0].settings["model"],
        "planned_updates": runs[0].planned_updates,
        "stages": [{"name": stage.name, "start": stage.earlier_updates} for stage in runs[0].stages[1:]],
        "imitates": any(stage.imitates for stage in runs[0].stages),
        "settings": runs[0].recipe,
        "held_out": scores.held_out_curve(by_update),
        "runs": described,
        "scores": [(at, scores.pooled([named[at] for named in results if at in named])) for at in moments],
    }


def _read_summaries(
    runs: list[StoredRun], notes: list[str], on_progress: OnProgress
) -> dict[StoredRun, list[GroupSummary]]:
    files = [(run, update) for run in runs for update in run.stored_updates()]
    summaries: dict[StoredRun, list[GroupSummary]] = {run: [] for run in runs}
    for done, (run, update) in enumerate(files):
        on_progress("reading updates", done, len(files))
        try:
            summaries[run] += summarise_update(run, update)
        except InputError as error:
            notes.append(f"Update {update.number} of {run.name} is left out. {error}")
    if len(files) < (logged := sum(len(run.metrics) for run in runs)):
        notes.append(f"Rollouts were stored for {len(files):,} of {logged:,} updates.")
    return summaries


def _browser(
    chosen: list[GroupSummary], model: str, megabytes: float, notes: list[str], on_progress: OnProgress
) -> tuple[list[dict[str, Any]], list[str]]:
    """The trajectory browser's data: a line in its list for each group that fits, and the group as JSON."""
    if not chosen:
        return [], []
    require("torch", "train"), require("transformers", "train")
    from trainers.report.groups import shown_groups

    made: dict[GroupSummary, tuple[dict[str, Any], str]] = {}
    missing: dict[str, dict[str, None]] = {}
    shrunk = False
    on_progress("giving credit", 0, len(chosen))
    for summary, group in shown_groups(chosen, model):
        made[summary] = _listed(summary, group), page.as_json(group)
        shrunk |= any(max(medium["size"]) > page.LONGEST_SIDE for medium in group["media"])
        for method in group["methods"]:
            missing.setdefault(method["missing"], {})[method["name"]] = None
        on_progress("giving credit", len(made), len(chosen))

    room = megabytes * 1e6
    for summary in chosen:
        if (size := len(made[summary][1])) <= room:
            room -= size
        else:
            del made[summary]
    if len(made) < len(chosen):
        notes.append(
            f"{len(chosen) - len(made)} more groups did not fit in {megabytes:g} MB. Raise --megabytes."
        )
    if shrunk:
        notes.append(f"Frames are shrunk to {page.LONGEST_SIDE} pixels on their longest side.")
    notes += [
        f"Some groups have no credit from {', '.join(names)}. {why}" for why, names in missing.items() if why
    ]
    return [line for line, _ in made.values()], [text for _, text in made.values()]


def _listed(summary: GroupSummary, group: dict[str, Any]) -> dict[str, Any]:
    return {
        "run": summary.run.name,
        "run_id": summary.run.fingerprint,
        "stage": summary.update.stage.name,
        "update": summary.update.number,
        "line": summary.line,
        "task_id": summary.task_id,
        "demonstrations": summary.update.stage.imitates,
        "category": group["category"],
        "instruction": group["instruction"][:200],
        "outcomes": [None if rollout["error"] else rollout["success"] for rollout in group["rollouts"]],
    }


def _coverage(stored: list[GroupSummary], listing: list[dict[str, Any]]) -> str:
    if not stored:
        return "No rollouts are stored, so there are none to browse. save.trajectories_every stores them."
    episodes = sum(summary.episodes for summary in stored)
    shown = sum(len(line["outcomes"]) for line in listing)
    if len(listing) == len(stored):
        return f"The browser holds all {len(stored):,} stored groups ({episodes:,} episodes)."
    return (
        f"The browser holds {len(listing):,} of {len(stored):,} stored groups ({shown:,} of {episodes:,} "
        "episodes), spread over runs and updates, with mixed outcomes first. The charts count them all. "
        "--groups, --updates and --task choose others."
    )
