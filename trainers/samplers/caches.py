"""Next-token logits for many growing sequences, computing each position once.

`SlotCache` runs all sequences in one pass, with no padding. `OwnCache` serves the architectures
that it cannot, one sequence at a time. `choose_cache` finds out by trying.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, Cache

from trainers.policy import Policy
from trainers.records import Tokens

_ATTENTION = "agentgym_slots"
_PREFILL_TOKENS = 4096
_CALL_IN_POSITIONS = 256  # on a CPU, one more attention call costs about as much as reading this many

log = logging.getLogger(__name__)


class SequenceCache(Protocol):
    def logits(self, sessions: Sequence[int], contexts: Sequence[Tokens]) -> Tensor:
        """The logits that follow each context, reusing what its session has already run."""

    def release(self, session: int) -> None: ...

    def clear(self) -> None: ...


def reusable_prefix(cached: Tokens, context: Tokens) -> int:
    """How many cached tokens still hold. The last token is always run, as it gives the logits."""
    most = min(len(cached), len(context) - 1)
    if cached[:most] == context[:most]:
        return most
    return next(index for index in range(most) if cached[index] != context[index])


class _Pass:
    """One forward pass over the new tokens of several slots, laid end to end."""

    def __init__(self, store: "_Store", runs: list[tuple[int, int, int]], device: torch.device) -> None:
        self._store = store
        self._runs = runs  # (slot, first position, end position)
        self._layer = 0
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        self.slots = torch.tensor(
            [slot for slot, start, end in runs for _ in range(start, end)], device=device
        )
        self.positions = torch.tensor(
            [at for _, start, end in runs for at in range(start, end)], device=device
        )
        self._slot_count = 1 + max(slot for slot, _, _ in runs)
        self._length = max(end for _, _, end in runs)
        # One call over every slot also reads the idle ones, which on a CPU costs more than a loop.
        loop_cost = len(runs) * (2 * self._length + _CALL_IN_POSITIONS)
        crowded = device.type != "cpu" or loop_cost > self._slot_count * self._length
        self._one_call = crowded and len(self.slots) == len(runs)
        self.windows: set[int | None] = set()

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Inputs are [1, heads, tokens, width]; the result is [1, tokens, heads, width]."""
        keys, values = self._store.layer(self._layer, key, value)
        self._layer += 1
        self.windows.add(window)
        keys[self.slots, :, self.positions] = key[0].transpose(0, 1).to(keys.dtype)
        values[self.slots, :, self.positions] = value[0].transpose(0, 1)
        query = query.to(keys.dtype)
        if self._one_call:
            return self._attend_together(query, keys, values, scale, window)
        outputs = []
        queries = query.split([end - start for _, start, end in self._runs], dim=2)
        for rows, (slot, start, end) in zip(queries, self._runs, strict=True):
            unwindowed = window is None or end <= window
            causal = unwindowed and start == 0
            mask = None
            if not (causal or (unwindowed and end - start == 1)):
                mask = self._mask(slot, window, lambda s=start, e=end: torch.arange(s, e), end, query)
            seen = (keys[slot : slot + 1, :, :end], values[slot : slot + 1, :, :end])
            outputs.append(
                scaled_dot_product_attention(
                    rows, *seen, mask, is_causal=causal, scale=scale, enable_gqa=True
                )
            )
        return torch.cat(outputs, dim=2).transpose(1, 2)

    def _attend_together(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        count, length, heads = self._slot_count, self._length, query.shape[1]
        spread = query.new_zeros(count, heads, query.shape[-1])
        spread[self.slots] = query[0].transpose(0, 1)

        def positions() -> Tensor:
            return self.positions.new_zeros(count).index_put_((self.slots,), self.positions)

        # Query heads that share a key head pose as its rows, so that no keys are copied.
        output = scaled_dot_product_attention(
            spread.view(count, keys.shape[1], -1, query.shape[-1]),
            keys[:count, :, :length],
            values[:count, :, :length],
            self._mask(-1, window, positions, length, query)[:, None, None],
            scale=scale,
        )
        return output.reshape(count, heads, -1)[self.slots][None]

    def _mask(
        self, slot: int, window: int | None, positions: Callable[..., Tensor], length: int, like: Tensor
    ) -> Tensor:
        """An additive causal mask, made once and used by every layer."""
        if (slot, window) not in self._masks:
            age = positions().to(like.device)[:, None] - torch.arange(length, device=like.device)
            hidden = age < 0 if window is None else (age < 0) | (age >= window)
            self._masks[slot, window] = like.new_zeros(age.shape).masked_fill_(hidden, -torch.inf)
        return self._masks[slot, window]


class _Store:
    """Keys and values of every layer, as [slot, head, position, width]. It grows on demand."""

    def __init__(self) -> None:
        self._layers: list[list[Tensor]] = []
        self._slots = self._length = 0

    def reserve(self, slots: int, length: int) -> None:
        if slots <= self._slots and length <= self._length:
            return
        self._slots = max(slots, self._slots)
        if length > self._length:
            self._length = length + max(128, length // 2)
        for pair in self._layers:
            for index, old in enumerate(pair):
                pair[index] = self._allocate(old, old.dtype)
                pair[index][: old.shape[0], :, : old.shape[2]] = old

    def layer(self, index: int, key: Tensor, value: Tensor) -> list[Tensor]:
        if index == len(self._layers):
            self._layers.append([self._allocate(key, value.dtype), self._allocate(value, value.dtype)])
        return self._layers[index]

    def copy(self, moves: list[tuple[int, int, int]]) -> None:
        """Each move is (source slot, target slot, position). All are made in one call for each tensor."""
        sources, targets, positions = torch.tensor(moves, device=self._layers[0][0].device).T
        for pair in self._layers:
            for tensor in pair:
                tensor[targets, :, positions] = tensor[sources, :, positions]

    def _allocate(self, like: Tensor, dtype: torch.dtype) -> Tensor:
        return like.new_zeros(self._slots, like.shape[1], self._length, like.shape[3], dtype=dtype)


def _slot_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, *, slot_pass: _Pass, **options: Any
) -> tuple[Tensor, None]:
    if mask is not None or any(
        options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")
    ):
        raise NotImplementedError("attention with a bias, a cap or sinks")
    return slot_pass.attend(query, key, value, options.get("scaling"), options.get("sliding_window")), None


AttentionInterface.register(_ATTENTION, _slot_attention)


class SlotCache:
    """Gives each session a slot of one preallocated store, through transformers' attention interface."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self.windows: set[int | None] = set()
        self.clear()

    def clear(self) -> None:
        self._store = _Store()
        self._slot_of: dict[int, int] = {}
        self._tokens: dict[int, Tokens] = {}  # by slot

    def release(self, session: int) -> None:
        if session in self._slot_of:
            del self._tokens[self._slot_of.pop(session)]

    def logits(self, sessions: Sequence[int], contexts: Sequence[Tokens]) -> Tensor:
        slots = [self._slot(session) for session in sessions]
        self._store.reserve(1 + max(slots), max(map(len, contexts)))
        # Sessions with one context, such as a group at its first step, are run once.
        rows: dict[Tokens, int] = {}
        row_of = [rows.setdefault(context, len(rows)) for context in contexts]
        sharers: list[list[tuple[int, int]]] = [[] for _ in rows]
        for slot, context, row in zip(slots, contexts, row_of, strict=True):
            sharers[row].append((slot, reusable_prefix(self._tokens[slot], context)))
            self._tokens[slot] = context
        runs = [(*each[0], len(context)) for each, context in zip(sharers, rows, strict=True)]
        with self._attention():
            logits = torch.cat([self._run(batch) for batch in _batches(runs)])
        moves = [
            (slot, other, position)
            for (slot, _, end), (_, *others) in zip(runs, sharers, strict=True)
            for other, kept in others
            for position in range(kept, end)
        ]
        if moves:
            self._store.copy(moves)
        return logits if len(rows) == len(contexts) else logits[row_of]

    def states(
        self, sessions: Sequence[int], sequences: Sequence[Tokens], wanted: Sequence[Sequence[int]]
    ) -> Tensor:
        """The final hidden states at each sequence's `wanted` positions, in one pass."""
        slots = [self._slot(session) for session in sessions]
        self._store.reserve(1 + max(slots), max(map(len, sequences)))
        runs, places, offset = [], [], 0
        for slot, tokens, positions in zip(slots, sequences, wanted, strict=True):
            start = min(reusable_prefix(self._tokens[slot], tokens), *positions)
            self._tokens[slot] = tokens
            runs.append((slot, start, len(tokens)))
            places += [offset + position - start for position in positions]
            offset += len(tokens) - start
        with self._attention():
            chosen = torch.tensor(places, device=self._policy.device)
            return self._policy.states_at(chosen, **self._inputs(runs))

    def _slot(self, session: int) -> int:
        if session not in self._slot_of:
            slot = next(slot for slot in range(len(self._tokens) + 1) if slot not in self._tokens)
            self._slot_of[session], self._tokens[slot] = slot, ()
        return self._slot_of[session]

    def _run(self, runs: list[tuple[int, int, int]]) -> Tensor:
        inputs = self._inputs(runs)
        last = torch.tensor([end - start for _, start, end in runs], device=self._policy.device).cumsum(0) - 1
        logits = self._policy.logits_at(last, **inputs)
        self.windows |= inputs["slot_pass"].windows
        return logits

    def _inputs(self, runs: list[tuple[int, int, int]]) -> dict[str, Any]:
        one_pass = _Pass(self._store, runs, self._policy.device)
        ids = [token for slot, start, _ in runs for token in self._tokens[slot][start:]]
        return {
            "input_ids": torch.tensor([ids], device=self._policy.device),
            "position_ids": one_pass.positions[None],
            "use_cache": False,
            "slot_pass": one_pass,
        }

    @contextmanager
    def _attention(self) -> Iterator[None]:
        config = self._policy.model.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            yield
        finally:
            config._attn_implementation = usual


def _batches(runs: list[tuple[int, int, int]]) -> Iterator[list[tuple[int, int, int]]]:
    batch: list[tuple[int, int, int]] = []
    tokens = 0
    for slot, start, end in runs:
        if batch and tokens + end - start > _PREFILL_TOKENS:
            yield batch
            batch, tokens = [], 0
        batch.append((slot, start, end))
        tokens += end - start
    yield batch


class OwnCache:
    """Keeps the model's own cache for each session or, with `keep` off, none at all."""

    def __init__(self, policy: Policy, keep: bool) -> None:
        self._policy = policy
        self._keep = keep
        self._sessions: dict[int, tuple[Tokens, dict[str, Cache]]] = {}

    def clear(self) -> None:
        self._sessions.clear()

    def release(self, session: int) -> None:
        self._sessions.pop(session, None)

    def logits(self, sessions: Sequence[int], contexts: Sequence[Tokens]) -> Tensor:
        return torch.stack([self._run(*pair) for pair in zip(sessions, contexts, strict=True)])

    def _run(self, session: int, context: Tokens) -> Tensor:
        cached, cache = self._sessions.pop(session, ((), {}))
        if reusable_prefix(cached, context) < len(cached):
            cached, cache = (), {}
        ids = torch.tensor([context[len(cached) :]], device=self._policy.device)
        with self._policy.head_input(lambda hidden: hidden[:, -1:]):
            output = self._policy.forward(input_ids=ids, use_cache=self._keep, **cache)
        # Architectures differ in what they call their cache.
        if cache := {name: value for name, value in output.items() if isinstance(value, Cache)}:
            self._sessions[session] = (context, cache)
        return output.logits[0, -1].float()


def choose_cache(policy: Policy) -> SequenceCache:
    """The fastest cache whose logits equal those of a plain forward pass."""
    if slots := fitting_slot_cache(policy):
        return slots
    log.warning("This architecture is sampled one episode at a time, which is slower.")
    plain, own = OwnCache(policy, keep=False), OwnCache(policy, keep=True)
    return own if _agrees(own, plain, policy) else plain


def fitting_slot_cache(policy: Policy) -> SlotCache | None:
    slots = SlotCache(policy)
    fits = _agrees(slots, OwnCache(policy, keep=False), policy) and _shows_its_windows(policy, slots)
    return slots if fits else None


@torch.no_grad()
def _agrees(cache: SequenceCache, plain: SequenceCache, policy: Policy) -> bool:
    first, second = tuple(range(40, 52)), tuple(range(70, 58, -1))
    tolerance = 1e-4 if policy.dtype == torch.float32 else 5e-2
    try:
        for lengths in ((5, 3), (6, 4), (8, 9)):
            contexts = [first[: lengths[0]], second[: lengths[1]]]
            found, expected = cache.logits([0, 1], contexts), plain.logits([0, 1], contexts)
            if not (found - expected).norm() <= tolerance * expected.norm():
                return False
    except Exception as error:  # an architecture that does not fit can fail in any way
        log.debug("%s does not fit this model: %r", type(cache).__name__, error)
        return False
    finally:
        cache.clear()
    return True


def _shows_its_windows(policy: Policy, slots: SlotCache) -> bool:
    """Short trial sequences cannot reveal a window or a recurrence that only masks or caches apply."""
    config = policy.model.config.get_text_config()
    layer_types = set(getattr(config, "layer_types", None) or ())
    if not layer_types <= {"full_attention", "sliding_attention"}:
        return False
    window = getattr(config, "sliding_window", None)
    return not window or layer_types == {"full_attention"} or window in slots.windows
