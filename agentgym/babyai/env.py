"""agentgym/BabyAI-v0: minigrid's BabyAI levels, as text or frames."""

import hashlib
import json
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import spaces
from minigrid.core.constants import COLOR_NAMES
from minigrid.envs.babyai.core import verifier

from agentgym.babyai.game import COMMANDS, LEVELS, Game
from agentgym.babyai.view import ITEMS, describe
from agentgym.common.episodic import checked_render_mode, started, state_key
from agentgym.common.tasks import FRESH_TASKS, GENERATED_SPLITS, LISTED_TASKS, chosen_task, whole_number
from agentgym.errors import InputError, unknown
from agentgym.reasons import validity
from agentgym.spaces import Frames, UnicodeText, text_tuple

Observation = dict[str, Any]

MIX = ("GoToLocal", "PickupLoc", "OpenDoor", "PutNextLocal", "UnlockLocal")
SPLITS = tuple(GENERATED_SPLITS.values())
VIEWS = ("text", "frames")
_HASHED_TASKS = 8  # of each level
_TILE_PIXELS = 32


class BabyAIEnv(gymnasium.Env[Observation, str]):
    """Missions in a grid world, such as "put the red ball next to a key". An action is like `turn left`.

    Args:
        data: A level such as "GoToLocal", or several in a list or with commas. By default, a mix of five.
        split: "train", "valid" or "test". A task id is `<split>/<level>/<number>`, for any number.
        max_steps: The number of commands after which an episode is truncated. By default, the level's own.
        view: "text" puts what the agent sees into words, and "frames" draws it.
        render_mode: "rgb_array" makes `render()` return a picture of the whole grid.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": 4,
        "instant": True,
        "splits": GENERATED_SPLITS,
        "endless": True,
        "keywords": [f" {word}" for word in (*COLOR_NAMES, *ITEMS, "door", "wall")],
        "interchangeable": [COLOR_NAMES],
        "action_help": (
            f"The commands are: {', '.join(COMMANDS)}. You see 6 cells ahead and 3 to each side. You act on "
            "the cell 1 ahead, and have gone to a thing when it is there. You can carry one object. toggle "
            "opens or closes a door, and opens a box, which destroys it. A locked door needs you to carry "
            "the key of its colour. Left, right, in front and behind in the task are from where you start."
        ),
        "description": "minigrid's BabyAI levels: missions in a grid world, as text or frames",
    }

    def __init__(
        self,
        data: str | Sequence[str] | None = None,
        split: str = "train",
        max_steps: int | None = None,
        view: str = "text",
        render_mode: str | None = None,
    ) -> None:
        if split not in SPLITS:
            raise unknown("split", split, SPLITS)
        if view not in VIEWS:
            raise unknown("view", view, VIEWS)
        if verifier.use_done_actions:
            raise InputError("Unset BABYAI_DONE_ACTIONS. With it, minigrid lets no command win a mission.")
        self.levels, self.split, self.view = _levels(MIX if data is None else data), split, view
        self.max_steps = None if max_steps is None else whole_number("max_steps", max_steps)
        self.metadata = dict(self.metadata)  # vector environments write to it
        self.render_mode = checked_render_mode(render_mode, "rgb_array")
        self.action_space = UnicodeText()
        self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), admissible=text_tuple())
        if view == "frames":
            self.observation_space["images"] = Frames()
        self._task_id = ""
        self._game: Game | None = None

    @property
    def task_ids(self) -> list[str]:
        """A fixed sample of the split, in which the levels take turns."""
        turns = (divmod(index, len(self.levels)) for index in range(LISTED_TASKS))
        return [f"{self.split}/{self.levels[level]}/{number}" for number, level in turns]

    def data_hash(self) -> str:
        """A hash that differs when the split's games do, as they may in another release of minigrid."""
        worlds = (self._start(task).world for task in self.task_ids[: _HASHED_TASKS * len(self.levels)])
        layouts = [(world.mission, world.pprint_grid()) for world in worlds]
        return hashlib.sha256(json.dumps([self.levels, layouts]).encode()).hexdigest()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._game = None  # a reset that fails must not leave the last episode playable
        task_id = chosen_task(options)
        if task_id is None:
            level = self.levels[self.np_random.integers(len(self.levels))]
            task_id = f"{self.split}/{level}/{self.np_random.integers(FRESH_TASKS)}"
        self._task_id, self._game = task_id, self._start(task_id)
        return self._observe(self._game)

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        game = started(self._game)
        if not isinstance(action, str):
            raise InputError(f"An action is a string such as 'turn left', not {action!r}.")
        reason = game.step(action.strip())
        observation, info = self._observe(game)
        out_of_steps = not game.ended and game.steps >= game.world.max_steps
        return observation, float(game.won), game.ended, out_of_steps, info | validity(reason)

    def render(self) -> Any:
        return started(self._game).world.get_frame(tile_size=_TILE_PIXELS) if self.render_mode else None

    def reference(self) -> str:
        """Privileged: the bot's commands from the start of the episode, one a line, or "" if it loses."""
        played = started(self._game)
        game, plan = Game(played.level, played.seed), []
        while not game.ended and game.steps < game.world.max_steps:
            plan.append(game.advice())
            game.step(plan[-1])
        return "\n".join(plan) if game.won else ""

    def expert_action(self, advice: str = "") -> str:
        """The next command of minigrid's bot, which plans over the cells seen so far and ignores `advice`."""
        return started(self._game).advice()

    def _start(self, task_id: str) -> Game:
        found = re.fullmatch(r"(\w+)/(\w+)/(0|[1-9][0-9]{0,999})", task_id)
        if not found or found[1] not in SPLITS or found[2] not in LEVELS:
            raise InputError(f"Unknown task id {task_id!r}. They are like {self.task_ids[0]!r}.")
        split, level, number = found.groups()
        if split != self.split:
            raise InputError(f"Task {task_id!r} is not in the split {self.split!r}. Pass split={split!r}.")
        if level not in self.levels:
            raise InputError(f"Task {task_id!r} is of a level that data does not name. Pass data={level!r}.")
        return Game(level, len(SPLITS) * int(number) + SPLITS.index(split), self.max_steps)

    def _observe(self, game: Game) -> tuple[Observation, dict[str, Any]]:
        task, text = game.world.mission, describe(game.cells) if self.view == "text" else ""
        observation: Observation = {"task": task, "text": text, "admissible": game.admissible}
        if self.view == "frames":
            observation["images"] = (game.world.get_pov_render(_TILE_PIXELS),)
        info = {
            "task_id": self._task_id,
            "category": game.level,
            "success": game.won,
            "step": game.steps,
            "state_key": state_key(task, text or game.cells.tobytes().hex()),
        }
        return observation, info


def _levels(data: object) -> tuple[str, ...]:
    """The levels that `data` names, each once. minigrid's own ids are accepted too."""
    names = data.split(",") if isinstance(data, str) else data
    if not isinstance(names, list | tuple) or not names:
        raise InputError(f"data names one BabyAI level or several, such as 'GoToLocal', not {data!r}.")
    by_id = {spec.id: level for level, spec in LEVELS.items()}
    levels = [by_id.get(name, name) for name in (str(name).strip() for name in names)]
    for level in levels:
        if other := LEVELS.get(level.removeprefix("BabyAI-").rpartition("-v")[0]):
            raise InputError(f"Only a level's latest version is played: {other.id!r}, not {level!r}.")
        if level not in LEVELS:
            raise unknown("BabyAI level", level, LEVELS)
    return tuple(dict.fromkeys(levels))
