"""GiGPO (arXiv 2505.10978): GRPO, plus a comparison among the steps that start from the same state."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.algorithms.base import Algorithm, rewards_of
from trainers.algorithms.grpo import group_advantages
from trainers.records import Trajectory
from trainers.settings import NonNegative, Share


def discounted_returns(rewards: Sequence[float], gamma: float) -> list[float]:
    return list(accumulate(reversed(rewards), lambda later, reward: reward + gamma * later))[::-1]


def state_advantages(returns: Tensor, states: Sequence[str]) -> Tensor:
    """Each return, standardised among the steps with the same state. A lone step gets 0."""
    members = defaultdict(list)
    for index, state in enumerate(states):
        members[state].append(index)
    advantages = torch.zeros_like(returns)
    for indices in (each for each in members.values() if len(each) > 1):
        advantages[indices] = group_advantages(returns[indices])
    return advantages


@dataclass
class Gigpo(Algorithm):
    """GiGPO's settings."""

    gamma: Share = 0.95
    """Discount per step."""
    step_weight: NonNegative = 1.0
    """Weight of the step's advantage beside the rollout's."""

    def advantages(self, rollouts: list[Trajectory]) -> list[list[float]]:
        states = [step.state_key for each in rollouts for step in each.steps]
        if not all(states):
            raise InputError('gigpo groups steps by info["state_key"], which this environment lacks.')
        returns = [discounted_returns([step.reward for step in each.steps], self.gamma) for each in rollouts]
        flat = torch.tensor([value for each in returns for value in each], dtype=torch.float64)
        by_state = (state_advantages(flat, states) * (len(rollouts) > 1)).split(list(map(len, returns)))
        whole = group_advantages(rewards_of(rollouts))
        return [
            (each + self.step_weight * steps).tolist() for each, steps in zip(whole, by_state, strict=True)
        ]
