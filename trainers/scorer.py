"""Log-probabilities of recorded replies under other contexts or other weights, with no gradient."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from trainers.packing import Row, Sample, pack
from trainers.policy import Policy
from trainers.records import Step
from trainers.samplers.caches import SlotCache, fitting_slot_cache, reusable_prefix

Weights = dict[str, Tensor]

_MAX_LANES = 32
_TOKENS_PER_TRAINED_TOKEN = 4  # a pass with no gradient keeps no activations, so it can take more


class Scorer:
    """Scores under the distribution that is sampled from: its temperature, and any constraint."""

    def __init__(self, policy: Policy, temperature: float = 1.0, token_budget: int = 4096) -> None:
        self.policy = policy
        self.poll: Callable[[], None] = lambda: None  # may raise to abandon the pass
        self._temperature = temperature
        self._token_budget = token_budget

    def for_model(self, policy: Policy) -> "Scorer":
        other = Scorer(policy, self._temperature, self._token_budget)
        other.poll = lambda: self.poll()
        return other

    def fits(self, step: Step) -> bool:
        limit = self.policy.max_context
        return limit is None or len(step.context) + len(step.ids) <= limit

    def snapshot(self) -> Weights:
        """A copy of the weights that training changes. With LoRA that is the adapter alone."""
        return {name: weight.detach().clone() for name, weight in self.policy.trainable().items()}

    def as_sampled(self, steps: Sequence[Step]) -> list[Tensor]:
        """`logprobs` for steps that the present weights have just sampled."""
        if self.policy.dtype != torch.float32:  # the sampler's rounding would pass for a teacher's opinion
            return self.logprobs(steps)
        return [torch.tensor(step.logprobs, dtype=torch.float64) for step in steps]

    @torch.inference_mode()
    def logprobs(self, steps: Sequence[Step], weights: Weights | None = None) -> list[Tensor]:
        """For each step, the log-probability of each of its `ids` after its `context`, on the CPU."""
        scores: dict[int, Tensor] = {}
        rows = pack([Sample(step, 0.0, 0.0) for step in steps])
        with self._weights(weights or {}):
            for scored, hidden in self._shared_passes(rows) if self._cache else self._plain_passes(rows):
                self.poll()
                replies = [sample.step for row in scored for sample in row.samples]
                targets = torch.tensor(
                    [token for step in replies for token in step.ids], device=hidden.device
                )
                allowed = [tokens for step in replies for tokens in step.allowed or [None] * len(step.ids)]
                values = self.policy.logprobs_of_states(hidden, targets, allowed, self._temperature)[0]
                parts = values.cpu().double().split([len(step.ids) for step in replies])
                scores.update(zip(map(id, replies), parts, strict=True))
        return [scores[id(step)] for step in steps]

    @cached_property
    def _cache(self) -> SlotCache | None:
        return fitting_slot_cache(self.policy)

    def _shared_passes(self, rows: list[Row]) -> Iterator[tuple[list[Row], Tensor]]:
        """Each lane runs its rows in turn, and computes only what the row before did not."""
        assert self._cache
        lanes = _lanes(rows, _TOKENS_PER_TRAINED_TOKEN * self._token_budget)
        try:
            while ready := {number: lane.popleft() for number, lane in enumerate(lanes) if lane}:
                batch = list(ready.values())
                sequences = [row.tokens[:-1] for row in batch]
                yield batch, self._cache.states(list(ready), sequences, list(map(_positions, batch)))
        finally:
            self._cache.clear()

    def _plain_passes(self, rows: list[Row]) -> Iterator[tuple[list[Row], Tensor]]:
        device = self.policy.device
        for row in rows:
            ids = torch.tensor([row.tokens[:-1]], device=device)
            positions = torch.tensor(_positions(row), device=device)
            yield [row], self.policy.states_at(positions, input_ids=ids, use_cache=False)

    @contextmanager
    def _weights(self, weights: Weights) -> Iterator[None]:
        parameters = self.policy.trainable()
        own = {name: parameters[name].data for name in weights}
        try:
            for name, other in weights.items():
                parameters[name].data = other
            yield
        finally:
            for name, data in own.items():
                parameters[name].data = data


def _positions(row: Row) -> list[int]:
    """Of the token before each sampled one."""
    steps = (sample.step for sample in row.samples)
    return [len(step.context) - 1 + index for step in steps for index in range(len(step.ids))]


def _lanes(rows: list[Row], token_budget: int) -> list[deque[Row]]:
    """Packed rows are sorted, so neighbours share the most. Cut them apart where they share the least."""
    if not rows:
        return []
    count = min(_MAX_LANES, len(rows), max(1, token_budget // max(len(row.tokens) for row in rows)))
    shared = [0, *(reusable_prefix(a.tokens, b.tokens) for a, b in pairwise(rows))]
    size, cuts = len(rows) / count, [0]
    for number in range(1, count):
        nearby = range(max(cuts[-1] + 1, round((number - 0.5) * size)), round((number + 0.5) * size))
        cuts += [min(nearby, key=shared.__getitem__)] if nearby else []
    return [deque(rows[start:end]) for start, end in zip(cuts, [*cuts[1:], len(rows)], strict=True)]
