"""hardware.offload, on a stand-in for a card. See card_kit.py."""

import card_kit
import pytest
import torch
from card_kit import CASES, case_config, on_host, stand_in_card, train_offloaded
from cluster_kit import torchrun
from safetensors.torch import load_file
from trainer_kit import metrics_of, save_policy, small_config, tiny_policy, weights_of

from trainers import train
from trainers.algorithms.hint_teachers import LocalTeacher
from trainers.algorithms.run import Run
from trainers.modeling import offloading
from trainers.modeling.scorer import Scorer


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offloading")
    save_policy(tiny_policy(num_hidden_layers=1, tie_word_embeddings=True), folder / "policy")
    save_policy(tiny_policy(num_hidden_layers=1, intermediate_size=33), folder / "teacher")
    return folder


def size_of(model):
    return sum(weight.nbytes for weight in load_file(model / "model.safetensors").values())


@pytest.mark.parametrize("case", [case for case in CASES if case != "oppo"])
def test_only_the_policy_is_on_the_card_in_rollouts_and_a_resumed_run_ends_the_same(case, folder):
    train(case_config(case, folder), folder / case, quiet=True)
    on_card = train_offloaded(case, folder)
    assert weights_of(folder / f"{case} offloaded") == weights_of(folder / case)
    assert all(row["grad_norm"] > 0 for row in metrics_of(folder / case))
    assert 1 <= on_card / size_of(folder / "policy") < 1.1


def test_without_offloading_the_moments_and_the_reference_stay(folder, tmp_path):
    config = case_config("reference", folder, updates=2, hardware={"device": "cpu", "offload": False})
    with stand_in_card() as card:
        train(config, tmp_path, quiet=True)
    assert card.in_rollouts[1] / size_of(folder / "policy") > 3.5


def test_the_policy_makes_room_for_oppos_teacher(folder, tmp_path, monkeypatch):
    train(case_config("oppo", folder), tmp_path / "resident", quiet=True)
    places = []

    def log_ratios(run, pairs, oracle, real=Run.log_ratios):
        ratios = real(run, pairs, oracle)
        places.append([on_host(next(each.policy.model.parameters())) for each in (run.scorer, oracle)])
        return ratios

    monkeypatch.setattr(Run, "log_ratios", log_ratios)
    with stand_in_card():
        train(case_config("oppo", folder), tmp_path / "offloaded", quiet=True)
    assert [True, False] in places and all(policy_is_away for policy_is_away, _ in places)
    assert weights_of(tmp_path / "offloaded") == weights_of(tmp_path / "resident")
    assert any(row["teacher_steps"] for row in metrics_of(tmp_path / "offloaded"))


def test_a_model_that_writes_hints_comes_back_to_write_the_same(folder, monkeypatch):
    monkeypatch.setattr("trainers.algorithms.hint_teachers.finished_text", lambda reply, *_: reply)
    run = Run(
        case_config("reference", folder),
        None,
        None,
        Scorer(tiny_policy()),
        offloader=offloading.Offloader(True),
    )
    with stand_in_card():
        teacher = LocalTeacher(str(folder / "teacher"), 6, run)
        hint = teacher.ask("climb", [])
        run.offloader.clear()
        assert all(map(on_host, teacher._policy.model.parameters()))
        assert teacher.ask("climb", []) == hint != ""


def test_the_stand_in_refuses_a_weight_that_was_left_on_the_host():
    with stand_in_card(), pytest.raises(AssertionError, match="on the host and on the card"):
        torch.ones(2, 2) @ offloading.to_host(torch.ones(2, 2))


@pytest.mark.cluster
def test_two_sharded_ranks_offload_and_resume(folder):
    cases = ("reference", "stepopsd", "ppo", "sdpo")
    torchrun(2, card_kit.__file__, folder, *cases)
    for case in cases:
        offloaded, resident = (folder / f"{case} {kind}" for kind in ("offloaded", "resident"))
        assert weights_of(offloaded) == weights_of(resident)
        # A rank has half of the policy, and its sampler has all of it.
        assert 1.5 <= int((folder / f"{case}.1").read_text()) / size_of(folder / "policy") < 1.7


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")
@pytest.mark.parametrize("name", ["ppo", "sdpo", "stepopsd"])
def test_on_a_real_card_offloading_changes_no_loss(name, folder, tmp_path):
    losses = []
    for offload in (True, False):
        settings = {"env": "coin_envs:Coin", "model": str(folder / "policy"), "learner": {"kl": 0.5}}
        hardware = {"device": "cuda", "dtype": "float32", "offload": offload}
        config = small_config(name, settings, {"sampling": {"constrained": True}, "hardware": hardware})
        train(config, tmp_path / str(offload), quiet=True)
        losses.append([row["loss"] for row in metrics_of(tmp_path / str(offload))])
    assert losses[0] == pytest.approx(losses[1], abs=1e-4)
