"""Reward shaping for commands that an environment does not accept."""

import math
from typing import Any, SupportsFloat

import gymnasium as gym

from agentgym.errors import InputError


class InvalidActionPenalty(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Subtracts `penalty` from the reward of each step whose `info["valid"]` is false."""

    def __init__(self, env: gym.Env[Any, Any], penalty: float) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, penalty=penalty)
        super().__init__(env)
        if not 0 <= penalty < math.inf:
            raise InputError(f"The penalty is subtracted, so it must be finite and 0 or more, not {penalty}.")
        self.penalty = penalty

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if not info.get("valid", True):
            reward = float(reward) - self.penalty
        return observation, reward, terminated, truncated, info
