"""Checks that every environment makes of its arguments and task ids."""

import numbers
import re
from collections.abc import Collection, Sequence
from typing import Any

from agentgym.errors import InputError, unknown

GENERATED_SPLITS = {"train": "train", "validation": "valid", "test": "test"}  # by role
LISTED_TASKS = 1000  # how many task ids a generated split lists
FRESH_TASKS = 2**48  # a reset with no task id draws a task number below this

Selection = str | Sequence[str]


def whole_number(name: str, value: object, least: int = 1) -> int:
    """`value` as an int. Raises InputError, naming the argument `name`, unless it is at least `least`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def chosen_names(what: str, given: Selection, known: Sequence[str], or_none: bool = False) -> tuple[str, ...]:
    """The names in a list or in text such as "seen,both", checked against `known` and put in its order."""
    listed = given.replace(",", " ").replace("+", " ").split() if isinstance(given, str) else given
    if not isinstance(listed, list | tuple | set | frozenset) or not (listed or (or_none and given != "")):
        raise InputError(f"Give a {what} or several, from {', '.join(known)}, not {given!r}.")
    if or_none and list(listed) == ["none"]:
        return ()
    for name in listed:
        if name not in known:
            raise unknown(what, name, [*known, "none"] if or_none else known)
    return tuple(name for name in known if name in listed)


def chosen_task(options: dict[str, Any] | None) -> str | None:
    """The task id in the options of `reset`, if they give one."""
    for name in options or {}:
        if name != "task_id":
            raise unknown("reset option", name, ["task_id"])
    task_id = (options or {}).get("task_id")
    if task_id is not None and not isinstance(task_id, str):
        listed = isinstance(task_id, list | tuple) or bool(getattr(task_id, "ndim", None))
        advice = " A list is for a vector environment, which gives one to each lane." if listed else ""
        raise InputError(f"A task id is a string, as in env.unwrapped.task_ids, not {task_id!r}.{advice}")
    return None if task_id is None else str(task_id)


def listed_ids(split: str) -> list[str]:
    return [f"{split}/{number}" for number in range(LISTED_TASKS)]


def task_number(task_id: str, split: str, splits: Collection[str]) -> int:
    """The number in a generated task's id, "<split>/<number>"."""
    named, _, number = task_id.partition("/")
    if named != split and named in splits:
        raise InputError(f"Task {task_id!r} is not in the split {split!r}. Pass split={named!r}.")
    if named != split or not re.fullmatch(r"0|[1-9][0-9]{0,999}", number):
        digits = re.search(r"[1-9][0-9]{0,17}", task_id)
        nearest = f"{split}/{digits[0] if digits else 0}"
        raise InputError(f"Unknown task id {task_id!r}. Did you mean {nearest!r}?")
    return int(number)
