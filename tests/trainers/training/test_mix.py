"""Several environments in one run."""

import json
import sqlite3
from collections import Counter
from contextlib import ExitStack, closing
from itertools import islice

import gymnasium as gym
import pytest
from prompt_kit import asks
from trainer_kit import COIN, coin_tosser, interrupted_after_two_updates, metrics_of, small_config, weights_of

from agentgym import EnvError, InputError
from trainers import evaluate, export_chats, read_groups, resolve_eval, train, write_report
from trainers.cli.main import main
from trainers.rollout.mix import turns
from trainers.rollout.tasks import training_tasks
from trainers.training.rollout_worker import Collectors

COINS = {
    "rich": {"env": COIN, "weight": 3, "reward": "2"},
    "long": {"env": COIN, "steps": 2, "instant": False},
}
MATH = "agentgym/Math-v0"


def coins(tmp_path, algorithm="grpo", *layers):
    settings = {"env": "mix", "env_args": COINS, "model": coin_tosser(tmp_path / "start")}
    shape = {"sampling": {"constrained": True}, "rollout": {"tasks": 4, "group_size": 4}}
    return small_config(algorithm, settings, shape, {"chat": {"template": "compact"}}, *layers)


def test_every_stretch_of_tasks_follows_the_weights():
    drawn = [name for name, _ in islice(turns({"a": 0.5, "b": 0.2, "c": 0.3}), 200)]
    for start in range(190):
        counts = Counter(drawn[start : start + 10])
        assert counts == {"a": 5, "b": 2, "c": 3}


def test_each_member_goes_through_its_own_epochs_and_splits():
    members = {"coin": {"env": COIN}, "sums": {"env": MATH, "weight": 2}}
    with ExitStack() as stack:
        config = small_config(
            "grpo", {"env": "mix", "env_args": members, "model": "nano", "eval": {"episodes": 1}}
        )
        collectors = Collectors.open(config, stack)
        tasks = training_tasks(collectors.training.env, 0, 0, 15)
        assert training_tasks(collectors.training.env, 0, 7, 8) == tasks[7:]
        assert collectors.evaluation.env.chats["sums"].unwrapped.split == "valid"
        assert not collectors.evaluates_on_training_tasks()
    ids = {task.task_id for task in tasks}
    assert {f"coin/{number}" for number in range(5)} < ids
    assert sum(task_id.startswith("sums/train/") for task_id in ids) == 10


def test_a_run_has_metrics_and_scores_for_each_member(tmp_path):
    result = train(
        coins(tmp_path, "grpo", {"updates": 1, "eval": {"episodes": 2}}), tmp_path / "run", quiet=True
    )
    (metrics,) = metrics_of(tmp_path / "run")
    groups = read_groups(next((tmp_path / "run" / "trajectories").iterdir()))
    for name, tasks, steps in (("rich", 3, 1), ("long", 1, 2)):
        own = [one for group in groups if group.task.task_id.startswith(name) for one in group.trajectories]
        assert (metrics[f"mix/{name}/tasks"], metrics[f"mix/{name}/episode_steps"]) == (tasks, steps)
        assert metrics[f"mix/{name}/success_rate"] == sum(one.success for one in own) / len(own)
        assert result.after["by_env"][name]["n"] == 2
    assert metrics["mix/rich/reward"] == 2 * metrics["mix/rich/success_rate"] > 0
    assert "rich/even" not in result.after["by_category"] and len(result.after["by_category"]) == 2
    write_report(tmp_path / "run", out=tmp_path / "report.html")
    export_chats(tmp_path / "run", out=tmp_path / "chats.jsonl")
    lines = map(json.loads, (tmp_path / "chats.jsonl").read_text().splitlines())
    assert {line["task_id"].partition("/")[0] for line in lines} == {"rich", "long"}


def test_a_mix_resumes_exactly(tmp_path, monkeypatch):
    config = coins(tmp_path, "grow", {"learner": {"lr": 1e-3}, "rollout": {"tasks": 3}})
    train(config, tmp_path / "whole", quiet=True)
    interrupted_after_two_updates(config, tmp_path / "parts", monkeypatch)
    assert main(["train", "grow", "--resume", "--out", str(tmp_path / "parts")]) == 0
    assert weights_of(tmp_path / "parts") == weights_of(tmp_path / "whole")


def test_repeated_flags_make_a_mix_in_which_each_member_keeps_its_format(tmp_path, capsys):
    envs = ["--env", MATH, "--env", "home=agentgym/Household-v0", "--env", "agentgym/SearchQA-v0"]
    arguments = ["--env-arg", "home.max_steps=1", "searchqa.chat.reply_format=react"]
    out = tmp_path / "mixed.json"
    assert main(["eval", *envs, *arguments, "--agent", "expert", "--limit", "2", "--out", str(out)]) == 0
    result = json.loads(out.read_text())
    rates = {name: (own["n"], own["success_rate"]) for name, own in result["by_env"].items()}
    assert rates == {"math": (2, 1), "home": (2, 0), "searchqa": (2, 1)}
    assert [row["replies"][0][:7] for row in result["episodes"][::2]] == ["<answer", "<action", "Action:"]
    assert all("/test/" in row["task_id"] for row in result["episodes"])
    assert "Of that, home: 0.0%" in capsys.readouterr().out


class Unspoken(gym.Env):
    def reset(self, *, seed=None, options=None):
        return "Say a.", {}

    def step(self, action):
        return "", 1.0, True, False, {}


def says_a(messages, format_reply):
    return asks("jam") if messages[-1]["content"] == "Look." else format_reply("a")


def test_members_keep_their_own_rule_for_success_and_their_own_thread():
    with closing(sqlite3.connect(":memory:")) as database:

        def price(item):
            return database.execute("SELECT 8").fetchone()[0]

        shop = {
            "data": [{"prompt": "Look."}],
            "tools": [price],
            "reward": lambda messages: messages[-2]["content"] == "8",
        }
        members = {
            "coin": COINS["long"],
            "plain": {"env": Unspoken},
            "shop": {"env": "agentgym/Prompts-v0", **shop},
        }
        result = evaluate(env="mix", env_args=members, agent=says_a, limit=2, chat={"history": "full"})
    assert [own["success_rate"] for own in result["by_env"].values()] == [1, 1, 1]


def test_a_member_that_always_fails_is_not_left_out_of_the_score():
    members = {"good": {"env": COIN}, "bad": {"env": COIN, "broken": list("01234")}}
    with pytest.raises(EnvError, match="episodes of bad"):
        evaluate(resolve_eval(env="mix", env_args=members, agent="expert"))


def test_a_file_that_is_split_by_a_hash_is_evaluated_on_its_held_out_rows(tmp_path):
    file = tmp_path / "sums.jsonl"
    file.write_text("\n".join(json.dumps({"question": f"{n} + 1?", "answer": n + 1}) for n in range(60)))
    for split, overlaps in (({"split": "train"}, False), ({}, True)):
        members = {"coin": {"env": COIN}, "sums": {"env": MATH, "data": str(file), **split}}
        config = small_config(
            "grpo", {"env": "mix", "env_args": members, "model": "nano", "eval": {"episodes": 1}}
        )
        with ExitStack() as stack:
            collectors = Collectors.open(config, stack)
            ids = [
                set(one.env.chats["sums"].unwrapped.task_ids)
                for one in (collectors.training, collectors.evaluation)
            ]
            assert collectors.evaluates_on_training_tasks() == bool(ids[0] & ids[1]) == overlaps


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"env_args": {"rich.weight": 0}}, "env_args.rich.weight cannot be 0"),
        ({"env_args": {"steps": 3}}, r"steps is no environment of the mix \(rich, long\)"),
        ({"env_args": {"rich.step": 3}}, "Did you mean 'steps'"),
        ({"env_args": {"rich.chat.history": 1}}, "chat setting for rich alone"),
        ({"rewards": {"format": 0.5}}, "cannot go with"),
        (
            {"env_args": {"long.split": "test"}, "save": {"keep_best": True}, "eval": {"episodes": 1}},
            "test split",
        ),
    ],
)
def test_a_wrong_mix_is_refused_at_once(changes, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        train(coins(tmp_path, "grpo", changes), tmp_path / "run", quiet=True)
