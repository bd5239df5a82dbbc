"""Two real FSDP2 ranks under torchrun, against one process."""

import json
from contextlib import closing

import pytest
import sharded_jobs
import torch
from cluster_kit import torchrun
from omni_kit import EVERY_KIND, play, save_tiny_omni
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from sharded_jobs import (
    GRADIENT_CASES,
    HYBRID_CASES,
    SEEING,
    clip_gradients,
    gradient,
    image_gradients,
    ladder_config,
    run_config,
)
from trainer_kit import COIN, metrics_of, relative_error, roll_out, save_policy, tiny_policy
from transformers import AutoModelForCausalLM
from vision_kit import LAMPS, save_tiny_vlm

from trainers import train
from trainers.config.model_settings import model_location
from trainers.config.settings import ChatSettings, HardwareSettings, SamplingSettings
from trainers.data.records import Task
from trainers.data.trajectory_files import write_groups
from trainers.modeling.models import load_policy
from trainers.rollout.agents import ModelAgent
from trainers.rollout.collector import Collector, make_chat
from trainers.samplers.torch_backend.sampler import TorchSampler

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two ranks need two cards, or none"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    for architecture, changes in (
        ("granite", {"logits_scaling": 4.0}),
        ("qwen2", {"tie_word_embeddings": True}),
    ):
        policy = tiny_policy(architecture, **changes)
        save_policy(policy, folder / architecture)
    half = tiny_policy("qwen2", tie_word_embeddings=True)
    half.model.bfloat16()
    save_policy(half, folder / "half")
    groups = roll_out(policy, tasks=3, group_size=3, constrained=True)
    for group in groups:
        group.trajectories[0].success, group.trajectories[0].steps[-1].reward = True, 1.0
    groups[0].trajectories[1].steps[0].feedback = "Look elsewhere."
    write_groups(folder / "groups.jsonl.gz", groups)
    for family in SEEING:
        write_groups(folder / f"{family}.jsonl.gz", half_with_images(save_tiny_vlm(family, folder / family)))
    thinker = load_policy(save_tiny_omni(folder / "omni"), HardwareSettings(dtype="float32"))
    write_groups(folder / "omni.jsonl.gz", play(thinker, EVERY_KIND, size=1))
    train(run_config(updates=2), folder / "grown", quiet=True)
    as_format_1(folder / "grown/checkpoints/000002")
    torchrun(2, sharded_jobs.__file__, folder)
    return folder


@pytest.fixture(scope="module")
def four(folder):
    if 0 < torch.cuda.device_count() < 4:
        pytest.skip("four ranks need four cards, or none")
    as_format_1(folder / "ppo stopped/checkpoints/000002")
    torchrun(4, sharded_jobs.__file__, folder)
    return folder


def as_format_1(checkpoint):
    (checkpoint / "checksums.json").unlink()
    state = json.loads((checkpoint / "state.json").read_text())
    (checkpoint / "state.json").write_text(json.dumps({**state, "format": 1}))


def half_with_images(model):
    policy = load_policy(model, HardwareSettings(dtype="float32"))
    agent = ModelAgent(TorchSampler(policy), policy.encoder(), SamplingSettings(max_new_tokens=3))
    lamps = {"sizes": ((48, 32), (32, 64)), "images_at": ["left"], "text": "dark"}
    with closing(Collector(lambda: make_chat(LAMPS, lamps, ChatSettings("compact", 1)), 4)) as collector:
        return collector.collect(agent, [Task("left", 0), Task("right", 0)], 2)


def change_in(run):
    start, end = (
        load_file(f"{folder}/model.safetensors") for folder in (model_location("nano"), run / "model")
    )
    return torch.cat([(end[name].float() - start[name].float()).flatten() for name in start])


@pytest.mark.parametrize("case", GRADIENT_CASES)
def test_two_ranks_give_the_gradient_of_one_process(case, folder):
    found, expected = load_file(folder / "gradients.safetensors"), gradient(case, folder)
    tolerance = 0.1 if "bfloat16" in case else 1e-5
    assert expected[case].norm() > 0
    assert relative_error(found[case], expected[case]) < tolerance
    torch.testing.assert_close(
        found[f"{case}/metrics"], expected[f"{case}/metrics"], rtol=10 * tolerance, atol=tolerance
    )
    assert (found[f"{case}/metrics"][-1] > 0) == (GRADIENT_CASES[case][0] != "grow")


@pytest.mark.parametrize("family", SEEING)
def test_two_ranks_give_that_gradient_wherever_the_images_fall(family, folder):
    found = load_file(folder / "gradients.safetensors")
    for case, expected in image_gradients(family, folder).items():
        assert expected.norm() > 0 and relative_error(found[case], expected) < 1e-5, case


def test_two_ranks_give_that_gradient_wherever_the_sound_falls(folder):
    found = load_file(folder / "gradients.safetensors")
    for case, expected in clip_gradients(folder).items():
        assert expected.norm() > 0 and relative_error(found[case], expected) < 1e-4, case


@pytest.mark.parametrize("case", HYBRID_CASES)
def test_a_hybrid_mesh_gives_that_gradient(case, four):
    found, expected = (load_file(four / f"{name}.safetensors") for name in ("hybrid", "gradients"))
    assert relative_error(found[case], expected[case]) < 1e-5
    torch.testing.assert_close(found[f"{case}/metrics"], expected[f"{case}/metrics"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("size", [1, 2, 4])
def test_four_ranks_go_on_from_two_and_write_each_weight_once(size, four):
    run = four / f"shards of {size}"
    files = sorted((run / "checkpoints/000003").glob("learner.rank-*"))
    assert [len(load_file(file)["weights/model.norm.weight"]) for file in files] == [128 // size] * size
    assert relative_error(change_in(run), change_in(four / "ppo")) < 1e-2
    for name in ("value_loss", "grad_norm", "grad_agreement"):
        assert metrics_of(run)[-1][name] == pytest.approx(metrics_of(four / "ppo")[-1][name], rel=1e-2), name


def test_rank_timeout_holds_inside_a_pass_alone(folder):
    assert "5000ms" in (folder / "timeout").read_text()


def test_a_two_rank_run_resumes_exactly(folder):
    rows = metrics_of(folder / "whole")
    assert [row["update"] for row in rows] == [1, 2, 3, 4]
    assert all(row["grad_norm"] > 0 and row["teacher_steps"] and row["logprob_gap"] < 1e-4 for row in rows)
    assert torch.equal(change_in(folder / "resumed"), change_in(folder / "whole"))
    assert json.loads((folder / "whole/evals/000004.json").read_text())["n"] == 5


def test_a_checkpoint_resumes_at_another_world_size(folder):
    checkpoint = folder / "stopped/checkpoints/000002"
    halves = [load_file(checkpoint / f"learner.rank-{rank}.safetensors") for rank in range(2)]
    assert [len(half["weights/model.norm.weight"]) for half in halves] == [64, 64]
    train(run_config(), folder / "stopped", resume=True, quiet=True)
    for run in ("stopped", "grown"):
        assert relative_error(change_in(folder / run), change_in(folder / "whole")) < 1e-2


def test_ppos_critic_is_sharded_resumes_exactly_and_learns_as_in_one_process(folder, tmp_path):
    halves = [
        load_file(folder / f"ppo/checkpoints/000003/algorithm.rank-{rank}.safetensors") for rank in (0, 1)
    ]
    assert [len(half["weights/value_head.weight"]) for half in halves] == [64, 64]
    assert torch.equal(change_in(folder / "ppo resumed"), change_in(folder / "ppo"))
    train(ladder_config("ppo"), tmp_path, quiet=True)
    for alone, sharded in zip(metrics_of(tmp_path), metrics_of(folder / "ppo"), strict=True):
        for name in ("value_loss", "value_mean", "grad_norm", "grad_agreement"):
            assert sharded[name] == pytest.approx(alone[name], rel=1e-2, abs=1e-6), name
    assert metrics_of(tmp_path)[-1]["value_mean"] > 0


def test_sdpos_teacher_is_sharded_resumes_exactly_and_teaches_as_in_one_process(folder, tmp_path):
    halves = [
        load_file(folder / f"sdpo/checkpoints/000003/algorithm.rank-{rank}.safetensors") for rank in (0, 1)
    ]
    assert [len(half["teacher/model.norm.weight"]) for half in halves] == [64, 64]
    assert torch.equal(change_in(folder / "sdpo resumed"), change_in(folder / "sdpo"))
    train(ladder_config("sdpo"), tmp_path, quiet=True)
    for alone, sharded in zip(metrics_of(tmp_path), metrics_of(folder / "sdpo"), strict=True):
        for name in ("teacher_steps", "divergence", "grad_norm"):
            assert sharded[name] == pytest.approx(alone[name], rel=1e-2) and alone[name] > 0, name


def test_a_failure_on_one_rank_saves_the_slices_of_both_with_checksums(folder):
    checkpoint, hardware = folder / "failed/checkpoints/000002", HardwareSettings(device="cpu")
    expected = load_policy(str(folder / "stopped/checkpoints/000002"), hardware).model.state_dict()
    torch.testing.assert_close(load_policy(str(checkpoint), hardware).model.state_dict(), expected)
    with (checkpoint / "learner.rank-1.safetensors").open("rb+") as file:
        file.seek(-64, 2)
        file.write(b"\1" * 8)
    with pytest.raises(ValueError, match=r"learner\.rank-1\.safetensors does not match"):
        load_policy(str(checkpoint), hardware)


def test_a_sharded_checkpoint_opens_as_a_model(folder):
    opened = load_policy(str(folder / "whole/checkpoints/000004"), HardwareSettings(device="cpu"))
    torch.testing.assert_close(opened.model.state_dict(), load_file(folder / "whole/model/model.safetensors"))


def test_the_command_line_under_torchrun_with_lora_and_overlap(tmp_path):
    flags = "--updates 3 --lora.rank 4 --rollout.overlap --rollout.tasks 1 --rollout.group-size 8"
    flags += " --sampling.constrained --sampling.temperature 3 --eval.episodes 0"
    command = ["train", "grow", "--env", COIN, "--model", "nano", "--out", tmp_path, *flags.split()]
    done = torchrun(2, "-m", "trainers", *command)
    assert done.stdout.count("The model is in") + done.stderr.count("The model is in") == 1
    assert [row["staleness"] for row in metrics_of(tmp_path)] == [0, 1, 1]
    assert change_in(tmp_path).norm() > 0
    merged = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    adapted = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    ids = torch.tensor([[5, 6, 7]])
    torch.testing.assert_close(merged(ids).logits, adapted(ids).logits, atol=1e-3, rtol=0)
