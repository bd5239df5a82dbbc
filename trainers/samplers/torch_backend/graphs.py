"""Replaying a decoding step as a CUDA graph, which spares the host a launch for every kernel."""

import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from trainers.modeling.policy import Policy

Extent = tuple[int, int]  # how many slots and positions of the KV cache attention reads
DecodeStep = Callable[[Tensor, Extent], Tensor]  # from [4, batch] inputs to [batch, vocab] logits
Recorder = Callable[[Callable[[], None]], Callable[[], Any]]  # records a function, and returns its replay

_FEWEST_ROWS = 8

log = logging.getLogger(__name__)


def cuda_recorder(device: torch.device) -> Recorder:
    pool = torch.cuda.graph_pool_handle()  # the graphs never run at once, so they share their memory

    def record(work: Callable[[], None]) -> Callable[[], Any]:
        graph = torch.cuda.CUDAGraph()
        # The learner may be busy in another thread.
        with torch.cuda.device(device), torch.cuda.graph(graph, pool, capture_error_mode="thread_local"):
            work()
        return graph.replay

    return record


class Graphs:
    """One recorded graph for each shape of step. Batches are padded to a power of 2, so few are needed."""

    def __init__(self, policy: Policy, step: DecodeStep, record: Recorder) -> None:
        self._policy, self._step, self._record = policy, step, record
        self._replays: dict[tuple[int, Extent], tuple[Tensor, Callable[[], Any]]] = {}
        self._logits: dict[int, Tensor] = {}  # [rows, vocab], by padded batch size
        self.failed = False

    def __call__(self, inputs: Tensor, extent: Extent) -> Tensor:
        count = inputs.shape[1]
        rows = max(_FEWEST_ROWS, 1 << (count - 1).bit_length())
        # Padding repeats the first sequence, so it writes the same values to the same cache entries.
        padded = torch.cat([inputs, inputs[:, :1].expand(-1, rows - count)], dim=1)
        if (rows, extent) not in self._replays:
            return self._first_step(padded, extent)[:count]
        static_inputs, replay = self._replays[rows, extent]
        static_inputs.copy_(padded)
        replay()
        return self._logits[rows][:count].clone()

    def _first_step(self, static_inputs: Tensor, extent: Extent) -> Tensor:
        """Record a new shape. A step can be repeated, so an eager run both warms up and checks the graph."""
        expected = self._step(static_inputs, extent)
        logits = self._logits.setdefault(len(expected), torch.empty_like(expected))

        def work() -> None:
            logits.copy_(self._step(static_inputs, extent))

        try:
            replay = self._record(work)
            logits.zero_()
            replay()
            if not self._policy.agree(logits, expected):
                raise RuntimeError("its logits are not those of a plain pass")
            self._replays[len(expected), extent] = (static_inputs, replay)
        except RuntimeError as error:
            self.failed = True
            cause = str(error).partition("\n")[0]
            log.warning("Decoding goes on without CUDA graphs, which is slower: %s", cause)
        return expected
