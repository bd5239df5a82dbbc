"""A copy of the last finished update's tensors, to save if memory runs out in the middle of the next."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import psutil
import torch
from torch import Tensor


class HostCopy:
    """Copies named states to the host. Each copy goes into the memory of the one before."""

    def __init__(self) -> None:
        self._tensors: dict[tuple[str, str], Tensor] = {}

    def bytes_needed(self, **states: Mapping[str, Any]) -> int:
        """How much more memory `of` would take."""
        return sum(map(size_of, states.values())) - sum(tensor.nbytes for tensor in self._tensors.values())

    def of(self, **states: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        return {
            part: {name: self._copy((part, name), value) for name, value in state.items()}
            for part, state in states.items()
        }

    @torch.no_grad()
    def _copy(self, key: tuple[str, str], value: Any) -> Any:
        if not isinstance(value, Tensor):
            return deepcopy(value)
        kept = self._tensors.get(key)
        if kept is None or (kept.shape, kept.dtype) != (value.shape, value.dtype):
            kept = self._tensors[key] = torch.empty(value.shape, dtype=value.dtype, device="cpu")
        return kept.copy_(value)


def size_of(values: Mapping[str, Any]) -> int:
    return sum(value.nbytes for value in values.values() if isinstance(value, Tensor))


def free_host_memory() -> int:
    """The bytes that this process may still take, within its container's limit if it has one."""
    free = psutil.virtual_memory().available
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # there is no such file, or it says "max"
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    return free
