"""SDPO (arXiv 2601.20802): the policy is distilled from itself, once shown a solution or feedback."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from agentgym.errors import InputError
from trainers.algorithms.run import Run
from trainers.algorithms.teaching import Distillation, top_k_divergence
from trainers.config.settings import Share
from trainers.data.records import Group, Step, Trajectory
from trainers.modeling.encoding import Block
from trainers.modeling.logits import likeliest, logprobs_at
from trainers.modeling.models import load_policy
from trainers.modeling.policy import Policy

_REASONING = re.compile(r"<think>.*?</think>", re.DOTALL)  # as `Step.reply` marks it, for any model
_TEACHER = "teacher/"
_SHORTEST_TEXT = 64  # in characters; a step with no room for that gets no teacher
_NOTHING: tuple[Block, str] = ("hint", "")

_Blocks = tuple[Block, list[str]]  # what a rollout's teacher sees: a kind, and a text or "" for each step


def divergence(student_logits: Tensor, teacher_logits: Tensor, top_k: int, alpha: float) -> Tensor:
    """SDPO's loss at each position, [...], from logits [..., vocab]. The teacher gets no gradient.

    The models are compared on the student's `top_k` likeliest ids, and on one bucket for all the rest.
    `alpha` is 1 for KL(student || teacher), 0 for KL(teacher || student) and 0.5 for Jensen-Shannon.
    """
    if top_k < 1 or not 0 <= alpha <= 1:
        raise InputError(f"top_k must be 1 or more and alpha from 0 to 1, not {top_k} and {alpha}.")
    ids = likeliest(student_logits, top_k)
    student, teacher = logprobs_at(student_logits, ids), logprobs_at(teacher_logits.detach(), ids)
    return top_k_divergence(student, teacher, alpha)


@dataclass
class Sdpo(Distillation):
    """SDPO's settings."""

    teacher_rate: Share = 0.05
    """The teacher moves this share of the way to the policy after each update. At 0 it stays as it began."""
    solutions: bool = True
    """Show the teacher the replies of another rollout of the group that succeeded."""
    feedback: Literal["info", "observation", "none"] = "info"
    """For a failure with no solution: the environment's info["feedback"], or else its last observation."""
    solution_template: str = "Correct solution:\n\n{text}\n\nCorrectly solve the original question."
    """The words around a solution."""
    feedback_template: str = (
        "The following is feedback from your unsuccessful earlier attempt:\n\n{text}\n\n"
        "Correctly solve the original question."
    )
    """The words around feedback."""
    shuffle_blocks: bool = False
    """A control: the teacher sees another task's solution or feedback."""

    def start(self, run: Run) -> None:
        if not self.solutions and self.feedback == "none":
            raise InputError("sdpo's teacher needs algorithm.solutions or algorithm.feedback. Both are off.")
        if "{text}" not in self.solution_template or "{text}" not in self.feedback_template:
            raise InputError("algorithm.solution_template and feedback_template must each hold {text}.")
        super().start(run)

    def load_teacher(self) -> Policy:
        config, policy = self.run.config, self.run.scorer.policy
        source = self.run.source or config.model
        teacher = load_policy(source, config.hardware, config.lora, config.seed, policy.ranks, config.vision)
        own = dict(policy.model.named_parameters())
        for name, weight in teacher.model.named_parameters():
            if name in own and not (weight.requires_grad or policy.ranks.sharded):
                weight.data = own[name].data  # frozen weights, such as LoRA's base, are held once
        return self.run.offloader.add(teacher, shares_frozen=not policy.ranks.sharded)

    def teacher_steps(self, groups: list[list[Trajectory]], teacher: Policy) -> list[Step | None]:
        blocks = [[self._blocks(rollout, group) for rollout in group] for group in groups]
        if self.shuffle_blocks:
            blocks = _from_other_tasks(blocks)
        return [
            step
            for group, of_group in zip(groups, blocks, strict=True)
            for rollout, (kind, texts) in zip(group, of_group, strict=True)
            for step in self._shown(rollout, kind, texts, teacher)
        ]

    @torch.no_grad()
    def after_update(self, groups: list[Group]) -> None:
        policy = self.run.scorer.policy.trainable()
        if self.run.teacher and self.teacher_rate:
            self.run.offloader.fetch(self.run.teacher.model)
        for name, weight in self._moving_weights().items():
            weight.lerp_(policy[name], self.teacher_rate)

    def state(self) -> dict[str, Any]:
        return {_TEACHER + name: weight.detach() for name, weight in self._moving_weights().items()}

    def load_state(self, state: dict[str, Any]) -> None:
        if self.run.teacher:
            self.run.offloader.fetch(self.run.teacher.model)
            self.run.teacher.model.load_weights(
                {name: state[_TEACHER + name] for name in self._moving_weights()}
            )

    def _moving_weights(self) -> Mapping[str, Tensor]:
        return self.run.teacher.model.trainable() if self.run.teacher and self.teacher_rate else {}

    def _blocks(self, rollout: Trajectory, group: list[Trajectory]) -> _Blocks:
        """A sibling's solution, or else, for each step of a failure, the first feedback that followed it."""
        for sibling in group if self.solutions else ():
            replies = (_REASONING.sub("", step.reply).strip() for step in sibling.steps)
            if sibling.success and sibling is not rollout and (solution := "\n".join(replies).strip()):
                return "hindsight", [solution] * len(rollout.steps)
        texts = [step.feedback.strip() for step in rollout.steps]
        if rollout.success or self.feedback == "none":
            return "hint", [""] * len(texts)
        if self.feedback == "observation":
            texts[-1] = texts[-1] or rollout.last_observation.strip()
        return "hint", [next(filter(None, texts[number:]), "") for number in range(len(texts))]

    def _shown(
        self, rollout: Trajectory, kind: Block, texts: list[str], teacher: Policy
    ) -> list[Step | None]:
        """The rollout's steps with their texts in blocks. The texts are halved until the steps fit."""
        template = self.solution_template if kind == "hindsight" else self.feedback_template
        fits, limit = self.run.scorer.for_model(teacher).fits, max(map(len, texts))
        while True:
            blocks = [text and template.replace("{text}", text[:limit]) for text in texts]
            steps: list[Step | None]
            if len(set(blocks)) == 1 and blocks[0]:  # an append-only episode then stays one sequence
                steps = [*self.run.from_the_start(rollout, kind, blocks[0])]
            else:
                pairs = zip(rollout.steps, blocks, strict=True)
                steps = [self.run.before_reply(step, kind, block) if block else None for step, block in pairs]
            if limit <= _SHORTEST_TEXT or all(map(fits, filter(None, steps))):
                return steps
            limit //= 2


def _from_other_tasks(groups: list[list[_Blocks]]) -> list[list[_Blocks]]:
    """Each step that has a text gets the first text of the next group with any. A lone group gets none."""
    firsts = [[(kind, text) for kind, texts in group for text in texts if text][:1] for group in groups]
    present = [first[0] for first in firsts if first]
    others = iter(present[1:] + present[:1] if len(present) > 1 else [])
    shuffled = []
    for group, first in zip(groups, firsts, strict=True):
        kind, other = next(others, _NOTHING) if first else _NOTHING
        shuffled.append([(kind, [text and other for text in texts]) for _, texts in group])
    return shuffled
