"""Sharing out rollouts among ranks. Here a rank is a thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import gymnasium as gym
import pytest
from trainer_kit import save_policy, small_config, tiny_policy, weights_of

from trainers import train
from trainers.algorithms.grpo import Grpo
from trainers.data.records import Task
from trainers.distributed.ranks import Ranks
from trainers.modeling.models import load_policy
from trainers.samplers.torch_backend import sampler
from trainers.training.rollout_worker import Collectors
from trainers.training.rollouts import open_rollouts

TASKS = [Task("0", 0), Task("1", 0)]


@dataclass
class OwnAgent(Grpo):
    def agent(self, policy):
        return policy


class ReportsOneWin(gym.Env):
    """Every episode has a reward, and only task 0 says that it is a success."""

    observation_space = action_space = gym.spaces.Text(99)
    task_ids = ("0", "1")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = (options or {}).get("task_id", "0")
        return f"task{self.task}", {"task_id": self.task}

    def step(self, action):
        return "done", 1.0, True, False, {"success": True} if self.task == "0" else {}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return save_policy(tiny_policy(num_hidden_layers=1), tmp_path_factory.mktemp("tiny"))


def collect(config, size):
    """How many rollouts each rank played, and the groups that each ended with."""
    values, barrier, counts = [None] * size, threading.Barrier(size, timeout=60), [0] * size

    def exchange(rank, value):
        values[rank] = value
        barrier.wait()
        gathered = list(values)
        barrier.wait()
        return gathered

    def play(rank):
        return everyone[rank].collect(TASKS, 0, lambda done, total: counts.__setitem__(rank, total))

    with ExitStack() as stack, ThreadPoolExecutor(size) as threads:
        everyone = []
        for rank in range(size):
            ranks = Ranks(rank, size, lambda value, rank=rank: exchange(rank, value))
            policy = load_policy(config.model, config.hardware, config.lora, ranks=ranks)
            collectors = Collectors.open(config, stack)
            everyone.append(open_rollouts(config, collectors, config.model, policy, print, stack))
        return counts, list(threads.map(play, range(size)))


def replies(groups):
    return [
        (group.task, [[step.ids for step in rollout.steps] for rollout in group.trajectories])
        for group in groups
    ]


@pytest.mark.parametrize(("algorithm", "shares"), [("grpo", [2, 2, 2]), (OwnAgent, [0, 3, 3])])
def test_three_ranks_play_the_episodes_of_one(algorithm, shares, tiny):
    settings = {"env": "coin_envs:Lottery", "sampling": {"max_new_tokens": 3}, "rollout": {"group_size": 3}}
    config = small_config(algorithm, settings, {"model": tiny})
    (_, (alone,)), (counts, on_each) = collect(config, 1), collect(config, 3)
    assert counts == shares
    assert [replies(groups) for groups in on_each] == [replies(alone)] * 3
    assert len({rollout.steps[0].ids for rollout in alone[0].trajectories}) == 3


def test_a_win_reported_on_one_rank_makes_silence_a_loss_on_the_other(tiny):
    settings = {"env": ReportsOneWin, "sampling": {"max_new_tokens": 2}, "rollout": {"group_size": 2}}
    config = small_config("grpo", settings, {"model": tiny, "chat": {"template": "compact"}})
    for groups in collect(config, 2)[1]:
        assert [rollout.success for group in groups for rollout in group.trajectories] == [1, 1, 0, 0]


@pytest.mark.parametrize(("instant", "same"), [(False, True), (True, False)])
def test_where_timing_decides_the_batches_their_rounding_reaches_no_weight(
    instant, same, tiny, tmp_path, monkeypatch
):
    def rounded_otherwise(*arguments, real=sampler.draw):
        tokens, logprobs = real(*arguments)
        return tokens, logprobs - 1e-5

    settings = {
        "env": "coin_envs:Coin",
        "env_args": {"instant": instant},
        "model": tiny,
        "updates": 2,
        "rollout": {"tasks": 2, "group_size": 4},
        "sampling": {"max_new_tokens": 4},
        "learner": {"minibatches": 2, "lr": 1e-3},
    }
    train(small_config("trainer_kit:NeverFlat", settings), tmp_path / "one", quiet=True)
    monkeypatch.setattr(sampler, "draw", rounded_otherwise)
    train(small_config("trainer_kit:NeverFlat", settings), tmp_path / "other", quiet=True)
    assert (weights_of(tmp_path / "one") == weights_of(tmp_path / "other")) == same
