"""Saving memory by layer: FSDP2, which slices each weight along its first dimension, and checkpointing."""

import math
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from agentgym.errors import InputError
from trainers.config.settings import HardwareSettings
from trainers.distributed.ranks import Ranks


def make_mesh(ranks: Ranks, device: torch.device, hardware: HardwareSettings) -> None:
    """Give sharded ranks their mesh, unless they have one. All of a run's models must share it.

    Each `hardware.shard_size` neighbours hold one copy of the weights, so the mesh is [copies, shards].
    """
    if not ranks.sharded or ranks.mesh is not None:
        return
    from torch.distributed.device_mesh import DeviceMesh

    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Several ranks need CUDA cards or hardware.device = cpu, not {device.type}.")
    shards = min(hardware.shard_size or ranks.size, ranks.size)
    if ranks.size % shards:
        raise InputError(f"hardware.shard_size = {shards} does not divide the {ranks.size} ranks evenly.")

    def own_group(grid: Tensor) -> Any:
        timeout, backend = (
            timedelta(seconds=hardware.rank_timeout),
            "gloo" if device.type == "cpu" else "nccl",
        )
        return dist.new_subgroups_by_enumeration(grid.tolist(), timeout, backend)[0]

    ranks.gather(None)  # a late rank is waited for here, where the timeout is long
    grid = torch.arange(ranks.size).view(-1, shards)
    if shards == ranks.size:
        ranks.mesh = DeviceMesh.from_group(own_group(grid), device.type)
    else:
        groups, names = [own_group(grid.T), own_group(grid)], ("copies", "shards")
        ranks.mesh = DeviceMesh.from_group(groups, device.type, grid, mesh_dim_names=names)


def shard(root: torch.nn.Module, device: torch.device, dtype: torch.dtype, ranks: Ranks) -> None:
    """Spread the weights under `root` over the ranks. A layer is whole only while it runs.

    Trainable weights become float32 here, a layer at a time, so no rank need hold them all that wide.
    """
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    make_mesh(ranks, device, HardwareSettings())
    # Autocast casts the inputs, and gradients are summed in full precision.
    precision = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for module in (*decoder_layers(root), root):
        for weight in module.parameters():
            if weight.requires_grad and weight.dtype != torch.float32:
                weight.data = weight.data.to(device).float()
        fully_shard(module, mesh=ranks.mesh, reshard_after_forward=True, mp_policy=precision)
    ranks.gather(None)  # downloading and loading may have taken another rank far longer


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
    if is_sharded(tensor):
        return tensor
    return sharded_from(lambda rows: tensor[rows], tensor.shape, like.device_mesh)


def sharded_from(read: Callable[[slice], Tensor], shape: Sequence[int], mesh: Any) -> Tensor:
    """A tensor of `shape`, sharded as FSDP2 shards a weight. `read` is asked for this rank's rows alone."""
    from torch.distributed.tensor import DTensor, Replicate, Shard

    count = math.ceil(shape[0] / mesh.shape[-1])  # the last ranks may have fewer, or none
    start = count * mesh.get_coordinate()[-1]
    rows = read(slice(min(start, shape[0]), min(start + count, shape[0]))).contiguous()
    placements, like = [Replicate(), Shard(0)][-mesh.ndim :], torch.empty(shape, device="meta")
    return DTensor.from_local(rows, mesh, placements, shape=like.shape, stride=like.stride())
