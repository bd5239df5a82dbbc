"""Losses as pure functions, from one micro-batch's tensors to a loss for each of its tokens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.config.algorithm_settings import find_loss as find_loss
from trainers.config.settings import LearnerSettings

_DUAL_CLIP = 3.0
_MAX_LOG_RATIO = 20.0  # far past both clips; it only keeps the exponential finite
_KL_LINEAR_FROM = 5.0  # in nats
_MIN_COMPLEMENT = 1e-5  # float32 cannot tell a smaller 1 - p from 0


@dataclass(frozen=True)
class LossInputs:
    """What a loss is given. In a shape, [tokens] is the reply tokens of whole steps, end to end."""

    logprobs: Tensor  # under the present weights, with a gradient
    entropy: Tensor  # of the distribution that each token came from, with a gradient
    old_logprobs: Tensor  # under the weights before this update, or those that sampled a replayed step
    advantages: Tensor
    weights: Tensor  # the learner sums weights * per_token
    sampled: Tensor  # False for a demonstrated token
    replayed: Tensor
    wasted: Tensor  # whether the step was invalid or penalised
    importance_weights: Tensor  # correct for a sampler that differs from the learner; else 1
    step_index: Tensor  # which of the micro-batch's steps, from 0
    reference_logprobs: Tensor | None = None  # under the starting model, if learner.kl is set
    extras: Mapping[str, Tensor] = field(default_factory=dict)  # from `Sample.extras`
    settings: LearnerSettings = field(default_factory=LearnerSettings)
    # With `Run.teacher`, and of shape [tokens, top_k]: both models at the policy's likeliest ids.
    top_logprobs: Tensor | None = None  # with a gradient
    teacher_logprobs: Tensor | None = None  # meaningless for a sample with no `teacher_step`


@dataclass(frozen=True)
class LossOutputs:
    """What a loss returns, all of shape [tokens]. A metric is logged as its mean over the update's tokens."""

    per_token: Tensor
    metrics: Mapping[str, Tensor] = field(default_factory=dict)


Loss = Callable[[LossInputs], LossOutputs]


def clipped_objective(ratio: Tensor, advantage: Tensor, low: float, high: float) -> Tensor:
    """min(ratio A, clip(ratio, 1 - low, 1 + high) A). Every tensor is [tokens]."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - low, 1 + high) * advantage)


def kl_estimate(logprobs: Tensor, reference: Tensor) -> Tensor:
    """exp(d) - d - 1 for d = reference - logprobs (the k3 estimator), all [tokens].

    Past 5 nats it follows its tangent, so that a token keeps a gradient and cannot overflow.
    """
    difference = reference - logprobs
    bounded = difference.clamp(max=_KL_LINEAR_FROM)
    return bounded.expm1() * (1 + (difference - bounded)) - bounded


def cross_entropy(inputs: LossInputs) -> LossOutputs:
    """-A log p. With sampled tokens, this is REINFORCE."""
    return LossOutputs(-inputs.advantages * inputs.logprobs)


def clipped(inputs: LossInputs) -> LossOutputs:
    """PPO's objective, in which each token has its own ratio."""
    return _clipped_loss(inputs, inputs.logprobs - inputs.old_logprobs)


def gspo(inputs: LossInputs) -> LossOutputs:
    """GSPO (arXiv 2507.18071): a reply's tokens share the geometric mean of their ratios.

    The gradient goes through each token alone (GSPO-token), so their advantages may differ.
    """
    steps, log_ratios = inputs.step_index, (inputs.logprobs - inputs.old_logprobs).detach()
    means = torch.zeros_like(log_ratios).scatter_reduce(0, steps, log_ratios, "mean", include_self=False)
    return _clipped_loss(inputs, means[steps] + (inputs.logprobs - inputs.logprobs.detach()))


def unlikelihood(inputs: LossInputs) -> Tensor:
    """-log(1 - p) of each wasted reply, shared among its tokens (Welleck et al., arXiv 1908.04319).

    A policy gradient vanishes as p nears 1, and this does not.
    """
    steps, zeros = inputs.step_index, torch.zeros_like(inputs.logprobs)
    reply_logprobs = zeros.index_add(0, steps, inputs.logprobs)[steps]
    lengths = zeros.index_add(0, steps, zeros + 1)[steps]
    return -(_MIN_COMPLEMENT - reply_logprobs.expm1()).log() * inputs.wasted / lengths


def regularised(loss: Loss, inputs: LossInputs) -> LossOutputs:
    """`loss`, with the terms that the settings add: KL, entropy and unlikelihood."""
    outputs, settings = loss(inputs), inputs.settings
    _check(outputs, inputs)
    per_token, metrics = outputs.per_token, {**outputs.metrics, "entropy": inputs.entropy}
    if inputs.reference_logprobs is not None:
        metrics["kl"] = kl_estimate(inputs.logprobs, inputs.reference_logprobs)
        per_token = per_token + settings.kl * metrics["kl"]
    if settings.entropy_bonus:
        per_token = per_token - settings.entropy_bonus * inputs.entropy
    if settings.unlikelihood:
        metrics["unlikelihood"] = unlikelihood(inputs)
        per_token = per_token + settings.unlikelihood * metrics["unlikelihood"]
    return LossOutputs(per_token, metrics)


def _clipped_loss(inputs: LossInputs, log_ratios: Tensor) -> LossOutputs:
    """PPO's loss for `log_ratios` [tokens]. A demonstrated token has no ratio, and gets cross-entropy."""
    advantages, settings = inputs.advantages, inputs.settings
    ratio = log_ratios.clamp(max=_MAX_LOG_RATIO).exp()
    objective = clipped_objective(ratio, advantages, settings.clip_low, settings.clip_high)
    # Dual clip: a replayed failure that has since become far likelier must not outweigh the batch.
    bounded = inputs.replayed & (advantages < 0)
    objective = torch.where(bounded, objective.maximum(_DUAL_CLIP * advantages), objective)
    per_token = torch.where(
        inputs.sampled, -objective * inputs.importance_weights, cross_entropy(inputs).per_token
    )
    return LossOutputs(per_token, {"clip_share": inputs.sampled & (objective != ratio * advantages)})


def _check(outputs: object, inputs: LossInputs) -> None:
    """Refuse other shapes than [tokens], which would silently broadcast against the weights."""
    if not isinstance(outputs, LossOutputs):
        raise InputError(f"A loss returns trainers.losses.LossOutputs, not {type(outputs).__name__}.")
    for name, value in {"per_token": outputs.per_token, **outputs.metrics}.items():
        if not isinstance(value, Tensor) or value.shape != inputs.logprobs.shape:
            found = f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            raise InputError(
                f"The loss's {name} must be a tensor with a value for each token, of shape "
                f"{list(inputs.logprobs.shape)}, not {found}."
            )
    if inputs.logprobs.requires_grad and not outputs.per_token.requires_grad:
        raise InputError("The loss has no gradient. It must depend on inputs.logprobs or inputs.entropy.")
