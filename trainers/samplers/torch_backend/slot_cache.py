"""Decoding many sequences in one pass, with no padding, computing each position once."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from trainers.data.records import Tokens
from trainers.modeling.attention import own_attention
from trainers.modeling.policy import Policy
from trainers.modeling.prefix_tree import common_prefix
from trainers.samplers.torch_backend.graphs import Extent, Graphs, Recorder
from trainers.samplers.torch_backend.kv_cache import (
    Copy,
    DecodeLayout,
    KVCache,
    PrefillLayout,
    Segment,
    extent_of,
)
from trainers.samplers.torch_backend.prefill import borrow_prefixes, prefill_passes, prefill_tokens
from trainers.samplers.torch_backend.thin_products import ThinProducts

ChooseTokens = Callable[[Tensor], Tensor]  # from logits, [batch, vocab], to token ids, [batch]

_CALL_IN_POSITIONS = 256  # on a CPU, one more attention call costs about as much as reading this many
_GRAPH_POSITIONS = 512  # a graph serves lengths up to a multiple of this


def reusable_prefix(cached: Tokens, context: Tokens) -> int:
    """How many cached tokens `context` can reuse. Its last token is always run, to get the logits."""
    return min(common_prefix(cached, context), len(context) - 1)


class SlotCache:
    """Gives each session a slot of one KV cache, and decodes all sessions in one batch.

    It has at most `capacity` slots, unless that is 0. A slot keeps its tokens after its session ends, as
    the next session may begin with them.
    """

    def __init__(
        self, policy: Policy, recorder: Callable[[], Recorder] | None = None, capacity: int = 0
    ) -> None:
        self._policy, self._recorder, self._capacity = policy, recorder, capacity
        self._thin_products = ThinProducts(policy)
        self._kv_cache = KVCache()
        self._graphs: Graphs | None = None
        self._addresses: list[tuple[int, torch.Size]] = []  # of the tensors that the graphs read
        self._slot_of: dict[int, int] = {}  # by session, with the least recently used first
        self._tokens: dict[int, Tokens] = {}  # the marked tokens that each slot has cached

    def clear(self) -> None:
        """Forget every token, and keep the memory."""
        self._slot_of, self._tokens = {}, {}

    def free(self) -> None:
        self.clear()
        self._kv_cache.free()

    def holds(self, session: int) -> bool:
        return session in self._slot_of

    def release(self, session: int) -> None:
        self._slot_of.pop(session, None)
        if not self._slot_of:  # what an evaluation left must not change how the next rollouts are rounded
            self.clear()

    def reserve(self, sessions: Sequence[int], length: int, max_context: int = 0) -> None:
        """Give these sessions slots with room for `length` tokens. If need be, idle sessions lose theirs."""
        slot_of, taken = self._slot_of, set(self._slot_of.values())
        slot_of |= {session: slot_of.pop(session) for session in sessions if session in slot_of}
        unused = (slot for slot in range(self._capacity or len(taken) + len(sessions)) if slot not in taken)
        for session in sessions:
            if session not in slot_of:
                slot = next(unused, None)
                slot_of[session] = slot_of.pop(next(iter(slot_of))) if slot is None else slot
                self._tokens.setdefault(slot_of[session], ())
        self._kv_cache.reserve(len(self._tokens), length, self._capacity, max_context)
        # Graphs outlive an update, so long as the weights and the cache are where they were recorded.
        if self._graphs and self._addresses != self._present_addresses():
            self._graphs = None

    def decode(
        self, sessions: Sequence[int], contexts: Sequence[Tokens], count: int, choose: ChooseTokens
    ) -> list[list[int]]:
        """The `count` tokens that `choose` picks after each marked context, reusing its session's cache."""
        slots = [self._slot_of[session] for session in sessions]
        with own_attention(self._policy.model), self._thin_products:
            chosen = [choose(self._logits(slots, contexts))]
            if count > 1:
                coordinates = self._coordinates(slots, list(map(len, contexts)))
                extent = (1 + max(slots), max(map(len, contexts)) + count - 1)
                for _ in range(count - 1):
                    chosen.append(choose(self._step(torch.cat([chosen[-1][None], coordinates]), extent)))
                    coordinates[1:] += 1  # the next index and position, in the same slot
        drawn: list[list[int]] = torch.stack(chosen, 1).tolist()
        for slot, tokens in zip(slots, drawn, strict=True):
            self._tokens[slot] += tuple(tokens[:-1])
        return drawn

    def _logits(self, slots: list[int], contexts: Sequence[Tokens]) -> Tensor:
        """The next-token logits of each context, [batch, vocab]."""
        segments = [
            (slot, reusable_prefix(self._tokens[slot], context), len(context))
            for slot, context in zip(slots, contexts, strict=True)
        ]
        if self._policy.device.type != "cpu" and all(end - start == 1 for _, start, end in segments):
            self._tokens.update(zip(slots, contexts, strict=True))
            return self._forward(segments)  # on a GPU, a repeated row is cheaper than a copy
        # Sessions with equal contexts, such as a group until its replies differ, are run once.
        by_context: dict[Tokens, list[Segment]] = {}
        for segment, context in zip(segments, contexts, strict=True):
            by_context.setdefault(context, []).append(segment)
        work, borrowed = borrow_prefixes(
            {key: sharers[0] for key, sharers in by_context.items()}, self._tokens
        )
        self._kv_cache.copy(borrowed)
        self._tokens.update(zip(slots, contexts, strict=True))
        passes = list(prefill_passes(work, prefill_tokens(self._policy.device.type)))
        logits = torch.cat([self._forward(*one_pass) for one_pass in passes])
        self._kv_cache.copy([(first[0], other) for first, *others in by_context.values() for other in others])
        row_of = {slot: row for row, (slot, _, _) in enumerate(part for run, _ in passes for part in run)}
        rows = [row_of[by_context[context][0][0]] for context in contexts]
        return logits if rows == list(range(len(rows))) else logits[rows]

    def _forward(self, segments: list[Segment], copies: list[Copy] | None = None) -> Tensor:
        """Add these segments to the KV cache. Returns the logits after each, [segments, vocab]."""
        device, decoding = self._policy.device, self._decoding(segments)
        if decoding == len(segments) and not copies:
            ids = torch.tensor([[self._tokens[slot][at] for slot, at, _ in segments]], device=device)
            coordinates = self._coordinates([slot for slot, _, _ in segments], [at for _, at, _ in segments])
            return self._step(torch.cat([ids, coordinates]), extent_of(segments))
        last = torch.tensor([end - start for _, start, end in segments], device=device).cumsum(0) - 1
        inputs = self._policy.inputs.of([(self._tokens[slot][:end], start) for slot, start, end in segments])
        layout = PrefillLayout(self._kv_cache, segments, device, decoding, copies)
        return self._policy.logits_at(last, **inputs, token_layout=layout)

    def _decoding(self, segments: list[Segment]) -> int:
        """How many of the first segments are single text tokens, and should share one attention call."""
        is_longer = (end - at > 1 or self._tokens[slot][at] < 0 for slot, at, end in segments)
        count = next((index for index, longer in enumerate(is_longer) if longer), len(segments))
        if not count or self._policy.device.type != "cpu":
            return count
        # One call over every slot also reads the idle ones, which on a CPU can cost more than a loop.
        slots, length = extent_of(segments[:count])
        return count if count * (2 * length + _CALL_IN_POSITIONS) > slots * length else 0

    def _coordinates(self, slots: list[int], indices: list[int]) -> Tensor:
        """The slot, cache index and rotary position of text tokens that follow all media, as [3, batch]."""
        positions, grid = indices, self._policy.inputs.grid
        if grid:
            pairs = zip(slots, indices, strict=True)
            positions = [index + grid.shift(self._tokens[slot][:index]) for slot, index in pairs]
        return torch.tensor([slots, indices, positions], device=self._policy.device)

    def _step(self, inputs: Tensor, extent: Extent) -> Tensor:
        if not self._recorder:
            return self._eager_step(inputs, extent)
        is_new = not self._graphs
        self._graphs = self._graphs or Graphs(self._policy, self._eager_step, self._recorder())
        length = min(self._kv_cache.length, -(-extent[1] // _GRAPH_POSITIONS) * _GRAPH_POSITIONS)
        logits = self._graphs(inputs, (self._kv_cache.slots, length))
        if is_new:
            self._addresses = self._present_addresses()
        if self._graphs.failed:
            self._recorder = self._graphs = None
        return logits

    def _eager_step(self, inputs: Tensor, extent: Extent) -> Tensor:
        tokens, slots, indices, positions = inputs  # each [batch]
        layout = DecodeLayout(self._kv_cache, slots, indices, extent)
        output = self._policy.forward(
            input_ids=tokens[None], position_ids=positions[None], token_layout=layout
        )
        return output.logits[0].float()

    def _present_addresses(self) -> list[tuple[int, torch.Size]]:
        model = self._policy.model
        tensors = (*self._kv_cache.tensors(), *model.parameters(), *model.buffers())
        return [(tensor.data_ptr(), tensor.shape) for tensor in tensors]
