"""What an algorithm is: settings, and a rule that gives each step its advantage."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tyro.conf import Suppress

from trainers.agents import ModelAgent
from trainers.collector import Agent
from trainers.packing import PerToken, Sample
from trainers.records import Group, Task, Trajectory
from trainers.settings import Section

Aggregation = Literal["trajectory", "step", "token"]

EPSILON = 1e-6


@dataclass
class Algorithm(Section):
    """The algorithm's own settings."""

    name: Suppress[str] = ""
    aggregation: Aggregation = "trajectory"
    """What counts equally in the loss: each rollout's tokens, each rollout's steps, or all tokens."""

    compares_rollouts: ClassVar[bool] = True

    def advantages(self, rollouts: list[Trajectory]) -> Sequence[Sequence[PerToken]]:
        """For the surviving rollouts of one task, the advantage of each of their steps."""
        raise NotImplementedError

    def samples(self, groups: list[Group]) -> list[Sample]:
        """The learner's input. It must change no state, as the update may yet be abandoned."""
        rollouts = [rollout for group in groups for rollout in group.survivors]
        advantages = [
            each for group in groups if group.survivors for each in self.advantages(group.survivors)
        ]
        weights = token_weights(rollouts, self.aggregation)
        return [
            Sample(*parts)
            for rollout, *per_step in zip(rollouts, advantages, weights, strict=True)
            for parts in zip(rollout.steps, *per_step, strict=True)
        ]

    def agent(self, policy: ModelAgent) -> Agent:
        """Who plays the training episodes."""
        return policy

    def choose_tasks(self, fresh: list[Task]) -> list[Task]:
        """The tasks of an update, given those that the environment offers next."""
        return fresh

    def after_update(self, groups: list[Group]) -> None:
        """The place to change state."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint must keep: tensors, and values that JSON can hold."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave."""


def token_weights(rollouts: list[Trajectory], aggregation: Aggregation) -> list[list[float]]:
    """The weight of each token, step by step. Over all the rollouts they sum to 1."""
    lengths = [[len(step.ids) for step in rollout.steps] for rollout in rollouts]
    if aggregation == "step":
        return [[1 / (len(lengths) * len(steps) * tokens) for tokens in steps] for steps in lengths]
    if aggregation == "trajectory":
        return [[1 / (len(lengths) * sum(steps))] * len(steps) for steps in lengths]
    total = sum(map(sum, lengths))
    return [[1 / total] * len(steps) for steps in lengths]
