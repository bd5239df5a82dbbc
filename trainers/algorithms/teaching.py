"""What SDPO and on-policy distillation share: a loss towards a teacher, and its mix with GRPO."""

import math
from dataclasses import dataclass, replace
from itertools import compress

import torch
from torch import Tensor

from trainers.algorithms.base import Aggregation, PolicyGradient, by_rollout, completed_rollouts, rewards_of
from trainers.algorithms.grpo import group_advantages
from trainers.algorithms.run import Run
from trainers.config.settings import CountOrZero, Share
from trainers.data.records import Group, Step, Trajectory, steps_of
from trainers.learner.teacher import Teacher
from trainers.losses import LossInputs, LossOutputs
from trainers.modeling.packing import PerToken, Sample
from trainers.modeling.policy import Policy

_MIN_TAIL = 1e-7  # float32 cannot tell a smaller 1 - p from 0
_LOG_OF_ZERO = -100.0  # for a token that is ruled out, so that 0 log 0 is 0
_MAX_RATIO = 2.0


def with_tail(logprobs: Tensor) -> Tensor:
    """From the log-probabilities of some ids, [..., K], to [..., K + 1]: the last is of all other ids."""
    logprobs = logprobs.masked_fill(logprobs.isneginf(), _LOG_OF_ZERO)
    covered = logprobs.logsumexp(-1, keepdim=True).clamp(max=-_MIN_TAIL)
    return torch.cat([logprobs, (-covered.expm1()).log()], -1)


def top_k_divergence(student_logprobs: Tensor, teacher_logprobs: Tensor, alpha: float) -> Tensor:
    """The divergence, [...], between the student p and the teacher q, read at the same ids, [..., K].

    At alpha 1 it is KL(p || q), and at 0 KL(q || p). Between them it is (1 - alpha) KL(p || m) +
    alpha KL(q || m), where m = (1 - alpha) p + alpha q.
    """

    def kl(first: Tensor, second: Tensor) -> Tensor:
        return (first.exp() * (first - second)).sum(-1)

    p, q = with_tail(student_logprobs), with_tail(teacher_logprobs)
    if alpha in (0, 1):
        return kl(p, q) if alpha else kl(q, p)
    m = torch.logaddexp(p + math.log(1 - alpha), q + math.log(alpha))
    return (1 - alpha) * kl(p, m) + alpha * kl(q, m)


@dataclass
class Distillation(PolicyGradient):
    """A method that moves the policy towards a teacher. It defines `load_teacher` and `teacher_steps`."""

    aggregation: Aggregation = "token"
    """What counts equally in the loss."""
    top_k: CountOrZero = 100
    """How many of the policy's likeliest tokens are compared. 0 compares the sampled token alone."""
    alpha: Share = 0.5
    """1 is KL(policy || teacher), 0 is KL(teacher || policy), and 0.5 the Jensen-Shannon divergence."""
    grpo_share: Share = 0.0
    """GRPO's share of the loss. The teacher has the rest."""

    def load_teacher(self) -> Policy:
        """The teacher, which must have the policy's tokenizer."""
        raise NotImplementedError

    def teacher_steps(self, groups: list[list[Trajectory]], teacher: Policy) -> list[Step | None]:
        """For every step of every rollout, its copy with the teacher's context, or None to leave it out."""
        raise NotImplementedError

    def start(self, run: Run) -> None:
        super().start(run)
        run.teacher = Teacher(self.load_teacher(), self.top_k) if self.grpo_share < 1 else None

    def samples(self, groups: list[Group]) -> list[Sample]:
        played, rollouts = (
            [group.completed for group in groups if group.completed],
            completed_rollouts(groups),
        )
        outcomes = torch.cat([group_advantages(rewards_of(group), min_std=self.min_std) for group in played])
        pairs = zip((self.grpo_share * outcomes).tolist(), rollouts, strict=True)
        samples = self.weigh(rollouts, [[advantage] * len(rollout.steps) for advantage, rollout in pairs])
        if not self.run.teacher:
            return samples
        scorer = self.run.scorer.for_model(self.run.teacher.model)
        offered = self.teacher_steps(played, scorer.policy)
        taught = {index: step for index, step in enumerate(offered) if step and scorer.fits(step)}
        too_long = sum(step is not None for step in offered) - len(taught)
        self.run.metrics |= {"teacher_steps": len(taught), "teacher_too_long": too_long}
        weights = dict(zip(taught, self._weights_among(rollouts, set(taught)), strict=True))
        scales = {index: (1 - self.grpo_share) * weights[index] / samples[index].weight for index in taught}
        if self.top_k:
            for index, step in taught.items():
                samples[index] = replace(samples[index], teacher_step=step, extras={"scale": scales[index]})
            return samples
        own = self.run.scorer.as_sampled([samples[index].step for index in taught])
        for index, log_q, log_p in zip(taught, scorer.logprobs(list(taught.values())), own, strict=True):
            advantage: PerToken = samples[index].advantage + scales[index] * (log_q - log_p)
            samples[index] = replace(samples[index], advantage=advantage)
        return samples

    def token_losses(self, inputs: LossInputs) -> LossOutputs:
        from_advantages = super().token_losses(inputs)
        if inputs.top_logprobs is None or inputs.teacher_logprobs is None or "scale" not in inputs.extras:
            return from_advantages
        scale = inputs.extras["scale"]
        divergence = top_k_divergence(inputs.top_logprobs, inputs.teacher_logprobs, self.alpha) * (scale > 0)
        ratio = (inputs.logprobs - inputs.old_logprobs).detach().exp().clamp(max=_MAX_RATIO)
        per_token = from_advantages.per_token + scale * ratio * inputs.importance_weights * divergence
        return LossOutputs(per_token, {**from_advantages.metrics, "divergence": divergence})

    def _weights_among(self, rollouts: list[Trajectory], taught: set[int]) -> list[PerToken]:
        """The loss weight of each of these steps' tokens, with all other steps out of the denominator."""
        flags = by_rollout((index in taught for index in range(len(steps_of(rollouts)))), rollouts)
        pairs = zip(rollouts, flags, strict=True)
        kept = [
            replace(rollout, steps=list(compress(rollout.steps, has))) for rollout, has in pairs if any(has)
        ]
        return [sample.weight for sample in self.weigh(kept, [[0.0] * len(part.steps) for part in kept])]
