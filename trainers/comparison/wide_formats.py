"""The wide table for a terminal, or as Markdown, LaTeX or CSV."""

import csv
import io
from itertools import groupby

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.segment import Segments
from rich.table import Table
from rich.text import Text

from trainers.common.terminal import one_line
from trainers.comparison.escaping import csv_cell, latex, markdown, markdown_table
from trainers.comparison.wide import NAME, Column, WideTable

MISSING = "\u2013"

_CSV_SUFFIXES = ("", " low", " high", " tasks")  # for the fields of a cell
_LATEX_SIGNS = str.maketrans({"-": "$-$", MISSING: "--", "*": r"\rlap{$^*$}"})
_GAP = 3


def print_table(table: WideTable, console: Console, intervals: bool) -> None:
    """Columns that do not fit a terminal go on below, as a folded number could be misread."""
    names = [NAME, *map(one_line, table.names)]
    grouped = any(column.group for column in table.columns)
    parts: list[list[list[str]]] = []
    room = 0.0
    for group, members in groupby(table.columns, lambda column: column.group):
        for index, column in enumerate(members):
            above = f"{one_line(group) * (index == 0)}\n" * grouped
            texts = [above + one_line(column.heading), *_texts(table, column, intervals)]
            if (width := _width(texts)) > room or not parts:
                parts.append([names])
                room = (console.width if console.is_terminal else float("inf")) - _width(names)
                texts[0] = f"{one_line(group)}\n" * grouped + one_line(column.heading)
            parts[-1].append(texts)
            room -= max(width, _width(texts))
    for part in parts:
        grid, width = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False), sum(map(_width, part))
        for texts in part:
            grid.add_column(Text(texts[0]), justify="left" if texts is names else "right")
        for line in list(zip(*part, strict=True))[1:]:
            grid.add_row(*map(Text, line))
        console.print(Segments(console.render(grid, console.options.update_width(width))), crop=False)
        console.print()
    for note in (_legend(table, intervals), *(f"Warning: {one_line(text)}" for text in table.warnings)):
        console.print(Text(note), soft_wrap=True)


def to_markdown(table: WideTable, intervals: bool) -> str:
    header = [NAME, *(column.title for column in table.columns)]
    warnings = "\n".join(f"- Warning: {markdown(warning)}" for warning in table.warnings)
    paragraphs = markdown_table(header, _lines(table, intervals)), _legend(table, intervals), warnings
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def to_latex(table: WideTable, intervals: bool) -> str:
    """A `tabular` for booktabs, under comments that hold the legend and the warnings."""
    notes = [r"Needs \usepackage{booktabs}.", _legend(table, intervals)]
    notes += [f"Warning: {warning}" for warning in table.warnings]
    lines = [f"% {' '.join(one_line(note).split())}" for note in notes]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(table.columns)}}}", r"\toprule"]
    if any(column.group for column in table.columns):
        spans, rules, first = [""], [], 2
        for group, members in groupby(table.columns, lambda column: column.group):
            count = len(list(members))
            spans.append(rf"\multicolumn{{{count}}}{{c}}{{{latex(group)}}}")
            rules += [rf"\cmidrule(lr){{{first}-{first + count - 1}}}"] if group else []
            first += count
        lines += [_latex_row(spans), " ".join(rules)]
    lines += [_latex_row(["Method", *(latex(column.heading) for column in table.columns)]), r"\midrule"]
    for name, *texts in _lines(table, intervals):
        numbers = [text.translate(_LATEX_SIGNS) for text in texts]
        lines.append(_latex_row([latex(name), *numbers]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def to_csv(table: WideTable, intervals: bool) -> str:
    """Rates run from 0 to 1, and a missing one is empty. With `intervals`, each has three more fields."""
    fields = [
        (column, index)
        for column in table.columns
        for index in range(len(_CSV_SUFFIXES) if intervals and column.is_rate else 1)
    ]
    rows: list[list[object]] = [[NAME, *(column.title + _CSV_SUFFIXES[index] for column, index in fields)]]
    for name in table.names:
        rows.append([name, *(own.cells[name][at] if name in own.cells else None for own, at in fields)])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(csv_cell, row) for row in rows)
    return text.getvalue()


def _lines(table: WideTable, intervals: bool) -> list[list[str]]:
    columns = [_texts(table, column, intervals) for column in table.columns]
    return list(map(list, zip(table.names, *columns, strict=True)))


def _texts(table: WideTable, column: Column, intervals: bool) -> list[str]:
    def text(name: str) -> str:
        if not (cell := column.cells.get(name)):
            return MISSING
        star = "*" * cell.partial
        if cell.low is None or cell.high is None:
            return f"{cell.value:z.3f}{star}"
        interval = f" ({100 * cell.low:z.1f} to {100 * cell.high:.1f})" if intervals else ""
        return f"{100 * cell.value:.1f}{star}{interval}"

    return list(map(text, table.names))


def _legend(table: WideTable, intervals: bool) -> str:
    missing = any(len(column.cells) < len(table.names) for column in table.columns)
    opening = "Success in percent, with 95% intervals." if intervals else "Success in percent."
    return f"{opening} {table.legend}" + " A dash marks a missing score." * missing


def _width(texts: list[str]) -> int:
    return _GAP + max(cell_len(line) for text in texts for line in text.split("\n"))


def _latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
