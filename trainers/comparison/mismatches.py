"""The differences of data and settings that make a comparison unfair."""

import json
from functools import partial

from trainers.comparison.sources import ResultsByName
from trainers.config.eval_config import with_later_fields
from trainers.config.settings import dotted
from trainers.storage.recipes import Settings
from trainers.storage.results import Result

_DATA = ("env", "env_args", "data_hash", "retrieval")
_PROTOCOL = ("max_steps", "limit", "repeats", "seed", "chat", "sampling", "prompt", "vision", "dtype")
_BUDGET = ("model", "env", "updates", "rollout.tasks", "rollout.group_size", "rollout.max_steps")
_LONGEST_VALUE = 40


def mismatches(rows: ResultsByName) -> list[str]:
    """A warning for each setting that is not the same in all of the results."""
    warnings = []
    for opening, settings_of in (
        ("The grading differs, so the same replies may score differently", _grading),
        ("The data differ", _data),
        ("The settings differ", partial(_picked, keys=(*_PROTOCOL, "request_changes", "versions"))),
        ("The training differs", _budget),
    ):
        found = [(name, result, settings_of(result)) for name, results in rows.items() for result in results]
        for key in dict.fromkeys(key for *_, settings in found for key in settings):
            by_value: dict[str, list[tuple[str, Result]]] = {}
            for name, result, settings in found:
                # An argument left out has its default. Any other key is missing where it does not apply.
                is_argument = key.startswith("env_args.") and not key.endswith(".data")
                if key in settings or (is_argument and settings):
                    value = json.dumps(settings[key], ensure_ascii=False) if key in settings else "unset"
                    by_value.setdefault(value, []).append((name, result))
            if len(by_value) > 1:
                parts = (f"{_short(value)} in {_who(sharing, rows)}" for value, sharing in by_value.items())
                warnings.append(f"{opening}: {key} is {'; '.join(parts)}.")
    return warnings


def _grading(result: Result) -> Settings:
    return {"its version": with_later_fields(result.recorded)["grading"]}


def _data(result: Result) -> Settings:
    settings = _picked(result, _DATA)
    if settings.get("data_hash"):  # the same data may lie anywhere
        settings.pop("env_args.data", None)
    return settings


def _budget(result: Result) -> Settings:
    if not result.training:
        return {}
    settings = dict(dotted(result.training.stages[-1].settings), updates=result.training.planned_updates)
    return {key: value for key, value in settings.items() if key in _BUDGET or key.startswith("env_args.")}


def _picked(result: Result, keys: tuple[str, ...]) -> Settings:
    recorded = with_later_fields(result.recorded)
    return dict(dotted({key: recorded[key] for key in keys if key in recorded}))


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else f"{value[:18]}...{value[-18:]}"


def _who(sharing: list[tuple[str, Result]], rows: ResultsByName) -> str:
    """Name these results: by their row if they are all of it, and else by their paths."""
    names = [name for name, _ in sharing]
    labels = (name if names.count(name) == len(rows[name]) else str(result.path) for name, result in sharing)
    return ", ".join(dict.fromkeys(labels))
