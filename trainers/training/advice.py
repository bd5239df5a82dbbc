"""The signs, in a run's metrics, that it is failing, each with the setting that mends it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from trainers.config.settings import LearnerSettings, RolloutSettings, SamplingSettings

_SIGNS = ("large_steps", "collapse", "cut_replies", "flat_groups", "still_weights", "noisy_gradient")
_WINDOW = 3  # updates
_UPDATES_FOR_NOISE = 20
_FEWEST_FOR_A_TREND = 8
_CUT_SHARE = 0.25
_LARGE_KL = 0.5  # nats for each token, in one update
_NO_KL = 1e-6


@dataclass
class Advisor:
    """Each method in `_SIGNS` returns its advice, or None if the run does not show that sign."""

    updates: int
    rollout: RolloutSettings
    sampling: SamplingSettings
    learner: LearnerSettings
    needs_groups: bool

    def __post_init__(self) -> None:
        self._history: list[dict[str, float]] = []  # a row of metrics for each update
        self._max_kl = self._best_success = 0.0
        self._given: set[str] = set()

    def record(self, metrics: dict[str, float]) -> None:
        self._history.append(metrics)
        self._max_kl = max(self._max_kl, metrics.get("approx_kl", 0.0))
        # The best window of updates that ends before the latest one begins.
        if width := self._width:
            last_end = len(self._history) - width
            if last_end > _WINDOW:
                self._best_success = max(self._best_success, self._success(last_end))
            else:  # the windows are still widening
                self._best_success = max(map(self._success, range(1, last_end + 1)))

    def new_advice(self) -> Iterator[str]:
        """The advice for each sign that has not shown before."""
        for sign in _SIGNS:
            if sign not in self._given and (text := getattr(self, sign)()):
                self._given.add(sign)
                yield text

    def large_steps(self) -> str | None:
        """An update this large ruins a policy sooner than its success rate can show."""
        if (kl := self._history[-1].get("approx_kl", 0.0)) < _LARGE_KL:
            return None
        return (
            f"one update moved the policy by an approx_kl of {kl:.2g}, which makes it collapse. "
            f"Lower learner.lr from {self.learner.lr:g}."
        )

    def collapse(self) -> str | None:
        """Success has fallen to under half of its best, by more than three standard errors."""
        if not self._width:
            return None
        best, now = self._best_success, self._success(len(self._history))
        pooled = (best + now) / 2
        standard_error = math.sqrt(2 * pooled * (1 - pooled) / (self._width * self.rollout.tasks))
        if not (now < best / 2 and best - now > 3 * standard_error and self._max_kl > _NO_KL):
            return None
        return (
            f"the policy has collapsed: success fell from {best:.0%} to {now:.0%}, and approx_kl reached "
            f"{self._max_kl:.2g}. Lower learner.lr from {self.learner.lr:g}, and start again."
        )

    def cut_replies(self) -> str | None:
        if not self._cut_share > _CUT_SHARE or self._is_ruined:
            return None
        return (
            f"{self._cut_share:.0%} of replies are cut off at the limit of "
            f"{self.sampling.max_new_tokens} tokens. Raise sampling.max_new_tokens."
        )

    def flat_groups(self) -> str | None:
        recent = self._recent
        flat = all(row["flat_groups"] == 1 and row["success_rate"] < 1 for row in recent)
        if not self.needs_groups:  # it can learn from one rollout of a task, if any succeeds
            flat = flat and not any(row["success_rate"] for row in recent)
        if any(row.get("teacher_steps") for row in recent):  # distillation learns without a reward
            return None
        # A cold start would mend neither of these, and they have their own advice.
        if not (recent and flat) or self._is_ruined or self._cut_share > _CUT_SHARE:
            return None
        return (
            f"for {len(recent)} updates no rollout beat another of its group, so "
            "there is little to learn from. Give the model a cold start with `agentgym train sft`."
        )

    def still_weights(self) -> str | None:
        """Judged on the whole run, as a schedule makes the last updates small on purpose."""
        kls = [row["approx_kl"] for row in self._history if row.get("grad_norm") and "approx_kl" in row]
        if len(kls) < min(self.updates, self.learner.warmup + _WINDOW) or (kl := max(kls)) > _NO_KL:
            return None
        return (
            f"the weights hardly move: approx_kl has stayed at {kl:.1g} or less, though there is a gradient. "
            f"Raise learner.lr from {self.learner.lr:g}."
        )

    def noisy_gradient(self) -> str | None:
        """Neither the cosine between two half-batches' gradients nor the reward's rise is clearly above 0."""
        measured = [row for row in self._history if "grad_agreement" in row and row.get("grad_norm")]
        if len(measured) < _FEWEST_FOR_A_TREND or len(self._history) < min(_UPDATES_FOR_NOISE, self.updates):
            return None
        cosines, rewards = ([row[name] for row in measured] for name in ("grad_agreement", "reward"))
        early, late = rewards[: len(rewards) // 2], rewards[len(rewards) // 2 :]
        rises = fmean(late) - fmean(early) > 2 * math.hypot(_standard_error(early), _standard_error(late))
        if fmean(cosines) > 2 * _standard_error(cosines) or rises or self._is_ruined:
            return None
        return (
            f"the gradient is mostly noise: over {len(measured)} updates, two halves of a batch had a mean "
            f"cosine of {fmean(cosines):.2f}, and the reward did not rise. Raise rollout.tasks from "
            f"{self.rollout.tasks}{', or lower learner.minibatches' if self.learner.minibatches > 1 else ''}."
        )

    @property
    def _width(self) -> int:
        return min(_WINDOW, len(self._history) // 2)

    def _success(self, end: int) -> float:
        return fmean(row["success_rate"] for row in self._history[max(0, end - self._width) : end])

    @property
    def _recent(self) -> list[dict[str, float]]:
        """The last few rows, or all those of a shorter run. Empty until there are that many."""
        count = min(_WINDOW, self.updates)
        return self._history[-count:] if len(self._history) >= count else []

    @property
    def _cut_share(self) -> float:
        return fmean(row.get("cut_share", 0.0) for row in self._recent) if self._recent else 0.0

    @property
    def _is_ruined(self) -> bool:
        """Then any other sign is only a consequence."""
        return self._max_kl >= _LARGE_KL or bool(self.collapse())


def _standard_error(values: Sequence[float]) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))
