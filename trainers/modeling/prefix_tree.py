"""Packing many sequences into one row, with no padding and each shared prefix only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from trainers.data.records import Tokens
from trainers.modeling.attention import CausalAttention

Piece = tuple[Tokens, int]  # a marked sequence, and the position from which it is run

_CALL_IN_SCORES = 2**15  # one more attention call costs about as much as this many scores
_MAX_PADDING_RATIO = 1.25


def common_prefix(first: Tokens, second: Tokens) -> int:
    """The length of the longest prefix that the two share."""
    low, high = 0, min(len(first), len(second))
    if first[:high] == second[:high]:
        return high
    while low < high:  # slices are compared in C, so halving beats a loop over tokens
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


def tree_paths(sequences: Sequence[Tokens]) -> list[np.ndarray]:
    """For each sequence, the indices of its tokens in the packed row of their `PrefixTree`."""
    return [branch.path for branch in _branches(sequences)]


class _Branch(NamedTuple):
    """One sequence of the tree. Its first `shared` tokens are also those of the sequence before it."""

    path: np.ndarray  # [length], its tokens' indices in the packed row
    shared: int

    @property
    def first_query(self) -> int:
        """Unless over half is shared, causal attention over it all is faster than masking only the rest."""
        return self.shared if 2 * self.shared > len(self.path) else 0


def _branches(sequences: Sequence[Tokens]) -> list[_Branch]:
    branches, length = [_Branch(np.zeros(0, dtype=np.int64), 0)], 0
    for before, tokens in zip([(), *sequences], sequences, strict=False):
        shared = common_prefix(before, tokens)
        own = np.arange(length, length + len(tokens) - shared)
        branches.append(_Branch(np.concatenate([branches[-1].path[:shared], own]), shared))
        length += len(own)
    return branches[1:]


class PrefixTree:
    """A `Layout` that packs sorted sequences. `paths[i][t]` is the index of sequence i's token t."""

    def __init__(self, sequences: Sequence[Tokens], device: torch.device) -> None:
        branches = _branches(sequences)
        self.paths = [branch.path for branch in branches]
        self.pieces: list[Piece] = list(zip(sequences, (branch.shared for branch in branches), strict=True))
        self.length = sum(len(branch.path) - branch.shared for branch in branches)
        self.windows: set[int | None] = set()  # the sliding windows that `attend` has been given
        self._attention = CausalAttention()
        self._arrange([branch for branch in branches if branch.shared < len(branch.path)], device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.windows.add(window)
        queries = _gathered(query, self._query_index, self._query_shapes)
        keys, values = (_gathered(states, self._key_index, self._key_shapes) for states in (key, value))
        outputs = [
            self._attention(*bucket, scale, window).transpose(1, 2).flatten(0, 1)
            for bucket in zip(queries, keys, values, strict=True)
        ]
        return torch.cat(outputs).index_select(0, self._output_index)[None]

    def _arrange(self, branches: list[_Branch], device: torch.device) -> None:
        """Index the buckets. A branch is padded with its last token, which no real query attends to.

        All of a bucket's queries cover the same positions, so that flash attention can serve the call.
        """
        self._query_shapes: list[tuple[int, int]] = []
        self._key_shapes: list[tuple[int, int]] = []
        query_index: list[np.ndarray] = []
        key_index: list[np.ndarray] = []
        output_index = np.zeros(self.length, dtype=np.int64)
        offset = 0
        for bucket in _bucketed(branches):
            first, keys = min(branch.first_query for branch in bucket), len(bucket[0].path)
            for branch in bucket:
                key_index.append(branch.path.take(np.arange(keys), mode="clip"))
                query_index.append(key_index[-1][first:])
                rows = np.arange(branch.shared, len(branch.path)) - first
                output_index[branch.path[branch.shared :]] = offset + rows
                offset += keys - first
            self._query_shapes.append((len(bucket), keys - first))
            self._key_shapes.append((len(bucket), keys))
        self._query_index = torch.tensor(np.concatenate(query_index), device=device)
        self._key_index = torch.tensor(np.concatenate(key_index), device=device)
        self._output_index = torch.tensor(output_index, device=device)


def _gathered(states: Tensor, index: Tensor, shapes: Sequence[tuple[int, ...]]) -> list[Tensor]:
    """From [1, heads, tokens, head_dim] to each bucket's [branches, heads, length, head_dim].

    It gathers only once, as the backward pass of every gather fills a tensor of all the tokens.
    """
    flat = states[0].transpose(0, 1).index_select(0, index)
    parts = flat.split([rows * length for rows, length in shapes])
    return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


def _bucketed(branches: list[_Branch]) -> Iterator[list[_Branch]]:
    """Branches of similar shape, longest first, that are padded to share one attention call."""
    bucket: list[_Branch] = []
    scores = first = 0
    for branch in sorted(branches, key=lambda branch: (not branch.first_query, -len(branch.path))):
        own_scores = (len(branch.path) - branch.first_query) * len(branch.path)
        if bucket:
            keys = len(bucket[0].path)
            padded = (len(bucket) + 1) * (keys - min(first, branch.first_query)) * keys
            same_kernel = bool(branch.first_query) == bool(first)
            if not same_kernel or padded > _MAX_PADDING_RATIO * (scores + own_scores) + _CALL_IN_SCORES:
                yield bucket
                bucket, scores = [], 0
        first = min(first, branch.first_query) if bucket else branch.first_query
        bucket.append(branch)
        scores += own_scores
    yield bucket
