"""The grad_agreement metric: the cosine between the gradients of two halves of a minibatch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from trainers.distributed.sharding import local_part
from trainers.modeling.packing import Sample
from trainers.modeling.policy import Policy

_MOST_VALUES = 2**21  # a larger gradient is sampled at a stride, so that no second copy of it is held


def split_by_task(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Two halves, or one if there is one task. Rollouts of a task share a baseline, so they stay together."""
    tasks = dict.fromkeys(sample.task for sample in samples)
    sides = {task: number % 2 for number, task in enumerate(tasks)}
    halves = [[sample for sample in samples if sides[sample.task] == side] for side in (0, 1)]
    return [half for half in halves if half]


@torch.no_grad()
def gradient_sample(policy: Policy) -> Tensor:
    """A fixed subset of the accumulated gradient, as [values]. Under FSDP2, of this rank's shard."""
    weights = policy.trainable().values()
    stride = sum(weight.numel() for weight in weights) // _MOST_VALUES | 1  # odd, to reach every column
    parts = [
        local_part(torch.zeros_like(weight) if weight.grad is None else weight.grad).flatten()[::stride]
        for weight in weights
    ]
    return torch.cat(parts).float().cpu()


def agreement(policy: Policy, first: Tensor, both: Tensor) -> float:
    """The cosine between the halves, from `gradient_sample` after the first and after both."""
    ranks, halves = policy.ranks, torch.stack([first, both - first])
    if ranks.replicated:
        halves = ranks.mean(halves)
    # In pieces, as this comes at the update's peak of memory.
    products = torch.stack([part @ part.T for part in map(Tensor.double, halves.split(2**16, dim=1))]).sum(0)
    if ranks.sharded:
        products = ranks.mean(products)
    (first_square, dot), (_, second_square) = products.tolist()
    return dot / math.sqrt(first_square * second_square) if first_square and second_square else 0.0
