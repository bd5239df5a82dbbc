"""A game that is small enough to solve exactly, and versions of it that cannot be copied."""

import os
import random
import sqlite3
from functools import cache
from typing import ClassVar

import gymnasium as gym

from agentgym.spaces import UnicodeText, text_tuple

STEPS, NEEDED = 3, 2


class Ladder(gym.Env):
    """Saying "a" climbs a rung, with the chance `grip`. To win, climb two rungs in three steps."""

    metadata: ClassVar = {
        "instant": True,
        "splits": {"train": "train", "validation": "valid", "test": "test"},
    }

    def __init__(self, split="train", grip=1.0, own_generator=False):
        self.observation_space = gym.spaces.Dict(
            task=UnicodeText(), text=UnicodeText(), admissible=text_tuple()
        )
        self.action_space = UnicodeText()
        self.task_ids = [str(number) for number in range(64)]
        self.grip, self.own_generator = grip, own_generator

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck = random.Random(seed) if self.own_generator else self.np_random
        self.steps = self.height = 0
        return self._observe()

    def step(self, action):
        self.steps += 1
        self.height += action == "a" and self.luck.random() < self.grip
        observation, info = self._observe()
        return observation, float(info["success"]), self.steps == STEPS, False, info

    def expert_action(self, advice=""):
        return "a"

    def reference(self):
        return "a"

    def hint(self):
        return "a"

    def _observe(self):
        text = f"{self.steps} {self.height}"
        info = {"success": self.steps == STEPS and self.height >= NEEDED, "state_key": text}
        return {"task": "climb", "text": text, "admissible": ("a", "b")}, info


@cache
def value(steps, height, grip):
    """The chance that a player who tosses a coin wins."""
    if steps == STEPS:
        return float(height >= NEEDED)
    return (action_value(steps, height, "a", grip) + action_value(steps, height, "b", grip)) / 2


def action_value(steps, height, action, grip):
    climbs = grip * (action == "a")
    return climbs * value(steps + 1, height + 1, grip) + (1 - climbs) * value(steps + 1, height, grip)


def exact_advantage(text, action, grip):
    steps, height = map(int, text.split())
    return action_value(steps, height, action, grip) - value(steps, height, grip)


class WithDatabase(Ladder):
    def __init__(self, split="train"):
        super().__init__(split)
        self.database = sqlite3.connect(":memory:")

    def close(self):
        self.database.close()


class KeptElsewhere(Ladder):
    """Its height is on a server, as it were, so a copy shares it with the original."""

    server: ClassVar = {}

    def __init__(self, split="train"):
        super().__init__(split)
        self.session = id(self)

    @property
    def height(self):
        return self.server[self.session]

    @height.setter
    def height(self, rungs):
        self.server[self.session] = rungs


class Restarting(Ladder, gym.utils.EzPickle):
    """Gymnasium's EzPickle makes a copy by calling the constructor again."""

    def __init__(self, split="train"):
        Ladder.__init__(self, split)
        gym.utils.EzPickle.__init__(self, split)


class Stateless(Ladder):
    def _observe(self):
        observation, info = super()._observe()
        return observation, {"success": info["success"]}


class FailsElsewhere(Ladder):
    """Fails in every process but one."""

    def __init__(self, split="train", spared=0, fault="bug"):
        super().__init__(split)
        self.spared, self.fault = spared, fault

    def step(self, action):
        if os.getpid() != self.spared:
            os._exit(3) if self.fault == "die" else 1 / 0
        return super().step(action)
