import copy
import math
from dataclasses import replace

import pytest
import torch
from trainer_kit import naive_logprobs, relative_error, roll_out, steps_of, tiny_policy

import trainers.modeling.policy
from trainers.common.errors import TrainingStopped
from trainers.config.settings import HardwareSettings, LearnerSettings, LoraSettings
from trainers.learner.learner import Learner, clipped_objective
from trainers.learner.optimizer import learning_rate
from trainers.modeling.models import load_policy
from trainers.modeling.packing import Sample, pack


def scored(groups):
    generator = torch.Generator().manual_seed(0)
    steps = steps_of(groups)
    return [
        Sample(step, torch.randn(len(step.ids), generator=generator), 1 / (len(steps) * len(step.ids)))
        for step in steps
    ]


def flat_weights(policy):
    return torch.cat([weight.detach().flatten() for weight in policy.trainable().values()])


def gradient(policy, samples, **settings):
    """The sum of the gradients that the optimiser is given. A rate of 0 keeps the weights still."""
    learner = Learner(policy, LearnerSettings(max_grad_norm=1e9, **settings))
    learner.update(samples, lr=0.0)
    state = learner.optimizer.state()
    return torch.cat([state[f"exp_avg/{name}"].flatten() for name in policy.trainable()]) / 0.1


@pytest.mark.parametrize("history", ["full", 1, "none"])
@pytest.mark.parametrize("constrained", [False, True])
def test_packed_and_unpacked_gradients_agree(history, constrained):
    policy = tiny_policy("qwen3")
    samples = scored(roll_out(policy, history, constrained=constrained))
    packed = gradient(policy, samples)
    for sample in samples:
        (-naive_logprobs(policy.model, sample.step) * sample.advantage * sample.weight).sum().backward()
    unpacked = torch.cat([weight.grad.flatten() for weight in policy.trainable().values()])
    assert relative_error(packed, unpacked) < 1e-5


def test_an_append_only_episode_is_one_row():
    samples = scored(roll_out(tiny_policy(), steps=4))
    assert [len(row.samples) for row in pack(samples)] == [4] * 4


@pytest.mark.parametrize("architecture", ["llama", "bloom"])  # the second is padded
def test_micro_batches_keep_to_the_budget(architecture):
    policy = tiny_policy(architecture)
    samples = scored(roll_out(policy, "none", tasks=4))
    batches = policy.batches(pack(samples), 100)
    assert sum(len(batch.samples) for batch in batches) == len(samples) > len(batches) > 1
    assert all(batch.tokens <= 100 or len(pack(batch.samples)) == 1 for batch in batches)


@pytest.mark.parametrize("history", ["full", 1])
def test_an_update_runs_each_distinct_token_once_and_no_flat_rollout(history):
    policy, tokens = tiny_policy(), []
    useful, flat = (scored([group]) for group in roll_out(policy, history, group_size=4))
    policy.model.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: tokens.append(ids[0].numel()) if torch.is_grad_enabled() else None
    )
    learner = Learner(policy, LearnerSettings())
    metrics = learner.update(useful + [replace(each, advantage=0.0) for each in flat], lr=0.0)
    sequences = [each.step.context + each.step.ids for each in useful]
    distinct = {each[:end] for each in sequences for end in range(1, len(each))}
    assert tokens == [len(distinct)] == [metrics["trained_tokens"]]


def test_a_samplers_mismatch_is_corrected_by_truncated_weights():
    policy = tiny_policy()
    samples = scored(roll_out(policy))
    expected = gradient(policy, samples)
    for shift, factor in ((math.log(2), 0.5), (-math.log(1.5), 1.5), (-math.log(9), 2.0)):
        steps = [replace(s.step, logprobs=tuple(value + shift for value in s.step.logprobs)) for s in samples]
        skewed = [replace(sample, step=step) for sample, step in zip(samples, steps, strict=True)]
        assert relative_error(gradient(policy, skewed, max_logprob_gap=9), factor * expected) < 1e-4


@pytest.mark.parametrize("change", [{"micro_batch_tokens": 1}, {"gradient_checkpointing": True}, "chunks"])
def test_memory_settings_do_not_change_the_gradient(change, monkeypatch):
    policy = tiny_policy(attention_dropout=0.5)
    samples = scored(roll_out(policy, constrained=True))
    expected, passes = gradient(policy, samples), []
    if change == "chunks":
        monkeypatch.setattr(
            trainers.modeling.policy, "logits_per_chunk", lambda _: 7 * policy.model.config.vocab_size
        )
        change = {}
    policy.model.model.layers[0].mlp.register_forward_pre_hook(
        lambda *_: passes.append(torch.is_grad_enabled())
    )
    assert relative_error(gradient(policy, samples, **change), expected) < 1e-5
    if "gradient_checkpointing" in change:
        assert sum(passes) == 2 * len(policy.batches(pack(samples), 4096))
        assert roll_out(policy) == roll_out(tiny_policy(attention_dropout=0.5))


def test_token_weights_survive_minibatching():
    policy = tiny_policy()
    samples = [replace(sample, advantage=1.0) for sample in scored(roll_out(policy))]
    metrics = Learner(policy, LearnerSettings(minibatches=3, epochs=2)).update(samples, lr=0.0)
    assert metrics["loss"] == pytest.approx(-1.0)


def test_later_minibatches_are_clipped_against_the_old_policy():
    policy = tiny_policy()
    metrics = Learner(policy, LearnerSettings(minibatches=2, epochs=3)).update(
        scored(roll_out(policy)), lr=0.01
    )
    assert metrics["clip_share"] > 0.1 and metrics["logprob_gap"] < 1e-5
    ratio, advantage = torch.tensor([0.5, 2.0, 0.5, 2.0]), torch.tensor([1.0, 1.0, -1.0, -1.0])
    assert clipped_objective(ratio, advantage, 0.2, 0.28).tolist() == pytest.approx([0.5, 1.28, -0.8, -2.0])


@pytest.mark.parametrize("rank", [0, 4])
def test_kl_is_measured_to_the_starting_model(rank):
    policy = load_policy("nano", HardwareSettings(device="cpu"), LoraSettings(rank))
    start = copy.deepcopy(policy.model)
    reference = None if rank else load_policy("nano", HardwareSettings(device="cpu"))
    learner = Learner(policy, LearnerSettings(kl=0.5), reference=reference)
    assert learner.update(scored(roll_out(policy)), lr=1e-2)["kl"] == pytest.approx(0, abs=1e-7)
    samples = [replace(sample, advantage=0.0) for sample in scored(roll_out(policy))]
    differences = [naive_logprobs(start, s.step) - naive_logprobs(policy.model, s.step) for s in samples]
    expected = sum(
        ((d.exp() - d - 1) * s.weight).sum().item() for d, s in zip(differences, samples, strict=True)
    )
    assert expected > 1e-3
    assert learner.update(samples, lr=0.0)["loss"] == pytest.approx(0.5 * expected, rel=1e-2)


@pytest.mark.parametrize("advantage", [1.0, 0.0])
def test_a_stale_sampler_stops_the_run_before_any_step(advantage):
    stale = [replace(sample, advantage=advantage) for sample in scored(roll_out(tiny_policy()))]
    policy = tiny_policy(initializer_range=0.5)
    before = flat_weights(policy)
    with pytest.raises(TrainingStopped, match="max_logprob_gap"):
        Learner(policy, LearnerSettings()).update(stale, lr=0.1)
    assert torch.equal(flat_weights(policy), before)


@pytest.mark.parametrize("field", ["advantage", "weight"])
def test_one_nan_skips_the_update(field):
    policy = tiny_policy()
    first, *rest = scored(roll_out(policy))
    before = flat_weights(policy)
    metrics = Learner(policy, LearnerSettings()).update([replace(first, **{field: math.nan}), *rest], lr=0.1)
    assert metrics["skipped_steps"] == 1
    assert torch.equal(flat_weights(policy), before)


def test_weights_that_overflow_stop_the_run():
    policy = tiny_policy()
    with pytest.raises(TrainingStopped, match="no longer finite"):
        Learner(policy, LearnerSettings()).update(scored(roll_out(policy)), lr=math.inf)


@pytest.mark.gpu
@pytest.mark.parametrize("rank", [0, 4])
def test_bfloat16_trains_float32_weights(rank):
    hardware = HardwareSettings(dtype="bfloat16")
    policy, reference = load_policy("nano", hardware, LoraSettings(rank)), load_policy("nano", hardware)
    before = flat_weights(policy)
    settings = LearnerSettings(kl=0.01, gradient_checkpointing=True)
    metrics = Learner(policy, settings, reference=reference).update(scored(roll_out(policy)), lr=1e-6)
    assert metrics["logprob_gap"] < 0.05
    assert before.dtype == torch.float32 and not torch.equal(flat_weights(policy), before)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.85355, 0.5, 0.14645]),
    ],
)
def test_schedules(schedule, expected):
    settings = LearnerSettings(lr=1.0, schedule=schedule, warmup=2)
    assert [learning_rate(settings, update, 6) for update in range(1, 7)] == pytest.approx(expected, abs=1e-5)
