"""The published presets, against the values that docs/presets.md lists with their sources."""

from dataclasses import asdict

import pytest

from trainers import plan, resolve
from trainers.config.presets import preset_summaries
from trainers.config.settings import dotted

ADAMW = {
    "learner.optimizer": "adamw",
    "learner.beta2": 0.999,
    "learner.weight_decay": 0.01,
    "learner.max_grad_norm": 1,
    "learner.schedule": "constant",
    "learner.epochs": 1,
    "sampling.temperature": 1,
    "lora.rank": 0,
}
VERL = {
    **ADAMW,
    "learner.lr": 1e-6,
    "learner.minibatch_size": 256,
    "learner.entropy_bonus": 0.001,
    "learner.clip_low": 0.2,
    "learner.clip_high": 0.2,
}
ALFWORLD = {
    **VERL,
    "model": "Qwen/Qwen2.5-1.5B-Instruct",
    "updates": 150,
    "rollout.tasks": 16,
    "rollout.group_size": 8,
    "rollout.invalid_penalty": 0.1 / 10,
    "env_args.max_steps": 50,
    "chat.history": 2,
    "sampling.max_new_tokens": 512,
    "sampling.max_context": 2048 + 512,
    "learner.kl": 0.01,
    "learner.warmup": 0,
    "eval.episodes": 128,
    "eval.temperature": 0.4,
}
SEARCH = {
    **VERL,
    "model": "Qwen/Qwen2.5-3B-Instruct",
    "updates": 150,
    "rollout.tasks": 128,
    "rollout.group_size": 8,
    "rollout.invalid_penalty": 0,
    "env_args.max_searches": 4,
    "env_args.top_k": 3,
    "chat.history": "full",
    "sampling.max_new_tokens": 512,
    "sampling.max_context": 4096 + 512,
    "learner.kl": 0.001,
    "learner.warmup": int(0.285 * 150),
    "eval.temperature": 0,
}
STEPOPSD = {
    "model": "Qwen/Qwen2.5-3B-Instruct",
    "algorithm.mix": 0.2,
    "algorithm.clip": 0.05,
    "algorithm.decay_share": 50 / 150,
    "algorithm.teacher_every": 10,
    "algorithm.hindsight": "peer",
    "algorithm.normalisation": "authors",
    "algorithm.aggregation": "trajectory",
}
SDPO = {
    **ADAMW,
    "model": "Qwen/Qwen3-8B",
    "rollout.tasks": 32,
    "rollout.group_size": 8,
    "rollout.invalid_penalty": 0,
    "sampling.max_new_tokens": 8192,
    "sampling.max_context": 2048 + 8192,
    "learner.lr": 1e-5,
    "learner.warmup": 10,
    "learner.minibatches": 1,
    "learner.minibatch_size": 0,
    "learner.kl": 0,
    "learner.entropy_bonus": 0,
    "algorithm.alpha": 0.5,
    "algorithm.top_k": 100,
    "algorithm.teacher_rate": 0.05,
    "algorithm.feedback": "none",
    "algorithm.aggregation": "token",
    "eval.repeats": 16,
    "eval.temperature": 0.6,
}
AVATAR = {
    "model": "Qwen/Qwen2.5-Omni-7B",
    "rollout.group_size": 4,
    "sampling.max_new_tokens": 2048,
    "sampling.max_context": 16384,
    "sampling.temperature": 1,
    "learner.lr": 5e-7,
    "learner.warmup": 0.05 * 200,
    "learner.kl": 0.1,
    "learner.minibatch_size": 8,
    "algorithm.shaping": 0.3,
    "algorithm.replay": 1,
    "algorithm.buffer_size": 10_000,
    "algorithm.hint_visits": 3,
}
GROW = {
    "model": "Qwen/Qwen2-VL-7B-Instruct",
    "algorithm.gamma": 0.995,
    "env_args.actions_per_step": 4,
    "chat.history": "none",
    "sampling.temperature": 1,
    "learner.minibatch_size": 256,
}
TOKEN_MEAN = {"algorithm.aggregation": "token"}
CASES = [
    ("grpo", "alfworld-published", {**ALFWORLD, **TOKEN_MEAN, "algorithm.baseline_over": "steps"}),
    ("gigpo", "alfworld-published", {**ALFWORLD, **TOKEN_MEAN, "algorithm.gamma": 0.95}),
    ("stepopsd", "stepopsd-alfworld-published", {**ALFWORLD, **STEPOPSD, "algorithm.spans": "action"}),
    ("grpo", "searchqa-published", {**SEARCH, **TOKEN_MEAN}),
    ("stepopsd", "searchqa-published", {**SEARCH, **STEPOPSD, "algorithm.spans": "reasoning_and_action"}),
    ("sdpo", "sciknoweval-published", SDPO),
    ("avatar", "avatar-published", AVATAR),
    ("grow", "minecraft-published", GROW),
    ("oppo", "oppo-published", {"model": "Qwen/Qwen3-4B", "env_args.data": "deepscaler"}),
]


@pytest.mark.parametrize(("algorithm", "preset", "expected"), CASES)
def test_a_preset_has_its_sources_values(algorithm, preset, expected):
    config = resolve(algorithm, preset)
    for stage in list(config.stages.values())[1:] if preset == "avatar-published" else [config]:
        found = dict(dotted(asdict(stage)))
        assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_every_published_preset_is_checked():
    assert {name for name in preset_summaries() if "published" in name} == {case[1] for case in CASES}


@pytest.mark.parametrize("sampler", ["torch", "vllm"])
@pytest.mark.parametrize(
    ("algorithm", "preset", "cards"),
    [
        ("grpo", "alfworld-published", 1),
        ("stepopsd", "stepopsd-alfworld-published", 1),
        ("stepopsd", "searchqa-published", 1),
        ("sdpo", "oppo-published", 1),  # the largest in OPPO's table
        ("oppo", "oppo-math-teacher", 1),
        ("oppo", "oppo-code-teacher", 1),
        ("sdpo", "sciknoweval-published", 8),
        ("avatar", "avatar-published", 8),
        ("grow", "minecraft-published", 8),
    ],
)
def test_a_preset_fits_its_80_gb_cards(algorithm, preset, cards, sampler):
    planned = plan(algorithm, preset, cards=cards, card_gb=80, sampler=sampler)
    assert planned["fits"] and 20 < planned["peak_gb"] <= 80


def test_avatars_cold_start_has_none_of_the_later_stages_terms():
    learner = resolve("avatar", "avatar-published").first.learner
    assert (learner.lr, learner.warmup, learner.kl, learner.minibatch_size) == (1e-5, 0, 0, 0)
