"""The Gymnasium environment that ALFWorld and Household share."""

import dataclasses
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
from gymnasium import spaces

from agentgym.common.episodic import checked_render_mode, started, state_key
from agentgym.common.tasks import chosen_task, whole_number
from agentgym.errors import InputError
from agentgym.household import feedback, planner
from agentgym.household.engine import Engine
from agentgym.household.expert import Expert
from agentgym.household.game import Game
from agentgym.reasons import IMPOSSIBLE, MALFORMED, validity
from agentgym.spaces import UnicodeText, text_tuple

Observation = dict[str, Any]


@dataclasses.dataclass
class _Episode:
    task_id: str
    game: Game
    engine: Engine
    # (command, text, admissible) that the expert reads only when it is asked to act.
    unread: list[tuple[str | None, str, tuple[str, ...]]] = dataclasses.field(default_factory=list)
    expert: Expert | None = None
    steps: int = 0


class RoomEnv(gymnasium.Env[Observation, str], ABC):
    """A household task in one room, played in ALFWorld's language. Subclasses supply the games."""

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 1, "instant": True}  # noqa: RUF012

    def __init__(self, max_steps: int, translate: bool, render_mode: str | None) -> None:
        self.max_steps: int = whole_number("max_steps", max_steps)
        if not isinstance(translate, bool):
            raise InputError(f"translate must be True or False, not {translate!r}.")
        self.metadata = dict(self.metadata)  # vector environments write to it
        self.translate: bool = translate
        self.render_mode = checked_render_mode(render_mode, "ansi")
        self.action_space = UnicodeText()
        self.observation_space = spaces.Dict(task=UnicodeText(), text=UnicodeText(), admissible=text_tuple())
        self._started: _Episode | None = None

    @property
    @abstractmethod
    def task_ids(self) -> list[str]:
        """The tasks of the split, or a fixed sample of them if it is endless."""

    @abstractmethod
    def data_hash(self) -> str:
        """A hash that differs when the split's games do."""

    @abstractmethod
    def _draw_task(self) -> str:
        """A task id chosen with `np_random`."""

    @abstractmethod
    def _start(self, task_id: str) -> tuple[Game, Engine]:
        """The task's game, and an engine at its start."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        task_id = chosen_task(options)
        if task_id is None:
            task_id = self._draw_task()
        self._started = None  # a reset that fails must not leave the last episode playable
        self._started = _Episode(task_id, *self._start(task_id))
        return self._observe(self._started, None)

    def step(self, action: str) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        if not isinstance(action, str):
            raise InputError(f"An action is a string such as 'go to desk 1', not {action!r}.")
        command = action.strip()
        if self.translate:
            command = feedback.translate_put(command, episode.game.wording)
        reason = ""
        if command not in episode.engine.turn.admissible:
            # From its form alone, so as not to reveal what the room holds.
            reason = IMPOSSIBLE if feedback.is_well_formed(command, episode.game.wording) else MALFORMED
        episode.engine.step(command)
        episode.steps += 1
        observation, info = self._observe(episode, command)
        info.update(validity(reason))
        won = info["success"]
        return observation, float(won), won, not won and episode.steps >= self.max_steps, info

    def render(self) -> Any:
        return self._episode.engine.turn.text if self.render_mode == "ansi" else None

    def close(self) -> None:
        self._started = None

    def reference(self) -> str:
        """Privileged: a short plan that wins from the start of the episode, one command a line."""
        return "\n".join(planner.plan(self._episode.game).commands)

    def hint(self) -> str:
        """Privileged: the kind of receptacle that the reference plan takes its item from."""
        game = self._episode.game
        source = game.receptacles[planner.plan(game).source]
        # The name, because a few ALFWorld receptacles are called one kind and typed as another.
        return f"look for the {game.goal.item} in a {source.name.split()[0]}"

    def expert_action(self, advice: str = "") -> str:
        """The expert's next command. It knows only what the agent has seen, and any hint in `advice`."""
        episode = self._episode
        if episode.expert is None:
            episode.expert = Expert(episode.game.task)
        for turn in episode.unread:
            episode.expert.observe(*turn)
        episode.unread.clear()
        return episode.expert.action(advice)

    @property
    def _episode(self) -> _Episode:
        return started(self._started)

    def _observe(self, episode: _Episode, command: str | None) -> tuple[Observation, dict[str, Any]]:
        game, (text, admissible, won) = episode.game, episode.engine.turn
        episode.unread.append((command, text, admissible))
        info = {
            "task_id": episode.task_id,
            "category": game.goal.category,
            "success": won,
            "step": episode.steps,
            "state_key": state_key(game.task, text, *admissible),
            "wording": game.wording,
        }
        return {"task": game.task, "text": text, "admissible": admissible}, info
