"""Running a prefix once for several micro-batches, such as the prompt of a group that fills more than one.

They attend to its keys and values, whose gradients add up and then go back through the prefix together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from trainers.data.media import marks
from trainers.data.records import Tokens
from trainers.modeling.attention import Layout
from trainers.modeling.packing import Batch
from trainers.modeling.prefix_tree import common_prefix

_LEAST_TOKENS = 32
_LEAST_SHARE = 1 / 8  # of a batch's tokens. A shorter prefix does not repay its own pass


def runs_of(batches: Sequence[Batch]) -> Iterator[tuple[Tokens, slice]]:
    """Split the batches into runs, each with the prefix that its batches share. A lone batch has none."""
    prefix: Tokens = ()
    start = 0
    for at, batch in enumerate(batches):
        own = _unscored_prefix(batch)
        shared = own[: common_prefix(prefix, own)]
        if at > start and len(shared) < max(_LEAST_TOKENS, _LEAST_SHARE * batch.tokens):
            yield prefix if at - start > 1 else (), slice(start, at)
            start = at
        prefix = shared if at > start else own
    yield prefix if len(batches) - start > 1 else (), slice(start, None)


def _unscored_prefix(batch: Batch) -> Tokens:
    """The tokens that begin all of a batch's sequences, up to the first whose logits are wanted."""
    if any(map(marks, batch.sequences)):  # the positions of what follows an image depend on it
        return ()
    first, last = min(batch.sequences), max(batch.sequences)
    scored = min((len(sample.step.context) - 1 for sample in batch.samples), default=0)
    return first[: min(common_prefix(first, last), scored)]


@dataclass
class SharedPrefix:
    """A `Layout` for the prefix's own pass, which keeps each layer's keys and values."""

    length: int
    tree: Layout
    _layers: list[list[tuple[Tensor, Tensor]]] = field(default_factory=list)  # each with its stand-in

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        # In float32, as the stand-ins' gradients are sums.
        self._layers.append([(each, each.detach().float().requires_grad_()) for each in (key, value)])
        return self.tree.attend(query, key, value, scale, window)

    def before(self, tree: Layout) -> Layout:
        """The layout for one pass over a tree's tokens after this prefix."""
        return _AfterPrefix(self.length, tree, ([held for _, held in pair] for pair in self._layers))

    def backward(self) -> None:
        pairs = [(each, held) for pair in self._layers for each, held in pair if each.requires_grad]
        reached = [(each, held.grad) for each, held in pairs if held.grad is not None]
        torch.autograd.backward([each for each, _ in reached], [gradient for _, gradient in reached])


@dataclass
class _AfterPrefix:
    length: int
    tree: Layout
    layers: Iterator[list[Tensor]]

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        pairs = zip(next(self.layers), (key, value), strict=True)
        key, value = (torch.cat([held.to(own.dtype), own], dim=2) for held, own in pairs)
        query = pad(query, (0, 0, self.length, 0))
        return self.tree.attend(query, key, value, scale, window)[:, self.length :]
