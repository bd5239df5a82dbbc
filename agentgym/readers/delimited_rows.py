"""Rows of CSV and TSV files, as spreadsheets, scripts and people write them."""

import csv
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, count, islice
from pathlib import Path

from agentgym.readers import limits, names
from agentgym.readers.cells import (
    LikelyList,
    LikelyThousands,
    Row,
    UnclearNumber,
    WholeFloat,
    field_name,
    row_error,
)

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 50  # lines
_DECLARATION = re.compile(r'"?sep=(.)"?[\s,;]*', re.IGNORECASE)
# A number with a comma or dots, perhaps with a currency, an exponent or a unit: €2,50 or 1,5E+06 or 2,5 cm2.
_NUMBER = re.compile(
    r"[-+\u2212]?(?:[$€£] ?)?(\d[\d. \xa0\u202f]*,\d+|[1-9]\d{0,2}(?:\.\d{3})+)"
    r"(?:[eE][-+]?\d+)?(?:\s*[%‰€$£°]\w?|\s*[^\W\d_][\w/^ ]*)?"
)
_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")
_WHOLE_FLOAT = re.compile(r"-?\d+\.0+")
_ACCOUNTING = re.compile(r"\(\d+(?:\.\d+)?\)|\d[\d,.]*-")
_FORMULA = re.compile(r'="([^"]*)"')  # how a spreadsheet is told to keep 007 as it is
_strict_reader = partial(csv.reader, strict=True, skipinitialspace=True)


def delimited_rows(
    lines: Iterator[str], start: int, path: Path, expected: Collection[str] = ()
) -> Iterator[Row]:
    """The rows under the header. `start` is the first line's number, and `expected` helps find the header."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_SIZE))
    opening = list(islice(lines, _HEADER_WITHIN))
    separators = _SEPARATORS
    if declared := _DECLARATION.fullmatch(opening[0]):
        separators, opening[0] = declared[1], "\n"
    separator, position, header = _find_header(opening, separators, expected)
    columns = _columns(header)
    unnamed = [index for index in range(len(header)) if index not in columns.values()]
    body = chain(opening[position + 1 :], lines)
    for number, cells in _records(body, separator, len(header), start + position + 1, path):
        if cells == header or cells == ["```"] or not any(cell.strip(" \t\xa0\x1a") for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(header) :]):
            cause = f"it has {len(cells)} cells and the header has {len(header)}."
            raise row_error(path, number, f"{cause} Put a cell that holds {separator!r} in double quotes.")
        cells += [""] * (len(header) - len(cells))
        fields = {name: _cell(cells[index], separator) for name, index in columns.items()}
        fields |= {f"column_{index + 1}": cells[index] for index in unnamed if cells[index].strip()}
        yield Row(number, fields)


def _find_header(
    opening: list[str], separators: str, expected: Collection[str]
) -> tuple[str, int, list[str]]:
    """The line with the most known field names. With none, the first one that has several cells."""
    best: tuple[tuple[int, ...], str, int, list[str]] = ((-1,), separators[0], 0, [])
    for position, line in enumerate(opening):
        for separator in separators if len(line) < 2**16 and line.strip() else "":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            found = {field_name(cell) for cell in cells if len(cell) < 100} - {""}
            known = len(found & names.KNOWN) + 2 * len(found.intersection(expected))
            # One known name alone on a line may be a title, if a line below also has one.
            merit = (known, known > 0 and len(found) > 1, len(found) > 1 and not known, -position, len(found))
            if merit > best[0]:
                best = (merit, separator, position, cells)
    return best[1:]


def _columns(header: list[str]) -> dict[str, int]:
    """The position of each named column. A second `answer` is `answer_2`."""
    columns: dict[str, int] = {}
    counts = Counter[str]()
    for index, name in enumerate(map(field_name, header)):
        if name:
            counts[name] += 1
            columns[name if counts[name] == 1 else f"{name}_{counts[name]}"] = index
    return columns


def _cell(cell: str, separator: str) -> str:
    if cell.startswith('="') and (formula := _FORMULA.fullmatch(cell)):
        return formula[1]
    if len(text := cell.strip()) > 40:
        return cell
    if _ACCOUNTING.fullmatch(text):
        return UnclearNumber(cell)
    if _WHOLE_FLOAT.fullmatch(text):
        return WholeFloat(cell)
    if not (found := _NUMBER.fullmatch(text)):
        return cell
    # Spreadsheets that write decimal commas separate cells with semicolons, and group digits with dots.
    if separator == ";":
        return UnclearNumber(cell)
    if "," not in found[1]:
        return cell
    if _THOUSANDS.fullmatch(found[1]):
        return cell if separator == "," else LikelyThousands(cell)
    return LikelyList(cell) if separator == "," else UnclearNumber(cell)


def _records(
    lines: Iterator[str], separator: str, width: int, start: int, path: Path
) -> Iterator[tuple[int, list[str]]]:
    put_back: deque[str] = deque()
    taken: list[str] = []  # the lines of the current record, which may have to be read again

    def take() -> str:
        taken.append(put_back.popleft() if put_back else next(lines))
        return taken[-1]

    for number in count(start):
        taken.clear()
        try:
            cells = next(_strict_reader(iter(take, None), delimiter=separator), None)
            # Many TSV files use no quoting, and there a quotation mark must not swallow the rows below.
            is_unquoted = separator == "\t" and len(taken) > 1 and _are_rows(taken, width)
        except csv.Error as error:
            is_unquoted = separator == "\t"
            if not is_unquoted and not (cells := _unpadded(taken, separator, width)):
                cause = "a quote is not closed, or text follows it. Double the quotes inside a quoted cell."
                if "field limit" in str(error):
                    cause = f"a quote is not closed, or a cell is over {limits.ROW_SIZE:,} characters."
                raise row_error(path, number, cause) from error
        if is_unquoted:
            put_back.extendleft(reversed(taken[1:]))
            cells = taken[0].rstrip("\n").split("\t")
        if cells is None:
            return
        yield number, cells


def _are_rows(lines: list[str], width: int) -> bool:
    return width > 1 and all(line.count("\t") == width - 1 for line in lines if line.strip())


def _unpadded(lines: list[str], separator: str, width: int) -> list[str]:
    """The record's cells if its only fault is spaces between a closing quote and the separator. Else none."""
    tight = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', "".join(lines))
    try:
        cells = next(_strict_reader([tight], delimiter=separator))
    except csv.Error:
        return []
    return cells if len(cells) == width else []
