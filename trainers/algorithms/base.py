"""The base class of algorithms, and the arithmetic that they share."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from itertools import islice
from typing import Any, ClassVar, TypeVar, cast

import torch
from torch import Tensor

from agentgym.common.imports import with_objects
from trainers.algorithms.run import Run
from trainers.config.algorithm_settings import Aggregation, AlgorithmSettings, find_loss
from trainers.config.settings import NonNegative
from trainers.data.records import Group, Task, Trajectory
from trainers.losses import LossInputs, LossOutputs
from trainers.modeling.packing import PerToken, Sample
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Agent

T = TypeVar("T")

EPSILON = 1e-6


@dataclass
class Algorithm(AlgorithmSettings):
    """A rule that gives each step its advantage. Most subclasses define `advantages` alone.

    The fields are the settings. Other attributes are state, which `start` sets up. Each run has an
    instance of its own, so the one in the configuration is never started or changed.
    """

    # Whether `after_update` trains a model. If it runs out of memory, `state` as it was before is saved.
    learns_after_update: ClassVar[bool] = False

    def start(self, run: Run) -> None:
        """Set up any state. Called once, before `load_state` and the first update."""
        self.run = run

    def advantages(self, rollouts: list[Trajectory]) -> Sequence[Sequence[PerToken]]:
        """The advantages of one group.

        Args:
            rollouts: The rollouts of one task, less any that ended in an environment error.

        Returns:
            For each rollout, for each of its steps, a number or a tensor of shape [tokens].
        """
        raise NotImplementedError

    def samples(self, groups: list[Group]) -> list[Sample]:
        """The learner's input for one update. It must change no state, as the update may yet be abandoned."""
        played = [group.completed for group in groups if group.completed]
        advantages = [by_step for rollouts in played for by_step in self.advantages(rollouts)]
        return self.weigh(completed_rollouts(groups), advantages)

    def weigh(self, rollouts: list[Trajectory], advantages: Sequence[Sequence[PerToken]]) -> list[Sample]:
        """Make a sample of each step, with the loss weight that `aggregation` gives its tokens.

        Args:
            rollouts: All the rollouts that the loss is to be averaged over.
            advantages: For each rollout, for each of its steps, a number or a tensor of shape [tokens].
        """
        constant = self.run.config.sampling.max_new_tokens if self.aggregation == "constant" else 1
        weights = token_weights(rollouts, self.aggregation, constant)
        return [
            Sample(step, advantage, weight, task=rollout.task)
            for rollout, *per_step in zip(rollouts, advantages, weights, strict=True)
            for step, advantage, weight in zip(rollout.steps, *per_step, strict=True)
        ]

    def token_losses(self, inputs: LossInputs) -> LossOutputs:
        """A micro-batch's loss, token by token. By default, the one that `learner.loss` names."""
        return find_loss(inputs.settings.loss)(inputs)

    def agent(self, policy: ModelAgent) -> Agent:
        """The agent that plays the training episodes. It may be called on an instance that is not started."""
        return policy

    def choose_tasks(self, fresh: list[Task]) -> list[Task]:
        """The tasks of an update, given those that the environment offers next."""
        return fresh

    def written_rollouts(self, tasks: list[Task]) -> list[Group]:
        """The groups of these tasks if they come from a file, or [] to have them played."""
        return []

    def more_tasks(self, groups: list[Group]) -> int:
        """How many more tasks to play before this update, given its groups so far."""
        return 0

    def after_update(self, groups: list[Group]) -> None:
        """Change any state, once the weights have been updated on `groups`."""

    def state(self) -> dict[str, Any]:
        """What a checkpoint must keep: tensors, and values that JSON can hold."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""


@dataclass
class PolicyGradient(Algorithm):
    """An algorithm with the setting that the built-in reinforcement learning methods share."""

    min_std: NonNegative = field(default=0.0, kw_only=True)
    """A floor on any standard deviation that advantages are divided by. It damps near ties."""


def create_algorithm(settings: AlgorithmSettings) -> Algorithm:
    """A new algorithm for one run. It shares nothing with `settings`, not even a list in one of them."""
    values = {setting.name: getattr(settings, setting.name) for setting in fields(settings) if setting.init}
    return cast(Algorithm, replace(settings, **with_objects(deepcopy(values))))


def assign_credit(algorithm: Algorithm, run: Run, groups: list[Group]) -> list[Sample]:
    """The algorithm's samples. Each step's `advantage` and `traces` are then this algorithm's alone."""
    run.traces.clear()
    for step in (step for group in groups for rollout in group.trajectories for step in rollout.steps):
        step.advantage, step.traces = None, {}
    samples = algorithm.samples(groups)
    for sample in samples:
        if not sample.replayed:
            sample.step.advantage = sample.advantage
    return samples


def standardise(
    values: Tensor,
    min_std: float = 0.0,
    epsilon: float = EPSILON,
    mean: Tensor | float | None = None,
    std: Tensor | None = None,
) -> Tensor:
    """(values - mean) / (max(std, min_std) + epsilon), or exactly 0 where std is under 1e-6.

    `values` and the result are [N]. `mean` and `std` default to those of `values`, as a population.
    """
    std = values.std(correction=0) if std is None else std
    if std < EPSILON:
        return torch.zeros_like(values)
    return (values - (values.mean() if mean is None else mean)) / (std.clamp(min=min_std) + epsilon)


def completed_rollouts(groups: Iterable[Group]) -> list[Trajectory]:
    """The completed rollouts of all the groups, in order."""
    return [rollout for group in groups for rollout in group.completed]


def rewards_of(rollouts: Sequence[Trajectory]) -> Tensor:
    """Each rollout's total reward, as [rollouts]."""
    return torch.tensor([rollout.reward for rollout in rollouts], dtype=torch.float64)


def on_every_step(advantages: Tensor, rollouts: Sequence[Trajectory]) -> list[list[float]]:
    """Give each rollout's one advantage, from [rollouts], to all of its steps."""
    pairs = zip(advantages.tolist(), rollouts, strict=True)
    return [[advantage] * len(rollout.steps) for advantage, rollout in pairs]


def by_rollout(values: Iterable[T], rollouts: Sequence[Trajectory]) -> list[list[T]]:
    """Split a value for each step, rollout after rollout, into a list for each rollout."""
    remaining = iter(values)
    return [list(islice(remaining, len(rollout.steps))) for rollout in rollouts]


def token_weights(
    rollouts: list[Trajectory], aggregation: Aggregation, constant: int = 1
) -> list[list[float]]:
    """For each step of each rollout, the loss weight of one token. All tokens sum to 1, but for constant."""
    lengths = [rollout.reply_lengths for rollout in rollouts]
    if aggregation == "constant":
        return [[1 / (len(lengths) * constant)] * len(steps) for steps in lengths]
    if aggregation == "step":
        return [[1 / (len(lengths) * len(steps) * tokens) for tokens in steps] for steps in lengths]
    if aggregation == "trajectory":
        return [[1 / (len(lengths) * sum(steps))] * len(steps) for steps in lengths]
    total = sum(map(sum, lengths))
    return [[1 / total] * len(steps) for steps in lengths]
