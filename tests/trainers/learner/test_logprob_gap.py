"""The limit on the difference between the sampler's log-probabilities and the learner's."""

from dataclasses import replace

import pytest
import torch
from trainer_kit import roll_out, steps_of, tiny_policy

from trainers.common.errors import TrainingStopped
from trainers.config.settings import LearnerSettings
from trainers.learner.learner import Learner
from trainers.modeling.packing import Sample


def gap(shift, exact=True, limit=0.0, temperature=1.0):
    policy = tiny_policy()
    steps = steps_of(roll_out(policy, tasks=1, steps=2, temperature=temperature))
    skewed = [replace(step, logprobs=tuple(value - shift for value in step.logprobs)) for step in steps]
    learner = Learner(policy, LearnerSettings(max_logprob_gap=limit), temperature, exact_sampler=exact)
    return learner.update([Sample(step, 1.0, 0.1) for step in skewed], lr=0.0)["logprob_gap"]


@pytest.mark.parametrize(
    ("case", "limit"),
    [({}, 0.001), ({"temperature": 0.1}, 0.01), ({"exact": False}, 0.2), ({"limit": 0.2}, 0.2)],
)
def test_the_limit_suits_the_sampler_unless_it_is_given(case, limit):
    assert gap(0.9 * limit, **case) == pytest.approx(0.9 * limit, rel=0.01)
    with pytest.raises(TrainingStopped, match=f"max_logprob_gap = {limit}\\."):
        gap(1.1 * limit, **case)


def test_products_of_lower_precision_get_the_loose_limit():
    matmul = torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert gap(0.1) == pytest.approx(0.1, rel=0.05)
    finally:
        matmul.fp32_precision = before
