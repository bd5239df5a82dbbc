"""The KV cache, which has a slot for each sequence, and the two attention layouts that read it."""

import numpy as np
import torch
from torch import Tensor

from trainers.modeling.attention import CausalAttention, causal_mask, grouped_attention

Segment = tuple[int, int, int]  # a slot, and the start and end positions of its new tokens
Copy = tuple[int | np.ndarray, Segment]  # the slot to fill a segment from, or one for each position


class KVCache:
    """Each layer's keys and values, as [slots, kv_heads, length, head_dim]. It grows in large steps."""

    def __init__(self) -> None:
        self._layers: list[list[Tensor]] = []
        self.slots = self.length = 0

    def reserve(self, slots: int, length: int, most_slots: int = 0, most_length: int = 0) -> None:
        """Hold `slots` sequences of `length` tokens. Room to spare stops at any limits given."""
        size = _grown(self.slots, slots, most_slots), -(-_grown(self.length, length, most_length) // 64) * 64
        self.slots, self.length = size
        for pair in self._layers:
            for index, old in enumerate(pair):
                if (old.shape[0], old.shape[2]) != size:
                    pair[index] = self._allocate(old)
                    if old.untyped_storage().nbytes():
                        pair[index][: old.shape[0], :, : old.shape[2]] = old
                elif not old.untyped_storage().nbytes():
                    old.untyped_storage().resize_(old.nbytes)
                    old.zero_()  # attention masks what it must not read, and a mask does not hide a NaN

    def free(self) -> None:
        """Give up the memory. The next `reserve` takes as much again, so it need not grow a second time."""
        for tensor in self.tensors():
            tensor.untyped_storage().resize_(0)

    def tensors(self) -> list[Tensor]:
        return [tensor for pair in self._layers for tensor in pair]

    def write(self, layer: int, slots: Tensor, positions: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        """Write `key` and `value`, [1, kv_heads, tokens, head_dim]. Returns the layer's whole cache."""
        if layer == len(self._layers):
            self._layers.append([self._allocate(key), self._allocate(value)])
        for cached, new in zip(self._layers[layer], (key, value), strict=True):
            cached[slots, :, positions] = new[0].transpose(0, 1)
        return self._layers[layer]

    def copy(self, copies: list[Copy]) -> None:
        """Make these copies as if at one instant, in one call for each tensor."""
        if copies:
            _move(self.tensors(), _moves(copies, self._layers[0][0].device))

    def _allocate(self, like: Tensor) -> Tensor:
        return like.new_zeros(self.slots, like.shape[1], self.length, like.shape[3])


def _grown(size: int, needed: int, limit: int) -> int:
    return size if needed <= size else max(needed, min(size * 3 // 2, limit or size * 2))


def _moves(copies: list[Copy], device: torch.device) -> Tensor:
    """The source slot, target slot and position of each token to copy, as [3, tokens]."""
    parts = [
        np.broadcast_arrays(source, slot, np.arange(start, end)) for source, (slot, start, end) in copies
    ]
    return torch.tensor(np.concatenate(parts, axis=1), device=device)


def _move(tensors: list[Tensor], moves: Tensor) -> None:
    sources, targets, positions = moves
    for tensor in tensors:
        tensor[targets, :, positions] = tensor[sources, :, positions]


class PrefillLayout:
    """Any number of new tokens for several slots, end to end. Each slot has its own attention call.

    The first `decoding` segments have one token each, and share a call. `copies` are made in each layer
    once its new tokens are written, so a prefix that several segments need is run for only one of them.
    """

    def __init__(
        self,
        cache: KVCache,
        segments: list[Segment],
        device: torch.device,
        decoding: int = 0,
        copies: list[Copy] | None = None,
    ) -> None:
        self._cache, self._segments, self._layer = cache, segments[decoding:], 0
        self._attention = CausalAttention()
        _, self._slots, self.positions = _moves([(0, segment) for segment in segments], device)  # [tokens]
        self._moves = _moves(copies, device) if copies else None
        self._sizes = [decoding, *(end - start for _, start, end in self._segments)]
        self._decode = None
        if decoding:
            extent = extent_of(segments[:decoding])
            self._decode = DecodeLayout(cache, self._slots[:decoding], self.positions[:decoding], extent)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        keys, values = self._cache.write(self._layer, self._slots, self.positions, key, value)
        self._layer += 1
        if self._moves is not None:
            _move([keys, values], self._moves)
        decoding, *queries = query.split(self._sizes, dim=2)
        outputs = [self._decode.read(decoding, keys, values, scale, window)] if self._decode else []
        for segment_query, (slot, _, end) in zip(queries, self._segments, strict=True):
            seen = (keys[slot : slot + 1, :, :end], values[slot : slot + 1, :, :end])
            outputs.append(self._attention(segment_query, *seen, scale, window).transpose(1, 2))
        return torch.cat(outputs, dim=1)


def extent_of(segments: list[Segment]) -> tuple[int, int]:
    """How many slots and positions one attention call must read to serve all these segments."""
    return 1 + max(slot for slot, _, _ in segments), max(end for _, _, end in segments)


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
        return self.read(query, keys, values, scale, window)

    def read(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """`attend`, given a layer's whole cache with the new tokens in it."""
        count, length = self._count, self._length
        if window not in self._masks:
            by_slot = self.positions.new_zeros(count).index_put_((self._slots,), self.positions)
            self._masks[window] = causal_mask(by_slot, length, window, query)[:, None, None]
        slot_queries = query.new_zeros(count, query.shape[1], 1, query.shape[3])
        slot_queries[self._slots] = query.transpose(0, 2)
        seen = (keys[:count, :, :length], values[:count, :, :length])
        return grouped_attention(slot_queries, *seen, self._masks[window], scale)[self._slots, :, 0][None]
