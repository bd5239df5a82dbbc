"""Which of the stored groups go into the page."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, zip_longest
from typing import TypeVar

from agentgym.errors import InputError
from trainers.report.summaries import GroupSummary, Interest

T = TypeVar("T")


def choose(
    runs: list[list[GroupSummary]], count: int, updates: Sequence[int], task: str, must_match: bool = True
) -> list[GroupSummary]:
    """Up to `count` groups: with mixed outcomes, then with only their rewards differing, then flat ones.

    Within each of these, runs take turns, and in each run its updates do. With `must_match`, it is an error
    if no group is of `updates` and `task`.
    """
    wanted = [[group for group in stored if task in group.task_id] for stored in runs]
    if updates:
        wanted = [[group for group in stored if group.update.number in updates] for stored in wanted]
    if must_match and (updates or task) and not any(wanted):
        numbers = [summary.update.number for summaries in runs for summary in summaries]
        held = f"Updates from {min(numbers)} to {max(numbers)} are stored." if numbers else "None is stored."
        raise InputError(f"No stored group matches --updates and --task. {held}")
    ranked = chain.from_iterable(
        in_turn([_over_updates(summaries, interest) for summaries in wanted])
        for interest in sorted(Interest, reverse=True)
    )
    return list(islice(ranked, count))


def _over_updates(summaries: list[GroupSummary], interest: Interest) -> list[GroupSummary]:
    alike = (summary for summary in summaries if summary.interest == interest)
    updates = [list(members) for _, members in groupby(alike, lambda summary: summary.update.number)]
    return list(in_turn(_spread(updates)))


def _spread(items: list[T]) -> list[T]:
    """Reorder so that any prefix is evenly spread: the last, the first, the middle, the quarters..."""
    order, spans = [len(items) - 1, 0], [(0, len(items) - 1)]
    for low, high in spans:
        if high - low > 1:
            order.append(middle := (low + high) // 2)
            spans += [(middle, high), (low, middle)]
    return [items[at] for at in dict.fromkeys(order)] if items else []


def in_turn(lists: Iterable[list[T]]) -> Iterator[T]:
    """The first member of every list, then the second of every list, and so on."""
    return (member for turn in zip_longest(*lists) for member in turn if member)
