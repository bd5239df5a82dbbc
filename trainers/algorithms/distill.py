"""On-policy distillation: the policy plays, and moves towards a frozen teacher on its own replies."""

from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any, ClassVar

from agentgym.errors import InputError
from trainers.algorithms.run import Run
from trainers.algorithms.teaching import Distillation
from trainers.config.settings import Share
from trainers.data.records import Step, Trajectory, steps_of
from trainers.modeling.models import fingerprint
from trainers.modeling.policy import Policy


@dataclass
class Distill(Distillation):
    """The settings of on-policy distillation."""

    alpha: Share = 1.0
    """1 is KL(policy || teacher), 0 is KL(teacher || policy), and 0.5 the Jensen-Shannon divergence."""
    teacher: str = ""
    """The frozen model to learn from. It must have the policy's tokenizer."""
    shuffle_prompts: bool = False
    """A control: the teacher scores each reply after another task's prompt."""

    needs_groups: ClassVar[bool] = False

    def start(self, run: Run) -> None:
        if not self.teacher:
            raise InputError("distill needs a model to learn from. Give --algorithm.teacher.")
        if self.grpo_share and run.config.rollout.group_size < 2:
            raise InputError(
                "algorithm.grpo_share compares rollouts, so rollout.group_size must be 2 or more."
            )
        if self.shuffle_prompts and run.config.rollout.tasks < 2:
            raise InputError("algorithm.shuffle_prompts needs rollout.tasks of 2 or more.")
        super().start(run)
        self._fingerprint = fingerprint(run.teacher.model) if run.teacher else ""

    def load_teacher(self) -> Policy:
        return self.run.frozen_model(self.teacher)

    def teacher_steps(self, groups: list[list[Trajectory]], teacher: Policy) -> list[Step | None]:
        if self.shuffle_prompts and len(groups) < 2:
            return [None] * sum(len(steps_of(group)) for group in groups)
        steps = _after_other_prompts(groups) if self.shuffle_prompts else steps_of(chain(*groups))
        # The policy may have sampled an id that only pads its vocabulary, and that the teacher lacks.
        known = teacher.model.get_input_embeddings().num_embeddings
        return [step if max(step.context + step.ids) < known else None for step in steps]

    def state(self) -> dict[str, Any]:
        return {"teacher": self._fingerprint}

    def load_state(self, state: dict[str, Any]) -> None:
        if state["teacher"] != self._fingerprint:
            raise InputError(f"The teacher {self.teacher!r} has changed, so the run cannot be resumed.")


def _after_other_prompts(groups: list[list[Trajectory]]) -> list[Step]:
    """Every step's reply, in the context of the same step of the next group's first rollout, or its last."""
    return [
        replace(step, context=other.context, media=other.media)
        for group, (stranger, *_) in zip(groups, groups[1:] + groups[:1], strict=True)
        for rollout in group
        for step, other in zip(rollout.steps, chain(stranger.steps, repeat(stranger.steps[-1])), strict=False)
    ]
