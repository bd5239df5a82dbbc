"""Running out of memory in each phase. The CPU allocator really fails, and CUDA's error is staged."""

import itertools
from dataclasses import replace

import pytest
import torch
from card_kit import case_config, stand_in_card
from trainer_kit import save_policy, tiny_policy, weights_of

from agentgym import EnvError
from trainers import OutOfMemory, TrainingStopped, train
from trainers.cli.main import main
from trainers.common.out_of_memory import explaining_memory
from trainers.learner import optimizer
from trainers.learner.critic import Critic
from trainers.learner.learner import Learner
from trainers.modeling import models, scorer
from trainers.samplers.torch_backend.sampler import TorchSampler
from trainers.storage.run_folder import RunFolder, numbered_files
from trainers.training import checkpointing, rollback


def on_the_gpu():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def on_the_host():
    torch.empty(2**60, dtype=torch.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("memory")
    save_policy(tiny_policy(num_hidden_layers=1), folder / "policy")
    return folder


def unbroken(case, folder):
    if not (folder / case).exists():
        train(case_config(case, folder), folder / case, quiet=True)
    return weights_of(folder / case)


def failing(patch, owner, name, update, call=1, fail=on_the_gpu):
    """Make a function fail at one of its calls during `update`."""
    finished, calls = [0], itertools.count(1)
    real, real_log = getattr(owner, name), RunFolder.log

    def log(self, number, metrics):
        finished[0] = number
        real_log(self, number, metrics)

    def function(*args, **kwargs):
        if finished[0] == update - 1 and next(calls) == call:
            fail()
        return real(*args, **kwargs)

    patch.setattr(RunFolder, "log", log)
    patch.setattr(owner, name, function)


def stopped(case, folder, out, message, *where, **when):
    """The updates that have a checkpoint once the run has run out of memory."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OutOfMemory, match=message):
        failing(patch, *where, **when)
        train(case_config(case, folder), out, quiet=True)
    return list(numbered_files(out / "checkpoints"))


FAULTS = {
    "rollouts": ("reference", "GPU .* rollouts.*hardware.slots", TorchSampler, "advance", 3, 2),
    "credit": ("stepopsd", "credit.*learner.micro_batch_tokens", scorer, "score_steps", 3, 1),
    "first minibatch": ("reference", "update.*learner.micro_batch_tokens", Learner, "_loss_of", 3, 2),
    "second minibatch": ("reference", "learner.gradient_checkpointing", optimizer, "clip_grad_norm_", 3, 2),
    "inside a step": ("reference", "optimiser's step", optimizer, "orthogonalise", 3, 4),
    "a lone step": ("stepopsd", "optimiser's step", torch.optim.AdamW, "step", 3, 1),
    "critic": ("ppo", "update.*learner.micro_batch_tokens", Critic, "fit", 3, 1),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_finished_updates_are_saved_exactly(fault, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointing, "_CHEAP_BYTES", 0)  # as for a large model
    case, message, *where = FAULTS[fault]
    assert stopped(case, folder, tmp_path, message, *where) == [2]
    train(case_config(case, folder), tmp_path, resume=True, quiet=True)
    assert weights_of(tmp_path) == unbroken(case, folder)


def test_a_small_state_is_saved_even_after_a_lone_step(folder, tmp_path):
    where = Learner, "_approx_kl", 3, 1, on_the_host
    with stand_in_card():
        assert stopped("stepopsd", folder, tmp_path, "The host ran out", *where) == [2]
    train(case_config("stepopsd", folder), tmp_path, resume=True, quiet=True)
    assert weights_of(tmp_path) == unbroken("stepopsd", folder)


def test_with_no_room_for_a_copy_each_update_is_saved(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(rollback, "free_host_memory", lambda: 1000)
    assert stopped("reference", folder, tmp_path, "update", optimizer, "clip_grad_norm_", 3, 2) == [1, 2]


def test_moments_that_were_half_made_in_the_first_step_are_not_saved(folder, tmp_path):
    def init_group(self, *args, real=torch.optim.AdamW._init_group):
        with pytest.MonkeyPatch.context() as patch:
            failing(patch, torch, "zeros_like", 1, 4, on_the_host)
            return real(self, *args)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(OutOfMemory, match=r"step.*lora.rank"):
        patch.setattr(torch.optim.AdamW, "_init_group", init_group)
        train(case_config("stepopsd", folder), tmp_path, quiet=True)
    train(case_config("stepopsd", folder), tmp_path, resume=True, quiet=True)
    assert weights_of(tmp_path) == unbroken("stepopsd", folder)


def test_the_command_says_it_in_a_line_and_resumes_with_the_lowered_settings(folder, tmp_path, capsys):
    assert stopped("reference", folder, tmp_path, "rollouts", TorchSampler, "advance", 2) == [1]
    command = ["train", "grpo", "--out", str(tmp_path), "--resume"]
    with pytest.MonkeyPatch.context() as patch:
        failing(patch, Learner, "_loss_of", 1, fail=on_the_host)
        assert main(command) == 1
    line = capsys.readouterr().err.splitlines()[-1]
    assert line.startswith(
        "Error: The host ran out of memory in the update. Lower learner.micro_batch_tokens"
    )
    lowered = "--learner.micro-batch-tokens 64 --learner.gradient-checkpointing --hardware.slots 2"
    assert main([*command, *lowered.split(), "--hardware.live-episodes", "4"]) == 0
    assert list(numbered_files(tmp_path / "checkpoints"))[-1] == 3


def test_evaluation_names_its_own_setting(folder, tmp_path, capsys, monkeypatch):
    failing(monkeypatch, TorchSampler, "advance", 1)
    flags = ["--env", "coin_envs:Coin", "--model", str(folder / "policy"), "--limit", "2"]
    assert main(["eval", *flags, "--out", str(tmp_path / "eval.json")]) == 1
    assert "GPU ran out of memory in evaluation. Lower hardware.slots" in capsys.readouterr().err


def test_an_evaluation_in_training_saves_the_update_before_it(folder, tmp_path, monkeypatch):
    config = case_config("reference", folder)
    failing(monkeypatch, TorchSampler, "advance", 2)
    with pytest.raises(OutOfMemory, match="in evaluation"):
        train(replace(config, eval=replace(config.eval, episodes=2, every=1)), tmp_path, quiet=True)
    assert list(numbered_files(tmp_path / "checkpoints")) == [1]


def test_a_model_that_is_too_large_to_load_is_not_called_a_bad_model(folder, tmp_path):
    assert not stopped(
        "reference", folder, tmp_path, "while loading", models, "_open_config", 1, 1, on_the_host
    )


@pytest.mark.parametrize(
    "error", [RuntimeError("shapes differ"), EnvError("out of memory"), TrainingStopped("out of memory")]
)
def test_other_errors_pass_as_they_are(error):
    with pytest.raises(type(error)) as caught, explaining_memory("update"):
        raise error
    assert caught.value is error
