"""`train` with Python objects in place of names."""

import copy
import sys
import tomllib
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from coin_envs import Coin, Lottery
from peft import LoraConfig, get_peft_model
from trainer_kit import COIN, metrics_of, save_policy, tiny_policy, weights_of

from agentgym import InputError
from trainers import evaluate, train, write_report
from trainers.algorithms.base import Algorithm
from trainers.algorithms.grpo import Grpo
from trainers.cli.main import main
from trainers.losses import LossOutputs, clipped

CHAT = {"chat": {"template": "compact"}, "sampling": {"max_new_tokens": 3}}
QUICK = {
    **CHAT,
    "updates": 2,
    "rollout": {"tasks": 2, "group_size": 4},
    "eval": {"episodes": 0},
    "save": {"tensorboard": False},
    "hardware": {"device": "cpu", "threads": 1},
    "quiet": True,
}


@pytest.fixture
def policy():
    return tiny_policy(num_hidden_layers=1)


@pytest.fixture
def run(policy, tmp_path):
    """Returns `train`, in the folder `name`, with a model object and a factory unless others are given."""

    def run(algorithm, name="run", **settings):
        objects = {"env": lambda split: Lottery(split)}
        if "model" not in settings:
            objects |= {"model": policy.model, "tokenizer": policy.tokenizer}
        return train(algorithm, tmp_path / name, **{**QUICK, **objects, **settings})

    return run


def scaled_by(factor):
    """A new class each time, as when a notebook's cell is run again."""

    @dataclass
    class Scaled(Grpo):
        shift: float = 0.0

        def advantages(self, rollouts):
            return [[factor * one + self.shift for one in steps] for steps in super().advantages(rollouts)]

    return Scaled


def replies(**settings):
    result = evaluate(env=Lottery, **CHAT, **settings)
    return [episode["replies"] for episode in result["episodes"]]


def test_objects_train_exactly_as_their_names_do_and_are_left_unchanged(run, policy, tmp_path):
    folder = save_policy(copy.deepcopy(policy), tmp_path / "saved")
    before = copy.deepcopy(policy.model.state_dict())
    run("grpo", "named", env="coin_envs:Lottery", model=folder, learner={"lr": 1e-3})
    result = run(Grpo(), learner={"lr": 1e-3})
    assert weights_of(tmp_path / "run") == weights_of(tmp_path / "named")
    torch.testing.assert_close(policy.model.state_dict(), before, rtol=0, atol=0)
    trained, tokenizer = result.load()
    assert not torch.equal(trained.lm_head.weight, policy.model.lm_head.weight)
    assert replies(model=trained, tokenizer=tokenizer) == replies(model=result.model) != replies(model=folder)
    write_report(tmp_path / "run", out=tmp_path / "report.html")


def test_an_algorithms_fields_and_a_loss_take_effect(run, tmp_path):
    def first_update(name, algorithm, **settings):
        run(algorithm, name, updates=1, **settings)
        return metrics_of(tmp_path / name)[0]

    plain = first_update("plain", scaled_by(1))
    assert first_update("shifted", scaled_by(1)(shift=2))["loss"] == pytest.approx(
        plain["loss"] - 2, abs=1e-4
    )
    triple = {"loss": lambda inputs: LossOutputs(3 * clipped(inputs).per_token)}
    tripled = first_update("tripled", "grpo", learner=triple)
    assert tripled["grad_norm"] == pytest.approx(3 * plain["grad_norm"], rel=1e-4) and plain["grad_norm"] > 0


def test_an_adapter_counts_in_evaluation_and_training(run, policy, tmp_path):
    base = replies(model=policy.model, tokenizer=policy.tokenizer)
    adapted = get_peft_model(
        policy.model, LoraConfig(r=2, target_modules=["v_proj"], init_lora_weights=False)
    )
    ids = torch.tensor([[5, 6, 7]])
    expected = adapted(ids).logits
    merged = save_policy(
        type(policy)(copy.deepcopy(adapted).merge_and_unload(), policy.tokenizer), tmp_path / "m"
    )
    assert base != replies(model=adapted, tokenizer=policy.tokenizer) == replies(model=merged)
    trained, _ = run("grpo", model=adapted, tokenizer=policy.tokenizer, learner={"lr": 1e-7}).load()
    torch.testing.assert_close(trained(ids).logits, expected, atol=1e-3, rtol=0)
    assert torch.equal(adapted(ids).logits, expected)
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["lora"]["rank"] == 2


def test_equal_objects_resume_exactly_and_changed_ones_are_refused(run, policy, tmp_path):
    run(scaled_by(2), "whole")
    run(scaled_by(2), updates=1)
    stored = (tmp_path / "run/config.toml").read_text()
    other = copy.deepcopy(policy.model)
    other.lm_head.weight.data[0, 0] += 1
    for algorithm, changes, cause in [
        (scaled_by(3), {}, r"have changed.*algorithm\.name \(Scaled\)"),
        (scaled_by(2), {"env": lambda split: Coin(split)}, r"have changed.*env \(lambda\)"),
        (scaled_by(2)(shift=1), {}, r"differ.*algorithm\.shift"),
        (scaled_by(2), {"model": other, "tokenizer": policy.tokenizer, "resume": "anyway"}, "differ.*model"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(algorithm, **{"resume": True, **changes})
    assert (tmp_path / "run/config.toml").read_text() == stored
    run(scaled_by(2), resume=True)
    assert weights_of(tmp_path / "run") == weights_of(tmp_path / "whole")
    with pytest.warns(UserWarning, match=r"from another algorithm\.name"):
        run(scaled_by(0), resume="anyway", updates=3)
    assert [row["grad_norm"] > 0 for row in metrics_of(tmp_path / "run")] == [True, True, False]


def test_stages_resume_with_a_class_from_the_session(run, tmp_path):
    (tmp_path / "stages.toml").write_text('[[stages]]\nname = "one"\n[[stages]]\nname = "two"\n')
    run(scaled_by(2), preset=tmp_path / "stages.toml", updates=1, until_stage="one")
    with pytest.raises(InputError, match="have changed"):
        run(scaled_by(3), updates=1, resume=True)
    run(scaled_by(2), updates=1, resume=True)
    assert [row["stage"] for row in metrics_of(tmp_path / "run")] == ["one", "two"]


def test_the_command_line_says_what_a_config_cannot_hold(run, tmp_path, capsys):
    run("grpo", updates=1, env=partial(Lottery))
    run("grpo", "importable", updates=1, env=Lottery)

    def command(*words):
        status = main(["train", "grpo", *map(str, words)])
        return status, capsys.readouterr().err

    status, said = command("--resume", "--out", tmp_path / "run")
    assert status == 2 and "<python>:Lottery@" in said and "move it to a module" in said
    again = ["--config", tmp_path / "run/config.toml", "--out", tmp_path / "again"]
    status, said = command(*again)
    assert status == 2 and "--model RUN/start" in said and not (tmp_path / "again").exists()
    assert command(*again, "--model", tmp_path / "run/start", "--env", "coin_envs:Lottery")[0] == 0
    assert weights_of(tmp_path / "again") == weights_of(tmp_path / "run")
    assert command("--resume", "--out", tmp_path / "importable", "--updates", 2)[0] == 0
    assert len(metrics_of(tmp_path / "importable")) == 2


def test_an_edit_to_the_environments_module_is_said_on_resuming(run, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    (tmp_path / "edited_env.py").write_text("from coin_envs import Lottery")
    run("grpo", env="edited_env:Lottery", updates=1)
    (tmp_path / "edited_env.py").write_text("from coin_envs import Coin as Lottery")
    with pytest.warns(UserWarning, match="edited_env has been edited"):
        run("grpo", env="edited_env:Lottery", resume=True)


class Undeclared(Algorithm):
    def __init__(self, scale):
        self.scale = scale


def test_a_wrong_object_is_refused_before_the_folder_is_made(run, policy, tmp_path):
    for algorithm, changes, cause in [
        (Undeclared(2), {}, "would lose scale"),
        (len, {}, "The algorithm is a name"),
        ("grpo", {"model": policy.model}, "needs its tokenizer"),
        ("grpo", {"model": policy.model.model, "tokenizer": policy.tokenizer}, "would be another model"),
        ("grpo", {"env": COIN, "env_args": {"step": len}}, "Did you mean 'steps'"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(algorithm, **changes)
    assert not (tmp_path / "run").exists()
