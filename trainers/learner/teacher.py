"""A teacher that the learner reads at the policy's likeliest tokens, one micro-batch at a time."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from trainers.modeling.logits import logprobs_at, tempered
from trainers.modeling.packing import Batch, Sample, batches_beside, pack
from trainers.modeling.policy import Policy
from trainers.modeling.scorer import NO_GRAD_BUDGET_SCALE


@dataclass(eq=False)
class Teacher:
    """A model that shares the policy's tokenizer, and how many of the policy's likeliest ids it scores."""

    model: Policy
    top_k: int

    @torch.no_grad()
    def logprobs(self, batch: Batch, ids: Tensor, temperature: float, token_budget: int) -> Tensor:
        """The log-probabilities of `ids`, both [tokens, top_k], given each sample's `teacher_step`.

        A sample that has none is not run, and gets the uniform distribution over its ids.
        """
        model = self.model
        positions = list(pairwise(accumulate((len(sample.step.ids) for sample in batch.samples), initial=0)))
        pairs = zip(batch.samples, positions, strict=True)
        taught = [(sample.teacher_step, at) for sample, at in pairs if sample.teacher_step]
        rows = pack([Sample(step, 0.0, 0.0) for step, _ in taught])
        found = torch.zeros(ids.shape, device=ids.device).log_softmax(-1)
        budget = NO_GRAD_BUDGET_SCALE * token_budget
        for own in batches_beside(batch, rows, budget, model.takes_layouts, model.ranks):
            at = [position for index in own.indices for position in range(*taught[index][1])]
            found[at] = self._read(own, ids[at], temperature)
        return found

    def _read(self, batch: Batch, ids: Tensor, temperature: float) -> Tensor:
        width = int(ids.max()) + 1 if len(ids) else 0

        def read(logits: Tensor, part: slice) -> tuple[Tensor]:
            if width > logits.shape[1]:  # models of one family pad their vocabulary to different sizes
                logits = torch.nn.functional.pad(logits, (0, width - logits.shape[1]), value=-torch.inf)
            logits = tempered(logits, batch.allowed[part], temperature, self.model.banned)
            return (logprobs_at(logits, ids[part]),)

        return self.model.read_logits(batch, read)[0]
