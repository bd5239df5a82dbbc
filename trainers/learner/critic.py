"""A value model: a second copy of the starting model, read at the last token before each reply."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from trainers.common.signals import Poll, no_poll
from trainers.config.settings import LearnerSettings
from trainers.data.records import Step
from trainers.distributed.sharding import checkpoint_layers
from trainers.learner.optimizer import Optimizer
from trainers.modeling.packing import Batch, Sample, minibatches, minibatches_of_size, pack
from trainers.modeling.policy import Policy
from trainers.modeling.scorer import score_steps


class ValueHead(nn.Module):
    """A linear layer that starts at 0. Its input is scaled so that the policy's learning rates suit it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.zeros(width)), nn.Parameter(torch.zeros(1))

    def forward(self, states: Tensor) -> Tensor:
        """[tokens, width] to [tokens]."""
        normalised = nn.functional.rms_norm(states.float(), self.weight.shape)
        return normalised @ self.weight.float() / math.sqrt(len(self.weight)) + self.bias.float()


def add_value_head(model: Any) -> None:
    """Give a transformers model the head that `Critic` reads."""
    model.value_head = ValueHead(model.get_output_embeddings().weight.shape[1])


class Critic:
    """Trains `network`, which has a value head and shares no weight with the policy."""

    def __init__(self, network: Policy, settings: LearnerSettings) -> None:
        self._network, self._settings = network, settings
        self.optimizer = Optimizer(network, settings)
        if settings.gradient_checkpointing:
            checkpoint_layers(network.model)

    def values(self, steps: Sequence[Step], poll: Poll = no_poll) -> Tensor:
        """V of each step's context, as [steps] on the CPU."""
        contexts, budget = list(map(_first_token_only, steps)), self._settings.micro_batch_tokens
        return torch.cat(score_steps(self._network, contexts, self._predict, budget, poll))

    def fit(self, targets: Sequence[tuple[Step, float]], lr: float, rng: random.Random) -> float:
        """Regress each step's value on its target. Returns the mean squared error during training."""
        if not all(math.isfinite(target) for _, target in targets):
            return math.nan
        network, settings = self._network, self._settings
        # A sample's advantage carries its target.
        samples = [Sample(_first_token_only(step), target, 1.0) for step, target in targets]
        if settings.minibatch_size:
            dealt = minibatches_of_size([step for step, _ in targets], settings.minibatch_size, rng)
            parts = [pack([samples[index] for index in part]) for part in dealt]
        else:
            parts = minibatches(samples, settings.minibatches, rng)
        epoch = [network.batches(rows, settings.micro_batch_tokens) for rows in parts]
        total = torch.zeros((), device=network.device)
        for batches in epoch * settings.epochs:
            for batch in batches:
                wanted = batch.per_token(sample.advantage for sample in batch.samples)
                with network.running_batches():
                    loss = (self._predict(batch) - wanted).square().sum() / len(targets)
                    (loss * len(parts) * network.ranks.size).backward()
                total += loss.detach()
            self.optimizer.step(lr)
        return sum(network.ranks.gather(total.item())) / settings.epochs

    def _predict(self, batch: Batch) -> Tensor:
        return self._network.read_states(batch, self._network.model.value_head)


def _first_token_only(step: Step) -> Step:
    """With the reply cut to one token, a batch has one position for each step: the context's last."""
    return replace(step, ids=step.ids[:1], logprobs=None, allowed=None)
