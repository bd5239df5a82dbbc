"""hardware.offload: keeping models and tensors on the host while the GPU has no use for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from trainers.distributed.sharding import local_part
from trainers.modeling.policy import Policy, Weights


def is_card(device: torch.device) -> bool:
    return device.type == "cuda"


def to_host(tensor: Tensor) -> Tensor:
    """The tensor in pinned memory, which a card reads and writes several times as fast."""
    moved = tensor.to("cpu", non_blocking=True)  # only this kind of copy goes to pinned memory
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    return moved


def to_card(tensor: Tensor, device: torch.device) -> Tensor:
    return tensor.to(device, non_blocking=True)


def copy_into(target: Tensor, source: Tensor) -> None:
    """Copy between the host and a card, in either direction. Of sharded tensors, this rank's part."""
    local_part(target).copy_(local_part(source))


@dataclass
class _Model:
    policy: Policy
    shares_frozen: bool = False  # its frozen weights are another model's too, and so must stay
    away: bool = False

    def move(self, away: bool) -> None:
        def moved(tensor: Tensor) -> Tensor:
            if not isinstance(tensor, torch.nn.Parameter) or (
                self.shares_frozen and not tensor.requires_grad
            ):
                return tensor
            return to_host(tensor) if away else to_card(tensor, self.policy.device)

        if away != self.away:
            # This is what `to` calls, and FSDP2 follows it. Weights must not become inference tensors.
            with torch.inference_mode(False):
                self.policy._root._apply(moved)
            self.away = away


class Offloader:
    """A run's models other than the policy. Each comes to the card when it is run, and stays until `clear`.

    Args:
        enabled: If not, nothing ever moves.
        policy: The policy, if it may leave the card too: nothing else must hold on to its memory.
    """

    def __init__(self, enabled: bool = False, policy: Policy | None = None) -> None:
        self.enabled = enabled
        self._policy = _Model(policy) if policy and enabled else None
        self._models: dict[Policy, _Model] = {}

    def add(self, policy: Policy, shares_frozen: bool = False) -> Policy:
        """Take charge of a model that is on the card, and return it."""
        if self.enabled:
            model = self._models[policy] = _Model(policy, shares_frozen)
            for module in (policy._root, policy.model):  # ahead of FSDP2's hook, which gathers the weights
                module.register_forward_pre_hook(lambda *_: model.move(away=False), prepend=True)
        return policy

    def fetch(self, policy: Policy) -> None:
        """Bring a model to the card, to change its weights. To run it, there is no need."""
        if policy in self._models:
            self._models[policy].move(away=False)

    def clear(self) -> None:
        """Send every model to the host."""
        for model in self._models.values():
            model.move(away=True)

    def parked(self, weights: Weights) -> Weights:
        """Weights that are not a model's, where they are to be kept."""
        return {name: to_host(weight) for name, weight in weights.items()} if self.enabled else weights

    @contextmanager
    def without_policy(self) -> Iterator[None]:
        """Inside this, the policy is not to be run, and it leaves its room to a larger model."""
        if not self._policy:
            yield
            return
        self._policy.move(away=True)
        yield
        self.clear()
        self._policy.move(away=False)
