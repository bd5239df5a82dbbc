"""One episode of a BabyAI level, played with commands."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator
from minigrid.core.actions import Actions

from agentgym.babyai import view
from agentgym.babyai.bot import Bot
from agentgym.reasons import IMPOSSIBLE, MALFORMED

# The latest version of each.
LEVELS: dict[str, Any] = {
    spec.name.removeprefix("BabyAI-"): spec
    for _, spec in sorted(gymnasium.registry.items())
    if spec.name.startswith("BabyAI-") and spec.namespace is None
}
COMMANDS = ("turn left", "turn right", "go forward", "pick up", "drop", "toggle")  # in minigrid's order

_MOST_PLANS = 8  # while the bot is followed, as a plan that fails is slow


class Game:
    """The level that minigrid generates from `seed`. `max_steps` replaces the level's own limit."""

    def __init__(self, level: str, seed: int, max_steps: int | None = None) -> None:
        self.level, self.seed = level, seed
        # A new world each time, as some levels keep state from one reset to the next.
        world: Any = load_env_creator(LEVELS[level].entry_point)(**LEVELS[level].kwargs)
        self.world = world
        first, _ = world.reset(seed=seed)
        world.max_steps = max_steps or world.max_steps
        self.steps, self.won, self.ended = 0, False, False
        self._seen = np.zeros((world.width, world.height), bool)
        self._bot: Bot | None = None
        self._advice: str | None = None
        self._plans = 0
        self._look(first["image"])

    def step(self, command: str) -> str:
        """Carry out a command, and return why it was refused, or "". A refused one only costs a step."""
        self.steps += 1
        if command not in self.admissible:
            return IMPOSSIBLE if command in COMMANDS else MALFORMED
        if command != self._advice:
            self._bot, self._plans = None, 0  # a new plan, as the bot cannot undo every action
        self._advice = None
        seen, reward, self.ended, _, _ = self.world.step(Actions(COMMANDS.index(command)))
        self.won = bool(reward > 0)
        self._look(seen["image"])
        return ""

    def advice(self) -> str:
        """The bot's next command. With no plan, it turns left."""
        if self._advice is None:
            command = self._bot and self._suggestion(self._bot)
            # The bot fails on a goal seen through a door that is shut again. With no memory it explores.
            for seen in (self._seen, np.zeros_like(self._seen)):
                if not command and self._plans < _MOST_PLANS:
                    self._bot, self._plans = Bot(self.world, seen), self._plans + 1
                    command = self._suggestion(self._bot)
            if not command:
                self._bot = None
            self._advice = command or "turn left"
        return self._advice

    def _suggestion(self, bot: Bot) -> str | None:
        action = bot.suggest()
        return COMMANDS[action] if action is not None and COMMANDS[action] in self.admissible else None

    def _look(self, cells: np.ndarray) -> None:
        self.cells, self.admissible = cells, view.admissible(cells)
        world, (x, y) = self.world, np.nonzero(cells[:, :, 0])
        places = world.agent_pos + np.outer(view.Y - y, world.dir_vec) + np.outer(x - view.X, world.right_vec)
        inside = ((places >= 0) & (places < self._seen.shape)).all(axis=1)
        self._seen[tuple(places[inside].T)] = True
