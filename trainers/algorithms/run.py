"""What an algorithm may consult while it trains."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from torch import Tensor

from agentgym.errors import InputError
from trainers.config.train_config import TrainConfig
from trainers.data.records import Step, Task, Trajectory
from trainers.learner.teacher import Teacher
from trainers.modeling import models
from trainers.modeling.encoding import Block, Encoder
from trainers.modeling.offloading import Offloader
from trainers.modeling.policy import Policy, Weights
from trainers.modeling.scorer import Scorer
from trainers.rollout.environments import env_attribute
from wrappers import Chat

StepPair = tuple[Step, Step | None]  # a step as it was played, and as a teacher is shown it, if at all


@dataclass
class Run:
    """An algorithm's view of its training run, as `self.run`.

    A block is tagged text that is added to a prompt: hindsight, an answer or a hint.
    """

    config: TrainConfig
    env: Chat  # a spare one, which plays no episode
    encoder: Encoder
    scorer: Scorer
    say: Callable[[str], None] = print
    update: int = 1  # the one in progress
    metrics: dict[str, float] = field(default_factory=dict)  # logged with this update's
    traces: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # older way to read `Step.traces`
    source: str = ""  # where the starting model is, if not at `config.model`
    teacher: Teacher | None = (
        None  # set it in `start`, and the learner gives its log-probabilities to the loss
    )
    offloader: Offloader = field(default_factory=Offloader)  # keeps idle models off the GPU

    def trace(self, step: Step, **values: Tensor) -> None:
        """Add tensors of shape [tokens] to `step.traces`, for the report to show beside the advantage."""
        step.traces = self.traces[id(step)] = step.traces | values

    def rng(self, purpose: str) -> random.Random:
        """A generator that is seeded by the run's seed and the update, so that a resumed run repeats it."""
        return random.Random(f"{purpose}/{self.config.seed}/{self.update}")

    def privileged(self, task: Task, method: str) -> str:
        """What the environment's `method`, "reference" or "hint", returns for a task."""
        self.env.reset(seed=task.seed, options={"task_id": task.task_id})
        return str(env_attribute(self.env, method, self.config.algorithm.name)())

    def frozen_model(self, name: str) -> Policy:
        """Load the model that `algorithm.teacher` names. One with another tokenizer is refused."""
        config, policy = self.config, self.scorer.policy
        self.offloader.clear()
        model = models.load_policy(name, config.hardware, ranks=policy.ranks, vision=config.vision)
        if model.tokenizer.get_vocab() != policy.tokenizer.get_vocab():
            raise InputError(f"algorithm.teacher {name!r} must have the policy's tokenizer.")
        return self.offloader.add(model)

    def before_reply(self, step: Step, kind: Block, text: str) -> Step:
        """A copy of the step with a block just before its reply."""
        return replace(step, context=self.encoder.with_block(step.context, kind, text))

    def from_the_start(self, rollout: Trajectory, kind: Block, text: str) -> list[Step]:
        """Copies of the rollout's steps with a block in the prompt from the first step on."""
        if not self.env.append_only:
            return [self.before_reply(step, kind, text) for step in rollout.steps]
        first = rollout.steps[0].context
        opening = self.encoder.with_block(first, kind, text)
        return [replace(step, context=opening + step.context[len(first) :]) for step in rollout.steps]

    def log_ratios(
        self, pairs: Sequence[StepPair], oracle: Scorer | None = None, weights: Weights | None = None
    ) -> list[Tensor | None]:
        """log p(token | context with a block) - log p(token | context), for the tokens of each reply.

        Args:
            pairs: Each step with its copy that has a block, or with None to skip it.
            oracle: Another model that gives both terms, in place of the policy.
            weights: A snapshot of the policy that gives the first term.

        Returns:
            A tensor of shape [tokens] for each pair, or None if it was skipped or is too long for the model.
        """
        scorer = oracle or self.scorer
        offered = {index: informed for index, (_, informed) in enumerate(pairs) if informed}
        fitting = {index: informed for index, informed in offered.items() if scorer.fits(informed)}
        self.metrics |= {"teacher_steps": len(fitting), "teacher_too_long": len(offered) - len(fitting)}
        steps = [pairs[index][0] for index in fitting]
        without_block = oracle.logprobs(steps) if oracle else scorer.as_sampled(steps)
        with_block = scorer.logprobs(list(fitting.values()), weights)
        ratios = dict(zip(fitting, map(Tensor.sub, with_block, without_block), strict=True))
        return [ratios.get(index) for index in range(len(pairs))]

    def gaps(
        self, pairs: list[tuple[Step, Step]], oracle: Scorer | None = None, weights: Weights | None = None
    ) -> dict[int, Tensor]:
        """`log_ratios` in its older form: a dictionary by the `id` of each step that fits."""
        ratios = zip(pairs, self.log_ratios(pairs, oracle, weights), strict=True)
        return {id(step): ratio for (step, _), ratio in ratios if ratio is not None}


def from_other_tasks(blocks: list[str]) -> list[str]:
    """For a control, replace each block by the next. An empty one stays empty, and a lone one is emptied."""
    present = [block for block in blocks if block]
    others = iter(present[1:] + present[:1] if len(present) > 1 else [""])
    return [next(others) if block else "" for block in blocks]
