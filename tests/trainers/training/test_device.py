"""Whole paths on the best device at hand: a CUDA card or MPS, else the CPU. Nothing is downloaded."""

import json
from importlib import import_module
from pathlib import Path

import pytest
import torch
from trainer_kit import HOUSEHOLD, metrics_of, naive_logprobs, relative_error, roll_out, steps_of, tiny_policy

from trainers import resolve, train
from trainers.config.presets import assets_folder
from trainers.modeling.models import choose_device
from trainers.modeling.packing import Sample, pack
from trainers.modeling.policy import Policy

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
@pytest.mark.parametrize("history", ["full", 1])
def test_the_devices_kernels_give_a_plain_gradient(history, dtype, tolerance):
    plain, moved = (tiny_policy("qwen2", initializer_range=0.05) for _ in range(2))
    policy = Policy(moved.model, moved.tokenizer, dtype, choose_device("auto"))
    assert policy.takes_layouts
    steps = steps_of(roll_out(policy, history))
    for batch in policy.batches(pack([Sample(step, 1.0, 1.0) for step in steps]), 256):
        policy.logprobs(batch, 1.0)[0].sum().backward()
    sum(naive_logprobs(plain.model, step).sum() for step in steps).backward()
    found, expected = (
        torch.cat([w.grad.flatten().cpu() for w in p.model.parameters()]) for p in (policy, plain)
    )
    assert relative_error(found, expected) < tolerance


@pytest.mark.parametrize(("rank", "overlap"), [(0, False), (4, False), (0, True)])
def test_a_bfloat16_run_keeps_its_sampler_in_step_and_resumes(rank, overlap, tmp_path, caplog):
    for updates in (2, 4):
        config = resolve(
            "stepopsd",
            env=HOUSEHOLD,
            model="nano",
            updates=updates,
            lora={"rank": rank},
            algorithm={"hindsight": "reference", "decay_share": 0},
            rollout={"tasks": 2, "max_steps": 3, "overlap": overlap},
            sampling={"temperature": 2.0},
            learner={"lr": 1e-5, "kl": 0.01, "schedule": "constant"},
            eval={"episodes": 0},
            save={"tensorboard": False},
            hardware={"dtype": "bfloat16"},
        )
        train(config, tmp_path, resume=True, quiet=True)
    rows = metrics_of(tmp_path)
    assert len(rows) == 4 and all(row["logprob_gap"] < 0.05 and row["grad_norm"] > 0 for row in rows)
    assert any(row["teacher_steps"] for row in rows) and "without CUDA graphs" not in caplog.text


def test_the_benchmark_runs_every_presets_shape_small(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    result = import_module("benchmarks.gpu").run(tmp_path / "gpu.json", small=True, limit=0)
    assert json.loads((tmp_path / "gpu.json").read_text()) == result
    assert set(result["decoded_tokens_a_second"]) >= {"agentgym", "generate"}
    assert result["logprob_gap"] < 0.05 and result["learner_tokens_a_second"] > 0
    published = {path.stem for path in (assets_folder() / "presets").glob("*-published.toml")}
    assert result["presets"].keys() == published and result["cudnn_attention"].keys() == {"off", "on"}
    for name, case in result["presets"].items():
        first, second = case["updates"]
        assert case["peak_gb"] > 0 and case["planned_peak_gb"] > 0, name
        assert second["reply_tokens"]["most"] > 2 * second["reply_tokens"]["least"], name
        assert first["learner_operations"] > 0 and second["logprob_gap"] < 0.05, name
