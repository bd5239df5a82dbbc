"""One table as in the papers: a row for each method, and a column for each category or benchmark."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from trainers.comparison.columns import in_order, is_benchmark
from trainers.comparison.comparing import Comparison, Pool, compare_tables
from trainers.comparison.sources import ResultsByName
from trainers.evaluation.intervals import Estimate

ALL, AVERAGE, RETURN = "All", "Avg.", "Return"


class Cell(NamedTuple):
    value: float
    low: float | None = None  # a mean return has no interval
    high: float | None = None
    tasks: int | None = None


@dataclass(frozen=True)
class Column:
    group: str  # the evaluation, where the table has several and this one has several columns
    heading: str
    cells: dict[str, Cell]  # by the name of their row. A row with no score has none
    is_rate: bool = True

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (self.group, self.heading)))


@dataclass(frozen=True)
class WideTable:
    names: list[str]
    columns: list[Column]
    legend: str
    warnings: list[str]


def wide_table(
    tables: dict[str, ResultsByName],
    warnings: list[str],
    baseline: str | None = None,
    by_category: bool = False,
) -> WideTable:
    """The table of what `gather` gives. Of several benchmarks, each is one column unless `by_category`."""
    # The differences are not shown, but with them come the warnings on rows that have different tasks.
    comparison = compare_tables(tables, warnings, baseline)
    pools = {at: {name: Pool(results) for name, results in rows.items()} for at, rows in tables.items()}
    several = len(tables) > 1
    columns: list[Column] = []
    whole: list[str] = []
    for evaluation, heading in in_order(tables).items():
        title, own = heading or "unnamed", pools[evaluation]
        categories = in_order({category for pool in own.values() for category in pool.categories()})
        group = title if several else ""
        if len(categories) > 1 and (by_category or not (several and is_benchmark(evaluation))):
            for category, label in categories.items():
                label = f"{label} (category)" if label in (ALL, AVERAGE, RETURN) else label
                columns.append(Column(group, label, _cells(own, category)))
            columns.append(Column(group, ALL, _cells(own)))
        else:
            whole.append(evaluation)
            columns.append(Column("", group or ALL, _cells(own)))
        if returns := _returns(comparison, evaluation):
            place = ("", f"{group}: {RETURN}") if group and evaluation in whole else (group, RETURN)
            columns.append(Column(*place, returns, is_rate=False))

    legend = f"{ALL} is over all episodes, and is not the mean of the columns."
    envs = {
        str(result.recorded.get("env")) for rows in tables.values() for own in rows.values() for result in own
    }
    if several and len(envs) == 1 and (len(whole) == len(tables) or all(map(is_benchmark, tables))):
        columns += _summaries(list(pools.values()))
        legend += f" {AVERAGE} is the unweighted mean over the {len(tables)} sets."
    if not all(column.is_rate for column in columns):
        legend += f" {RETURN} is the mean of an episode's total reward."
    names = sorted(dict.fromkeys(row.name for row in comparison.rows), key=lambda name: name != baseline)
    return WideTable(names, columns, legend, comparison.warnings)


def _cells(pools: dict[str, Pool], category: str | None = None) -> dict[str, Cell]:
    tasks = {name: pool.tasks_in(category) for name, pool in pools.items()}
    return {name: Cell(*pools[name].success(own), len(own)) for name, own in tasks.items() if own}


def _returns(comparison: Comparison, evaluation: str) -> dict[str, Cell]:
    rows = [row for row in comparison.rows if row.evaluation == evaluation]
    if not any(row.has_own_return for row in rows):
        return {}
    return {row.name: Cell(row.mean_return) for row in rows if row.mean_return is not None}


def _summaries(sets: list[dict[str, Pool]]) -> Iterator[Column]:
    """A row that lacks a set has neither, as a mean of the rest would pass for one of them all."""
    complete = {name: [own[name] for own in sets] for name in sets[0] if all(name in own for own in sets)}
    for heading in (ALL, AVERAGE):
        yield Column("", heading, {name: _mean(pools, heading == ALL) for name, pools in complete.items()})


def _mean(pools: list[Pool], by_episode: bool) -> Cell:
    weights = [pool.episodes(pool.tasks) if by_episode else 1 for pool in pools]
    shares = [weight / sum(weights) for weight in weights]
    parts = [
        Estimate(*(share * end for end in pool.success(pool.tasks)))
        for share, pool in zip(shares, pools, strict=True)
    ]
    value, low, high = map(math.fsum, zip(*parts, strict=True))
    # One run's sets err independently. A seed's luck is shared by all its sets, so those margins add up.
    if all(len(pool.results) == 1 for pool in pools):
        low = value - math.hypot(*(part.value - part.low for part in parts))
        high = value + math.hypot(*(part.high - part.value for part in parts))
    return Cell(value, low, high, sum(len(pool.tasks) for pool in pools))
