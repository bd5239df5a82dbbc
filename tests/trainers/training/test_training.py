import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import gymnasium as gym
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from trainer_kit import COIN, HOUSEHOLD, metrics_of, steps_of, tokenizer, weights_of
from transformers import AutoModelForCausalLM, AutoTokenizer

import wrappers
from agentgym import InputError
from trainers import TrainingStopped, read_groups, resolve, train
from trainers.algorithms.grpo import Grpo
from trainers.cli.main import main
from trainers.config.model_settings import model_location
from trainers.config.settings import merge
from trainers.storage.run_folder import RunFolder

SMALL = {
    "env": COIN,
    "model": "nano",
    "updates": 3,
    "rollout": {"tasks": 2, "group_size": 6},
    "sampling": {"constrained": True, "temperature": 5.0},
    "learner": {"lr": 1e-3, "schedule": "constant", "warmup": 0},
    "eval": {"episodes": 0},
    "hardware": {"device": "cpu"},
}


def run(out, algorithm="grpo", resume=False, **settings):
    return train(resolve(algorithm, **merge(SMALL, settings)), out, resume)


def command(out, *flags):
    words = f"""
        train grow --env {HOUSEHOLD} --env-arg max_steps=5 --model nano --updates 7 --hardware.device cpu
        --rollout.tasks 2 --rollout.group-size 4 --sampling.temperature 1.5 --eval.episodes 2 --eval.every 5
        --save.checkpoint-every 2 --learner.kl 0.01 --learner.minibatches 2
    """
    return [*words.split(), "--out", str(out), *flags]


def stop_midway(out, flags, signal_number):
    process = subprocess.Popen([sys.executable, "-m", "trainers", *command(out, *flags)])
    try:
        while not RunFolder(out).trajectories(3).exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal_number)
        return process.wait(120)
    finally:
        process.kill()


@pytest.mark.parametrize(
    ("signal_number", "flags"),
    [
        (signal.SIGKILL, []),
        (signal.SIGKILL, ["--lora.rank", "4"]),
        (signal.SIGTERM, ["--learner.optimizer", "muon"]),
        (signal.SIGINT, []),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(signal_number, flags, tmp_path):
    whole, stopped = tmp_path / "whole", tmp_path / "stopped"
    assert main(command(whole, *flags)) == 0
    status = stop_midway(stopped, flags, signal_number)
    assert not (stopped / "model").exists()
    if signal_number != signal.SIGKILL:
        assert status == 128 + signal_number
        assert (stopped / "checkpoints" / f"{len(metrics_of(stopped)):06d}").is_dir()
    assert main(["train", "grow", "--out", str(stopped), "--resume"]) == 0
    assert weights_of(stopped) == weights_of(whole)
    assert [row["loss"] for row in metrics_of(stopped)] == [row["loss"] for row in metrics_of(whole)]
    assert all(row["grad_norm"] > 0 for row in metrics_of(whole))
    assert sorted(int(path.stem) for path in (stopped / "evals").iterdir()) == [0, 5, 7]


@pytest.mark.parametrize("algorithm", ["grow", "grpo"])
@pytest.mark.parametrize("history", ["full", 1, "none"])
def test_a_scratch_model_learns(algorithm, history, tmp_path):
    settings = {
        "chat": {"history": history},
        "sampling": {"temperature": 1.0},
        "scratch": {"layers": 2, "width": 64},
    }
    run(tmp_path, algorithm, model="scratch", updates=20, env_args={"steps": 2}, **settings)
    rows = metrics_of(tmp_path)
    assert rows[0]["reward"] < 1.8 < rows[-1]["reward"]
    assert max(row["logprob_gap"] for row in rows) < 1e-4


def test_a_run_folder_is_complete_and_its_config_reruns_it(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    result = run(first, eval={"episodes": 5}, save={"checkpoint_every": 1})
    assert (result.before["n"], result.after["update"], result.after["env_args"]["split"]) == (5, 3, "valid")
    assert [row["update"] for row in metrics_of(first)] == [1, 2, 3]
    assert {"success_rate", "loss", "logprob_gap", "seconds", "format"} <= set(metrics_of(first)[0])
    assert sorted(path.name for path in (first / "checkpoints").iterdir()) == ["000002", "000003"]
    assert {step.version for step in steps_of(read_groups(RunFolder(first).trajectories(3)))} == {2}
    board = EventAccumulator(str(first / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("eval/success_rate")] == [0, 3]
    assert AutoTokenizer.from_pretrained(result.model).chat_template
    assert main(["train", "grpo", "--config", str(first / "config.toml"), "--out", str(second)]) == 0
    assert weights_of(second) == weights_of(first)


def test_a_lora_run_opens_with_transformers_and_with_peft(tmp_path):
    run(tmp_path / "run", lora={"rank": 4})
    ids = torch.arange(20, 40)[None]
    start = AutoModelForCausalLM.from_pretrained(model_location("nano"))(ids).logits
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "run" / "model")(ids).logits
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "run" / "adapter")(ids).logits
    assert (merged - adapted).abs().max() < 1e-3 < (merged - start).abs().max()
    run(tmp_path / "next", model=str(tmp_path / "run" / "adapter"), updates=1, learner={"lr": 1e-12})
    continued = AutoModelForCausalLM.from_pretrained(tmp_path / "next" / "model")(ids).logits
    assert (continued - merged).abs().max() < 1e-3


def test_a_folder_is_never_overwritten_unasked(tmp_path):
    run(tmp_path / "run", updates=1)
    before = weights_of(tmp_path / "run")
    with pytest.raises(InputError, match="--resume"):
        run(tmp_path / "run")
    with pytest.raises(InputError, match="not empty"):
        run(tmp_path, resume=True)
    with pytest.raises(InputError, match=r"differ .* learner\.lr"):
        run(tmp_path / "run", resume=True, learner={"lr": 0.5})
    other = RunFolder(tmp_path / "run")
    other.claim()
    with pytest.raises(InputError, match="Another process"):
        run(tmp_path / "run", resume=True)
    other.close()
    assert weights_of(tmp_path / "run") == before


@dataclass
class Counting(Grpo):
    def __post_init__(self):
        self.seen, self.total = 0, torch.zeros(1)

    def advantages(self, rollouts):
        return [
            [step * (1 + self.seen) + self.total.item() for step in each]
            for each in super().advantages(rollouts)
        ]

    def after_update(self, groups):
        self.seen, self.total = self.seen + 1, self.total + 0.1

    def state(self):
        return {"seen": self.seen, "total": self.total}

    def load_state(self, state):
        self.seen, self.total = state["seen"], state["total"]


def test_a_finished_run_can_be_extended_with_its_algorithm_s_state(tmp_path):
    name = f"{__name__}:Counting"
    run(tmp_path / "whole", name, updates=4)
    run(tmp_path / "parts", name, updates=2)
    run(tmp_path / "parts", name, updates=4, resume=True)
    assert weights_of(tmp_path / "parts") == weights_of(tmp_path / "whole")


def test_resuming_refuses_a_damaged_checkpoint_or_a_changed_start(tmp_path):
    start = run(tmp_path / "start", updates=1).model
    run(tmp_path / "run", model=str(start), updates=1)
    run(tmp_path / "start", updates=2, resume=True)
    with pytest.raises(InputError, match="model that this run started from has changed"):
        run(tmp_path / "run", model=str(start), resume=True)
    (tmp_path / "start" / "checkpoints" / "000002" / "learner.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="000002 is damaged"):
        run(tmp_path / "start", resume=True)


def test_flat_groups_bring_advice(tmp_path, capsys):
    run(tmp_path, env_args={"reward": "0"})
    assert "cold start" in capsys.readouterr().out


def test_nan_rewards_change_no_weight(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("trainers.rollout.contract._reward", float)  # which would refuse it first
    run(tmp_path, env_args={"reward": "nan"})
    assert [(row["loss"], row["skipped_steps"]) for row in metrics_of(tmp_path)] == [(None, 1)] * 3
    start, end = (
        load_file(f"{model_location('nano')}/model.safetensors"),
        load_file(tmp_path / "model/model.safetensors"),
    )
    assert all(torch.equal(start[name], end[name]) for name in start)
    assert "not finite" in capsys.readouterr().out


def test_errors_are_counted_and_stop_the_run_past_a_rate(tmp_path):
    run(tmp_path / "few", updates=1, rollout={"tasks": 5}, env_args={"broken": ["1"]})
    assert metrics_of(tmp_path / "few")[0]["errors"] == 6
    with pytest.raises(TrainingStopped, match=r"12 of 30 .* answered 500"):
        run(tmp_path / "many", rollout={"tasks": 5}, env_args={"broken": ["1", "2"]})


def sft(out, algorithm, **settings):
    base = {
        "env": HOUSEHOLD,
        "model": "nano",
        "updates": 1,
        "eval": {"episodes": 0},
        "save": {"trajectories_every": 1},
    }
    train(resolve("sft", **merge(base, settings), algorithm=algorithm), out)
    return read_groups(RunFolder(out).trajectories(1))


@pytest.mark.parametrize("history", ["full", 1])
def test_demonstrations_show_each_block_and_win_despite_noise(history, tmp_path):
    groups = sft(tmp_path, {"blocks": 1.0, "noise": 0.1}, rollout={"tasks": 16}, chat={"history": history})
    prompts = [tokenizer().decode(group.trajectories[0].steps[-1].context) for group in groups]
    tags = ("<hindsight>", "<answer>", "<hint>")
    assert all(any(tag in prompt for prompt in prompts) for tag in tags)
    assert max(sum(map(prompt.count, tags)) for prompt in prompts) == 1
    assert {step.author for step in steps_of(groups)} == {"demonstrator", "noise"}
    assert metrics_of(tmp_path)[0]["success_rate"] == 1


def test_sft_imitates_the_successful_episodes_of_a_recording(tmp_path):
    path = tmp_path / "episodes.jsonl"
    env = wrappers.Record(gym.make(HOUSEHOLD, max_steps=12), path)
    env.reset(seed=1)
    plan = env.unwrapped.reference().splitlines()
    for action in plan:
        env.step(action)
    env.reset(seed=2)
    for _ in range(12):
        env.step("look")
    assert [step.action for step in steps_of(sft(tmp_path / "run", {"episodes": str(path)}))] == plan

    episode = json.loads(path.read_text().splitlines()[0])
    path.write_text(json.dumps({**episode, "task_id": "train/0"}) + "\n")
    with pytest.raises(InputError, match="differs from this environment at step 0"):
        sft(tmp_path / "other", {"episodes": str(path)})


def test_someone_else_s_environment_trains(tmp_path):
    run(tmp_path, env="examples.frozen_lake:make", env_args={"size": 3, "max_steps": 6}, updates=1)
    assert any(row["grad_norm"] > 0 for row in metrics_of(tmp_path))


def test_the_real_games_train(alfworld_data, tmp_path):
    args = {"data": str(alfworld_data), "max_steps": 25}
    config = resolve(
        "grow", env="agentgym/ALFWorld-v0", env_args=args, model="nano", updates=1, eval={"episodes": 4}
    )
    assert train(config, tmp_path).after["env_args"]["split"] == "valid_seen"
    assert metrics_of(tmp_path)[0]["grad_norm"] > 0


def test_a_cold_start_shows_only_the_chosen_blocks_and_a_bare_number_is_one_token(tmp_path):
    settings = {
        "updates": 1,
        "algorithm": {"blocks": 1.0, "block_kinds": ["answer"]},
        "eval": {"episodes": 0},
    }
    config = resolve(
        "sft", env="agentgym/Math-v0", model="scratch", save={"trajectories_every": 1}, **settings
    )
    words = AutoTokenizer.from_pretrained(train(config, tmp_path).model)
    for step in steps_of(read_groups(RunFolder(tmp_path).trajectories(1))):
        assert words.decode(step.context).endswith(f"<answer>\n{step.action}\n</answer><|reply|>")
        (answer,) = words.encode(step.action, add_special_tokens=False)
        assert answer in step.context[-8:] and step.ids.count(answer) >= 2


def test_a_tuple_among_the_arguments_is_no_change_on_resume(tmp_path):
    same = {"env_args": {"broken": ("8", ("9",)), "steps": 1}, "eval": {"env_args": {"slow": ("9",)}}}
    run(tmp_path, updates=1, **same)
    run(tmp_path, resume=True, updates=2, **same)
    assert [row["update"] for row in metrics_of(tmp_path)] == [1, 2]
    with pytest.raises(InputError, match=r"config.toml: env_args.broken\.$"):
        run(tmp_path, resume=True, **merge(same, {"env_args": {"broken": ("8",)}}))
