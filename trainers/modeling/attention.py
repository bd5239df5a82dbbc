"""An attention implementation for transformers models that lets sequences be packed without padding."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

ATTENTION = "agentgym"

_FLASH_HEAD_DIM = 256


class Layout(Protocol):
    """Which tokens of a forward pass attend to which. It is passed to the model as `token_layout`."""

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Takes [1, heads or kv_heads, tokens, head_dim]. Returns [1, tokens, heads, head_dim]."""


@contextmanager
def own_attention(model: Any) -> Iterator[None]:
    """Inside this context, the model's decoder attends through its `token_layout`."""
    config = model.config.get_text_config()  # a vision tower keeps its own attention
    usual, config._attn_implementation = config._attn_implementation, ATTENTION
    try:
        yield
    finally:
        config._attn_implementation = usual


def causal_mask(positions: Tensor, length: int, window: int | None, like: Tensor) -> Tensor:
    """The additive mask, [*positions.shape, length], for queries at `positions`, in `like`'s dtype."""
    distance = positions[..., None] - torch.arange(length, device=positions.device)
    masked = distance < 0 if window is None else (distance < 0) | (distance >= window)
    return like.new_zeros(distance.shape).masked_fill_(masked, -torch.inf)


def grouped_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Masked grouped-query attention. `query` and the result are [batch, heads, queries, head_dim].

    The heads that share a key head are stacked as its rows, since CUDA's masked kernel would copy the
    keys. `mask` must broadcast to [batch, kv_heads, heads / kv_heads * queries, keys].
    """
    rows = query.reshape(len(query), key.shape[1], -1, query.shape[-1])
    return scaled_dot_product_attention(rows, key, value, mask, scale=scale).reshape(*query.shape[:3], -1)


class CausalAttention:
    """Attention for queries that are the last tokens of their keys. It keeps its masks for the next layer."""

    def __init__(self) -> None:
        self._masks: dict[tuple[int, int, int | None], Tensor] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """`query` and the result are [batch, heads, queries, head_dim]."""
        queries, keys = query.shape[2], key.shape[2]
        attend = partial(scaled_dot_product_attention, query, key, value, scale=scale, enable_gqa=True)
        if window is None or keys <= window:
            if queries in (1, keys):
                return attend(is_causal=queries > 1)
            if has_flash_attention(query):  # it takes no mask, but can align the diagonal with the last key
                from torch.nn.attention.bias import causal_lower_right  # it imports torch's compiler

                return attend(attn_mask=causal_lower_right(queries, keys))
        if (queries, keys, window) not in self._masks:
            positions = torch.arange(keys - queries, keys, device=query.device)
            rows = positions.repeat(query.shape[1] // key.shape[1])
            self._masks[queries, keys, window] = causal_mask(rows, keys, window, query)
        return grouped_attention(query, key, value, self._masks[queries, keys, window], scale)


def has_flash_attention(query: Tensor) -> bool:
    return query.is_cuda and query.dtype == torch.bfloat16 and query.shape[-1] <= _FLASH_HEAD_DIM


def choose_attention_kernels(device: torch.device) -> None:
    """Rule out cuDNN's attention, which spends long on a plan for each new shape. Ours seldom repeat.

    It holds for the process, since a checkpointed layer must rerun with the kernel that it first had.
    """
    if device.type == "cuda":
        torch.backends.cuda.enable_cudnn_sdp(False)


def shows_its_windows(model: Any, seen: set[int | None]) -> bool:
    """Whether every sliding window of the model is among those `seen` by `attend`, and no layer recurs.

    A short trial sequence cannot reveal a window that only transformers' own masks or caches apply.
    """
    config = model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if not layer_types <= {"full_attention", "sliding_attention"}:
        return False
    window = getattr(config, "sliding_window", None)
    return not window or layer_types == {"full_attention"} or window in seen


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, *, token_layout: Layout, **options: Any
) -> tuple[Tensor, None]:
    unsupported = (mask, *map(options.get, ("softcap", "s_aux", "position_bias")))
    if any(option is not None for option in unsupported):
        raise NotImplementedError("attention with a bias, a cap or sinks")
    # Under autocast, rotation leaves queries and keys in float32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    return token_layout.attend(query, key, value, options.get("scaling"), options.get("sliding_window")), None


AttentionInterface.register(ATTENTION, _attention)
