"""Every algorithm, through the real training loop."""

import json
from itertools import cycle, product

import gymnasium as gym
import pytest
import torch
from judge_kit import chat_server
from safetensors.torch import load_file
from trainer_kit import (
    COIN,
    HOUSEHOLD,
    interrupted_after_two_updates,
    metrics_of,
    save_policy,
    small_config,
    steps_of,
    tiny_policy,
)

from agentgym import InputError
from agentgym.household.room import RoomEnv
from agentgym.questions.env import QuestionEnv
from trainers import read_groups, resolve, train
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.hints import gives_away
from trainers.storage.run_folder import RunFolder

SEARCH, MATH, ALFWORLD = "agentgym/SearchQA-v0", "agentgym/Math-v0", "agentgym/ALFWorld-v0"
ENVS, HISTORIES = (HOUSEHOLD, SEARCH, MATH, ALFWORLD), ("full", 1, "none")
# These put no block in a prompt, so they meet each environment and each history, but not each pair.
BASELINES = ("grpo", "drgrpo", "dapo", "rloo", "gigpo", "gspo", "hgpo", "g2po", "ppo", "distill")
CASES = [
    *product([name for name in ALGORITHMS if name not in BASELINES], ENVS, HISTORIES),
    *((name, env, history) for name in BASELINES for env, history in zip(ENVS, cycle(HISTORIES))),
]
OPTIONS = {
    "stepopsd": {"teacher_every": 2, "decay_share": 1.0},
    "avatar": {"hint_visits": 1, "hint_accuracy": 1.0, "hint_kl": 9.0, "retry_share": 0.5},
    "sft": {"blocks": 1.0},
    "sdpo": {"teacher_rate": 0.3, "feedback": "observation"},
    "distill": {"teacher": "nano"},
}


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    save_policy(tiny_policy(num_hidden_layers=1), folder)
    return str(folder)


@pytest.fixture
def lottery(monkeypatch):
    """Random weights never win, so the real environments pay out on a third of their last actions."""
    for kind in (RoomEnv, QuestionEnv):

        def step(self, action, real=kind.step):
            observation, _, terminated, truncated, info = real(self, action)
            won = (terminated or truncated) and sum(action.encode(errors="replace")) % 3 == 0
            return observation, float(won), terminated, truncated, {**info, "success": won}

        monkeypatch.setattr(kind, "step", step)


def config_for(algorithm, model, env=HOUSEHOLD, history="full", **settings):
    small = {
        "env": env,
        "model": model,
        "env_args": {"max_steps": 2},
        "algorithm": OPTIONS.get(algorithm, {}),
        "chat": {"template": "compact", "history": history},
        "sampling": {"max_new_tokens": 2},
        "rollout": {"tasks": 2, "group_size": 1 if algorithm == "sft" else 4},
        "learner": {"lr": 1e-2},
    }
    return small_config(algorithm, small, settings)


def rows_without_times(folder):
    return [{key: value for key, value in row.items() if "seconds" not in key} for row in metrics_of(folder)]


@pytest.mark.parametrize(("algorithm", "env", "history"), CASES)
def test_it_trains_and_resumes_exactly(
    algorithm, env, history, tiny, tmp_path, lottery, monkeypatch, request
):
    env_args = {"data": str(request.getfixturevalue("alfworld_data"))} if env == ALFWORLD else {}
    config = config_for(algorithm, tiny, env, history, env_args=env_args)
    whole = train(config, tmp_path / "whole", quiet=True).model
    interrupted_after_two_updates(config, tmp_path / "parts", monkeypatch)
    assert len(metrics_of(tmp_path / "parts")) == 2
    parts = train(config, tmp_path / "parts", resume=True, quiet=True).model
    assert (whole / "model.safetensors").read_bytes() == (parts / "model.safetensors").read_bytes()
    rows = rows_without_times(tmp_path / "whole")
    assert rows == rows_without_times(tmp_path / "parts")
    assert any(row["grad_norm"] > 0 for row in rows)
    own_work = dict.fromkeys(("stepopsd", "oppo", "sdpo", "distill"), "teacher_steps")
    own_work["avatar"] = "hinted_groups"
    assert algorithm not in own_work or any(row[own_work[algorithm]] for row in rows)


@pytest.mark.parametrize("env", [HOUSEHOLD, SEARCH, MATH])
@pytest.mark.parametrize("algorithm", ["stepopsd", "oppo", "avatar"])
def test_the_reference_reaches_no_sampling_prompt(algorithm, env, tiny, tmp_path, lottery, monkeypatch):
    # With the weights held still, every update must sample the very same contexts.
    options = {"hindsight": "reference"} if algorithm == "stepopsd" else {}
    config = config_for(algorithm, tiny, env, learner={"lr": 1e-30})
    config.algorithm.__dict__.update(options)
    contexts = []
    for name in ("true", "sentinel"):
        train(config, tmp_path / name, quiet=True)
        groups = [g for path in sorted((tmp_path / name).glob("trajectories/*")) for g in read_groups(path)]
        contexts.append([step.context for step in steps_of(g for g in groups if not g.task.hint)])
        for kind in (RoomEnv, QuestionEnv):
            monkeypatch.setattr(kind, "reference", lambda self: "SENTINEL")
    assert contexts[0] == contexts[1] != []


def test_hints_fire_in_a_default_run_and_stay_out_of_evaluation(tmp_path):
    # Three steps win almost no game. AVATAR's settings and the learning rate are the defaults.
    settings = {"env_args": {"max_steps": 3}, "rollout": {"tasks": 4}, "eval": {"episodes": 2}}
    result = train(resolve("avatar", env=HOUSEHOLD, model="nano", updates=14, **settings), tmp_path / "run")
    update = next(row["update"] for row in metrics_of(tmp_path / "run") if row["hinted_groups"])
    (hinted,) = (g for g in read_groups(RunFolder(tmp_path / "run").trajectories(update)) if g.task.hint)
    assert f"<hint>\n{hinted.task.hint}\n</hint>" in tiny_policy().encoder().decode(
        steps_of([hinted])[0].context
    )
    assert "hint" not in json.dumps(result.after["episodes"])


def hints_given(out):
    groups = [group for path in out.glob("trajectories/*") for group in read_groups(path)]
    return {group.task.task_id: group.task.hint for group in groups if group.task.hint}


def avatar_on_coin(model, **options):
    config = config_for("avatar", model, COIN, updates=4)
    config.env_args = {}
    config.algorithm.__dict__.update(options)
    return config


def test_hints_from_a_spreadsheet(tiny, tmp_path):
    rows = "".join(f"{number};try harder {number}\r\n" for number in range(5))
    (tmp_path / "hints.csv").write_text("Task ID;Hint\r\n" + rows, encoding="utf-16")
    train(avatar_on_coin(tiny, hints=str(tmp_path / "hints.csv")), tmp_path / "run")
    given = hints_given(tmp_path / "run")
    assert given and all(hint == f"try harder {task_id}" for task_id, hint in given.items())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("task_id,hint\nnone,x\n", "none of the tasks"),
        ("task_id,hint\n1,x\n1,y\n", "row 3"),
        (None, "no file"),
    ],
)
def test_a_bad_hint_file_is_refused_before_the_run_starts(content, message, tiny, tmp_path):
    if content:
        (tmp_path / "hints.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        train(avatar_on_coin(tiny, hints=str(tmp_path / "hints.csv")), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_hints_from_a_local_model(tiny, tmp_path):
    train(avatar_on_coin(tiny, hints="model:nano"), tmp_path / "run")
    assert hints_given(tmp_path / "run")


def test_an_endpoint_is_asked_once_a_task_and_may_fail(tiny, tmp_path, capsys):
    with chat_server(lambda prompt: 500 if len(asked) == 1 else "Be brief.") as (url, asked):
        config = avatar_on_coin(tiny, hints="model:big", hint_url=url)
        config.updates = 12
        train(config, tmp_path / "run")
    given = hints_given(tmp_path / "run")
    assert set(given.values()) == {"Be brief."} and len(asked) == len(given) + 1
    assert sum(row["hinted_groups"] for row in metrics_of(tmp_path / "run")) > len(given)
    assert asked[0].body["model"] == "big" and "gets no hint" in "".join(capsys.readouterr())


def test_a_hint_that_states_the_answer_is_noticed():
    cases = [("It comes to 18.", "18"), ("ask ada king", "Ada King"), ("Add 180", "18"), ("Draw a map", "A")]
    assert [gives_away(*case) for case in cases] == [True, True, False, False]


def test_oppo_with_a_frozen_teacher(tiny, tmp_path, lottery):
    def run(name, teacher):
        config = config_for("oppo", tiny, updates=1, rollout={"tasks": 6})
        config.algorithm.teacher = teacher
        train(config, tmp_path / name, quiet=True)
        return metrics_of(tmp_path / name)[0]["evidence_mean"]

    assert run("own", "") == pytest.approx(run("twin", tiny), abs=1e-5)
    assert run("nano", "nano") != pytest.approx(metrics_of(tmp_path / "own")[0]["evidence_mean"], abs=1e-3)
    save_policy(tiny_policy(template="{{ messages }}"), tmp_path / "stranger")
    with pytest.raises(InputError, match="tokenizer"):
        run("refused", str(tmp_path / "stranger"))


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "sft"])
def test_a_reward_that_is_not_finite_changes_no_weight(algorithm, tiny, tmp_path, monkeypatch):
    real = QuestionEnv.step
    monkeypatch.setattr(QuestionEnv, "step", lambda *args: (lambda r: (r[0], torch.nan, *r[2:]))(real(*args)))
    model = train(config_for(algorithm, tiny, MATH), tmp_path / "run", quiet=True).model
    assert all(row["skipped_steps"] for row in metrics_of(tmp_path / "run"))
    torch.testing.assert_close(*(load_file(f"{each}/model.safetensors") for each in (model, tiny)))


def test_a_set_with_no_train_split_is_not_trained_on_unasked(tiny, tmp_path):
    with pytest.raises(InputError, match="no train split"):
        train(config_for("grpo", tiny, MATH, env_args={"data": "math500"}), tmp_path / "run")


def test_a_file_is_evaluated_on_held_out_rows_when_a_split_is_named(tiny, tmp_path, capsys):
    rows = [{"question": f"What is {number} + 1?", "answer": str(number + 1)} for number in range(60)]
    (tmp_path / "sums.json").write_text(json.dumps(rows))
    args = {"data": str(tmp_path / "sums.json")}

    def evaluated(name, **extra):
        config = config_for("sft", tiny, MATH, updates=1, env_args=args | extra, eval={"episodes": 60})
        return {each["task_id"] for each in train(config, tmp_path / name).after["episodes"]}

    trained = gym.make(MATH, split="train", **args).unwrapped.task_ids
    assert evaluated("held", split="train").isdisjoint(trained)
    assert "on the training tasks" not in "".join(capsys.readouterr())
    assert len(evaluated("all")) == 60 and "on the training tasks" in "".join(capsys.readouterr())
