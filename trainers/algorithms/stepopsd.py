"""StepOPSD (arXiv 2605.27140): GRPO's advantage, rescaled inside each step by a teacher with hindsight.

A token's gap is the teacher's log-probability less the policy's. A step's span is the tokens to rescale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from trainers.algorithms.base import (
    EPSILON,
    PolicyGradient,
    by_rollout,
    completed_rollouts,
    rewards_of,
    standardise,
)
from trainers.algorithms.run import Run, from_other_tasks
from trainers.config.settings import Count, Share
from trainers.data.records import Group, Step, Trajectory
from trainers.modeling.encoding import Block
from trainers.modeling.packing import PerToken, Sample
from trainers.modeling.policy import Weights
from trainers.rollout.environments import env_attribute

Normalisation = Literal["budget", "authors", "none"]

_TEACHER = "teacher/"


def token_weights(advantage: Tensor, gaps: Tensor, clip: float) -> Tensor:
    """w = 2 sigmoid(sign(A) gap), within 1 - clip and 1 + clip. A is a scalar, and `gaps` [tokens]."""
    return (2 * torch.sigmoid(advantage.sign() * gaps)).clamp(1 - clip, 1 + clip)


def shaped_advantages(
    advantage: Tensor, gaps: Sequence[Tensor], clip: float, mix: float, normalisation: Normalisation
) -> list[Tensor]:
    """A (1 - mix + mix w) for one rollout. `gaps` and the result have [span tokens] for each scored step."""
    weights = [token_weights(advantage, step_gaps, clip) for step_gaps in gaps]
    if normalisation == "budget" and weights:
        budgets = torch.stack([(w - 1).abs().mean() for w in weights])
        scales = torch.where(budgets > 0, (budgets[budgets > 0].mean() / budgets).clamp(0.5, 2), 1)
        weights = [1 + ((w - 1) * scale).clamp(-clip, clip) for w, scale in zip(weights, scales, strict=True)]
    shaped = [advantage * (1 - mix + mix * w) for w in weights]
    if normalisation == "authors" and shaped and mix:
        sizes = torch.stack([span.abs().mean() for span in shaped])
        scales = (sizes.mean() / (sizes + EPSILON)).clamp(0.5, 2)
        shaped = [span * scale for span, scale in zip(shaped, scales, strict=True)]
    return shaped


@dataclass
class StepOpsd(PolicyGradient):
    """StepOPSD's settings."""

    mix: Share = 0.2
    """Lambda at the first update: how much of the advantage is rescaled. 0 is GRPO."""
    decay_share: Share = 1 / 3
    """Lambda falls to 0 over this share of the run. With 0 it stays."""
    clip: Share = 0.05
    """Alpha: a token's weight stays within 1 - alpha and 1 + alpha."""
    normalisation: Normalisation = "budget"
    """How the steps of a rollout are given the same mean change in advantage."""
    spans: Literal["auto", "action", "reasoning_and_action"] = "auto"
    """What is rescaled. auto is the action where commands are listed, and both elsewhere."""
    hindsight: Literal["peer", "outcome", "reference"] = "peer"
    """What the teacher sees: a successful rollout's replies, the rollout's result, or reference()."""
    teacher_every: Count = 10
    """Updates between copies of the policy into the teacher."""
    shuffle_blocks: bool = False
    """A control: the teacher sees another task's hindsight."""

    def start(self, run: Run) -> None:
        super().start(run)
        if self.hindsight == "reference":
            env_attribute(run.env, "reference", "algorithm.hindsight = reference")
        commands_listed = "admissible" in getattr(run.env.env.observation_space, "spaces", {})
        action_only = self.spans == "action" or (self.spans == "auto" and commands_listed)
        self._span_names = ("action",) if action_only else ("reasoning", "action")
        self._decay_updates = self.decay_share * run.config.updates
        self._teacher: Weights = run.offloader.parked(run.scorer.snapshot()) if self.mix else {}

    def mix_at(self, update: int) -> float:
        """Lambda for `update`, which counts from 1."""
        elapsed = (update - 1) / self._decay_updates if self._decay_updates else 0.0
        return self.mix * max(0.0, 1 - elapsed)

    def samples(self, groups: list[Group]) -> list[Sample]:
        mix = self.run.metrics["lambda"] = self.mix_at(self.run.update)
        groups = [group for group in groups if group.completed]
        rollouts = completed_rollouts(groups)
        advantages = torch.cat([standardise(rewards_of(group.completed), self.min_std) for group in groups])
        texts = self._teacher_texts(groups) if mix else [""] * len(rollouts)
        # A rollout with no advantage has nothing to rescale.
        texts = [text if advantage else "" for text, advantage in zip(texts, advantages, strict=True)]
        gaps = by_rollout(self._gaps(rollouts, texts), rollouts)
        shaped = [self._shape(*parts, mix) for parts in zip(rollouts, advantages, gaps, strict=True)]
        return self.weigh(rollouts, shaped)

    def after_update(self, groups: list[Group]) -> None:
        if not self.mix_at(self.run.update + 1):
            self._teacher = {}
        elif self.run.update % self.teacher_every == 0:
            self._teacher = self.run.offloader.parked(self.run.scorer.snapshot())

    def state(self) -> dict[str, Any]:
        weights = {_TEACHER + name: weight for name, weight in self._teacher.items()}
        return {"decay_updates": self._decay_updates, **weights}

    def load_state(self, state: dict[str, Any]) -> None:
        self._decay_updates = state["decay_updates"]
        stored = {name: state[_TEACHER + name] for name in self._teacher if _TEACHER + name in state}
        self._teacher = self.run.offloader.parked(self.run.scorer.snapshot(stored))

    def _teacher_texts(self, groups: list[Group]) -> list[str]:
        """What the teacher is shown for each rollout, or "" if nothing."""
        if self.hindsight == "outcome":
            outcomes = [rollout.success for rollout in completed_rollouts(groups)]
            if self.shuffle_blocks:
                self.run.rng("blocks").shuffle(outcomes)
            return ["This attempt succeeded." if won else "This attempt failed." for won in outcomes]
        texts = [self._hindsight(group) for group in groups]
        if self.shuffle_blocks:
            texts = from_other_tasks(texts)
        pairs = zip(groups, texts, strict=True)
        return ["" if rollout.success else text for group, text in pairs for rollout in group.completed]

    def _hindsight(self, group: Group) -> str:
        if self.hindsight == "reference":
            return self.run.privileged(group.task, "reference")
        peer = next((rollout for rollout in group.completed if rollout.success), None)
        return "\n".join(step.reply for step in peer.steps) if peer else ""

    def _span(self, step: Step) -> list[int]:
        """The positions, in the reply, of the tokens to rescale."""
        return sorted({at for name in self._span_names for at in range(*step.spans.get(name, (0, 0)))})

    def _gaps(self, rollouts: list[Trajectory], texts: list[str]) -> list[Tensor | None]:
        """For every step, [span tokens], or None if it has no span or its rollout no text for the teacher."""
        kind: Block = "answer" if self.hindsight == "reference" else "hindsight"
        pairs = [
            (step, self.run.before_reply(step, kind, text) if text and self._span(step) else None)
            for rollout, text in zip(rollouts, texts, strict=True)
            for step in rollout.steps
        ]
        ratios = zip(pairs, self.run.log_ratios(pairs, weights=self._teacher), strict=True)
        gaps = [None if ratio is None else ratio[self._span(step)] for (step, _), ratio in ratios]
        if scored := [step_gaps for step_gaps in gaps if step_gaps is not None]:
            flat = torch.cat(scored)
            self.run.metrics |= {
                "gap_mean": flat.mean().item(),
                "gap_variance": flat.var(correction=0).item(),
                "gap_clipped": ((2 * flat.sigmoid() - 1).abs() > self.clip).double().mean().item(),
            }
        return gaps

    def _shape(
        self, rollout: Trajectory, advantage: Tensor, gaps: list[Tensor | None], mix: float
    ) -> list[PerToken]:
        """One rollout's advantages, step by step. A token outside the spans keeps the rollout's."""
        result: list[PerToken] = [advantage.item()] * len(rollout.steps)
        scored = {index: step_gaps for index, step_gaps in enumerate(gaps) if step_gaps is not None}
        shaped = shaped_advantages(advantage, list(scored.values()), self.clip, mix, self.normalisation)
        for index, values in zip(scored, shaped, strict=True):
            step = rollout.steps[index]
            tokens = result[index] = advantage.repeat(len(step.ids))
            tokens[self._span(step)] = values
            self.run.trace(step, weight=tokens / advantage)
        return result
