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
    "stepopsd": Entry("trainers.algorithms.stepopsd:StepOpsd", "GRPO rescaled by a teacher with hindsight"),
    "avatar": Entry("trainers.algorithms.avatar:Avatar", "GRPO with replay, position weights and hints"),
    "oppo": Entry("trainers.algorithms.oppo:Oppo", "credit for tokens that move the belief in success"),
    "grpo": Entry("trainers.algorithms.grpo:Grpo", "one advantage per rollout, relative to its group"),
    "drgrpo": Entry("trainers.algorithms.drgrpo:DrGrpo", "GRPO without dividing by deviation or length"),
    "dapo": Entry("trainers.algorithms.dapo:Dapo", "GRPO that resamples flat groups and clips higher"),
    "rloo": Entry("trainers.algorithms.rloo:Rloo", "each reward less the mean of the others"),
    "gigpo": Entry("trainers.algorithms.gigpo:Gigpo", "GRPO plus a comparison of steps from the same state"),
    "gspo": Entry("trainers.algorithms.gspo:Gspo", "GRPO that clips the ratio of each whole reply"),
    "hgpo": Entry("trainers.algorithms.hgpo:Hgpo", "steps compared among those with the same recent states"),
    "g2po": Entry("trainers.algorithms.g2po:G2po", "GRPO plus values from the graph of a group's states"),
    "ppo": Entry("trainers.algorithms.ppo:Ppo", "advantages by turn, from a learnt critic"),
    "sft": Entry("trainers.algorithms.sft:Sft", "imitation of the expert or of recorded episodes"),
}


def __getattr__(name: str) -> ModuleType:
    """Let `trainers.algorithms.grow` work without an import of its own."""
    if name not in ALGORITHMS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
