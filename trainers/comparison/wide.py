"""One table as in the papers: a row for each method, and a column for each category or benchmark."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from trainers.comparison.columns import in_order, is_benchmark
from trainers.comparison.comparing import Pool, compare_tables
from trainers.comparison.sources import ResultsByName, subject
from trainers.evaluation.intervals import Estimate
from trainers.rollout.mix import MIX, member_of
from trainers.storage.results import Result

NAME, ALL, AVERAGE, RETURN = "name", "All", "Avg.", "Return"

Pools = dict[str, Pool]  # by the name of their row


class Cell(NamedTuple):
    value: float
    low: float | None = None  # a mean return has no interval
    high: float | None = None
    tasks: int | None = None
    partial: bool = False  # it lacks episodes that ended in an error, or tasks that another row has


@dataclass(frozen=True)
class Column:
    group: str  # the evaluation or a mix's member, where there are several and this one has several columns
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
    for evaluation, heading in in_order(tables).items():
        group, own = (heading or "unnamed") if several else "", pools[evaluation]
        if all(result.recorded.get("env") == MIX for pool in own.values() for result in pool.results):
            # Members' rewards need not have one scale, so the whole mix has no mean return.
            for member, label in in_order(
                {member_of(t) for pool in own.values() for t in pool.tasks}
            ).items():
                columns += _columns(f"{group} {label}".strip(), _pools_of(member, own), by_category=True)
            columns.append(Column(group, ALL, _cells(own)))
        else:
            columns += _columns(group, own, by_category or not (several and is_benchmark(evaluation)))

    legend = f"{ALL} is over all episodes, and is not the mean of the columns."
    if several and _are_sets_of_one_benchmark(tables):
        columns += _summaries(list(pools.values()))
        legend += f" {AVERAGE} is the unweighted mean over the {len(tables)} sets."
    if not all(column.is_rate for column in columns):
        legend += f" {RETURN} is the mean of an episode's total reward."
    if any(cell.partial for column in columns for cell in column.cells.values()):
        legend += " A starred score lacks episodes that ended in an error, or tasks that another row has."
    names = sorted(dict.fromkeys(row.name for row in comparison.rows), key=lambda name: name != baseline)
    return WideTable(names, columns, legend, comparison.warnings)


def _columns(group: str, pools: Pools, by_category: bool) -> Iterator[Column]:
    categories = in_order({category for pool in pools.values() for category in pool.categories()})
    overall = _cells(pools)
    if is_split := by_category and len(categories) > 1:
        for category, label in categories.items():
            label = f"{label} (category)" if label in (NAME, ALL, AVERAGE, RETURN) else label
            yield Column(group, label, _cells(pools, category))
    yield Column(group, ALL, overall) if is_split else Column("", group or ALL, overall)

    returns = {
        name: Cell(value, partial=overall[name].partial)
        for name, pool in pools.items()
        if (value := pool.mean_return(pool.tasks)) is not None
    }
    if not all(math.isclose(cell.value, overall[name].value) for name, cell in returns.items()):
        place = ("", f"{group}: {RETURN}") if group and not is_split else (group, RETURN)
        yield Column(*place, returns, is_rate=False)


def _cells(pools: Pools, category: str | None = None) -> dict[str, Cell]:
    tasks = {name: own for name, pool in pools.items() if (own := pool.tasks_in(category))}
    every, cells = set().union(*tasks.values()), {}
    for name, own in tasks.items():
        failed = [kind for result in pools[name].results for _, kind in result.failed]
        # An episode that fails in `reset` has no category yet, and may be of any.
        has_errors = any(category is None or kind in ("", category) for kind in failed)
        cells[name] = Cell(*pools[name].success(own), len(own), own != every or has_errors)
    return cells


def _pools_of(member: str, mixes: Pools) -> Pools:
    """One member's part of evaluations of a mix, with its categories under their own names."""

    def part(result: Result) -> Result:
        prefix = f"{member}/"
        return replace(
            result,
            outcomes={task: tries for task, tries in result.outcomes.items() if member_of(task) == member},
            categories={task: kind.removeprefix(prefix) for task, kind in result.categories.items()},
            failed=[(t, kind.removeprefix(prefix)) for t, kind in result.failed if member_of(t) == member],
        )

    pools = {name: Pool(list(map(part, mix.results))) for name, mix in mixes.items()}
    return {name: pool for name, pool in pools.items() if pool.tasks}


def _are_sets_of_one_benchmark(tables: dict[str, ResultsByName]) -> bool:
    """Not so for two splits, or for the same tasks under two settings, whose mean would mean nothing."""
    firsts = [next(iter(rows.values()))[0] for rows in tables.values()]
    envs, data, _ = map(set, zip(*map(subject, firsts), strict=True))
    return len(envs) == 1 and (len(data) == len(tables) or all(map(is_benchmark, tables)))


def _summaries(sets: list[Pools]) -> Iterator[Column]:
    """A row that lacks a set has neither, as a mean of the rest would pass for one of them all."""
    partial = {name for own in sets for name, cell in _cells(own).items() if cell.partial}
    complete = {name: [own[name] for own in sets] for name in sets[0] if all(name in own for own in sets)}
    for heading in (ALL, AVERAGE):
        cells = {name: _mean(pools, heading == ALL, name in partial) for name, pools in complete.items()}
        yield Column("", heading, cells)


def _mean(pools: list[Pool], by_episode: bool, partial: bool) -> Cell:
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
    return Cell(value, low, high, sum(len(pool.tasks) for pool in pools), partial)
