"""Packing many sequences into one row, with no padding and each shared prefix only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from trainers.data.records import Tokens
from trainers.modeling.attention import causal_mask, grouped_attention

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

    @property
    def queries(self) -> int:
        return len(self.path) - self.first_query


def _branches(sequences: Sequence[Tokens]) -> list[_Branch]:
    branches, length = [_Branch(np.zeros(0, dtype=np.int64), 0)], 0
    for before, tokens in zip([(), *sequences], sequences, strict=False):
        shared = common_prefix(before, tokens)
        own = np.arange(length, length + len(tokens) - shared)
        branches.append(_Branch(np.concatenate([branches[-1].path[:shared], own]), shared))
        length += len(own)
    return branches[1:]


class _Bucket(NamedTuple):
    """Branches of similar shape, padded to share one attention call."""

    positions: Tensor  # [branches, queries]
    keys: int
    from_start: bool


class PrefixTree:
    """A `Layout` that packs sorted sequences. `paths[i][t]` is the index of sequence i's token t."""

    def __init__(self, sequences: Sequence[Tokens], device: torch.device) -> None:
        branches = _branches(sequences)
        self.paths = [branch.path for branch in branches]
        self.pieces: list[Piece] = list(zip(sequences, (branch.shared for branch in branches), strict=True))
        self.length = sum(len(branch.path) - branch.shared for branch in branches)
        self.windows: set[int | None] = set()  # the sliding windows that `attend` has been given
        self._masks: dict[tuple[int, int | None], Tensor] = {}
        self._arrange([branch for branch in branches if branch.shared < len(branch.path)], device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        self.windows.add(window)
        query_shapes = [tuple(bucket.positions.shape) for bucket in self._buckets]
        key_shapes = [(len(bucket.positions), bucket.keys) for bucket in self._buckets]
        queries = _gathered(query, self._query_index, query_shapes)
        keys, values = (_gathered(states, self._key_index, key_shapes) for states in (key, value))
        outputs = []
        for index, (bucket, q, k, v) in enumerate(zip(self._buckets, queries, keys, values, strict=True)):
            if bucket.from_start and (window is None or bucket.keys <= window):
                output = scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
            else:
                if (index, window) not in self._masks:
                    rows = bucket.positions.repeat(1, q.shape[1] // k.shape[1])
                    self._masks[index, window] = causal_mask(rows, bucket.keys, window, q)[:, None]
                output = grouped_attention(q, k, v, self._masks[index, window], scale)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._output_index)[None]

    def _arrange(self, branches: list[_Branch], device: torch.device) -> None:
        """Index the buckets. A branch is padded with its last token, which no real query attends to."""
        self._buckets: list[_Bucket] = []
        query_index: list[np.ndarray] = []
        key_index: list[np.ndarray] = []
        output_index = np.zeros(self.length, dtype=np.int64)
        offset = 0
        for similar in _bucketed(branches):
            queries = max(branch.queries for branch in similar)
            keys = max(len(branch.path) for branch in similar)
            positions = np.array([[branch.first_query] for branch in similar]) + np.arange(queries)
            positions = np.minimum(positions, keys - 1)
            for branch, query_positions in zip(similar, positions, strict=True):
                query_index.append(branch.path.take(query_positions, mode="clip"))
                key_index.append(branch.path.take(np.arange(keys), mode="clip"))
                rows = np.arange(branch.shared - branch.first_query, branch.queries)
                output_index[branch.path[branch.shared :]] = offset + rows
                offset += queries
            from_start = not similar[0].first_query
            self._buckets.append(_Bucket(torch.tensor(positions, device=device), keys, from_start))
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
    similar: list[_Branch] = []
    scores = queries = 0
    for branch in sorted(branches, key=lambda branch: (not branch.first_query, -len(branch.path))):
        own_scores = branch.queries * len(branch.path)
        if similar:
            padded = (len(similar) + 1) * max(queries, branch.queries) * len(similar[0].path)
            same_kernel = bool(branch.first_query) == bool(similar[0].first_query)
            if not same_kernel or padded > _MAX_PADDING_RATIO * (scores + own_scores) + _CALL_IN_SCORES:
                yield similar
                similar, scores, queries = [], 0, 0
        similar.append(branch)
        scores, queries = scores + own_scores, max(queries, branch.queries)
    yield similar
