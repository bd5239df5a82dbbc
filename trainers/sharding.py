"""FSDP2: each rank holds a slice of every weight, along its first dimension."""

from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from agentgym.errors import InputError


def shard(root: torch.nn.Module, device: torch.device, dtype: torch.dtype, size: int) -> None:
    """Spread the weights under `root` over the ranks. A layer is whole only while it runs."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Several ranks need CUDA cards or hardware.device = cpu, not {device.type}.")
    options: dict[str, Any] = {
        "mesh": init_device_mesh(device.type, (size,)),
        "reshard_after_forward": True,
        # Autocast sees to the inputs, and gradients are summed in full precision.
        "mp_policy": MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False),
    }
    for layer in decoder_layers(root):
        fully_shard(layer, **options)
    fully_shard(root, **options)


def decoder_layers(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local_part(tensor: Any) -> Tensor:
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """All of a tensor. If it is sharded, every rank must ask at once."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def placed_like(tensor: Tensor, like: Any) -> Tensor:
    """A whole tensor, which every rank has, on the device of `like` and sliced as it is."""
    if not is_sharded(like):
        return tensor.to(like.device)
    from torch.distributed.tensor import distribute_tensor

    if is_sharded(tensor):
        return tensor
    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)
