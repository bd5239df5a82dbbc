"""Turns samples into optimiser steps. Every algorithm shares it."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from trainers.common.errors import TrainingStopped
from trainers.common.signals import Poll, no_poll
from trainers.config.algorithm_settings import LOSSES
from trainers.config.settings import LearnerSettings
from trainers.distributed.sharding import checkpoint_layers
from trainers.learner import gradient_halves
from trainers.learner.optimizer import Optimizer
from trainers.learner.teacher import Teacher
from trainers.losses import Loss, LossInputs, clipped_objective, find_loss, kl_estimate, regularised
from trainers.modeling.compiling import compiled_layers
from trainers.modeling.in_place_gradients import in_place_gradients
from trainers.modeling.packing import Batch, PackedSequence, Sample, minibatches, minibatches_of_size, pack
from trainers.modeling.policy import Policy
from trainers.modeling.shared_prefix import runs_of

__all__ = ["Learner", "clipped_objective", "kl_estimate"]

_MAX_IMPORTANCE_WEIGHT = 2.0
# The limits on `logprob_gap` where the settings give none.
_MAX_GAP = 0.2
_MAX_EXACT_GAP = 1e-3
_KL_TOKENS = 128  # enough for `approx_kl`


class _MicroBatch:
    """A batch, and its samples' part of `LossInputs`. Every tensor has shape [tokens]."""

    def __init__(self, batch: Batch, extras: Sequence[str]) -> None:
        samples, spread = batch.samples, batch.per_token
        self.batch = batch
        self.advantages = spread(sample.advantage for sample in samples)
        self.weights = spread(sample.weight for sample in samples)
        self.sampled = spread(sample.step.logprobs is not None for sample in samples).bool()
        self.replayed = spread(sample.replayed for sample in samples).bool()
        self.wasted = spread(sample.step.wasted for sample in samples).bool()
        self.step_index = spread(range(len(samples))).long()
        self.extras = {name: spread(sample.extras.get(name, 0.0) for sample in samples) for name in extras}
        self.fresh = self.sampled & ~self.replayed  # sampled for this update
        self.sampler_logprobs = batch.sampler_logprobs
        self.old_logprobs = batch.sampler_logprobs  # under the weights before this update, once `knows_old`
        self.knows_old = False
        self.skipped = 0  # tokens of a prefix that an earlier micro-batch ran


_Minibatch = list[_MicroBatch]


@dataclass(eq=False)
class Learner:
    """Follows the gradient of a loss, summed over tokens with their weights."""

    policy: Policy
    settings: LearnerSettings
    temperature: float = 1.0  # that the replies were sampled at
    reference: Policy | None = None  # the frozen starting model, for a KL term. LoRA uses its own base
    # Whether the sampler has the learner's weights and arithmetic. Its log-probabilities then serve as
    # the old ones, and need no importance weights.
    exact_sampler: bool = False
    loss: Loss | None = None  # replaces the one that `settings` names
    teacher: Teacher | None = None  # reads each sample's `teacher_step`, for the loss
    compile: bool = False  # whether the policy's and the reference's norms and MLPs run compiled
    # If not, environments' timing decides the sampler's batches. Its rounding must then reach no gradient,
    # or a resumed run would not repeat.
    repeatable_sampler: bool = True

    def __post_init__(self) -> None:
        self._loss = self.loss or find_loss(self.settings.loss)
        self._is_custom_loss = self._loss not in map(find_loss, LOSSES)
        self.optimizer = Optimizer(self.policy, self.settings)
        if self.settings.gradient_checkpointing:
            checkpoint_layers(self.policy.model)

    def update(
        self, samples: Sequence[Sample], lr: float, seed: str = "", poll: Poll = no_poll
    ) -> dict[str, float]:
        """Train on `samples`, in minibatches shuffled by `seed`, and return the update's metrics.

        `poll` may raise to abandon the update. It is not called once a weight has changed.
        """
        models = [policy.model for policy in (self.policy, self.reference) if policy]
        with compiled_layers(*models) if self.compile else nullcontext():
            return self._update(samples, lr, seed, poll)

    def _update(self, samples: Sequence[Sample], lr: float, seed: str, poll: Poll) -> dict[str, float]:
        if not all(_is_finite(sample.advantage) for sample in samples):
            return {"loss": math.nan, "logprob_gap": self._probe_mismatch(samples), "skipped_steps": 1}
        useful = list(filter(self._has_a_gradient, samples))
        if not useful:
            mismatch = self._probe_mismatch(samples)
            return {"loss": 0.0, "logprob_gap": mismatch, "grad_norm": 0.0, "approx_kl": 0.0}

        parts, count = self._minibatches(samples, useful, random.Random(seed))
        halves, later = self._split(parts, useful)
        first = list(chain(*halves))
        schedule = [first, *later] * self.settings.epochs
        sampled = [sample.step.logprobs is not None for sample in useful]
        # The first minibatch runs on unchanged weights, so its own pass gives its old log-probabilities.
        if any(sampled) or self._is_custom_loss:
            from_sampler = self.exact_sampler and self.repeatable_sampler and all(sampled)
            self._set_old_logprobs(chain(*later), from_sampler, poll)
        sums: dict[str, Any] = defaultdict(float)

        # The weights sum to 1 over all minibatches and ranks, and ranks' gradients are averaged.
        backward = partial(self._backward, scale=count * self.policy.ranks.size, sums=sums)
        self.optimizer.zero_grad()
        gradients = []
        for half in halves:
            backward(half, poll=poll)
            if len(halves) == 2:
                gradients.append(gradient_halves.gradient_sample(self.policy))
        checks = {"grad_agreement": gradient_halves.agreement(self.policy, *gradients)} if gradients else {}
        measured = self._check_mismatch(first)
        checks["logprob_gap"] = self._probe_mismatch(samples) if measured is None else measured
        norms = [self.optimizer.step(lr)]
        for minibatch in schedule[1:]:
            backward(minibatch)
            norms.append(self.optimizer.step(lr))
        if not self.optimizer.weights_are_finite():
            raise TrainingStopped("The weights are no longer finite, and were not saved. Lower learner.lr.")
        if any(sampled):
            checks["approx_kl"] = self._approx_kl([half[0] for half in halves])
        trained = (micro for micro in chain(first, *later) if micro.batch.samples)
        sums["trained_tokens"] = sum(micro.batch.tokens - micro.skipped for micro in trained)
        return {**self._metrics(sums, norms), **checks}

    def _backward(self, micros: _Minibatch, scale: int, sums: dict[str, Any], poll: Poll = no_poll) -> None:
        """Add these micro-batches' gradients to the weights'."""
        policy = self.policy
        shares = policy.takes_layouts and not (policy.ranks.sharded or self.settings.gradient_checkpointing)
        runs = runs_of([micro.batch for micro in micros]) if shares else [((), slice(None))]
        with in_place_gradients(policy), policy.running_batches():
            for prefix, run in runs:
                with policy.sharing(prefix) if prefix else nullcontext():
                    for at, micro in enumerate(micros[run]):
                        poll()
                        micro.skipped = len(prefix) if at else 0
                        (self._loss_of(micro, sums) * scale).backward()

    def _has_a_gradient(self, sample: Sample) -> bool:
        """Only the built-in losses, alone or with a teacher, are known to give none at an advantage of 0."""
        settings, advantage = self.settings, sample.advantage
        unknown_loss = settings.loss not in LOSSES if self.teacher else self._is_custom_loss
        if unknown_loss or sample.teacher_step or settings.kl or settings.entropy_bonus:
            return True
        nonzero = advantage.any() if isinstance(advantage, Tensor) else advantage != 0
        return bool(nonzero or (settings.unlikelihood and sample.step.wasted))

    def _minibatches(
        self, samples: Sequence[Sample], useful: list[Sample], rng: random.Random
    ) -> tuple[list[list[PackedSequence]], int]:
        """The minibatches that have a gradient, and the count of them all."""
        if not (size := self.settings.minibatch_size):
            parts = minibatches(useful, self.settings.minibatches, rng)
            return parts, len(parts)
        # A sample with no gradient takes its place in a minibatch, though it is not run.
        dealt = minibatches_of_size([sample.step for sample in samples], size, rng)
        parts = [pack([samples[at] for at in part if self._has_a_gradient(samples[at])]) for part in dealt]
        return [rows for rows in parts if rows], len(parts)

    def _split(
        self, parts: list[list[PackedSequence]], samples: list[Sample]
    ) -> tuple[list[_Minibatch], list[_Minibatch]]:
        """The first minibatch, in two halves by task where it can be, and the later minibatches."""
        first_rows, *later = parts
        extras = list(dict.fromkeys(name for sample in samples for name in sample.extras))
        first = [sample for row in first_rows for sample in row.samples]
        sampled = any(sample.step.logprobs is not None for sample in first)
        halves = gradient_halves.split_by_task(first) if sampled else [first]
        return (
            [self._micro_batches(pack(half), extras) for half in halves],
            [self._micro_batches(rows, extras) for rows in later],
        )

    def _micro_batches(self, rows: Sequence[PackedSequence], extras: Sequence[str] = ()) -> list[_MicroBatch]:
        batches = self.policy.batches(rows, self.settings.micro_batch_tokens)
        return [_MicroBatch(batch, extras) for batch in batches]

    def _loss_of(self, micro: _MicroBatch, sums: dict[str, Any]) -> Tensor:
        """The micro-batch's weighted loss, as a scalar. Its metrics are added to `sums`."""
        reference_logprobs = self._reference_logprobs(micro) if self.settings.kl else None
        batch, teacher, top_logprobs, teacher_logprobs = micro.batch, self.teacher, None, None
        if teacher and teacher.top_k:
            logprobs, entropy, top_logprobs, ids = self.policy.top_logprobs(
                batch, self.temperature, teacher.top_k
            )
            teacher_logprobs = teacher.logprobs(
                batch, ids, self.temperature, self.settings.micro_batch_tokens
            )
        else:
            logprobs, entropy = self.policy.logprobs(batch, self.temperature)
        if not micro.knows_old:
            micro.old_logprobs, micro.knows_old = logprobs.detach(), True
        if not micro.batch.samples:  # a filler, which only keeps this rank in step with the others
            return logprobs.sum()
        old_logprobs = torch.where(micro.replayed & micro.sampled, micro.sampler_logprobs, micro.old_logprobs)
        importance_weights = torch.ones_like(logprobs)
        if not self.exact_sampler:
            log_weights = (old_logprobs - micro.sampler_logprobs) * micro.sampled
            importance_weights = log_weights.exp().clamp(max=_MAX_IMPORTANCE_WEIGHT)
        inputs = LossInputs(
            logprobs=logprobs,
            entropy=entropy,
            old_logprobs=old_logprobs,
            advantages=micro.advantages,
            weights=micro.weights,
            sampled=micro.sampled,
            replayed=micro.replayed,
            wasted=micro.wasted,
            importance_weights=importance_weights,
            step_index=micro.step_index,
            reference_logprobs=reference_logprobs,
            extras=micro.extras,
            settings=self.settings,
            top_logprobs=top_logprobs,
            teacher_logprobs=teacher_logprobs,
        )
        outputs = regularised(self._loss, inputs)
        loss = (outputs.per_token * micro.weights).sum()
        # The sums stay tensors until the update ends, as reading one would make the CPU wait for the GPU.
        sums["tokens"] += len(logprobs)
        sums["loss"] += loss.detach()
        for name, values in outputs.metrics.items():
            sums[f"mean {name}"] += values.detach().sum()
        return loss

    @torch.no_grad()
    def _logprobs(self, policy: Policy, micro: _MicroBatch) -> Tensor:
        return policy.logprobs(micro.batch, self.temperature)[0]

    def _reference_logprobs(self, micro: _MicroBatch) -> Tensor:
        with nullcontext() if self.reference else self.policy.model.disable_adapter():
            return self._logprobs(self.reference or self.policy, micro)

    def _set_old_logprobs(self, micros: Iterable[_MicroBatch], from_sampler: bool, poll: Poll) -> None:
        """An exact sampler's are not computed again: the first minibatch checks that it is exact."""
        for micro in micros:
            poll()
            if not from_sampler:
                micro.old_logprobs = self._logprobs(self.policy, micro)
            micro.knows_old = True

    def _approx_kl(self, micros: list[_MicroBatch]) -> float:
        """The mean KL(old policy || new) of a token. It costs a forward pass, so few batches are given."""
        if self._sum_over_ranks({"tokens": micros[0].fresh.sum()})["tokens"] >= _KL_TOKENS:
            micros = micros[:1]
        estimates = [kl_estimate(micro.old_logprobs, self._logprobs(self.policy, micro)) for micro in micros]
        return self._mean_of_fresh(micros, estimates) or 0.0

    def _probe_mismatch(self, samples: Sequence[Sample]) -> float:
        """`_check_mismatch` on one sequence, for an update that trains on no freshly sampled token."""
        fresh = [sample for sample in samples if not sample.replayed and sample.step.logprobs is not None]
        micros = self._micro_batches(pack(fresh)[:1])
        self._set_old_logprobs(micros, False, no_poll)
        return self._check_mismatch(micros) or 0.0

    def _check_mismatch(self, micros: Sequence[_MicroBatch]) -> float | None:
        """The mean |learner's - sampler's log-probability| of the fresh tokens, or None if there are none."""
        differences = [(micro.old_logprobs - micro.sampler_logprobs).abs() for micro in micros]
        mismatch = self._mean_of_fresh(micros, differences)
        if mismatch and mismatch > (limit := self._max_gap()):
            raise TrainingStopped(
                f"Sampler and learner log-probabilities differ by {mismatch:.3g} on average, over the limit "
                f"learner.max_logprob_gap = {limit:g}. They are not one policy."
            )
        return mismatch

    def _max_gap(self) -> float:
        """No importance weight corrects an exact sampler, so it may differ by little more than rounding."""
        if self.settings.max_logprob_gap:
            return self.settings.max_logprob_gap
        matmul = (torch.backends.cuda if self.policy.device.type == "cuda" else torch.backends.mkldnn).matmul
        if not self.exact_sampler or matmul.fp32_precision in ("tf32", "bf16"):
            return _MAX_GAP
        return min(_MAX_GAP, _MAX_EXACT_GAP / min(self.temperature, 1.0))  # cooling magnifies the rounding

    def _metrics(self, sums: dict[str, Any], norms: list[float]) -> dict[str, float]:
        totals = self._sum_over_ranks(sums)
        tokens, loss, trained = (totals.pop(name) for name in ("tokens", "loss", "trained_tokens"))
        metrics = {name.removeprefix("mean "): total / tokens for name, total in totals.items()}
        metrics |= {"loss": loss / self.settings.epochs, "trained_tokens": trained}
        if skipped := sum(not math.isfinite(norm) for norm in norms):
            metrics["skipped_steps"] = skipped
        return {**metrics, "grad_norm": sum(norms) / len(norms)}

    def _sum_over_ranks(self, sums: dict[str, Any]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for share in self.policy.ranks.gather({name: float(value) for name, value in sums.items()}):
            for name, value in share.items():
                totals[name] += value
        return totals

    def _mean_of_fresh(self, micros: Sequence[_MicroBatch], per_token: list[Tensor]) -> float | None:
        values = [tensor[micro.fresh] for micro, tensor in zip(micros, per_token, strict=True)]
        totals = self._sum_over_ranks({"sum": sum(map(torch.sum, values)), "count": sum(map(len, values))})
        return totals["sum"] / totals["count"] if totals["count"] else None


def _is_finite(value: float | Tensor) -> bool:
    return bool(value.isfinite().all()) if isinstance(value, Tensor) else math.isfinite(value)
