"""The algorithms, by name. Listing them imports no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    path: str
    summary: str


ALGORITHMS = {
    "grow": Entry("trainers.algorithms.grow:Grow", "GRPO over steps, with returns discounted from the end"),
    "grpo": Entry("trainers.algorithms.grpo:Grpo", "one advantage per rollout, relative to its group"),
    "sft": Entry("trainers.algorithms.sft:Sft", "imitation of the expert or of recorded episodes"),
}
