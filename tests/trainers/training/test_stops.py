"""A run that stops in an orderly way keeps its last good update, and what it says on the way."""

import json
import math

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trainer_kit import COIN, metrics_of, save_policy, small_config, tiny_policy, weights_of

from agentgym import InputError
from trainers import TrainingStopped, train
from trainers.cli.main import main
from trainers.storage import checkpoints
from trainers.storage.run_folder import RunFolder


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return {
        "env": COIN,
        "model": save_policy(tiny_policy(), tmp_path_factory.mktemp("tiny")),
        "updates": 4,
        "rollout": {"tasks": 2, "group_size": 4},
        "sampling": {"constrained": True, "temperature": 5.0},
        "learner": {"lr": 1e-2, "schedule": "constant", "warmup": 0, "minibatches": 1},
        "save": {"checkpoint_every": 50},
    }


def saved(run):
    return sorted(int(each.name) for each in (run / "checkpoints").glob("*"))


@pytest.mark.parametrize(
    ("error", "raised", "processes"),
    [("input", InputError, 1), ("os", OSError, 1), ("env", TrainingStopped, 1), ("input", InputError, 2)],
)
def test_an_environment_s_failure_saves_the_last_update(error, raised, processes, settings, tmp_path):
    trigger, out = tmp_path / "trigger", tmp_path / "run"
    fragile = {"env": "failing_envs:Fragile", "env_args": {"trigger": str(trigger), "error": error}}
    config = small_config("grpo", settings, fragile, {"hardware": {"processes": processes}})
    trigger.write_text(str(RunFolder(out).trajectories(2)))
    with pytest.raises(raised, match="the lever broke"):
        train(config, out, quiet=True)
    assert saved(out) == [2]
    if processes == 1:
        trigger.unlink()
        train(config, out, resume=True, quiet=True)
        train(config, tmp_path / "whole", quiet=True)
        assert weights_of(out) == weights_of(tmp_path / "whole")


@pytest.mark.parametrize(
    ("moment", "expected"), [("credit", [2]), ("first epoch", [2]), ("later epoch", []), ("after", [])]
)
def test_an_update_that_is_half_done_is_never_saved(moment, expected, settings, tmp_path, capsys):
    changes = {"algorithm": {"moment": moment}, "learner": {"epochs": 3}}
    with pytest.raises(InputError, match=f"failed at {moment}"):
        train(small_config("failing_envs:Faltering", settings, changes), tmp_path)
    assert saved(tmp_path) == expected
    assert f"Stopped with {sum(expected)} updates saved" in capsys.readouterr().out


def test_a_failed_evaluation_keeps_the_updates_before_it(settings, tmp_path):
    trigger = tmp_path / "trigger"
    trigger.write_text(str(RunFolder(tmp_path / "run").trajectories(3)))
    changes = {"episodes": 2, "every": 3, "env_args": {"trigger": str(trigger), "error": "env"}}
    with pytest.raises(RuntimeError, match="All 2 episodes"):
        train(
            small_config("grpo", settings, {"env": "failing_envs:Fragile", "eval": changes}), tmp_path / "run"
        )
    assert saved(tmp_path / "run") == [3]


def test_a_health_check_saves_finite_weights(settings, tmp_path, monkeypatch):
    monkeypatch.setattr("trainers.rollout.contract._reward", float)  # which would refuse it first
    with pytest.raises(TrainingStopped, match="10 updates in a row"):
        train(small_config("grpo", settings, {"updates": 14, "env_args": {"reward": "nan"}}), tmp_path)
    assert saved(tmp_path) == [10]
    assert all(
        each.isfinite().all()
        for each in load_file(tmp_path / "checkpoints/000010/learner.safetensors").values()
    )


def test_weights_that_overflow_are_not_saved(settings, tmp_path):
    with pytest.raises(TrainingStopped, match="no longer finite"):
        train(small_config("grpo", settings, {"learner": {"lr": 1e39}}), tmp_path / "run")
    critic = {"weights/value_head.bias": torch.tensor([math.nan])}
    with pytest.raises(TrainingStopped, match="no longer finite"):
        checkpoints.save(tmp_path / "run/checkpoints", checkpoints.Checkpoint(1, {}, critic, {}), keep=1)
    assert saved(tmp_path / "run") == []


@pytest.mark.parametrize("skip_broken", [False, True])
def test_a_clip_that_is_damaged_midway_costs_only_its_episodes(skip_broken, settings, tmp_path):
    pytest.importorskip("av")
    from clip_kit import VIDEO_QA, write_clip, write_questions, zero_the_middle

    clips = [write_clip(tmp_path / f"{name}.mp4", seconds=12) for name in ("good", "bad")]
    zero_the_middle(clips[1])
    questions = write_questions(tmp_path / "q.jsonl", clips[0], clips[1], clips[0])
    out, scores = tmp_path / "run", tmp_path / "scores.json"
    arguments = ["--env-arg", f"data={questions}", "--env-arg", f"skip_broken={skip_broken}"]
    assert main(["eval", "--env", VIDEO_QA, *arguments, "--agent", "expert", "--out", str(scores)]) == 0
    result = json.loads(scores.read_text())
    assert (result["n"], result["errors"], result["success_rate"]) == (2, 1, 1)

    flags = "--updates 1 --rollout.tasks 3 --eval.episodes 0 --scratch.layers 2 --scratch.width 64"
    flags += " --env-arg frames=2 --env-arg max_seconds=20"
    assert (
        main(
            [
                "train",
                "sft",
                "--env",
                VIDEO_QA,
                "--model",
                "scratch",
                "--out",
                str(out),
                *arguments,
                *flags.split(),
            ]
        )
        == 1
    )
    assert saved(out) == [0]
    assert main(["train", "sft", "--out", str(out), "--resume", "--rollout.max-error-rate", "0.4"]) == 0
    assert [row["errors"] for row in metrics_of(out)] == [1]


@pytest.mark.parametrize(("algorithm", "section"), [("sft", "demonstrator"), ("grpo", "train")])
def test_a_demonstrator_s_success_is_not_shown_as_the_model_s(algorithm, section, settings, tmp_path, capsys):
    demonstrated = algorithm == "sft"
    shared = {key: settings[key] for key in ("env", "model", "sampling")}
    train(small_config(algorithm, shared, {"updates": 2, "save": {"tensorboard": True}}), tmp_path)
    assert (" success " in capsys.readouterr().out) != demonstrated
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    tags = board.Tags()["scalars"]
    assert [tag for tag in tags if tag.endswith(("success_rate", "reward"))] == [
        f"{section}/success_rate",
        f"{section}/reward",
    ]
    rows = metrics_of(tmp_path)
    assert [event.value for event in board.Scalars("train/loss")] == pytest.approx(
        [row["loss"] for row in rows]
    )
    assert all("success_rate" in row and ("demonstrated" in row) == demonstrated for row in rows)


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("flags", [[], ["--hardware.env-processes", "--hardware.live-episodes", "2"]])
def test_a_warning_reaches_the_user_once_and_on_one_line(flags, tmp_path, capfd):
    command = ["eval", "--env", "coin_envs:Wary", "--agent", "expert", "--out", str(tmp_path / "out.json")]
    assert main([*command, *flags]) == 0
    assert capfd.readouterr().err == "Warning: Two rows look \\x1b[31modd.\n"
