"""Step-by-step costs for wasted actions."""

import math
from typing import Any, SupportsFloat

import gymnasium as gym

from agentgym.errors import InputError


class _Penalty(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """What a step is charged is also added to `info["penalty"]`, so that a trainer can keep it there."""

    def __init__(self, env: gym.Env[Any, Any], penalty: float) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, penalty=penalty)
        super().__init__(env)
        if not 0 <= penalty < math.inf:
            raise InputError(f"The penalty is subtracted, so it must be finite and 0 or more, not {penalty}.")
        self.penalty = penalty

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._wasted(info, terminated):
            reward = float(reward) - self.penalty
            info = {**info, "penalty": info.get("penalty", 0.0) + self.penalty}
        return observation, reward, terminated, truncated, info

    def _wasted(self, info: dict[str, Any], terminated: bool) -> bool:
        raise NotImplementedError


class InvalidActionPenalty(_Penalty):
    """Subtracts `penalty` from the reward of each step whose `info["valid"]` is false."""

    def _wasted(self, info: dict[str, Any], terminated: bool) -> bool:
        return not info.get("valid", True)


class RevisitPenalty(_Penalty):
    """Subtracts `penalty` from the reward of each step that shows the player nothing new.

    That is a step whose `info["state_key"]` has already occurred in the episode, unless it is the last.
    """

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seen = {info.get("state_key")}
        return observation, info

    def _wasted(self, info: dict[str, Any], terminated: bool) -> bool:
        key = info.get("state_key")
        revisited = key is not None and key in self._seen and not terminated
        self._seen.add(key)
        return revisited
