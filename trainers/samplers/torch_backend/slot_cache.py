"""Decoding many sequences in one pass, with no padding, computing each position once."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from trainers.data.records import Tokens
from trainers.modeling.attention import own_attention
from trainers.modeling.policy import Policy
from trainers.modeling.prefix_tree import common_prefix
from trainers.samplers.torch_backend.graphs import Extent, Graphs, Recorder
from trainers.samplers.torch_backend.kv_cache import DecodeLayout, KVCache, PrefillLayout, Segment
from trainers.samplers.torch_backend.thin_products import ThinProducts

ChooseTokens = Callable[[Tensor], Tensor]  # from logits, [batch, vocab], to token ids, [batch]

_PREFILL_TOKENS = 2048
_CALL_IN_POSITIONS = 256  # on a CPU, one more attention call costs about as much as reading this many
_GRAPH_POSITIONS = 512  # a graph serves lengths up to a multiple of this
_WORTH_SHARING = 16  # a shorter shared prefix is cheaper to compute again than to copy


def reusable_prefix(cached: Tokens, context: Tokens) -> int:
    """How many cached tokens `context` can reuse. Its last token is always run, to get the logits."""
    return min(common_prefix(cached, context), len(context) - 1)


class SlotCache:
    """Gives each session a slot of one preallocated KV cache, and decodes all sessions in one batch."""

    def __init__(self, policy: Policy, recorder: Callable[[], Recorder] | None = None) -> None:
        self._policy = policy
        self._recorder = recorder
        self._thin_products = ThinProducts(policy)
        self.clear()

    def clear(self) -> None:
        self._kv_cache = KVCache()
        self._graphs: Graphs | None = None
        self._slot_of: dict[int, int] = {}
        self._tokens: dict[int, Tokens] = {}  # the marked tokens that each slot has cached

    def release(self, session: int) -> None:
        if session in self._slot_of:
            del self._tokens[self._slot_of.pop(session)]

    def reserve(self, sessions: Sequence[int], length: int) -> None:
        """Give each of these sessions a slot with room for `length` tokens."""
        free = (slot for slot in range(len(self._tokens) + len(sessions)) if slot not in self._tokens)
        for session in sessions:
            if session not in self._slot_of:
                slot = self._slot_of[session] = next(free)
                self._tokens[slot] = ()
        if self._kv_cache.reserve(1 + max(self._tokens, default=-1), length):
            self._graphs = None  # they hold the addresses of the old tensors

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
        self._tokens.update(zip(slots, contexts, strict=True))
        decoding = all(end - start == 1 for _, start, end in segments)
        if decoding and self._policy.device.type != "cpu":  # on a GPU, a repeated row is cheaper than a copy
            return self._forward(segments)
        # Sessions with equal contexts, such as a group until its replies differ, are run once.
        by_context: dict[Tokens, list[Segment]] = {}
        for segment, context in zip(segments, contexts, strict=True):
            by_context.setdefault(context, []).append(segment)
        distinct = [sharers[0] for sharers in by_context.values()]
        if not decoding:
            distinct = self._prefill_shared_prefix(distinct)
        logits = torch.cat([self._forward(batch) for batch in _prefill_batches(distinct)])
        self._kv_cache.copy([(first[0], other) for first, *others in by_context.values() for other in others])
        if len(by_context) == len(contexts):
            return logits
        row_of = {context: row for row, context in enumerate(by_context)}
        return logits[[row_of[context] for context in contexts]]

    def _prefill_shared_prefix(self, segments: list[Segment]) -> list[Segment]:
        """Run once what all the contexts begin with, such as a system prompt. Returns what is left to run."""
        contexts = [self._tokens[slot] for slot, _, _ in segments]
        shared = min(common_prefix(min(contexts), max(contexts)), min(map(len, contexts)) - 1)
        source, cached, _ = max(segments, key=lambda segment: segment[1])
        lacking = [(slot, start, shared) for slot, start, _ in segments if slot != source and start < shared]
        if sum(end - start for _, start, end in lacking) < _WORTH_SHARING * max(1, len(lacking)):
            return segments
        if cached < shared:
            self._forward([(source, cached, shared)])
        self._kv_cache.copy([(source, segment) for segment in lacking])
        return [(slot, max(start, shared), end) for slot, start, end in segments]

    def _forward(self, segments: list[Segment]) -> Tensor:
        """Add these segments to the KV cache. Returns the logits after each, [segments, vocab]."""
        device = self._policy.device
        slots, length = 1 + max(slot for slot, _, _ in segments), max(end for _, _, end in segments)
        # One call over every slot also reads the idle ones, which on a CPU can cost more than a loop.
        one_call = device.type != "cpu" or len(segments) * (2 * length + _CALL_IN_POSITIONS) > slots * length
        if one_call and all(end - at == 1 and self._tokens[slot][at] >= 0 for slot, at, end in segments):
            ids = torch.tensor([[self._tokens[slot][at] for slot, at, _ in segments]], device=device)
            coordinates = self._coordinates([slot for slot, _, _ in segments], [at for _, at, _ in segments])
            return self._step(torch.cat([ids, coordinates]), (slots, length))
        last = torch.tensor([end - start for _, start, end in segments], device=device).cumsum(0) - 1
        inputs = self._policy.inputs.of([(self._tokens[slot][:end], start) for slot, start, end in segments])
        layout = PrefillLayout(self._kv_cache, segments, device)
        return self._policy.logits_at(last, **inputs, token_layout=layout)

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
        self._graphs = self._graphs or Graphs(self._policy, self._eager_step, self._recorder())
        length = min(self._kv_cache.length, -(-extent[1] // _GRAPH_POSITIONS) * _GRAPH_POSITIONS)
        logits = self._graphs(inputs, (self._kv_cache.slots, length))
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


def _prefill_batches(segments: list[Segment]) -> Iterator[list[Segment]]:
    batch: list[Segment] = []
    tokens = 0
    for slot, start, end in segments:
        if batch and tokens + end - start > _PREFILL_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append((slot, start, end))
        tokens += end - start
    yield batch
