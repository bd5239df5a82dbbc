"""The Gymnasium environment that VoxelCraft and Minecraft share."""

import dataclasses
import math
import random
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from agentgym.blocks import wording
from agentgym.blocks.actions import FORMATS
from agentgym.blocks.frames import FrameSize, frame_key, frame_space, read_frame_size
from agentgym.blocks.game import TICKS_PER_SECOND, Controls, Game
from agentgym.blocks.sources import Data, Patterns, choose_tasks, load_tasks
from agentgym.blocks.task import BlockTask, Start, draw_start
from agentgym.common.episodic import checked_render_mode, started
from agentgym.common.tasks import FRESH_TASKS, GENERATED_SPLITS, chosen_task, whole_number
from agentgym.common.terminal import one_line
from agentgym.errors import InputError, check_known
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity
from agentgym.spaces import UnicodeText

Observation = dict[str, Any]

ACTIONS_PER_STEP = 20
_CHARACTERS_PER_ACTION = 1000  # a longer string is not even parsed
_RANDOM_BUTTONS = {"forward": 0.4, "attack": 0.3, "use": 0.05, "jump": 0.05, "left": 0.05, "right": 0.05}
_RANDOM_TURNS = (0.0, 0.0, -1.5, 1.5, -3.0, 3.0, -9.0, 9.0)  # degrees


@dataclasses.dataclass
class _Episode:
    start: Start
    game: Game
    count_at_start: int
    frame: np.ndarray
    steps: int = 0
    ticks: int = 0


class BlockEnv(gymnasium.Env[Observation, Any], ABC):
    """The base of VoxelCraft and Minecraft: tasks played from pixels with a mouse and a keyboard.

    Args:
        data: A task file or folder in OpenHA's or JARVIS-VLA's format. By default, the built-in catalogue.
        split: "train", "valid", "test" or "all". By default "train", or "all" with `data`.
        max_steps: The number of steps after which an episode is truncated. By default, after 600 ticks.
        tasks: Task ids or patterns such as "mine/*", as a list or with commas. They override `split`.
        action_format: "text", as in `move(3, -18) and press(w)`, "minerl" for dicts, or "jarvis" for tokens.
        action_repeat: The ticks for which an action's buttons are held. The mouse moves on the first only.
        actions_per_step: The most actions that one step may hold.
        frame_size: The frame's width and height in pixels, as a pair or as "96x96".
        render_mode: "rgb_array" makes `render()` return the last frame.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["rgb_array"],
        "render_fps": TICKS_PER_SECOND,
        "splits": GENERATED_SPLITS,
    }

    def __init__(
        self,
        data: Data = None,
        split: str | None = None,
        max_steps: int | None = None,
        tasks: Patterns = None,
        action_format: str = "text",
        action_repeat: int = 1,
        actions_per_step: int = ACTIONS_PER_STEP,
        frame_size: FrameSize = (640, 360),
        render_mode: str | None = None,
    ) -> None:
        check_known("action_format", action_format, FORMATS)
        self.action_format = action_format
        self.action_repeat = whole_number("action_repeat", action_repeat)
        self.actions_per_step = whole_number("actions_per_step", actions_per_step)
        self.frame_size = read_frame_size(frame_size)
        self.render_mode = checked_render_mode(render_mode, "rgb_array")
        self.metadata = {
            **self.metadata,
            "splits": self.known_splits(data, tasks),
            "action_help": FORMATS[action_format].help,
            "keywords": FORMATS[action_format].keywords,
            "action_tokens": FORMATS[action_format].tokens,
        }
        self.action_space = FORMATS[action_format].space()
        self.frame_space = frame_space(*self.frame_size)
        images = spaces.Tuple([self.frame_space])
        self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), images=images)

        self.split = split if split is not None else "train" if data is None else "all"
        self._source = load_tasks(data)
        self._chosen = choose_tasks(self._source, self.split, tasks)
        self._plays_any_task = split is None and tasks is None
        if report := self._chosen.report():
            where = one_line(str(data))
            warnings.warn(f"Some tasks in {where} are broken or misspelt:\n{report}", stacklevel=2)

        self._limits_steps = max_steps is not None
        if max_steps is None:
            max_steps = math.ceil(max(task.max_ticks for task in self._chosen.tasks.values()) / action_repeat)
        self.max_steps = whole_number("max_steps", max_steps)
        self._opened: Game | None = None
        self._started: _Episode | None = None

    @staticmethod
    def known_splits(data: Data = None, tasks: Patterns = None, **_: Any) -> dict[str, str]:
        """Each role's split. It is empty with `data` or `tasks`, which are used whole for every role."""
        return dict(GENERATED_SPLITS) if data is None and tasks is None else {}

    @abstractmethod
    def _open_game(self) -> Game:
        """Create the game. Called at the first reset, and at the first after `close`."""

    @property
    def task_ids(self) -> list[str]:
        return list(self._chosen.tasks)

    @property
    def broken_tasks(self) -> dict[str, str]:
        """The ids of the entries in `data` that cannot be played, each with the reason."""
        return dict(self._chosen.broken)

    def data_hash(self) -> str:
        """A hash that differs when the tasks do."""
        return self._chosen.digest

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._started = None  # a reset that fails must not leave the last episode playable
        task = self._task(chosen_task(options))
        start = draw_start(task, int(self.np_random.integers(FRESH_TASKS)) if seed is None else seed)
        if self._opened is None:
            self._opened = self._open_game()
        game = self._opened
        game.start(start)
        self._started = _Episode(start, game, _count(game, task), game.frame())
        return _observe(self._started, success=False)

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        game, task, actions = episode.game, episode.start.task, self._read_action(action)
        self._started = None  # if the game fails, the episode is over
        won = died = out_of_ticks = False
        for controls in self._each_tick(actions or [Controls()]):
            game.tick(controls)
            episode.ticks += 1
            won = _count(game, task) - episode.count_at_start >= task.goal.count
            died = game.player_died()
            out_of_ticks = not self._limits_steps and episode.ticks >= task.max_ticks
            if won or died or out_of_ticks:
                break
        episode.steps += 1
        episode.frame = game.frame()
        self._started = episode
        observation, info = _observe(episode, won)
        too_many = actions is not None and len(actions) > self.actions_per_step
        info.update(validity(MALFORMED if actions is None else IMPOSSIBLE if too_many else ""))
        terminated = bool(won or died)
        truncated = not terminated and (out_of_ticks or episode.steps >= self.max_steps)
        return observation, float(won), terminated, truncated, info

    def render(self) -> Any:
        return self._episode.frame.copy() if self.render_mode == "rgb_array" else None

    def close(self) -> None:
        game, self._opened, self._started = self._opened, None, None
        if game is not None:
            game.close()

    def write_action(self, controls: Controls) -> Any:
        """The action, in this environment's format, that comes nearest to `controls`."""
        return FORMATS[self.action_format].write(controls)

    def random_action(self, rng: random.Random) -> Any:
        """A random action: a small move of the mouse, and a few of the commonest buttons."""
        buttons = frozenset(name for name, chance in _RANDOM_BUTTONS.items() if rng.random() < chance)
        return self.write_action(Controls(buttons, *rng.choices(_RANDOM_TURNS, k=2)))

    def reference(self) -> str:
        """Privileged: a plan in words, one step a line."""
        return wording.plan(self._start.task)

    def hint(self) -> str:
        """Privileged: the step of the plan that matters most."""
        return wording.hint(self._start.task)

    @property
    def _episode(self) -> _Episode:
        return started(self._started)

    @property
    def _game(self) -> Any:
        return self._episode.game

    @property
    def _start(self) -> Start:
        return self._episode.start

    def _task(self, task_id: str | None) -> BlockTask:
        if task_id is None:
            task_id = self.task_ids[self.np_random.integers(len(self._chosen.tasks))]
        task = self._source.task(task_id)
        if task_id not in self._chosen.tasks and not self._plays_any_task:
            raise InputError(f"Task {task_id!r} is not among those that `split` or `tasks` chose.")
        return task

    def _read_action(self, action: Any) -> list[Controls] | None:
        if not isinstance(action, str):
            if isinstance(self.action_space, UnicodeText):
                example = self.write_action(Controls(frozenset({"forward"})))
                raise InputError(f"An action is a string such as {example!r}, not {action!r:.80}.")
        elif len(action) > _CHARACTERS_PER_ACTION * max(self.actions_per_step, ACTIONS_PER_STEP):
            return None
        return FORMATS[self.action_format].parse(action)

    def _each_tick(self, actions: list[Controls]) -> Iterator[Controls]:
        for controls in actions[: self.actions_per_step]:
            yield controls
            for _ in range(self.action_repeat - 1):
                yield Controls(controls.buttons)


def _count(game: Game, task: BlockTask) -> int:
    return int(sum(game.counter(task.goal.counter, name) for name in task.goal.names))


def _observe(episode: _Episode, success: bool) -> tuple[Observation, dict[str, Any]]:
    task = episode.start.task
    info = {
        "task_id": task.task_id,
        "category": task.category,
        "success": success,
        "step": episode.steps,
        "ticks": episode.ticks,
        "state_key": frame_key(episode.frame, task.instruction),
    }
    return {"task": task.instruction, "text": "", "images": (episode.frame,)}, info
