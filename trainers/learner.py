"""Turns samples into optimiser steps. Every algorithm shares it."""

import copy
import math
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from agentgym.errors import InputError
from trainers.errors import TrainingStopped
from trainers.optimizer import Optimizer
from trainers.packing import Batch, Row, Sample, micro_batches, pack
from trainers.policy import Policy
from trainers.settings import LearnerSettings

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

    def __init__(self, policy: Policy, settings: LearnerSettings, temperature: float = 1.0) -> None:
        self._policy = policy
        self._settings = settings
        self._temperature = temperature
        self.optimizer = Optimizer(policy, settings)
        self._frozen: Policy | None = None
        if settings.kl and not hasattr(policy.model, "disable_adapter"):
            self._frozen = Policy(
                copy.deepcopy(policy.model).requires_grad_(False), policy.tokenizer, policy.dtype
            )
        if settings.gradient_checkpointing:
            _checkpoint_layers(policy.model)

    def update(
        self, samples: Sequence[Sample], lr: float, seed: str = "", poll: Callable[[], None] = lambda: None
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
        old = self._old_logprobs(later, poll)

        sums: dict[str, float] = defaultdict(float)
        self.optimizer.zero_grad()
        steps = minibatches * settings.epochs
        for number, batches in enumerate(steps):
            for batch in batches:
                if number == 0:
                    poll()
                # Scaling by the count keeps each token's share of the update, whatever its minibatch.
                (self._loss(batch, old, sums) * count).backward()
            if number == 0:
                all_replayed = all(batch.replayed.all() for batch in batches)
                gap = self._gap_alone(samples) if all_replayed else self._checked_gap(batches, old)
            norm = self.optimizer.step(lr)
            sums["grad_norm"] += norm / len(steps)
            if not math.isfinite(norm):
                sums["skipped_steps"] += 1
        if not self.optimizer.weights_are_finite():
            raise TrainingStopped("The weights are no longer finite, and were not saved. Lower learner.lr.")
        tokens = sums.pop("tokens")
        for name in sums.keys() & {"entropy", "clip_share", "kl"}:
            sums[name] /= tokens
        sums["loss"] /= settings.epochs
        return {**sums, "logprob_gap": gap, "trained_tokens": sum(len(row.tokens) for row in rows)}

    @torch.no_grad()
    def _old_logprobs(self, batches: list[Batch], poll: Callable[[], None]) -> dict[int, Tensor]:
        """In float32 they are the sampler's, which the first minibatch's gap vouches for."""
        old = {}
        for batch in batches:
            if batch.sampler_logprobs is not None:
                poll()
                exact = self._policy.dtype == torch.float32
                old[id(batch)] = batch.sampler_logprobs if exact else self._score(self._policy, batch)[0]
        return old

    def _loss(self, batch: Batch, old: dict[int, Tensor], sums: dict[str, float]) -> Tensor:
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
            if self._policy.dtype != torch.float32:
                # In low precision the cached sampler is not quite the learner.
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
            sums[name] += total.item()
        return loss

    @torch.no_grad()
    def _reference(self, batch: Batch) -> Tensor:
        if self._frozen:
            return self._score(self._frozen, batch)[0]
        with self._policy.model.disable_adapter():
            return self._score(self._policy, batch)[0]

    def _score(self, policy: Policy, batch: Batch) -> tuple[Tensor, Tensor]:
        return policy.logprobs(batch.ids, batch.positions, batch.targets, batch.allowed, self._temperature)

    def _batches(self, rows: Sequence[Row]) -> list[Batch]:
        return list(micro_batches(rows, self._settings.micro_batch_tokens, self._policy.device))

    @torch.no_grad()
    def _gap_alone(self, samples: Sequence[Sample]) -> float:
        """With nothing to learn from, one sequence still shows whether the sampler is in step."""
        row = pack([sample for sample in samples if not sample.replayed])[:1]
        batches = [batch for batch in self._batches(row) if batch.sampler_logprobs is not None]
        return self._checked_gap(
            batches, {id(batch): self._score(self._policy, batch)[0] for batch in batches}
        )

    def _checked_gap(self, batches: Sequence[Batch], old: dict[int, Tensor]) -> float:
        gaps = [
            (old[id(batch)] - batch.sampler_logprobs)[~batch.replayed]
            for batch in batches
            if batch.sampler_logprobs is not None
        ]
        gap = torch.cat(gaps).abs().mean().item() if sum(map(len, gaps)) else 0.0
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
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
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
