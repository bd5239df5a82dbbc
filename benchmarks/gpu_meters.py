"""What `benchmarks.gpu` reads from a device: time, idleness, memory and the rate of a large product."""

import resource
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

import torch

GB = 1e9


class Moment(NamedTuple):
    wall: float
    cpu: float


def now(device: torch.device) -> Moment:
    """The time once the device has finished its work."""
    torch.zeros(1, device=device).item()
    return Moment(time.perf_counter(), time.process_time())


def seconds(work: Callable[[], object], device: torch.device) -> float:
    started = now(device)
    work()
    return now(device).wall - started.wall


def matrix_rate(side: int, device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second. A card's rate falls as it warms, so the products go on for a while."""
    matrix, count = torch.randn(side, side, device=device, dtype=dtype), 200 if device.type == "cuda" else 10
    taken = [seconds(lambda: [(matrix @ matrix).shape for _ in range(count)], device) for _ in range(2)]
    return count * 2 * side**3 / taken[1]


class CardMeter:
    """Polls nvidia-smi for the share of time in which a kernel ran."""

    def __init__(self, uuid: str) -> None:
        query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        self._command = ["nvidia-smi", f"--id=GPU-{uuid}", *query]
        self.readings: list[tuple[float, float]] = []  # the time, and the busy share
        self._closed = threading.Event()
        threading.Thread(target=self._poll, daemon=True).start()

    def idle(self, start: Moment, end: Moment) -> float | None:
        """None if there was no reading, as under MIG."""
        busy = [share for at, share in self.readings if start.wall <= at <= end.wall]
        return 1 - fmean(busy) if busy else None

    def close(self) -> None:
        self._closed.set()

    def read(self) -> None:
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            percent = float(subprocess.check_output(self._command, text=True, timeout=5))
            self.readings.append((time.perf_counter(), percent / 100))

    def _poll(self) -> None:
        while not self._closed.wait(0.2):
            self.read()


def cpu_idle(start: Moment, end: Moment) -> float:
    return max(0.0, 1 - (end.cpu - start.cpu) / ((end.wall - start.wall) * torch.get_num_threads()))


def peak_bytes(device: torch.device) -> float:
    """On a card, torch's tensors at their peak and what CUDA holds beside. Else the process's peak."""
    if device.type != "cuda":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    free, total = torch.cuda.mem_get_info(device)
    return torch.cuda.max_memory_allocated(device) + total - free - torch.cuda.memory_reserved(device)
