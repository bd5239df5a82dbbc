"""The tasks in examples/, copied to a folder of their own and run by the real commands."""

import ast
import builtins
import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from trainer_kit import metrics_of, weights_of
from transformers import AutoTokenizer

from trainers import evaluate, resolve_eval

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
ENVS = {"sql": "sql:SqlEnv", "tool_use": "tool_use:make", "reward_function": "reward_function:make"}
SHORT = "--stage cold-start.updates=80 --stage rl.updates=2 --stage rl.rollout.tasks=8"
FLAGS = {"sql": SHORT, "tool_use": SHORT, "reward_function": "--updates 2"}


def agentgym(folder, line):
    command = [sys.executable, "-m", "agentgym", *line.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def trained(name, folder):
    for suffix in (".py", ".toml"):
        shutil.copy(EXAMPLES / (name + suffix), folder)
    agentgym(folder, f"train grpo --config {name}.toml --out run --eval.episodes 0 {FLAGS[name]}")
    return folder


def runs_from_its_own_folder(name, folder):
    """Check and evaluate the example, and return the episodes."""
    assert "keeps the contract" in agentgym(folder, f"check {ENVS[name]}")
    rows = [row for row in metrics_of(folder / "run") if not row.get("demonstrated")]
    assert len(rows) == 2 and all(row["errors"] == 0 for row in rows)
    assert any(row["grad_norm"] > 0 for row in rows)
    agentgym(folder, f"eval --env {ENVS[name]} --model run/model --limit 20 --out test.json")
    result = json.loads((folder / "test.json").read_text())
    assert (result["n"], result["errors"], result["env_args"]["split"]) == (20, 0, "test")
    return result["episodes"]


def tokens(folder, text):
    return AutoTokenizer.from_pretrained(folder / "run/model").tokenize(text)


def at_each_concurrency(setting, **player):
    """The episodes of one seeded evaluation of the SQL example, which must not depend on the concurrency."""
    task = {"env": f"{EXAMPLES / 'sql.py'}:SqlEnv", "limit": 96, **player}
    one, eight, many = (evaluate(resolve_eval(**task, **setting(n)))["episodes"] for n in (1, 8, 64))
    assert len(one) == 96 and not any(episode["error"] for episode in one)
    assert one == eight == many
    return one


def live_episodes(count):
    return {"hardware": {"live_episodes": count}}


@pytest.mark.parametrize("name", ENVS)
def test_an_example_is_under_40_lines(name):
    assert len((EXAMPLES / f"{name}.py").read_text().splitlines()) < 40


def test_sql_trains_and_its_model_samples_the_same_episodes_at_any_concurrency(tmp_path):
    folder = trained("sql", tmp_path)
    episodes = runs_from_its_own_folder("sql", folder)
    assert any(episode["success"] for episode in episodes)
    assert weights_of(folder / "run") != weights_of(folder / "run/stages/cold-start")
    assert {"max", "bonus", "57"} <= set(tokens(folder, "SELECT max(bonus) FROM staff WHERE team = 57"))
    assert "rest" in tokens(folder, "max rest?") and "rest" not in tokens(folder, "max interest?")

    player = {"model": str(folder / "run/model"), "sampling": {"temperature": 1.0, "max_new_tokens": 12}}
    sampled = at_each_concurrency(live_episodes, seed=1, **player)
    assert {episode["success"] for episode in sampled} == {True, False}
    reseeded = evaluate(resolve_eval(env=f"{EXAMPLES / 'sql.py'}:SqlEnv", limit=96, seed=2, **player))
    assert [e["task"] for e in reseeded["episodes"]] == [e["task"] for e in sampled]
    assert [e["replies"] for e in reseeded["episodes"]] != [e["replies"] for e in sampled]


def test_the_sql_expert_plays_the_same_episodes_at_any_concurrency():
    episodes = at_each_concurrency(live_episodes, agent="expert")
    assert all(episode["success"] and episode["steps"] == 2 for episode in episodes)


def guesser(messages, rng):
    """Queries a column at random, and answers with the result."""
    if result := re.search(r"\[\((\d+),\)\]", messages[-1]["content"]):
        return f"<action>{result[1]}</action>"
    team, function = re.search(r"team (\d+)'s (\w+)", " ".join(m["content"] for m in messages)).groups()
    column = rng.choice(["pay", "bonus", "leave"])
    return f"<action>SELECT {function}({column}) FROM staff WHERE team = {team}</action>"


def test_a_function_plays_the_same_sql_episodes_at_any_concurrency():
    episodes = at_each_concurrency(lambda count: {"concurrency": count}, agent=guesser)
    assert {episode["success"] for episode in episodes} == {True, False}


def test_sql_pays_for_the_right_number_alone():
    env = example("sql")["SqlEnv"](synonyms=False)
    for seed in range(20):
        question, _ = env.reset(seed=seed)
        team, function, column = re.search(r"team (\d+)'s (\w+) (\w+)", question).groups()
        rows = ast.literal_eval(env.step(f"SELECT {column} FROM staff WHERE team = {team}")[0])
        answer = getattr(builtins, function)(value for (value,) in rows)
        assert env.step(str(answer + seed % 2))[1:3] == (1 - seed % 2, True)


def test_sql_runs_nothing_but_queries_and_stops_an_endless_one(tmp_path):
    env = example("sql")["SqlEnv"]()
    endless = (
        "SELECT count(*) FROM (WITH RECURSIVE n(x) AS (SELECT 1 UNION ALL SELECT x FROM n) SELECT x FROM n)"
    )
    env.reset(seed=0)
    assert env.step(endless)[0] == "Error: interrupted"
    assert env.step(f"SELECT 1; VACUUM INTO '{tmp_path}/copy'")[0].startswith("Error")
    assert env.step(f"VACUUM INTO '{tmp_path}/copy'")[1:3] == (0.0, True)
    assert not list(tmp_path.iterdir())


def test_tool_use_trains_and_its_model_calls_the_tool(tmp_path):
    folder = trained("tool_use", tmp_path)
    episodes = runs_from_its_own_folder("tool_use", folder)
    assert any(episode["success"] and "look_up" in episode["replies"][0] for episode in episodes)


def test_no_held_out_item_is_demonstrated_or_trained_on():
    rows = example("tool_use")["rows"]

    def items(split):
        both = rows(True) + rows(False)
        return {re.search(r"item (\d+)", row["prompt"])[1] for row in both if row["split"] == split}

    train, valid, test = map(items, ("train", "valid", "test"))
    assert (len(train), len(valid), len(test), len(train | valid | test)) == (4000, 500, 500, 5000)


def test_reward_function_trains_and_is_paid_the_sum_of_its_rewards(tmp_path):
    for episode in runs_from_its_own_folder("reward_function", trained("reward_function", tmp_path)):
        assert episode["return"] == pytest.approx(episode["success"] - 0.005 * len(episode["replies"][0]))


def test_reward_function_pays_for_the_largest_digit_first():
    env = example("reward_function")["make"]()
    digits = re.findall(r"\d", env.reset(seed=0)[0]["task"])
    for reply, reward in ((max(digits), 0.995), (min(digits) + max(digits), -0.01), ("none", -0.02)):
        env.reset(seed=0)
        assert env.step(reply)[1] == pytest.approx(reward)
