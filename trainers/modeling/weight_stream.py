"""Weights on their way to a sampler, one tensor at a time, so that no second whole copy exists."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

TensorSpec = tuple[tuple[int, ...], torch.dtype]  # a shape and a dtype


class WeightStream:
    """Named tensors that can be read once, in the order of `specs`. Each is made when its turn comes."""

    def __init__(self, specs: dict[str, TensorSpec], tensors: Iterable[Tensor]) -> None:
        self.specs = specs
        self._items = zip(specs, tensors, strict=True)

    @classmethod
    def of(cls, weights: "Mapping[str, Tensor] | WeightStream") -> "WeightStream":
        if isinstance(weights, WeightStream):
            return weights
        specs = {name: (tuple(weight.shape), weight.dtype) for name, weight in weights.items()}
        return cls(specs, weights.values())

    def items(self) -> Iterator[tuple[str, Tensor]]:
        """The tensors that have not been read yet. They may be the learner's own, so leave them unchanged."""
        return self._items

    def drain(self) -> None:
        """Read to the end. Gathering a sharded tensor takes every rank, even one that has no use for it."""
        for _ in self._items:
            pass
