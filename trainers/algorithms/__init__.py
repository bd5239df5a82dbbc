"""The algorithms, by name. Listing them imports no torch."""

import importlib
from dataclasses import dataclass
from types import ModuleType


@dataclass(frozen=True)
class Entry:
    path: str
    summary: str


ALGORITHMS = {
    "grow": Entry("trainers.algorithms.grow:Grow", "GRPO over steps, with returns discounted from the end"),
    "grpo": Entry("trainers.algorithms.grpo:Grpo", "one advantage per rollout, relative to its group"),
    "sft": Entry("trainers.algorithms.sft:Sft", "imitation of the expert or of recorded episodes"),
}


def __getattr__(name: str) -> ModuleType:
    """Let `trainers.algorithms.grow` work without an import of its own."""
    if name not in ALGORITHMS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
