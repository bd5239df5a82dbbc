"""PPO with a critic by turn (arXiv 2512.17008): generalised advantage estimation over steps, not tokens."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from trainers.algorithms.base import Aggregation, PolicyGradient, by_rollout, completed_rollouts, standardise
from trainers.algorithms.gigpo import discounted_returns
from trainers.algorithms.run import Run
from trainers.config.settings import Positive, Share
from trainers.data.records import Group, Step, Trajectory, steps_of
from trainers.learner.critic import Critic, add_value_head
from trainers.learner.optimizer import learning_rate
from trainers.modeling.models import load_policy
from trainers.modeling.packing import Sample


def turn_advantages(rewards: Tensor, values: Tensor, gamma: float, lam: float) -> Tensor:
    """A[t] = d[t] + gamma lam A[t + 1], where d[t] = r[t] + gamma V[t + 1] - V[t].

    Every tensor is [steps], for one rollout. V is 0 after its last step.
    """
    values = torch.as_tensor(values)
    next_values = torch.cat([values[1:], values.new_zeros(1)])
    td_errors = torch.as_tensor(rewards).to(values.device) + gamma * next_values - values
    return td_errors.new_tensor(discounted_returns(td_errors.tolist(), gamma * lam))


@dataclass
class Ppo(PolicyGradient):
    """PPO's settings."""

    aggregation: Aggregation = "token"
    """What counts equally in the loss."""
    gamma: Share = 0.99
    """Discount per step."""
    lam: Share = 0.9
    """GAE's lambda. At 0 an advantage rests on the critic alone, and at 1 on the rewards that follow."""
    critic_lr_scale: Positive = 3.0
    """The critic's learning rate, as a multiple of the policy's."""

    needs_groups: ClassVar[bool] = False
    learns_after_update: ClassVar[bool] = True

    def start(self, run: Run) -> None:
        super().start(run)
        config, ranks = run.config, run.scorer.policy.ranks
        source = run.source or config.model
        model = load_policy(
            source, config.hardware, config.lora, config.seed, ranks, config.vision, add_value_head
        )
        self._network = run.offloader.add(model)
        self.critic = Critic(model, config.learner)
        self.critic.optimizer.offloads = run.offloader.enabled
        self._targets: list[tuple[Step, float]] = []  # for the critic, which is fitted after the policy

    def advantages(self, rollouts: list[Trajectory]) -> list[list[float]]:
        """For the rollouts of any number of tasks, whitened over all of their steps."""
        steps = steps_of(rollouts)
        values = self.critic.values(steps, self.run.scorer.poll)  # [steps]
        rewards = values.new_tensor([step.reward for step in steps])
        lengths = [len(rollout.steps) for rollout in rollouts]
        episodes = zip(rewards.split(lengths), values.split(lengths), strict=True)
        advantages = torch.cat([turn_advantages(*episode, self.gamma, self.lam) for episode in episodes])
        targets = advantages + values
        self._targets = list(zip(steps, targets.tolist(), strict=True))
        self.run.metrics["value_mean"] = values.mean().item()
        if variance := targets.var(correction=0).item():
            self.run.metrics["explained_variance"] = 1 - advantages.var(correction=0).item() / variance
        return by_rollout(standardise(advantages, self.min_std).tolist(), rollouts)

    def samples(self, groups: list[Group]) -> list[Sample]:
        rollouts = completed_rollouts(groups)
        return self.weigh(rollouts, self.advantages(rollouts))

    def after_update(self, groups: list[Group]) -> None:
        config, update = self.run.config, self.run.update
        lr = self.critic_lr_scale * learning_rate(config.learner, update, config.updates)
        self.run.offloader.clear()  # any reference makes room for the critic
        self.run.metrics["value_loss"] = self.critic.fit(self._targets, lr, self.run.rng("critic"))
        self._targets = []

    def state(self) -> dict[str, Any]:
        return self.critic.optimizer.state()

    def load_state(self, state: dict[str, Any]) -> None:
        self.run.offloader.fetch(self._network)
        self.critic.optimizer.load_state(state)
