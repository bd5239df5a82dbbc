"""Every algorithm learns a small game, and would not with its advantages' signs flipped."""

from dataclasses import replace
from statistics import fmean

import pytest
from trainer_kit import coin_tosser, metrics_of, small_config

from trainers import train
from trainers.algorithms import ALGORITHMS
from trainers.learner.learner import Learner

# Distillation follows a teacher, not advantages: see test_distillation.py.
FROM_ADVANTAGES = [name for name in ALGORITHMS if name not in ("sdpo", "distill")]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return coin_tosser(tmp_path_factory.mktemp("tosser"), bias=0.1)


def success_before_and_after(algorithm, model, out, **learner):
    settings = {
        "env": "ladder_envs:Ladder",
        "model": model,
        "updates": 8,
        "chat": {"template": "compact", "history": "none"},
        "sampling": {"constrained": True},
        "rollout": {"tasks": 6, "group_size": 1 if algorithm == "sft" else 4},
        "learner": {"lr": 1e-2, **learner},
        "eval": {"episodes": 64, "temperature": 1.0},
        "save": {"trajectories_every": 0},
    }
    result = train(small_config(algorithm, settings), out, quiet=True)
    return result.before["success_rate"], result.after["success_rate"]


@pytest.mark.parametrize("algorithm", FROM_ADVANTAGES)
def test_reward_rises(algorithm, model, tmp_path):
    before, after = success_before_and_after(algorithm, model, tmp_path)
    assert before < 0.65 and after > 0.85
    rewards = [row["reward"] for row in metrics_of(tmp_path)]
    assert algorithm == "sft" or fmean(rewards[-2:]) > fmean(rewards[:2]) + 0.1


@pytest.mark.parametrize("algorithm", FROM_ADVANTAGES)
def test_reward_falls_with_the_sign_flipped(algorithm, model, tmp_path, monkeypatch):
    def update(self, samples, *args, real=Learner.update):
        return real(self, [replace(each, advantage=-each.advantage) for each in samples], *args)

    monkeypatch.setattr(Learner, "update", update)
    before, after = success_before_and_after(algorithm, model, tmp_path)
    assert after < before - 0.2
