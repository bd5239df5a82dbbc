"""AVATAR (arXiv 2508.03100): off-policy GRPO, with replay by difficulty, position weights and hints."""

from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from trainers.algorithms.base import PolicyGradient, rewards_of, standardise
from trainers.algorithms.hints import HintSource
from trainers.algorithms.replay import ReplayBuffer
from trainers.algorithms.run import Run
from trainers.config.endpoint_settings import HINT_KEY_VARIABLE, REPLY_TOKENS, EndpointSettings
from trainers.config.settings import Count, CountOrZero, NonNegative, Positive, Share
from trainers.data.records import Group, Task, Trajectory, steps_of
from trainers.losses import kl_estimate
from trainers.modeling.packing import PerToken, Sample

_MIN_REPLAY_STD = 0.1
_MAX_REPLAY_ADVANTAGE = 5.0


def tas_weights(length: int, strength: float) -> Tensor:
    """w[t] = 1 + strength (2t / (L - 1) - 1)^2, as [L]: a reply's start and end count for more."""
    return 1 + strength * torch.linspace(-1, 1, length).square() if length > 1 else torch.ones(length)


def replay_advantages(rewards: Tensor, baseline: float, min_std: float = 0.0) -> Tensor:
    """(R - baseline) / std for a replayed group's `rewards` [rollouts], with a floor on std and a clip."""
    std = rewards.std(correction=0).clamp(min=_MIN_REPLAY_STD)
    advantages = standardise(rewards, min_std, epsilon=0, mean=baseline, std=std)
    return advantages.clamp(-_MAX_REPLAY_ADVANTAGE, _MAX_REPLAY_ADVANTAGE)


class _Memory(NamedTuple):
    """All that AVATAR carries from one update to the next."""

    buffer: ReplayBuffer
    hints: HintSource


@dataclass
class Avatar(PolicyGradient):
    """AVATAR's settings."""

    shaping: NonNegative = 0.3
    """Lambda of the position weights. 0 turns them off."""
    replay: NonNegative = 0.5
    """Alpha, the weight of the replayed half of the objective. 0 turns replay off."""
    buffer_size: Count = 10_000
    """The most rollouts that are stored."""
    buffer_mib: Count = 4096
    """The most memory for their images, video and sound. Each checkpoint holds these too."""
    retry_share: Share = 0.25
    """Share of the fresh groups that retry Hard tasks."""
    hints: str = "environment"
    """none, environment, a file with task_id and hint, or model:NAME_OR_DIR."""
    hint_url: str = ""
    """An OpenAI-compatible endpoint that serves that model. By default it is loaded here."""
    hint_visits: Count = 3
    """A hint needs a task that was Hard on this many visits running,"""
    hint_accuracy: Share = 0.1
    """whose mean success is under this,"""
    hint_kl: NonNegative = 0.01
    """and on whose last rollouts the policy has moved by less than this."""
    replay_groups: Literal["task", "tiers"] = "task"
    """A replayed group is of one task, or mixes the tiers, so that an unsolved task has an advantage."""
    hint_tokens: Count = 96
    """The teacher's longest reply, with its reasoning."""
    hint_media: bool = False
    """Show the teacher the task's images, video and sound."""
    hint_key_variable: str = HINT_KEY_VARIABLE
    """The name of the environment variable that holds the key for hint_url."""
    hint_timeout: Positive = 120.0
    """Seconds for one request."""
    hint_retries: CountOrZero = 0
    """How often a failed request is made again at once. The task's next visit asks again too."""
    hint_extra: str = "{}"
    """A JSON object that is laid over each request. A null removes that field."""

    # A new run gets these. The fields' own defaults are for a stored run that lacks the settings.
    defaults: ClassVar[dict[str, Any]] = {"algorithm": {"hint_tokens": REPLY_TOKENS, "hint_media": True}}

    def start(self, run: Run) -> None:
        super().start(run)
        buffer = ReplayBuffer(
            self.buffer_size, by_accuracy=bool(run.config.reward_weights), media_bytes=self.buffer_mib * 2**20
        )
        endpoint = EndpointSettings(
            "", self.hint_key_variable, self.hint_timeout, self.hint_retries, self.hint_extra
        )
        hints = HintSource(self.hints, self.hint_url, run, self.hint_tokens, self.hint_media, endpoint)
        self._memory = _Memory(buffer, hints)

    def choose_tasks(self, fresh: list[Task]) -> list[Task]:
        buffer, hints = self._memory
        if not (self.replay or hints.enabled):
            return fresh
        # Whole groups only, so a share that does not divide evenly is made up over the updates.
        per_update, update = self.retry_share * len(fresh), self.run.update
        count = int(per_update * update) - int(per_update * (update - 1))
        coming = {task.task_id for task in fresh[: len(fresh) - count]}
        candidates = buffer.to_retry(self.hint_visits + 1)
        hard = [task_id for task_id in candidates if task_id not in coming][:count]
        kept = len(fresh) - len(hard)
        # A retry takes the seed of the task that it displaces, or it would draw the same rollouts again.
        tasks = fresh[:kept] + list(map(Task, hard, (task.seed for task in fresh[kept:])))
        tasks = [replace(task, hint=hints.hint(task)) if self._is_stuck(task) else task for task in tasks]
        hinted = sum(bool(task.hint) for task in tasks)
        self.run.metrics |= {"retried_groups": len(hard), "hinted_groups": hinted}
        return tasks

    def advantages(self, rollouts: list[Trajectory]) -> list[list[PerToken]]:
        return self._shaped(standardise(rewards_of(rollouts), self.min_std), rollouts)

    def samples(self, groups: list[Group]) -> list[Sample]:
        rollouts, advantages = [], []
        for stored, baseline in self._stored_groups(groups) if self.replay else ():
            rollouts += stored
            advantages += self._shaped(replay_advantages(rewards_of(stored), baseline, self.min_std), stored)
        self.run.metrics["replayed_rollouts"] = len(rollouts)
        replayed = self.weigh(rollouts, advantages)
        return super().samples(groups) + [
            replace(sample, weight=self.replay * sample.weight, replayed=True) for sample in replayed
        ]

    def after_update(self, groups: list[Group]) -> None:
        buffer, hints = self._memory
        if self.replay or hints.enabled:
            buffer.add(groups)
            self.run.metrics |= {f"buffer_{tier}": count for tier, count in buffer.sizes().items()}
        if hinted := [rollout.success for group in groups if group.task.hint for rollout in group.completed]:
            self.run.metrics["hinted_success_rate"] = fmean(hinted)

    def state(self) -> dict[str, Any]:
        return {**self._memory.buffer.state(), "hints": self._memory.hints.written}

    def load_state(self, state: dict[str, Any]) -> None:
        self._memory.buffer.load_state(state)
        self._memory.hints.load(state["hints"])

    def _stored_groups(self, fresh: list[Group]) -> list[tuple[list[Trajectory], float]]:
        """The groups to replay, each with its baseline."""
        size, rng = self.run.config.rollout.group_size, self.run.rng("replay")
        if self.replay_groups == "task":
            return self._memory.buffer.draw(fresh, size, rng)
        mixed = self._memory.buffer.draw_mixed(fresh, size, rng)
        return [(stored, rewards_of(stored).mean().item()) for stored in mixed]

    def _shaped(self, advantages: Tensor, rollouts: list[Trajectory]) -> list[list[PerToken]]:
        """Each rollout's advantage, from [rollouts], times the position weights of each of its replies."""
        return [
            [value * tas_weights(length, self.shaping) if value else 0.0 for length in rollout.reply_lengths]
            for value, rollout in zip(advantages.tolist(), rollouts, strict=True)
        ]

    def _is_stuck(self, task: Task) -> bool:
        """Whether the task has stayed Hard and unsolved while the policy has hardly moved on it."""
        buffer, hints = self._memory
        history = buffer.histories.get(task.task_id)
        if not (hints.enabled and history and history.hard_visits >= self.hint_visits):
            return False
        if history.accuracy >= self.hint_accuracy:
            return False
        steps = steps_of(buffer.latest(task.task_id, self.run.config.rollout.group_size))
        behaviour = torch.tensor([value for step in steps for value in step.logprobs or ()])
        divergence = kl_estimate(behaviour, torch.cat(self.run.scorer.logprobs(steps))).mean().item()
        self.run.metrics["stuck_kl"] = min(divergence, self.run.metrics.get("stuck_kl", divergence))
        return divergence < self.hint_kl
