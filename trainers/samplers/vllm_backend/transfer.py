"""New weights from the learner's GPU to vLLM's, by vLLM's own transfer engines."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import torch
from torch import Tensor
from vllm.distributed.weight_transfer import (
    HTTPVLLMWeightSyncClient,
    ParamMeta,
    WeightSource,
    WeightTransferTrainerFactory,
)
from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo
from vllm.distributed.weight_transfer.packed_tensor import DEFAULT_PACKED_BUFFER_SIZE_BYTES

from trainers.distributed.ranks import free_endpoint
from trainers.modeling.weight_stream import WeightStream


class Source(WeightSource):
    """The weights to send. Each is cast and moved to the GPU only when its turn comes."""

    def __init__(self, weights: WeightStream, device: torch.device, dtype: torch.dtype) -> None:
        self.weights = weights  # each update has a new stream, of the same names and shapes
        self._device, self._dtype = device, dtype

    def describe(self) -> list[ParamMeta]:
        return [ParamMeta(name, self._dtype, shape) for name, (shape, _) in self.weights.specs.items()]

    def iter_full(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, weight.to(self._device, self._dtype)) for name, weight in self.weights.items())

    # vLLM 0.32 calls `metadata`, and iterates over the source itself.
    metadata: Any = cached_property(describe) if isinstance(WeightSource.metadata, property) else describe
    __iter__ = iter_full


class EngineClient:
    """The four calls that a transfer makes, on an `LLM` in this process."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        self._llm.init_weight_transfer_engine({"init_info": init_info})

    def start_weight_update(self) -> None:
        self._llm.start_weight_update()

    def update_weights(self, update_info: Any) -> None:
        self._llm.update_weights({"update_info": update_info})

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        self._llm.finish_weight_update()


class GpuTransfer:
    def __init__(self, info: Any, client: Any, source: Source) -> None:
        self._source = source
        self._engine = WeightTransferTrainerFactory.trainer_init(info, client=client, source=source)

    @classmethod
    def to_engine(cls, llm: Any, source: Source) -> "GpuTransfer":
        """A transfer by CUDA IPC handles, to an engine on the same GPU."""
        # vLLM 0.32 cannot split a tensor between buffers, and a 7B Qwen's embedding is just over its 1 GiB.
        sizes = [math.prod(entry.shape) * entry.dtype.itemsize for entry in source.describe()]
        buffer = max(DEFAULT_PACKED_BUFFER_SIZE_BYTES, *sizes)
        info = IPCTrainerInitInfo(packed=True, packed_buffer_size_bytes=buffer, rank=0)
        return cls(info, EngineClient(llm), source)

    @classmethod
    def to_server(cls, url: str, gpus: int, source: Source) -> "GpuTransfer":
        """A transfer by NCCL broadcast, to a server on other GPUs."""
        address, port = free_endpoint(urlsplit(url).hostname or "127.0.0.1")
        info = NCCLTrainerInitInfo(address, port, 1 + gpus, rank=0)
        return cls(info, HTTPVLLMWeightSyncClient(url), source)

    def send(self, weights: WeightStream) -> None:
        self._source.weights = weights
        self._engine.send_weights()
