"""Planning a prefill, so that no prefix is run that the KV cache has, or that another context is to run."""

from bisect import bisect
from collections.abc import Iterator

import numpy as np

from trainers.data.records import Tokens
from trainers.modeling.prefix_tree import common_prefix
from trainers.samplers.torch_backend.kv_cache import Copy, Segment

Work = dict[Tokens, Segment]  # by marked context, the part of it that its slot lacks

_WORTH_SHARING = 16  # a shorter shared prefix is cheaper to compute again than to copy


def prefill_tokens(device_type: str) -> int:
    """The most tokens in a forward pass, unless one context alone has more."""
    return 16384 if device_type == "cuda" else 2048


def borrow_prefixes(work: Work, cached: dict[int, Tokens]) -> tuple[Work, list[Copy]]:
    """What is left of `work` after copying from other slots, and those copies. `cached` is by slot."""
    lacking = [context for context, (_, start, end) in work.items() if end - start > _WORTH_SHARING]
    if not lacking:
        return work, []
    slots = sorted(cached, key=cached.__getitem__)
    left = dict(work)
    copies: list[Copy] = []
    for context in lacking:
        # In sorted order, the sequence that shares the most with a context is next to it.
        at = bisect(slots, context, key=cached.__getitem__)
        neighbours = slots[max(at - 1, 0) : at + 1]
        shared, source = max((common_prefix(cached[slot], context), slot) for slot in neighbours)
        slot, start, end = work[context]
        if (shared := min(shared, end - 1)) - start >= _WORTH_SHARING:
            copies.append((source, (slot, start, shared)))
            left[context] = (slot, shared, end)
    return left, copies


def prefill_passes(work: Work, token_budget: int) -> Iterator[tuple[list[Segment], list[Copy]]]:
    """The segments and the copies of each forward pass. Segments of one token come first."""
    segments = [segment for segment in work.values() if segment[2] - segment[1] == 1]
    copies: list[Copy] = []
    tokens = len(segments)
    before: Tokens = ()
    owners = np.zeros(0, np.int64)  # for each position of `before`, the slot in which it is computed
    for context in sorted(context for context, (_, start, end) in work.items() if end - start > 1):
        slot, start, end = work[context]
        shared = min(common_prefix(before, context), end - 1)
        first = shared if shared - start >= _WORTH_SHARING else start
        if segments and tokens + end - first > token_budget:
            yield segments, copies
            segments, copies, tokens = [], [], 0
        sources = owners[start:first]
        if first > start:
            copies.append((sources, (slot, start, first)))
        segments.append((slot, first, end))
        tokens += end - first
        before, owners = context, np.full(end, slot)
        owners[start:first] = sources
    yield segments, copies
