"""Weights as files, for vLLM to load from a folder."""

import math
import os
import shutil
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from trainers.common.errors import TrainingStopped
from trainers.config.settings import LoraSettings
from trainers.modeling.models import adapter_config
from trainers.modeling.policy import Weights
from trainers.modeling.weight_stream import WeightStream

_SHARD_BYTES = 2**29  # a file is held on the host until it has this many
_IN_MEMORY = "/dev/shm"


def memory_folder(weights: WeightStream) -> str | None:
    """A folder that is not on a disk, if there is one with room to spare. A container's is often small."""
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in weights.specs.values())
    fits = os.access(_IN_MEMORY, os.W_OK) and shutil.disk_usage(_IN_MEMORY).free > 16 * size
    return _IN_MEMORY if fits else None


def write_adapter(weights: WeightStream, lora: LoraSettings, folder: Path) -> None:
    named = {name.replace(".default.", "."): _on_host(weight) for name, weight in weights.items()}
    _write(named, folder / "adapter_model.safetensors")
    adapter_config(lora, weights.specs).save_pretrained(str(folder))


def write_shards(weights: WeightStream, folder: Path) -> None:
    shard: Weights = {}
    size = 0
    for number, (name, weight) in enumerate(weights.items(), 1):
        shard[name] = _on_host(weight)
        size += weight.nbytes
        if size >= _SHARD_BYTES or number == len(weights.specs):
            _write(shard, folder / f"model-{number:06}.safetensors")
            shard, size = {}, 0


def _on_host(weight: Tensor) -> Tensor:
    return weight.to("cpu", copy=True).contiguous()  # safetensors refuses tensors that share memory


def _write(weights: Weights, path: Path) -> None:
    try:
        save_file(weights, path)
    except SafetensorError as error:
        raise TrainingStopped(
            f"The weights for vLLM could not be written in {path.parent}: {error}. "
            "Set vllm.staging to a folder with room."
        ) from error
