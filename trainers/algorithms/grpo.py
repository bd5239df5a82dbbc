"""GRPO: every token of a rollout gets the rollout's reward, standardised within its group."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from trainers.algorithms.base import EPSILON, Algorithm
from trainers.records import Trajectory


def group_advantages(rewards: Tensor, counts: Tensor | None = None) -> Tensor:
    """(R - mean) / (std + 1e-6). With `counts`, each reward enters the statistics that many times."""
    population = rewards if counts is None else rewards.repeat_interleave(counts)
    std = population.std(correction=0)
    if std < EPSILON:
        return torch.zeros_like(rewards)
    return (rewards - population.mean()) / (std + EPSILON)


@dataclass
class Grpo(Algorithm):
    """GRPO's settings."""

    baseline_over: Literal["trajectories", "steps"] = "trajectories"
    """With steps, long episodes count for more in the mean and deviation, as in verl-agent."""

    def advantages(self, rollouts: list[Trajectory]) -> list[list[float]]:
        lengths = torch.tensor([len(each.steps) for each in rollouts])
        rewards = torch.tensor([each.reward for each in rollouts], dtype=torch.float64)
        advantages = group_advantages(rewards, lengths if self.baseline_over == "steps" else None)
        return [
            [each] * len(rollout.steps) for each, rollout in zip(advantages.tolist(), rollouts, strict=True)
        ]
