"""A collection of tasks, and choosing among them by split or by name."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from agentgym.blocks.task import BlockTask
from agentgym.common.episodic import Shared
from agentgym.common.splits import hashed_split
from agentgym.common.terminal import one_line
from agentgym.errors import InputError, check_known

SPLITS = ("train", "valid", "test", "all")
_SALT = 37  # the first that gives every kind of catalogue task, even the rarest, about its share


def split_of(task_id: str) -> str:
    return hashed_split(f"{_SALT} {task_id}")


@dataclass(eq=False)
class TaskSet(Shared):
    """Tasks by id, and notes on faulty entries. Environments share one, so it is read-only once loaded."""

    tasks: dict[str, BlockTask] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)  # id: why it cannot be played
    mended: dict[str, str] = field(default_factory=dict)  # id: what was read otherwise than written
    unlisted: set[str] = field(default_factory=set)  # ids in no split, which are played only by name

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(list(self.tasks.values())).encode()).hexdigest()

    def add(self, task: BlockTask, mended: list[str]) -> None:
        self.tasks[task.task_id] = task
        if mended:
            self.mended[task.task_id] = " ".join(dict.fromkeys(mended))

    def in_split(self, split: str) -> "TaskSet":
        chosen = self._only(name for name in self._listed() if split in ("all", split_of(name)))
        # Such a note may say why the task is in no split.
        chosen.mended |= {name: note for name, note in self.mended.items() if name in self.unlisted}
        return chosen

    def matching(self, patterns: tuple[str, ...]) -> "TaskSet":
        """The tasks that any of these ids or glob patterns names."""
        chosen = []
        for pattern in patterns:
            matches = [name for name in self._listed() if fnmatchcase(name, pattern)]
            if pattern in self.tasks or not matches or pattern in self.broken:
                matches = [self.task(pattern).task_id]
            chosen += matches
        return self._only(chosen)

    def task(self, task_id: str) -> BlockTask:
        if task_id in self.broken:
            raise InputError(f"Task {task_id!r} is broken: {self.broken[task_id]}")
        check_known("task", task_id, self.tasks)
        return self.tasks[task_id]

    def report(self) -> str:
        """The broken and the mended entries, one a line."""
        lines = [f"  {name} is left out: {why}" for name, why in self.broken.items()]
        lines += [f"  {name}: {note}" for name, note in self.mended.items()]
        return "\n".join(map(one_line, lines))

    def _listed(self) -> list[str]:
        return [name for name in (*self.tasks, *self.broken) if name not in self.unlisted]

    def _only(self, names: Iterable[str]) -> "TaskSet":
        kept = set(names)
        return TaskSet(
            {name: task for name, task in self.tasks.items() if name in kept},
            {name: why for name, why in self.broken.items() if name in kept},
            {name: note for name, note in self.mended.items() if name in kept},
        )
