"""Weights from this process to the worker of its own vLLM engine, through a Unix socket."""

import socket
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from io import BufferedReader
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

import torch
from torch import Tensor

from trainers.common.errors import TrainingStopped
from trainers.modeling.weight_stream import WeightStream

WORKER_EXTENSION = f"{__name__}.WeightReceiver"

Manifest = list[tuple[str, list[int], str]]  # each tensor's name, shape and dtype

_PIECE_BYTES = 2**26  # copied from the GPU at once
_ANSWER_SECONDS = 300  # vLLM never answers a call if its engine is killed


class WeightReceiver:
    """vLLM adds this method to its worker."""

    def receive_weights(self: Any, address: str, manifest: Manifest) -> None:
        with socket.socket(socket.AF_UNIX) as pipe:
            pipe.connect(address)
            with pipe.makefile("rb") as file:
                tensors = _read(file, manifest)
                self.reload_weights(weights_iterator=tensors)
                for name, _ in tensors:
                    raise RuntimeError(f"The model stopped loading before {name}.")


def pipe_weights(weights: WeightStream, call_worker: Callable[..., object]) -> None:
    """Write `weights` while the worker reads them. `call_worker` is vLLM's `collective_rpc`."""
    manifest = [
        (name, list(shape), str(dtype).removeprefix("torch."))
        for name, (shape, dtype) in weights.specs.items()
    ]
    loading: Future[object] = Future()

    def load() -> None:
        try:
            loading.set_result(call_worker("receive_weights", args=(address, manifest)))
        except Exception as error:
            loading.set_exception(error)

    # Only this user can enter the folder. The stream is read in this thread, as reading may be collective.
    with TemporaryDirectory(prefix="agentgym-") as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/pipe")
        listener.listen()
        Thread(target=load, daemon=True).start()
        if pipe := _accept(listener, loading):
            with pipe, suppress(ConnectionError):  # the worker's own error says why it hung up
                for _, weight in weights.items():
                    for piece in _bytes_of(weight.detach().contiguous()).split(_PIECE_BYTES):
                        pipe.sendall(piece.cpu().numpy().data)
    if wait([loading], _ANSWER_SECONDS).not_done:
        raise TrainingStopped("vLLM's engine stopped answering while it loaded the new weights.")
    loading.result()


def _accept(listener: socket.socket, loading: Future[object]) -> socket.socket | None:
    """The worker's connection, or None if it does not come."""
    listener.settimeout(0.1)
    for _ in range(10 * _ANSWER_SECONDS):
        if loading.done():
            break
        with suppress(TimeoutError):
            return listener.accept()[0]
    return None


def _read(file: BufferedReader, manifest: Manifest) -> Iterator[tuple[str, Tensor]]:
    for name, shape, dtype in manifest:
        weight = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        if file.readinto(_bytes_of(weight).numpy().data) != weight.nbytes:
            raise EOFError(f"The weights ended inside {name}.")
        yield name, weight


def _bytes_of(tensor: Tensor) -> Tensor:
    return tensor.view(-1).view(torch.uint8)
