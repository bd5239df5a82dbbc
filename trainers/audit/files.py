"""An audit's file, and its figures as the rows of a table. Imports no torch."""

import json
from pathlib import Path
from typing import Any

from agentgym.common.formats import check_format
from agentgym.errors import explaining
from trainers.common.stored_files import stored_text

AUDIT_FORMAT = 1
COLUMNS = ("all steps", "shuffled", "within episodes")

Cell = list[float] | None  # a correlation and the ends of its interval


def rows(result: dict[str, Any]) -> list[tuple[str, list[Cell]]]:
    """Each method, each control with another task's blocks, and the ceiling, by `COLUMNS`."""
    ceiling = {"correlation": result["ceiling"], "ci95": result["ceiling_ci95"]}
    table = []
    for name, method in result["methods"].items():
        for label, figures in ((name, method), (f"{name}, shuffled blocks", method.get("shuffled_blocks"))):
            if figures:
                columns = figures, figures["shuffled"], figures["within_episodes"]
                table.append((label, list(map(_cell, columns))))
    return [*table, ("ceiling", [_cell(ceiling), None, _cell(result["ceiling_within_episodes"])])]


def read_summary(path: Path) -> dict[str, Any]:
    """What a report shows of the audit in this file."""

    def fault(error: Exception) -> str:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        return f"{path} is a file, not a run's folder, and is no audit's result: {cause}"

    text = stored_text(path)
    with explaining(fault, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        result = json.loads(text)
        table = rows(result)
        check_format(path, result["format"], AUDIT_FORMAT)
        return {
            **{name: str(result[name]) for name in ("env", "model")},
            "episodes": int(result["episodes"]),
            "steps": len(result["steps"]),
            "branches": int(result["settings"]["branches"]),
            "skipped": list(result["skipped"].items()),
            "columns": COLUMNS,
            "rows": table,
        }


def _cell(estimate: dict[str, Any]) -> Cell:
    if estimate["correlation"] is None:
        return None
    low, high = estimate["ci95"]
    return [float(estimate["correlation"]), float(low), float(high)]
