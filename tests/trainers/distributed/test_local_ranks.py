"""Two processes that each hold the whole model, against one."""

import os

import pytest
import torch
from cluster_kit import children_where
from safetensors.torch import load_file
from trainer_kit import (
    interrupted_after_two_updates,
    metrics_of,
    save_policy,
    small_config,
    tiny_policy,
    weights_of,
)

from trainers import TrainingStopped, train


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_policy(tiny_policy(num_hidden_layers=1), tmp_path_factory.mktemp("tiny"))


def config(model, processes, env="ladder_envs:Ladder", **changes):
    settings = {
        "env": env,
        "model": model,
        "sampling": {"constrained": True, "temperature": 3.0},
        "rollout": {"tasks": 5, "group_size": 2},
        "learner": {"lr": 1e-3, "optimizer": "muon", "minibatch_size": 8},
        "eval": {"episodes": 5},
        "hardware": {"processes": processes},
    }
    return small_config("ppo", settings, changes)


def followers():
    return children_where(lambda child: "trainers.distributed.local_ranks" in child.cmdline())


def test_two_processes_learn_what_one_does_and_resume_exactly(tiny, tmp_path, monkeypatch):
    one, two = (train(config(tiny, count), tmp_path / str(count), quiet=True) for count in (1, 2))
    assert one.after["episodes"] == two.after["episodes"]
    for alone, shared in zip(metrics_of(tmp_path / "1"), metrics_of(tmp_path / "2"), strict=True):
        for name in ("reward", "loss", "grad_norm", "grad_agreement", "entropy", "value_loss"):
            assert shared[name] == pytest.approx(alone[name], rel=1e-3, abs=1e-5), name
    weights = (load_file(result.model / "model.safetensors") for result in (one, two))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)

    interrupted_after_two_updates(config(tiny, 2), tmp_path / "parts", monkeypatch)
    assert len(metrics_of(tmp_path / "parts")) == 2 and not followers()
    train(config(tiny, 2), tmp_path / "parts", resume=True, quiet=True)
    assert weights_of(tmp_path / "parts") == weights_of(tmp_path / "2")


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [("bug", RuntimeError, "ZeroDivisionError"), ("die", TrainingStopped, "was lost")],
)
def test_a_fault_in_the_second_process_reaches_the_first(fault, error, message, tiny, tmp_path):
    env_args = {"spared": os.getpid(), "fault": fault}
    with pytest.raises(error, match=message):
        train(config(tiny, 2, "ladder_envs:FailsElsewhere", env_args=env_args), tmp_path, quiet=True)
    assert not followers()


def test_processes_give_way_to_other_placings(tiny, monkeypatch):
    assert config(tiny, 2).local_processes == 2
    for placing in ({"cluster": {"learner_ranks": 2}}, {"cluster": {"rollout_workers": 1}}):
        assert config(tiny, 2, **placing).local_processes == 1
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert config(tiny, 2).local_processes == 1
