"""`agentgym compare`."""

import argparse
import sys
from functools import partial
from pathlib import Path

from rich.console import Console

from agentgym.common.files import write_atomic
from agentgym.errors import InputError
from trainers.common.out_files import check_writable
from trainers.common.terminal import visible
from trainers.comparison import tables, wide_formats
from trainers.comparison.comparing import compare
from trainers.comparison.sources import gather
from trainers.comparison.wide import wide_table

_WRITERS = {"markdown": tables.to_markdown, "csv": tables.to_csv}
_WIDE_WRITERS = {
    "markdown": wide_formats.to_markdown,
    "csv": wide_formats.to_csv,
    "latex": wide_formats.to_latex,
}
_SUFFIXES = {".md": "markdown", ".markdown": "markdown", ".csv": "csv", ".tex": "latex"}


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "agentgym compare", description="Success rates and paired differences, with 95% intervals."
    )
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="[NAME=]PATH",
        help="an evaluation file, or the folder of a run, sweep or suite. Sources with one NAME are pooled",
    )
    parser.add_argument("--baseline", metavar="NAME", help="the row to compare with (default: the first)")
    parser.add_argument("--all-pairs", action="store_true", help="compare every row with every other")
    parser.add_argument("--by-category", action="store_true", help="add a table for each type of task")
    parser.add_argument(
        "--wide", action="store_true", help="one table, with a column for each category or benchmark"
    )
    parser.add_argument("--intervals", action="store_true", help="show 95%% intervals in the wide table too")
    parser.add_argument(
        "--format",
        choices=list(_WIDE_WRITERS),
        help="print this in place of the terminal's tables. latex is always wide",
    )
    parser.add_argument("--out", metavar="FILE", help="write to FILE.md, FILE.csv or FILE.tex")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    given = parser.parse_intermixed_args(argv)
    out = Path(given.out).expanduser() if given.out else None
    layout = given.format or (out and _SUFFIXES.get(out.suffix.lower()))
    if out:
        check_writable(out, given.overwrite)
        if not layout:
            raise InputError(f"Name the file .md, .csv or .tex, or give --format: {out} could be any.")

    wide = given.wide or layout == "latex"
    if wide and given.all_pairs:
        raise InputError("The wide table has no differences, so it cannot go with --all-pairs.")

    if wide:
        table = wide_table(*gather(given.sources, apart=True), given.baseline, given.by_category)
        text = _WIDE_WRITERS[layout](table, given.intervals) if layout else ""
        warnings, show = table.warnings, partial(wide_formats.print_table, table, intervals=given.intervals)
    else:
        comparison = compare(
            *given.sources, baseline=given.baseline, all_pairs=given.all_pairs, by_category=given.by_category
        )
        text = _WRITERS[layout](comparison) if layout else ""
        warnings, show = comparison.warnings, partial(tables.print_tables, comparison)
    if layout and not out:
        print(text, end="")
        for warning in warnings if layout != "markdown" else ():
            print(f"Warning: {visible(warning)}", file=sys.stderr)
        return
    if out:
        write_atomic(out, text)
    show(Console())
    if out:
        print(f"Written to {visible(str(out))}")
