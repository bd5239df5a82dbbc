import json
import shlex

import pytest
from trainer_kit import COIN
from transformers import Qwen2Config

from agentgym.errors import InputError
from trainers import plan, resolve, train
from trainers.cli import plan as plan_command
from trainers.planning import planner
from trainers.planning.phases import GB, Machine

SMALL = "Qwen/Qwen2.5-1.5B-Instruct"
PARAMETERS = 1_543_714_304
SEVEN = "Qwen/Qwen2.5-7B-Instruct"


def parts(phase, algorithm="grpo", cards=1, **settings):
    return plan(algorithm, **{"model": SMALL, **settings}, cards=cards)["phases"][phase]["parts_gb"]


def gb(bytes_a_parameter):
    return pytest.approx(bytes_a_parameter * PARAMETERS / GB, abs=0.001)


def run(capsys, line):
    plan_command.main(shlex.split(line))
    return capsys.readouterr().out


def test_weights_gradients_and_moments_take_their_bytes_and_are_shared_by_the_ranks():
    resident = {"hardware": {"offload": False}, "learner": {"kl": 0.01}}
    one, four = parts("update", **resident), parts("update", cards=4, **resident)
    for name, size in {"weights": 4, "gradients": 4, "optimiser state": 8, "reference": 2}.items():
        assert (one[name], four[name]) == (gb(size), gb(size / 4))
    assert one["sampler's weights"] == four["sampler's weights"] == gb(2)


def test_what_is_offloaded_is_on_the_host_during_rollouts():
    result = plan("stepopsd", model=SMALL, learner={"kl": 0.01})
    idle = {"optimiser state", "teacher", "reference"}
    assert (
        idle <= result["host_parts_gb"].keys() and not idle & result["phases"]["rollouts"]["parts_gb"].keys()
    )


def test_the_kv_cache_is_that_of_the_slots_at_the_longest_context():
    found = parts("rollouts", hardware={"slots": 16}, sampling={"max_context": 2048})
    assert found["KV cache"] == pytest.approx(16 * 2048 * 28 * 2 * 256 * 2 / GB, abs=0.001)


def test_an_adapter_and_checkpointing_each_save_memory():
    full, checkpointed = parts("update"), parts("update", learner={"gradient_checkpointing": True})
    assert checkpointed["activations"] < full["activations"] / 5
    assert parts("update", lora={"rank": 8})["gradients"] < full["gradients"] / 100


@pytest.mark.parametrize(("model", "card_gb"), [(SMALL, 24), (SEVEN, 80), (SEVEN, 24)])
def test_every_piece_of_advice_fits_when_its_flags_are_given(model, card_gb, capsys, tmp_path):
    line = f"grpo --model {model} --card-gb {card_gb} --out {tmp_path / 'plan.json'}"
    assert "It does not fit" in run(capsys, line)
    stored = json.loads((tmp_path / "plan.json").read_text())
    assert not stored["fits"] and stored["peak_gb"] > card_gb and stored["advice"]
    for option in stored["advice"]:
        changes = dict(option["changes"])
        assert "It fits" in run(capsys, f"{line} --cards {changes.pop('cards', 1)} {planner.flags(changes)}")
        assert json.loads((tmp_path / "plan.json").read_text())["peak_gb"] == option["peak_gb"] <= card_gb


def test_a_folder_needs_only_its_config(tmp_path):
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    Qwen2Config(vocab_size=1000, num_hidden_layers=1, **shape).save_pretrained(tmp_path)
    attention = 2 * 64 * 64 + 2 * 64 * 32 + 64 + 2 * 32
    expected = 2 * 1000 * 64 + attention + 3 * 64 * 128 + 3 * 64
    assert plan("grpo", model=str(tmp_path))["parameters"] == expected


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, {}, "no config.json"),
        ("{", {}, "Cannot read the config.json"),
        ('{"model_type": "vit"}', {}, "not of a causal language model"),
        ('{"model_type": "gpt2"}', {"cards": 0}, "number of cards"),
        ('{"model_type": "gpt2"}', {"card_gb": float("nan")}, "positive number"),
    ],
)
def test_bad_input_is_named(content, options, cause, tmp_path):
    if content:
        (tmp_path / "config.json").write_text(content)
    with pytest.raises(InputError, match=cause):
        plan("grpo", model=str(tmp_path), **options)


def test_a_file_that_is_not_a_plan_is_kept(tmp_path):
    (out := tmp_path / "notes.json").write_text("{}")
    with pytest.raises(InputError, match="overwrite"):
        plan("grpo", model=SMALL, out=out)
    assert out.read_text() == "{}"


def test_train_refuses_what_cannot_fit_before_it_loads_or_writes(tmp_path, monkeypatch):
    monkeypatch.setattr(planner, "_this_card", lambda _: Machine("cuda", 1, 24 * GB))
    with pytest.raises(InputError, match=r"needs at least .* 24\.0 GB.*--lora\.rank"):
        train(resolve("grpo", env=COIN, model=SEVEN), tmp_path / "run", quiet=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("card_gb", "check", "warnings"), [(24, True, 1), (80, True, 0), (1, False, 0)])
def test_what_fits_only_with_short_sequences_gets_a_warning(card_gb, check, warnings, monkeypatch):
    monkeypatch.setattr(planner, "_this_card", lambda _: Machine("cuda", 1, card_gb * GB))
    said = []
    planner.check_memory(
        resolve("grpo", env=COIN, model=SMALL, hardware={"check_memory": check}), 1, said.append
    )
    assert len(said) == warnings and all("gradient-checkpointing" in line for line in said)
