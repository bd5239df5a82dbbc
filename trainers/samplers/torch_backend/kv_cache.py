"""The KV cache, which has a slot for each sequence, and the two attention layouts that read it."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from trainers.modeling.attention import causal_mask, grouped_attention

Segment = tuple[int, int, int]  # a slot, and the start and end positions of its new tokens


class KVCache:
    """Each layer's keys and values, as [slots, kv_heads, length, head_dim]. It grows in large steps."""

    def __init__(self) -> None:
        self._layers: list[list[Tensor]] = []
        self.slots = self.length = 0

    def reserve(self, slots: int, length: int) -> bool:
        """Grow to hold `slots` sequences of `length` tokens. Returns whether the tensors were reallocated."""
        if slots <= self.slots and length <= self.length:
            return False
        self.slots = max(slots, self.slots)
        if length > self.length:
            self.length = -(-max(length, self.length * 3 // 2) // 64) * 64
        for pair in self._layers:
            for index, old in enumerate(pair):
                pair[index] = self._allocate(old)
                pair[index][: old.shape[0], :, : old.shape[2]] = old
        return True

    def write(self, layer: int, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Write `key` and `value`, [1, kv_heads, tokens, head_dim]. Returns the layer's whole cache."""
        if layer == len(self._layers):
            self._layers.append([self._allocate(key), self._allocate(value)])
        for cached, new in zip(self._layers[layer], (key, value), strict=True):
            cached[slots, :, positions] = new[0].transpose(0, 1)
        return self._layers[layer]

    def copy(self, copies: list[tuple[int, Segment]]) -> None:
        """Fill each segment from the slot that it is paired with, in one call for each tensor."""
        moves = [(source, slot, at) for source, (slot, start, end) in copies for at in range(start, end)]
        if not moves:
            return
        sources, targets, positions = torch.tensor(moves, device=self._layers[0][0].device).T
        for pair in self._layers:
            for tensor in pair:
                tensor[targets, :, positions] = tensor[sources, :, positions]

    def _allocate(self, like: Tensor) -> Tensor:
        return like.new_zeros(self.slots, like.shape[1], self.length, like.shape[3])


class PrefillLayout:
    """Any number of new tokens for several slots, end to end. Each slot has its own attention call."""

    def __init__(self, cache: KVCache, segments: list[Segment], device: torch.device) -> None:
        self._cache, self._segments, self._layer = cache, segments, 0
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        places = [(slot, at) for slot, start, end in segments for at in range(start, end)]
        self._slots, self.positions = torch.tensor(places, device=device).T.contiguous()  # [tokens]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        keys, values = self._cache.write(self._layer, self._slots, self.positions, key, value)
        self._layer += 1
        outputs = []
        queries = query.split([end - start for _, start, end in self._segments], dim=2)
        for segment_query, (slot, start, end) in zip(queries, self._segments, strict=True):
            seen = (keys[slot : slot + 1, :, :end], values[slot : slot + 1, :, :end])
            if (window is None or end <= window) and (start == 0 or end - start == 1):
                output = scaled_dot_product_attention(
                    segment_query, *seen, is_causal=start == 0, scale=scale, enable_gqa=True
                )
            else:
                if (slot, window) not in self._masks:
                    sharing = query.shape[1] // key.shape[1]  # query heads for each key head
                    positions = torch.arange(start, end, device=query.device).repeat(sharing)
                    self._masks[slot, window] = causal_mask(positions, end, window, query)
                output = grouped_attention(segment_query, *seen, self._masks[slot, window], scale)
            outputs.append(output)
        return torch.cat(outputs, dim=2).transpose(1, 2)


class DecodeLayout:
    """One new token for each of several slots, in one attention call over the cache's first slots.

    `slots` and `positions` are [batch]. `extent` fixes every other shape, and the host reads no tensor,
    so a CUDA graph can record it.
    """

    def __init__(self, cache: KVCache, slots: Tensor, positions: Tensor, extent: tuple[int, int]) -> None:
        self._cache, self._slots, self.positions, self._layer = cache, slots, positions, 0
        self._count, self._length = extent
        self._masks: dict[int | None, Tensor] = {}

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        keys, values = self._cache.write(self._layer, self._slots, self.positions, key, value)
        self._layer += 1
        count, length = self._count, self._length
        if window not in self._masks:
            by_slot = self.positions.new_zeros(count).index_put_((self._slots,), self.positions)
            self._masks[window] = causal_mask(by_slot, length, window, query)[:, None, None]
        slot_queries = query.new_zeros(count, query.shape[1], 1, query.shape[3])
        slot_queries[self._slots] = query.transpose(0, 2)
        seen = (keys[:count, :, :length], values[:count, :, :length])
        return grouped_attention(slot_queries, *seen, self._masks[window], scale)[self._slots, :, 0][None]
