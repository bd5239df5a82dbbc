"""The settings that every algorithm has, and the names of the built-in algorithms and losses.

Both are loaded by their import path, as a user's are, so that listing them imports no torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tyro.conf import Suppress

from agentgym.common.imports import import_object
from agentgym.errors import InputError, unknown
from trainers.config.settings import Section

Aggregation = Literal["trajectory", "step", "token", "constant"]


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
    "drgrpo": Entry("trainers.algorithms.drgrpo:DrGrpo", "GRPO without dividing by std or length"),
    "dapo": Entry("trainers.algorithms.dapo:Dapo", "GRPO that resamples flat groups and clips higher"),
    "rloo": Entry("trainers.algorithms.rloo:Rloo", "each reward less the mean of the others"),
    "gigpo": Entry("trainers.algorithms.gigpo:Gigpo", "GRPO plus a comparison of steps from the same state"),
    "gspo": Entry("trainers.algorithms.gspo:Gspo", "GRPO that clips the ratio of each whole reply"),
    "hgpo": Entry("trainers.algorithms.hgpo:Hgpo", "steps compared among those with the same recent states"),
    "g2po": Entry("trainers.algorithms.g2po:G2po", "GRPO plus values from the graph of a group's states"),
    "ppo": Entry("trainers.algorithms.ppo:Ppo", "advantages by turn, from a learnt critic"),
    "sdpo": Entry("trainers.algorithms.sdpo:Sdpo", "distillation from itself, shown a solution or feedback"),
    "distill": Entry("trainers.algorithms.distill:Distill", "on-policy distillation from a frozen teacher"),
    "sft": Entry("trainers.algorithms.sft:Sft", "imitation of the expert or of recorded episodes"),
}

LOSSES = {name: f"trainers.losses:{name}" for name in ("clipped", "gspo", "cross_entropy")}


@dataclass
class AlgorithmSettings(Section):
    """The [algorithm] table: all that a configuration knows of an algorithm. A run only reads it."""

    name: Suppress[str] = ""
    aggregation: Aggregation = "trajectory"
    """The loss is a mean over each rollout's tokens, its steps or all tokens, or a sum over a constant."""

    compares_rollouts: ClassVar[bool] = True
    needs_groups: ClassVar[bool] = True  # False where the baseline is not the task's other rollouts
    defaults: ClassVar[dict[str, Any]] = {}  # for settings outside this section, such as the clip


def algorithm_class(name: str) -> type[AlgorithmSettings]:
    """A built-in algorithm by its name, or the user's as module:Class."""
    if ":" not in name and name not in ALGORITHMS:
        raise unknown("algorithm", name, ALGORITHMS)
    kind = import_object(ALGORITHMS[name].path if name in ALGORITHMS else name)
    if not (isinstance(kind, type) and issubclass(kind, AlgorithmSettings)):
        raise InputError(f"{name} is not a subclass of trainers.algorithms.base.Algorithm.")
    return kind


def find_loss(name: str) -> Callable[..., Any]:
    """A built-in loss by its name, or the user's as module:function."""
    if ":" not in name and name not in LOSSES:
        raise unknown("loss", name, LOSSES)
    loss = import_object(LOSSES.get(name, name))
    if not callable(loss):
        raise InputError(f"learner.loss must name a function, and {name} is a {type(loss).__name__}.")
    return loss
