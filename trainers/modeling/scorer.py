"""Log-probabilities of recorded replies under other contexts or other weights, with no gradient."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from trainers.common.signals import Poll, no_poll
from trainers.data.records import Step
from trainers.distributed.sharding import local_part, placed_like
from trainers.modeling.packing import Batch, Sample, pack
from trainers.modeling.policy import Policy, Weights

NO_GRAD_BUDGET_SCALE = 2  # a pass with no gradient keeps no activations, so it can take more tokens


@dataclass(eq=False)
class Scorer:
    """Gives log-probabilities under the sampling distribution: at its temperature, and with any constraint.

    Args:
        token_budget: The learner's tokens per forward pass.
        exact_sampler: Whether the sampler has the policy's weights and arithmetic.
        poll: May raise to abandon a pass.
    """

    policy: Policy
    temperature: float = 1.0
    token_budget: int = 4096
    exact_sampler: bool = False
    poll: Poll = no_poll

    def for_model(self, policy: Policy) -> "Scorer":
        """A scorer for another model, with these settings."""
        return Scorer(policy, self.temperature, self.token_budget, poll=lambda: self.poll())

    def fits(self, step: Step) -> bool:
        """Whether the step's context and reply fit in the model's context window."""
        limit = self.policy.max_context
        return limit is None or len(step.context) + len(step.ids) <= limit

    def snapshot(self, weights: Weights | None = None) -> Weights:
        """A copy of the policy's trainable weights, or of stored `weights`, on the policy's devices."""
        trainable = self.policy.trainable()
        return {
            name: placed_like(weight.detach(), trainable[name]).clone()
            for name, weight in (trainable if weights is None else weights).items()
        }

    def as_sampled(self, steps: Sequence[Step]) -> list[Tensor]:
        """`logprobs` for steps that have just been sampled. An exact sampler's are reused."""
        if not self.exact_sampler:  # its rounding or staleness would be mistaken for a teacher's signal
            return self.logprobs(steps)
        return [torch.tensor(step.logprobs, dtype=torch.float64) for step in steps]

    @torch.no_grad()
    def logprobs(self, steps: Sequence[Step], weights: Weights | None = None) -> list[Tensor]:
        """For each step, its reply's log-probabilities as [tokens], on the CPU. `weights` is a `snapshot`."""

        def score(batch: Batch) -> Tensor:
            return self.policy.logprobs(batch, self.temperature)[0]

        budget = NO_GRAD_BUDGET_SCALE * self.token_budget
        with self._exchanged(weights) if weights else nullcontext():
            return score_steps(self.policy, steps, score, budget, self.poll)

    @contextmanager
    def _exchanged(self, weights: Weights) -> Iterator[None]:
        """Swap `weights`, which may be on the host, with the policy's. FSDP needs it done in place."""
        trainable = self.policy.trainable()
        pairs = [(local_part(trainable[name]), local_part(other)) for name, other in weights.items()]
        # All the memory is taken first: a swap that ran out of it halfway would leave the policy mixed.
        room = torch.empty(max(own.nbytes for own, _ in pairs), dtype=torch.uint8, device=self.policy.device)

        def swap() -> None:
            for own, other in pairs:
                spare = room[: own.nbytes].view(own.dtype).view(own.shape).copy_(own)
                own.copy_(other)
                other.copy_(spare)

        swap()
        try:
            yield
        finally:
            swap()


@torch.no_grad()
def score_steps(
    policy: Policy, steps: Sequence[Step], score: Callable[[Batch], Tensor], token_budget: int, poll: Poll
) -> list[Tensor]:
    """Run `score`, from a batch to [tokens], over the steps. Every rank gets each step's part, on the CPU."""
    scores: dict[int, list[float]] = {}
    for batch in policy.batches(pack([Sample(step, 0.0, 0.0) for step in steps]), token_budget):
        poll()
        values = iter(score(batch).tolist())
        scores |= {index: list(islice(values, len(steps[index].ids))) for index in batch.indices}
    for share in policy.ranks.gather(scores):
        scores |= share
    return [torch.tensor(scores[index], dtype=torch.float64) for index in range(len(steps))]
