"""GSPO (arXiv 2507.18071): GRPO's advantages, with one clipped ratio for each whole reply."""

from dataclasses import dataclass
from typing import Any, ClassVar

from trainers.algorithms.base import Aggregation
from trainers.algorithms.grpo import Grpo


@dataclass
class Gspo(Grpo):
    """GSPO's settings."""

    aggregation: Aggregation = "step"
    """What counts equally in the loss. GSPO averages over replies."""

    defaults: ClassVar[dict[str, Any]] = {"learner": {"loss": "gspo", "clip_low": 3e-4, "clip_high": 4e-4}}
