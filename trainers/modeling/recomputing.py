"""Working out elementwise results again in the backward pass, from operands that autograd keeps anyway.

In a norm and a gated MLP these are two fifths of a layer's activations. The gradient is the same to the bit.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.functional import silu

_FORWARD: dict[str, Callable[[Any], Tensor]] = {
    "MulBackward0": lambda node: node._saved_self * node._saved_other,
    "SiluBackward0": lambda node: silu(node._saved_self),
}

LARGE_MODEL = 2**25  # parameters. A smaller model's time goes to Python, and its memory does not matter


def recomputes(device_type: str, parameters: int) -> bool:
    """A GPU is short of bandwidth for elementwise work, and has gradient checkpointing instead."""
    return device_type == "cpu" and parameters >= LARGE_MODEL


def recomputing_elementwise() -> AbstractContextManager[None]:
    return saved_tensors_hooks(_pack, lambda unpack: unpack())


def _pack(tensor: Tensor) -> Callable[[], Tensor]:
    whole = tensor if tensor._base is None else tensor._base  # a linear layer saves a flattened view
    node, shape = whole.grad_fn, tensor.shape
    is_all = whole.numel() == tensor.numel() and whole.is_contiguous() and tensor.is_contiguous()
    # A product keeps both of its operands only if both need a gradient.
    if is_all and node and node.name() in _FORWARD and all(source for source, _ in node.next_functions):
        return lambda: _FORWARD[node.name()](node).reshape(shape)
    kept = tensor.detach()
    return lambda: kept
