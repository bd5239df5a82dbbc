"""agentgym/Household-v0: generated games in ALFWorld's language."""

import dataclasses
import hashlib
import json
from typing import Any

from agentgym.common.tasks import FRESH_TASKS, GENERATED_SPLITS, listed_ids, task_number
from agentgym.errors import InputError, check_known
from agentgym.household.catalogue import INTERCHANGEABLE
from agentgym.household.engine import Engine, FastEngine
from agentgym.household.game import Game
from agentgym.household.generator import SPLITS, generate
from agentgym.household.room import RoomEnv

# Raise this when a task id comes to mean another game, so that evaluation files show it.
GENERATOR_VERSION = 1
_HASHED_TASKS = 8


class HouseholdEnv(RoomEnv):
    """Generated household tasks in ALFWorld's language. An action is a command such as `go to desk 1`.

    Args:
        data: Must be None. ALFWorld-v0 plays game files.
        split: "train", "valid" or "test". A task id is `<split>/<number>`, for any number.
        max_steps: The number of commands after which an episode is truncated.
        translate: Whether to accept `put X in/on Y` as well as `move X to Y`.
        render_mode: "ansi" makes `render()` return the last text.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        **RoomEnv.metadata,
        "splits": GENERATED_SPLITS,
        "endless": True,
        "interchangeable": INTERCHANGEABLE,
        "description": "Generated household tasks in ALFWorld's language; needs no download",
    }

    def __init__(
        self,
        data: None = None,
        split: str = "train",
        max_steps: int = 50,
        translate: bool = False,
        render_mode: str | None = None,
    ) -> None:
        super().__init__(max_steps, translate, render_mode)
        if data is not None:
            raise InputError(
                f"agentgym/Household-v0 generates its games and takes no data (got {data!r}). "
                "For game files, use agentgym/ALFWorld-v0."
            )
        check_known("split", split, SPLITS)
        self.split = split

    @property
    def task_ids(self) -> list[str]:
        return listed_ids(self.split)

    def data_hash(self) -> str:
        games = [dataclasses.astuple(generate(self.split, number)) for number in range(_HASHED_TASKS)]
        # Sets are sorted because their order differs between processes.
        content = json.dumps([GENERATOR_VERSION, self.split, games], default=sorted)
        return hashlib.sha256(content.encode()).hexdigest()

    def _draw_task(self) -> str:
        return f"{self.split}/{self.np_random.integers(FRESH_TASKS)}"

    def _start(self, task_id: str) -> tuple[Game, Engine]:
        game = generate(self.split, task_number(task_id, self.split, SPLITS))
        return game, FastEngine(game)
