"""Success rates side by side, and their paired differences."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from math import isclose
from statistics import fmean
from typing import Any, Literal

import numpy as np

from agentgym.errors import InputError, unknown
from trainers.comparison.mismatches import mismatches
from trainers.comparison.sources import ResultsByName, Source, gather
from trainers.evaluation import intervals
from trainers.evaluation.intervals import Estimate
from trainers.evaluation.scores import commonest_letter
from trainers.storage.results import Result

Pairs = list[tuple[str, str]]  # names of rows: the second is set against the first


@dataclass(frozen=True)
class Difference:
    """A row's success rate less that of the row `against`, on the tasks that both have."""

    against: str
    tasks: int
    estimate: Estimate

    @property
    def verdict(self) -> Literal["better", "worse", "within noise"]:
        return "better" if self.estimate.low > 0 else "worse" if self.estimate.high < 0 else "within noise"


@dataclass(frozen=True)
class Row:
    """One method's success in one evaluation, pooled over its runs."""

    evaluation: str  # the name that a sweep gave it, if any
    category: str | None  # None stands for all tasks
    name: str
    tasks: int
    errors: int | None  # episodes with no score, which have no category either
    success: Estimate
    by_run: tuple[float, ...]
    seconds: float | None  # of training, and like `replies` a mean over the runs
    replies: float | None
    differences: tuple[Difference, ...]
    mean_return: float | None = None  # None if a file has no returns
    commonest_letter: dict[str, Any] | None = None  # its `letter` and `success_rate`, for multiple choice

    @property
    def has_own_return(self) -> bool:
        """Whether the mean return says more than the success rate."""
        return self.mean_return is not None and not isclose(self.mean_return, self.success.value)


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    warnings: list[str]


class Pool:
    """The evaluations of one method's seeds, on the tasks that all of them have a score for."""

    def __init__(self, results: list[Result]) -> None:
        self.results = results
        self.runs = [result.training for result in results if result.training]
        self.errors = sum(result.errors for result in results)
        self.has_repeats = any(len(tries) > 1 for result in results for tries in result.outcomes.values())
        scored = [set(result.outcomes) for result in results]
        self.tasks = set.intersection(*scored)
        self.dropped = len(set.union(*scored) - self.tasks)

    def categories(self) -> list[str]:
        return sorted({self.results[0].categories[task] for task in self.tasks} - {""})

    def tasks_in(self, category: str | None) -> set[str]:
        return {task for task in self.tasks if category in (None, self.results[0].categories[task])}

    def success(self, tasks: set[str]) -> Estimate:
        return intervals.rate(*self._counts(tasks))

    def success_by_run(self, tasks: set[str]) -> tuple[float, ...]:
        successes, episodes = self._counts(tasks)
        return tuple((successes.sum(1) / episodes.sum(1)).tolist())

    def episodes(self, tasks: set[str]) -> float:
        """How many a run has, on average."""
        return float(self._counts(tasks)[1].sum(1).mean())

    def mean_return(self, tasks: set[str]) -> float | None:
        if not all(result.returns for result in self.results):
            return None
        return fmean(fmean(x for task in tasks for x in result.returns[task]) for result in self.results)

    def commonest_letter(self, tasks: set[str]) -> dict[str, Any] | None:
        known = {task: own for result in self.results for task, own in result.right_letters.items()}
        played = (task for result in self.results for task in tasks for _ in result.outcomes[task])
        return commonest_letter([known.get(task, ()) for task in played])

    def difference(self, baseline: "Pool", tasks: set[str]) -> Estimate:
        return intervals.difference(np.divide(*self._counts(tasks)), np.divide(*baseline._counts(tasks)))

    def _counts(self, tasks: set[str]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of successes and of episodes, both `[runs, tasks]`."""
        outcomes = [[result.outcomes[task] for task in sorted(tasks)] for result in self.results]
        successes = np.array([list(map(sum, by_task)) for by_task in outcomes])
        return successes, np.array([list(map(len, by_task)) for by_task in outcomes])


def compare(
    *sources: Source, baseline: str | None = None, all_pairs: bool = False, by_category: bool = False
) -> Comparison:
    """Compare the success rates of evaluations, runs or a sweep's methods, with 95% intervals.

    Args:
        *sources: Evaluation files, or the folders of runs, sweeps or suites. A string may be a glob pattern.
            Sources given as "NAME=PATH" with the same name are pooled as seeds of one row.
        baseline: The name of the row that the others are set against. By default, the first.
        all_pairs: Set every row against all those before it.
        by_category: Add rows for each type of task.

    Returns:
        `rows`, each with its `name`, `success` (`value`, `low`, `high`), `mean_return` and paired
        `differences`; and `warnings` on whatever makes the comparison unfair.
    """
    if not sources:
        raise InputError("Give evaluation files, run folders or a sweep's folder to compare.")
    return compare_tables(*gather(sources), baseline, all_pairs, by_category)


def compare_tables(
    tables: dict[str, ResultsByName],
    warnings: list[str],
    baseline: str | None = None,
    all_pairs: bool = False,
    by_category: bool = False,
) -> Comparison:
    """`compare`, on the tables and warnings that `gather` gives."""
    names = {name for table in tables.values() for name in table}
    if baseline is not None and baseline not in names:
        raise unknown("baseline", baseline, names)
    rows: list[Row] = []
    places: dict[str, list[str]] = {}
    for evaluation, table in tables.items():
        order = sorted(table, key=lambda name: name != baseline)
        pairs = [pair for pair in combinations(order, 2) if all_pairs or pair[0] == order[0]]
        pools = {name: Pool(table[name]) for name in order}
        if empty := [name for name, pool in pools.items() if not pool.tasks]:
            raise InputError(f"The runs of {empty[0]} have no task in common, so they cannot be pooled.")
        categories = sorted({category for pool in pools.values() for category in pool.categories()})
        for category in (None, *(categories if by_category else ())):
            rows += _rows(evaluation, category, pools, pairs)
        for warning in (*mismatches(table), *_warnings(pools, pairs)):
            places.setdefault(warning, []).append(evaluation or "the unnamed table")
    placed = [
        text if len(at) == len(tables) else f"On {', '.join(at)}: {text}" for text, at in places.items()
    ]
    return Comparison(rows, [*warnings, *placed])


def _rows(evaluation: str, category: str | None, pools: dict[str, Pool], pairs: Pairs) -> Iterator[Row]:
    for name, pool in pools.items():
        if not (tasks := pool.tasks_in(category)):
            continue
        differences = []
        for other in (first for first, second in pairs if second == name):
            if shared := tasks & pools[other].tasks_in(category):
                estimate = pool.difference(pools[other], shared)
                differences.append(Difference(other, len(shared), estimate))
        runs = pool.runs if category is None else []
        yield Row(
            evaluation,
            category,
            name,
            tasks=len(tasks),
            errors=pool.errors if category is None else None,
            success=pool.success(tasks),
            by_run=pool.success_by_run(tasks),
            seconds=fmean(run.seconds for run in runs) if runs else None,
            replies=fmean(run.replies for run in runs) if runs else None,
            differences=tuple(differences),
            mean_return=pool.mean_return(tasks),
            commonest_letter=pool.commonest_letter(tasks),
        )


def _warnings(pools: dict[str, Pool], pairs: Pairs) -> Iterator[str]:
    for name, pool in pools.items():
        if pool.errors:
            yield f"In {name}, {pool.errors} episodes ended in an error and have no score."
        if pool.dropped:
            yield f"In {name}, {pool.dropped} tasks are left out, as not every run has a score for them."
        seeds = [run.seed for run in pool.runs]
        if None not in seeds and len(set(seeds)) < len(seeds):
            yield f"Runs of {name} have the same seed, so their agreement says little."
    rules: dict[str, dict[str, None]] = {}
    for name, pool in pools.items():
        for rule in filter(None, (result.recorded.get("success_rule") for result in pool.results)):
            rules.setdefault(str(rule), {})[name] = None
    for rule, names in rules.items():
        yield f"Success in {', '.join(names)}: {rule}"
    guesses: dict[str, list[str]] = {}
    for name, pool in pools.items():
        if guess := pool.commonest_letter(pool.tasks):
            guesses.setdefault("{letter} scores {success_rate:.1%}".format(**guess), []).append(name)
    for score, sharing in guesses.items():
        yield f"Always answering {score} on the tasks of {', '.join(sharing)}."
    for first, second in pairs:
        ours, theirs = pools[first].tasks, pools[second].tasks
        if not (shared := ours & theirs):
            yield f"{first} and {second} have no task in common, so no difference is given."
        elif ours != theirs:
            yield f"{first} and {second} are paired on only {len(shared)} tasks of {len(ours | theirs)}."
    if repeated := [name for name, pool in pools.items() if pool.has_repeats]:
        yield (
            f"With repeats in {', '.join(repeated)}, a success rate's interval is for these tasks alone. "
            "A difference's also covers the draw of tasks."
        )
    if lone := [name for name, pool in pools.items() if len(pool.results) == 1 and pool.runs]:
        yield f"With one run of {', '.join(lone)}, the variation between seeds is not in the interval."
