"""Adding to the gradients of the output layer and the embeddings, which are a model's largest weights.

Autograd would make a tensor of the whole weight's size for each chunk of logits and for each lookup, and
autocast would cast the output layer twice a chunk.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainers.modeling.policy import Policy

LARGE_WEIGHT = 2**24  # values. With fewer, there is little to save


@contextmanager
def in_place_gradients(policy: Policy) -> Iterator[None]:
    """For passes that end in `backward()`, between which the weights do not change."""
    head, embeddings = policy.model.get_output_embeddings(), policy.model.get_input_embeddings()
    with ExitStack() as stack:
        if type(head) is nn.Linear and head.bias is None and _qualifies(head, policy):
            cast = head.weight.detach().to(policy.dtype)
            vars(head)["forward"] = lambda hidden: _Logits.apply(hidden, head.weight, cast)
            stack.callback(vars(head).pop, "forward")
        # On a GPU, adding a sparse gradient is not deterministic.
        if (
            isinstance(embeddings, nn.Embedding)
            and embeddings.weight.is_cpu
            and _qualifies(embeddings, policy)
        ):
            _dense_gradient(embeddings.weight)
            stack.callback(setattr, embeddings, "sparse", embeddings.sparse)
            embeddings.sparse = True
        yield


def _qualifies(layer: Any, policy: Policy) -> bool:
    """FSDP2 must see every gradient pass through autograd."""
    is_large = layer.weight.requires_grad and layer.weight.numel() >= LARGE_WEIGHT
    return is_large and not policy.ranks.sharded and "forward" not in vars(layer)


def _dense_gradient(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


class _Logits(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, cast: Tensor) -> Tensor:
        """From [..., hidden] to [..., vocab]. `cast` is `weight` in the precision of the product."""
        ctx.save_for_backward(hidden)
        ctx.weight, ctx.cast = weight, cast
        return hidden.to(cast.dtype) @ cast.T

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (hidden,), (gradient,), total = ctx.saved_tensors, gradients, _dense_gradient(ctx.weight)
        factors = gradient.flatten(0, -2).T, hidden.flatten(0, -2).to(gradient.dtype)
        if gradient.dtype == total.dtype:
            total.addmm_(*factors)
        else:
            total.add_(torch.mm(*factors))
        return (gradient @ ctx.cast).to(hidden.dtype), None, None
