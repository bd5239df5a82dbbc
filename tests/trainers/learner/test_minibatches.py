"""`learner.minibatch_size`, which counts sequences as verl counts its rows."""

import random

import pytest
import torch
from trainer_kit import HOUSEHOLD, naive_logprobs, relative_error, roll_out, steps_of, tiny_policy

from agentgym import InputError
from trainers import resolve
from trainers.config.settings import LearnerSettings
from trainers.learner.critic import Critic, add_value_head
from trainers.learner.learner import Learner
from trainers.modeling.packing import Sample, minibatches_of_size


@pytest.mark.parametrize(("history", "sizes"), [("full", [8, 8, 8]), (1, [3] * 8), ("none", [3] * 8)])
def test_a_sequence_is_a_step_or_under_full_history_an_episode(history, sizes):
    steps = 2 * steps_of(roll_out(tiny_policy(), history, tasks=1, group_size=3, steps=4))
    parts = minibatches_of_size(steps, 2 if history == "full" else 3, random.Random(0))
    assert list(map(len, parts)) == sizes
    assert sorted(index for part in parts for index in part) == list(range(24))
    assert parts != minibatches_of_size(steps, 2 if history == "full" else 3, random.Random(1))
    if history == "full":
        assert all(len({index // 4 for index in part}) == 2 for part in parts)


@pytest.mark.parametrize(("size", "steps"), [(1, 7), (2, 4), (3, 3), (7, 1), (256, 1)])
def test_equal_sequences_each_count(size, steps):
    policy = tiny_policy()
    (step,) = steps_of(roll_out(policy, tasks=1, group_size=1, steps=1))
    learner = Learner(policy, LearnerSettings(minibatch_size=size, epochs=2))
    metrics = learner.update([Sample(step, 1.0, 1 / (7 * len(step.ids)))] * 7, lr=0.0)
    assert learner.optimizer.steps == 2 * steps and metrics["loss"] == pytest.approx(-1.0)


def test_each_step_has_the_gradient_of_a_mean_that_counts_the_sequences_with_no_advantage():
    policy, found = tiny_policy(), []
    steps = steps_of(roll_out(policy, "none", tasks=2, group_size=3, steps=2))
    advantages = [1.0, -2.0, 0.5] + [0.0] * 9
    samples = [Sample(step, a, 1 / (12 * len(step.ids))) for step, a in zip(steps, advantages, strict=True)]

    def take_gradient(lr=0.0):
        found.append(torch.cat([weight.grad.flatten() for weight in policy.model.parameters()]))
        policy.model.zero_grad()
        return 1.0

    learner = Learner(policy, LearnerSettings(minibatch_size=3))
    learner.optimizer.step = take_gradient
    learner.update(samples, lr=0.0, seed="a")
    parts = [part for part in minibatches_of_size(steps, 3, random.Random("a")) if min(part) < 3]
    assert 1 < len(found) == len(parts) < 4
    for part, gradient in zip(parts, list(found), strict=True):
        (-sum(advantages[at] * naive_logprobs(policy.model, steps[at]).mean() for at in part) / 3).backward()
        take_gradient()
        assert relative_error(gradient, found[-1]) < 1e-5


@pytest.mark.parametrize(("history", "count"), [("full", 2), (1, 6)])
def test_the_critic_has_the_policys_minibatches_and_each_steps_own_target(history, count):
    network = tiny_policy()
    steps = steps_of(roll_out(network, history))
    add_value_head(network.model)
    network.model.value_head.weight.data.normal_()
    critic = Critic(network, LearnerSettings(minibatch_size=2))
    targets = critic.values(steps) + 0.5
    error = critic.fit(list(zip(steps, targets.tolist(), strict=True)), 0.0, random.Random(0))
    assert critic.optimizer.steps == count and error == pytest.approx(0.25, rel=1e-4)


def test_the_later_of_a_count_and_a_size_wins_and_both_at_once_are_refused(tmp_path):
    def chosen(config=None, **learner):
        resolved = resolve("grpo", config, env=HOUSEHOLD, model="nano", learner=learner)
        settings = getattr(resolved, "first", resolved).learner
        return settings.minibatches, settings.minibatch_size

    assert chosen() == chosen(minibatch_size=0) == (3, 0) and chosen(minibatch_size=32) == (1, 32)
    for text in ("", "[[stages]]\n"):
        (file := tmp_path / "run.toml").write_text(f"format = 1\nlearner.minibatch_size = 16\n{text}")
        assert chosen(file) == (1, 16) and chosen(file, minibatches=4) == (4, 0)
    with pytest.raises(InputError, match="not both"):
        chosen(minibatches=2, minibatch_size=32)
