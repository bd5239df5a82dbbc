"""Turns samples into optimiser steps. Every algorithm shares it."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.errors import TrainingStopped
from trainers.optimizer import Optimizer
from trainers.packing import Batch, Row, Sample, pack
from trainers.policy import Policy
from trainers.settings import LearnerSettings
from trainers.sharding import decoder_layers
from trainers.signals import Poll, no_poll

_MAX_IMPORTANCE_WEIGHT = 2.0
_DUAL_CLIP = 3.0
_MAX_LOG_RATIO = 20.0  # far past both clips; it only keeps the exponential finite


def clipped_objective(ratio: Tensor, advantage: Tensor, low: float, high: float) -> Tensor:
    return torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    difference = reference - logprobs
    return difference.exp() - difference - 1


class Learner:
    """Sampled steps get the clipped objective, and demonstrated ones cross-entropy."""

    def __init__(
        self,
        policy: Policy,
        settings: LearnerSettings,
        temperature: float = 1.0,
        reference: Policy | None = None,
        exact_sampler: bool = False,
    ) -> None:
        """`reference` is the starting model, for a KL term. With LoRA, the policy's own base serves.

        An `exact_sampler` has the learner's weights and arithmetic, so its log-probabilities need neither
        computing again nor correcting.
        """
        self._policy = policy
        self._settings = settings
        self._temperature = temperature
        self._frozen = reference
        self._exact_sampler = exact_sampler
        self.optimizer = Optimizer(policy, settings)
        if settings.gradient_checkpointing:
            _checkpoint_layers(policy.model)

    def update(
        self, samples: Sequence[Sample], lr: float, seed: str = "", poll: Poll = no_poll
    ) -> dict[str, float]:
        """Learn from `samples`. `poll` may raise to abandon the update, before any weight changes."""
        settings = self._settings
        if not all(_is_finite(sample.advantage) for sample in samples):
            return {"loss": math.nan, "logprob_gap": self._gap_alone(samples), "skipped_steps": 1}
        useful = [sample for sample in samples if settings.kl or _is_nonzero(sample.advantage)]
        if not useful:
            return {"loss": 0.0, "logprob_gap": self._gap_alone(samples), "grad_norm": 0.0}

        rows = pack(useful)
        random.Random(seed).shuffle(rows)
        count = min(settings.minibatches, len(rows))
        minibatches = [self._batches(rows[start::count]) for start in range(count)]
        # The first minibatch meets unchanged weights, so its old log-probabilities come free.
        later = [batch for batches in minibatches[1:] for batch in batches]
        sampled = any(sample.step.logprobs is not None for sample in useful)
        old = self._old_logprobs(later, poll) if sampled else {}

        sums: dict[str, Any] = defaultdict(float)
        norms = []
        self.optimizer.zero_grad()
        for number, batches in enumerate(minibatches * settings.epochs):
            for batch in batches:
                if number == 0:
                    poll()
                # Each token keeps its share of the update, whatever its minibatch. FSDP averages over ranks.
                with self._policy.running_batches():
                    (self._loss(batch, old, sums) * (count * self._policy.ranks.size)).backward()
            if number == 0:
                all_replayed = all(sample.replayed for row in rows[::count] for sample in row.samples)
                gap = self._gap_alone(samples) if all_replayed else self._checked_gap(batches, old)
            norms.append(self.optimizer.step(lr))
        if not self.optimizer.weights_are_finite():
            raise TrainingStopped("The weights are no longer finite, and were not saved. Lower learner.lr.")
        sums["trained_tokens"] = sum(batch.tokens for each in minibatches for batch in each if batch.samples)
        return {**self._metrics(sums, norms), "logprob_gap": gap}

    def _metrics(self, sums: dict[str, Any], norms: list[float]) -> dict[str, float]:
        totals = self._over_ranks(sums)
        tokens = totals.pop("tokens")
        means = {name: totals[name] / tokens for name in totals.keys() & {"entropy", "clip_share", "kl"}}
        metrics = {**totals, **means, "loss": totals["loss"] / self._settings.epochs}
        if skipped := sum(not math.isfinite(norm) for norm in norms):
            metrics["skipped_steps"] = skipped
        return {**metrics, "grad_norm": sum(norms) / len(norms)}

    def _over_ranks(self, sums: dict[str, Any]) -> dict[str, float]:
        totals: dict[str, float] = defaultdict(float)
        for share in self._policy.ranks.gather({name: float(value) for name, value in sums.items()}):
            for name, value in share.items():
                totals[name] += value
        return totals

    @torch.no_grad()
    def _old_logprobs(self, batches: list[Batch], poll: Poll) -> dict[int, Tensor]:
        """An exact sampler's will do, and the first minibatch's gap vouches for them."""
        if self._exact_sampler:
            return {id(each): each.sampler_logprobs for each in batches if each.sampler_logprobs is not None}
        old = {}
        for batch in batches:
            poll()
            old[id(batch)] = self._score(self._policy, batch)[0]
        return old

    def _loss(self, batch: Batch, old: dict[int, Tensor], sums: dict[str, Any]) -> Tensor:
        settings = self._settings
        reference = self._reference(batch) if settings.kl else None
        logprobs, entropy = self._score(self._policy, batch)
        totals = {"entropy": entropy.sum()}
        if batch.sampler_logprobs is None:
            losses = -batch.advantages * logprobs
        else:
            before = old.setdefault(id(batch), logprobs.detach())
            behaviour = torch.where(batch.replayed, batch.sampler_logprobs, before)
            ratio = (logprobs - behaviour).clamp(max=_MAX_LOG_RATIO).exp()
            objective = clipped_objective(ratio, batch.advantages, settings.clip_low, settings.clip_high)
            # An old failure that has since become far likelier must not outweigh the whole batch.
            bounded = batch.replayed & (batch.advantages < 0)
            objective = torch.where(bounded, objective.maximum(_DUAL_CLIP * batch.advantages), objective)
            totals["clip_share"] = (objective != ratio * batch.advantages).sum()
            if not self._exact_sampler:
                correction = (behaviour - batch.sampler_logprobs).exp()
                objective = objective * correction.clamp(max=_MAX_IMPORTANCE_WEIGHT)
            losses = -objective
        if reference is not None:
            kl = kl_estimate(logprobs, reference)
            losses = losses + settings.kl * kl
            totals["kl"] = kl.sum()
        loss = totals["loss"] = (losses * batch.weights).sum()
        sums["tokens"] += len(logprobs)
        for name, total in totals.items():
            sums[name] += total.detach()  # read once, at the end, so that a GPU is never kept waiting
        return loss

    @torch.no_grad()
    def _reference(self, batch: Batch) -> Tensor:
        if self._frozen:
            return self._score(self._frozen, batch)[0]
        with self._policy.model.disable_adapter():
            return self._score(self._policy, batch)[0]

    def _score(self, policy: Policy, batch: Batch) -> tuple[Tensor, Tensor]:
        return policy.logprobs(batch, self._temperature)

    def _batches(self, rows: Sequence[Row]) -> list[Batch]:
        return self._policy.batches(rows, self._settings.micro_batch_tokens)

    @torch.no_grad()
    def _gap_alone(self, samples: Sequence[Sample]) -> float:
        """With nothing to learn from, one sequence still shows whether the sampler is in step."""
        fresh = [each for each in samples if not each.replayed and each.step.logprobs is not None]
        batches = self._batches(pack(fresh)[:1])
        return self._checked_gap(
            batches, {id(batch): self._score(self._policy, batch)[0] for batch in batches}
        )

    def _checked_gap(self, batches: Sequence[Batch], old: dict[int, Tensor]) -> float:
        gaps = [
            (old[id(batch)] - batch.sampler_logprobs)[~batch.replayed].abs()
            for batch in batches
            if batch.sampler_logprobs is not None
        ]
        totals = self._over_ranks({"gap": sum(each.sum() for each in gaps), "tokens": sum(map(len, gaps))})
        gap = totals["gap"] / max(totals["tokens"], 1)
        if gap > self._settings.max_logprob_gap:
            raise TrainingStopped(
                f"Sampler and learner log-probabilities differ by {gap:.3g} on average, over the limit "
                f"learner.max_logprob_gap = {self._settings.max_logprob_gap}. They are not one policy."
            )
        return gap


def _is_finite(value: float | Tensor) -> bool:
    return bool(value.isfinite().all()) if isinstance(value, Tensor) else math.isfinite(value)


def _is_nonzero(value: float | Tensor) -> bool:
    return bool(value.any()) if isinstance(value, Tensor) else value != 0


def _checkpoint_layers(model: Any) -> None:
    layers = decoder_layers(model)
    if not layers:
        raise InputError(f"{type(model).__name__} does not support learner.gradient_checkpointing.")
    # transformers renamed this method within the releases that are supported.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})

    # A layer checkpoints only in training mode. Setting that on the layer alone, and only while
    # gradients are on, keeps dropout off below it and leaves the sampler's cache alone.
    def checkpoint_with_gradients(*_: Any) -> None:
        for layer in layers:
            layer.training = torch.is_grad_enabled()

    model.get_input_embeddings().register_forward_pre_hook(checkpoint_with_gradients)
