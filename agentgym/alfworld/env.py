"""The ALFWorld benchmark's own games as a Gymnasium environment."""

import os
from typing import Any

from agentgym.alfworld.download import GAME_FILE
from agentgym.alfworld.reader import load_game
from agentgym.alfworld.reference import ReferenceEngine, Worker, require_package
from agentgym.alfworld.splits import SPLITS, find_split, hash_tasks, list_tasks
from agentgym.errors import InputError, check_known, unknown
from agentgym.household.engine import Engine, FastEngine
from agentgym.household.game import Game
from agentgym.household.room import RoomEnv

ENGINES = ("fast", "alfworld")


class ALFWorldEnv(RoomEnv):
    """A task id is `<task folder>/<trial folder>`."""

    metadata: dict[str, Any] = {  # noqa: RUF012
        **RoomEnv.metadata,
        "splits": {"train": "train", "validation": "valid_seen", "test": "valid_unseen"},
        "endless": False,
        "description": "The ALFWorld benchmark's household games; needs `agentgym data alfworld`",
    }

    def __init__(
        self,
        data: str | os.PathLike[str] | None = None,
        split: str = "train",
        max_steps: int = 50,
        engine: str = "fast",
        translate: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(max_steps, translate, render_mode)
        check_known("engine", engine, ENGINES)
        if engine == "alfworld":
            require_package()
            self.metadata["instant"] = False
        self._worker: Worker | None = None  # held so that its process lives from one episode to the next
        self.split = split
        self.engine = engine
        self._folder = find_split(data, split)
        self._task_ids = list_tasks(self._folder)

    @property
    def task_ids(self) -> list[str]:
        return list(self._task_ids)

    def data_hash(self) -> str:
        return hash_tasks(self._folder, self._task_ids)

    def close(self) -> None:
        super().close()
        self._worker = None

    def _draw_task(self) -> str:
        return self._task_ids[self.np_random.integers(len(self._task_ids))]

    def _start(self, task_id: str) -> tuple[Game, Engine]:
        if task_id not in self._task_ids:
            raise self._unknown_task(task_id)
        file = self._folder / task_id / GAME_FILE
        game = load_game(file)
        if self.engine == "fast":
            return game, FastEngine(game)
        engine = ReferenceEngine(file)
        self._worker = engine.worker
        return game, engine

    def _unknown_task(self, task_id: str) -> InputError:
        for split in SPLITS:
            if split != self.split and os.path.isfile(self._folder.parent / split / task_id / GAME_FILE):
                return InputError(
                    f"Task {task_id!r} is not in the split {self.split!r}. Pass split={split!r}."
                )
        return unknown("task id", task_id, self._task_ids)
