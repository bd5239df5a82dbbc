"""Saving memory by layer: FSDP2, which slices each weight along its first dimension, and checkpointing."""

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
        # Autocast casts the inputs, and gradients are summed in full precision.
        "mp_policy": MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False),
    }
    for layer in decoder_layers(root):
        fully_shard(layer, **options)
    fully_shard(root, **options)


def decoder_layers(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The transformer layers, which are the unit of sharding and of gradient checkpointing."""
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def checkpoint_layers(model: Any) -> None:
    """Turn on gradient checkpointing, with dropout left off."""
    layers = decoder_layers(model)
    if not layers:
        raise InputError(f"{type(model).__name__} does not support learner.gradient_checkpointing.")
    # transformers renamed this method within the releases that are supported.
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    enable({"use_reentrant": False})
    # Only the reentrant kind needs embeddings with a gradient, and a frozen tower would get a backward pass.
    model.disable_input_require_grads()

    # A layer checkpoints only in training mode. Setting that on the layer alone, and only while
    # gradients are on, keeps dropout off below it and leaves the KV cache alone.
    def checkpoint_with_gradients(*_: Any) -> None:
        for layer in layers:
            layer.training = torch.is_grad_enabled()

    model.get_input_embeddings().register_forward_pre_hook(checkpoint_with_gradients)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local_part(tensor: Any) -> Tensor:
    """This rank's shard of a tensor, or all of one that is not sharded."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """All of a tensor. If it is sharded, every rank must ask at once."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def placed_like(tensor: Tensor, like: Any) -> Tensor:
    """Put `tensor`, which every rank has in full, on the device of `like`, and shard it in the same way."""
    if not is_sharded(like):
        return tensor.to(like.device)
    from torch.distributed.tensor import distribute_tensor

    if is_sharded(tensor):
        return tensor
    return distribute_tensor(tensor.to(like.device), like.device_mesh, like.placements, src_data_rank=None)
