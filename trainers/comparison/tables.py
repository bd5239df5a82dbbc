"""A comparison as tables for a terminal, as Markdown or as CSV, with users' text escaped for each."""

import csv
import io
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trainers.common.console import letter_text
from trainers.common.terminal import one_line
from trainers.comparison.comparing import Comparison, Difference, Row
from trainers.comparison.escaping import csv_cell, markdown, markdown_table

_LEGEND = "In brackets: 95% intervals over episodes and runs. Differences are in points, paired by task."
_CSV_COLUMNS = (
    *("evaluation", "category", "name", "runs", "tasks", "errors", "success", "success_low", "success_high"),
    *("by_run", "training_seconds", "training_replies"),
    *("against", "paired_tasks", "difference", "difference_low", "difference_high", "verdict"),
)


class _Section(NamedTuple):
    title: str
    header: list[str]
    lines: list[list[str]]


def print_tables(comparison: Comparison, console: Console) -> None:
    for section in _sections(comparison, beside=False):
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for heading in section.header:
            table.add_column(Text(heading), overflow="fold")
        for line in section.lines:
            table.add_row(*map(Text, line))
        if section.title:
            console.print(Text(section.title, "bold"))
        console.print(table)
    for note in (_LEGEND, *(f"Warning: {one_line(warning)}" for warning in comparison.warnings)):
        console.print(Text(note), soft_wrap=True)


def to_markdown(comparison: Comparison) -> str:
    paragraphs = []
    for section in _sections(comparison, beside=True):
        paragraphs += [f"**{markdown(section.title.strip())}**"] if section.title else []
        paragraphs.append(markdown_table(section.header, section.lines))
    paragraphs.append(_LEGEND)
    if warnings := [f"- Warning: {markdown(warning)}" for warning in comparison.warnings]:
        paragraphs.append("\n".join(warnings))
    return "\n\n".join(paragraphs) + "\n"


def to_csv(comparison: Comparison) -> str:
    """A line for each row and each row that it is set against. Rates run from 0 to 1."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    returns = any(row.has_own_return for row in comparison.rows)
    guesses = any(row.commonest_letter for row in comparison.rows)
    writer.writerow([*_CSV_COLUMNS, *["mean_return"] * returns, *["letter", "letter_success"] * guesses])
    for row in comparison.rows:
        own = [row.evaluation, row.category, row.name, len(row.by_run), row.tasks, row.errors, *row.success]
        own += [" ".join(f"{share:.4f}" for share in row.by_run), row.seconds, row.replies]
        others = [[pair.against, pair.tasks, *pair.estimate, pair.verdict] for pair in row.differences]
        guess = row.commonest_letter or {}
        last = [*[row.mean_return] * returns, *[guess.get("letter"), guess.get("success_rate")] * guesses]
        writer.writerows(map(csv_cell, [*own, *other, *last]) for other in others or [[None] * 6])
    return text.getvalue()


def _sections(comparison: Comparison, beside: bool) -> Iterator[_Section]:
    """With `beside`, differences from a single baseline are columns of the rates' table."""
    for (evaluation, category), group in groupby(comparison.rows, lambda row: (row.evaluation, row.category)):
        rows, title = list(group), ": ".join(filter(None, (evaluation, category)))
        pairs = [(row, paired) for row in rows for paired in row.differences]
        baselines = {paired.against for _, paired in pairs}
        cells = [_rate_cells(row, returns=any(row.has_own_return for row in rows)) for row in rows]
        if beside and len(baselines) == 1:
            for row, own in zip(rows, cells, strict=True):
                own[f"against {min(baselines)}"] = "".join(map(_points, row.differences))
                own["verdict"] = "".join(paired.verdict for paired in row.differences)
            pairs = []
        yield _section(title, cells)
        if pairs:
            yield _section("", [_pair_cells(*pair) for pair in pairs])


def _section(title: str, cells: list[dict[str, str]]) -> _Section:
    header = [heading for heading in cells[0] if any(line[heading] for line in cells)]
    lines = [[one_line(line[heading]) for heading in header] for line in cells]
    return _Section(one_line(title), list(map(one_line, header)), lines)


def _rate_cells(row: Row, returns: bool) -> dict[str, str]:
    return {
        "name": row.name,
        "runs": str(len(row.by_run)),
        "tasks": str(row.tasks),
        "errors": str(row.errors or ""),
        "success, %": "{:.1f} ({:.1f} to {:.1f})".format(*(100 * share for share in row.success)),
        "commonest letter": letter_text(row.commonest_letter),
        "mean return": f"{row.mean_return:z.3f}" if returns and row.mean_return is not None else "",
        "each run": ", ".join(f"{100 * share:.1f}" for share in row.by_run) if len(row.by_run) > 1 else "",
        "replies": "" if row.replies is None else f"{row.replies:,.0f}",
        "time": "" if row.seconds is None else _duration(row.seconds),
    }


def _pair_cells(row: Row, difference: Difference) -> dict[str, str]:
    return {
        "name": row.name,
        "against": difference.against,
        "tasks": str(difference.tasks),
        "difference": _points(difference),
        "verdict": difference.verdict,
    }


def _points(difference: Difference) -> str:
    return "{:+z.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in difference.estimate))


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
