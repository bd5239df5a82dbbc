"""From logits to the log-probabilities that sampler and learner must agree on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trainers.data.records import Tokens


def logits_per_chunk(device_type: str) -> int:
    """How many logits are made at once. A GPU needs a thousand rows or so to run a product at full rate."""
    return 2**28 if device_type == "cuda" else 2**25


def restrict(logits: Tensor, allowed: Sequence[Tokens | None], banned: Tensor | None = None) -> Tensor:
    """`logits`, [rows, vocab], with -inf at `banned` and outside each row's `allowed` ids, if it has any."""
    if banned is not None:
        logits = logits.index_fill(-1, banned, -torch.inf)
    if not any(allowed):
        return logits
    keep = torch.tensor([not tokens for tokens in allowed], device=logits.device)
    keep = keep[:, None].repeat(1, logits.shape[1])
    rows = [row for row, tokens in enumerate(allowed) for _ in tokens or ()]
    keep[rows, [token for tokens in allowed for token in tokens or ()]] = True
    return logits.masked_fill(~keep, -torch.inf)


def tempered(
    logits: Tensor, allowed: Sequence[Tokens | None], temperature: float, banned: Tensor | None = None
) -> Tensor:
    """The logits, [rows, vocab], of the distribution that tokens are sampled from."""
    logits = restrict(logits, allowed, banned)
    return logits if temperature == 1 else logits / temperature


def likeliest(logits: Tensor, count: int) -> Tensor:
    """The ids, [..., count], of the largest `logits`, [..., vocab]. All of them if there are no more."""
    return logits.detach().topk(min(count, logits.shape[-1])).indices


def logprobs_at(logits: Tensor, ids: Tensor) -> Tensor:
    """From `logits`, [..., vocab], the log-probabilities of `ids`, [..., K], in float32 at least."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return logits.gather(-1, ids) - logits.logsumexp(-1, keepdim=True)


def chosen_logprobs(
    logits: Tensor,
    targets: Tensor,
    allowed: Sequence[Tokens | None],
    temperature: float,
    banned: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """From `logits`, [rows, vocab], the log-probabilities of `targets` and the entropies, all [rows]."""
    return _ChosenLogprobs.apply(tempered(logits, allowed, temperature, banned), targets)


class _ChosenLogprobs(torch.autograd.Function):
    """Its backward pass allocates at most one [rows, vocab] tensor, where autograd would allocate three."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        logprobs = logits.log_softmax(-1)
        chosen, probabilities = logprobs.gather(-1, targets[:, None])[:, 0], logprobs.exp()
        entropy = -logprobs.nan_to_num_().mul_(probabilities).sum(-1)
        ctx.save_for_backward(probabilities, targets, entropy)
        ctx.set_materialize_grads(False)  # most losses leave the entropy out, and then it costs nothing
        return chosen, entropy

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor, None]:
        """For logit i, d chosen = [i is the target] - p[i], and d entropy = -p[i] (log p[i] + entropy)."""
        (probabilities, targets, entropy), (grad_chosen, grad_entropy) = ctx.saved_tensors, gradients
        upstream = (torch.zeros_like(entropy) if grad_chosen is None else grad_chosen)[:, None]  # [rows, 1]
        factor = -upstream
        if grad_entropy is not None:
            logprobs = probabilities.log().nan_to_num_(neginf=0.0)
            factor = logprobs.add_(entropy[:, None]).mul_(-grad_entropy[:, None]).sub_(upstream)
        return probabilities.mul_(factor).scatter_add_(-1, targets[:, None], upstream), None
