"""OPPO (arXiv 2605.21851): each token is evidence of success, and earns what it moves the belief."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Any, Literal

import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.algorithms.base import (
    EPSILON,
    PolicyGradient,
    by_rollout,
    completed_rollouts,
    rewards_of,
    standardise,
)
from trainers.algorithms.run import Run, StepPair, from_other_tasks
from trainers.config.settings import Positive, Share
from trainers.data.records import Group, Trajectory
from trainers.modeling import models
from trainers.modeling.packing import Sample
from trainers.modeling.scorer import Scorer
from trainers.rollout.environments import env_attribute

_SATURATED = 0.01  # a belief this near 0 or 1 hardly moves


def beliefs(evidence: Tensor, prior: float, clip: float, decay: float = 0.0) -> Tensor:
    """V[t] = sigmoid(logit(prior) + the clipped evidence before token t): [tokens + 1] from [tokens].

    With `decay`, that share of the evidence so far is forgotten at each token.
    """
    clipped = torch.cat([evidence.new_zeros(1), evidence.clamp(-clip, clip)])
    if decay:
        totals = clipped.new_tensor([*accumulate(clipped.tolist(), lambda old, new: (1 - decay) * old + new)])
    else:
        totals = clipped.cumsum(0)
    return torch.sigmoid(math.log(prior / (1 - prior)) + totals)


def belief_steps(evidence: Tensor, prior: float, clip: float, decay: float = 0.0) -> Tensor:
    """a[t] = V[t + 1] - V[t], as [tokens], before anchoring."""
    return beliefs(evidence, prior, clip, decay).diff()


def anchor(steps: Tensor, advantage: Tensor) -> Tensor:
    """sign(A) |a[t]|, for `steps` [tokens] and their rollout's scalar advantage."""
    return advantage.sign() * steps.abs()


def normalise(credits: Sequence[Tensor], how: Literal["rms", "zscore"]) -> list[Tensor]:
    """Divide one group's credits, [tokens] for each rollout, by their root mean square."""
    flat = torch.cat(list(credits))
    mean = flat.mean() if how == "zscore" else 0.0
    scaled = standardise(flat, epsilon=0, mean=mean, std=(flat - mean).square().mean().sqrt())
    return list(scaled.split(list(map(len, credits))))


@dataclass
class Oppo(PolicyGradient):
    """OPPO's settings."""

    teacher: str = ""
    """A frozen model with the policy's tokenizer, as the oracle. By default the policy is its own."""
    clip: Positive = 3.0
    """The most evidence that one token can give, in nats."""
    decay: Share = 0.0
    """Share of the evidence so far that is forgotten at each token, for long replies."""
    anchoring: bool = True
    """Take each token's sign from the rollout's advantage."""
    tracking: bool = True
    """Credit a token with its change to the belief. Off, with its evidence alone."""
    normalisation: Literal["rms", "zscore"] = "rms"
    """zscore also centres the group's tokens, which flips some signs."""
    shuffle_blocks: bool = False
    """A control: the oracle sees another task's answer."""

    def start(self, run: Run) -> None:
        super().start(run)
        env_attribute(run.env, "reference", "oppo")
        self._oracle: Scorer | None = None
        self._fingerprint = ""
        if self.teacher:
            with run.offloader.without_policy():
                teacher = run.frozen_model(self.teacher)
                self._oracle, self._fingerprint = run.scorer.for_model(teacher), models.fingerprint(teacher)

    def samples(self, groups: list[Group]) -> list[Sample]:
        played = [group.completed for group in groups if group.completed]
        with self.run.offloader.without_policy() if self._oracle else nullcontext():
            evidence = self.run.log_ratios(self._with_answers(played), self._oracle)
        remaining = iter(evidence)
        advantages: list[Sequence[Tensor]] = []
        tracks: list[Tensor] = []
        for rollouts in played:
            advantages += self._credit(rollouts, by_rollout(remaining, rollouts), tracks)
        if scored := [tokens for tokens in evidence if tokens is not None]:
            belief = torch.cat(tracks)
            self.run.metrics |= {
                "evidence_mean": torch.cat(scored).mean().item(),
                "saturated_share": (torch.minimum(belief, 1 - belief) < _SATURATED).double().mean().item(),
            }
        return self.weigh(completed_rollouts(groups), advantages)

    def state(self) -> dict[str, Any]:
        return {"teacher": self._fingerprint}

    def load_state(self, state: dict[str, Any]) -> None:
        if state["teacher"] != self._fingerprint:
            raise InputError(f"The teacher {self.teacher!r} has changed, so the run cannot be resumed.")

    def _worth_scoring(self, rollouts: list[Trajectory]) -> list[bool]:
        """With anchoring, a rollout whose advantage is 0 gets no credit, whatever its evidence."""
        if not self.anchoring:
            return [len(rollouts) > 1] * len(rollouts)
        return standardise(rewards_of(rollouts)).bool().tolist()

    def _with_answers(self, groups: list[list[Trajectory]]) -> list[StepPair]:
        """Every step, paired with a copy that has its task's answer in the prompt if it is worth scoring."""
        wanted = list(map(self._worth_scoring, groups))
        answers = [
            self.run.privileged(rollouts[0].task, "reference") if any(flags) else ""
            for rollouts, flags in zip(groups, wanted, strict=True)
        ]
        if self.shuffle_blocks:
            answers = from_other_tasks(answers)
        pairs: list[StepPair] = []
        for rollouts, flags, answer in zip(groups, wanted, answers, strict=True):
            for rollout, is_wanted in zip(rollouts, flags, strict=True):
                informed = self.run.from_the_start(rollout, "answer", answer) if answer and is_wanted else []
                pairs += zip_longest(rollout.steps, informed)
        return pairs

    def _credit(
        self, rollouts: list[Trajectory], evidence: list[list[Tensor | None]], tracks: list[Tensor]
    ) -> list[Sequence[Tensor]]:
        """One group's advantages, [tokens] for each step. `tracks` gains each scored rollout's V."""
        prior = (sum(rollout.success for rollout in rollouts) + 1) / (len(rollouts) + 2)
        rewards, credits = rewards_of(rollouts), []
        for rollout, outcome, by_step in zip(rollouts, standardise(rewards), evidence, strict=True):
            sized = zip(rollout.reply_lengths, by_step, strict=True)
            tokens = torch.cat([outcome.new_zeros(size) if found is None else found for size, found in sized])
            track = beliefs(tokens, prior, self.clip, self.decay)
            if any(found is not None for found in by_step):
                tracks.append(track[:-1])
                self._trace(rollout, tokens, track)
            changes = track.diff() if self.tracking else tokens.clamp(-self.clip, self.clip)
            # A reward that is not finite must reach the learner, which then skips the update.
            credits.append((anchor(changes, outcome) if self.anchoring else changes) + 0 * outcome)
        # Normalising would undo a floor on the rewards' std, so the floor's damping comes after it.
        std = rewards.std(correction=0).item()
        damping = std / self.min_std if EPSILON <= std < self.min_std else 1.0
        scaled = zip(rollouts, normalise(credits, self.normalisation), strict=True)
        return [(damping * credit).split(rollout.reply_lengths) for rollout, credit in scaled]

    def _trace(self, rollout: Trajectory, evidence: Tensor, track: Tensor) -> None:
        sizes = rollout.reply_lengths
        for step, *values in zip(rollout.steps, evidence.split(sizes), track[1:].split(sizes), strict=True):
            self.run.trace(step, evidence=values[0], belief=values[1])
        self.run.trace(rollout.steps[0], prior=track[0])
