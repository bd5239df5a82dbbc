import pytest
import torch
from trainer_kit import HOUSEHOLD, tiny_policy

import trainers.training.launching
from agentgym import InputError
from trainers import resolve
from trainers.cli.main import main
from trainers.config.presets import load_settings, preset_summaries
from trainers.config.resolving import to_toml

TRAIN = ["train", "grow", "--env", HOUSEHOLD, "--model", "nano"]


@pytest.fixture
def parse(monkeypatch):
    configs = []
    monkeypatch.setattr(trainers.training.launching, "train", lambda config, *_, **__: configs.append(config))

    def parsed(*flags):
        assert main([*TRAIN, "--out", "unused", *flags]) == 0
        return configs.pop()

    return parsed


def test_flags_beat_the_file_which_beats_the_model_s_own(parse, tmp_path):
    file = tmp_path / "mine.toml"
    text = (
        "seed = 3\r\n[learner]\r\nlr = 0.5\r\ngradient_checkpointing = true\r\n[algorithm]\r\ngamma = 0.9\r\n"
    )
    file.write_text(text, encoding="utf-8-sig")
    flags = "--seed 0 --learner.no-gradient-checkpointing --algorithm.min_std=0.1 --chat.history 3"
    config = parse("--config", str(file), *flags.split(), "--env-arg", "max_steps=9", "split=valid")
    assert (config.seed, config.learner.lr, config.learner.gradient_checkpointing) == (0, 0.5, False)
    assert (config.algorithm.gamma, config.algorithm.min_std) == (0.9, 0.1)
    assert (config.chat.template, config.chat.history) == ("compact", 3)
    assert config.env_args == {"max_steps": 9, "split": "valid"}


def test_a_flag_that_repeats_a_default_still_counts(parse):
    assert parse("--model", "some/model", "--lora.rank", "8").learner.lr == 1e-4
    assert parse("--model", "some/model", "--lora.rank", "8", "--learner.lr", "1e-6").learner.lr == 1e-6


@pytest.mark.parametrize(
    "name", [name for name in preset_summaries() if "methods" not in load_settings(name)]
)
def test_each_preset_resolves_and_round_trips(name, tmp_path):
    preset = load_settings(name)
    algorithm = preset.get("algorithm", {}).get("name", "sft" if "sft" in name else "grow")
    config = resolve(algorithm, name, env=preset.get("env", HOUSEHOLD), model="some/model")
    (tmp_path / "config.toml").write_text(to_toml(config))
    assert resolve(algorithm, tmp_path / "config.toml") == config


@pytest.mark.parametrize(
    ("toml", "flags", "message"),
    [
        ("[learner]\nschedul = 'linear'", "", "Did you mean 'learner.schedule'?"),
        ("lr = 0.1", "", "Did you mean 'learner.lr'?"),
        ("[algorithm]\ngama = 0.1", "", "Did you mean 'algorithm.gamma'?"),
        ("[learner]\nlr = 'fast'", "", "learner.lr cannot be 'fast'"),
        ("[learner]\nlr = nan", "", "learner.lr cannot be nan"),
        ("updates = true", "", "updates cannot be True"),
        ("learner = 3", "", "learner cannot be 3"),
        ("format = 2", "", "format 2"),
        ("updates = = 1", "", "line 1"),
        ("[algorithm]\nname = 'grpo'", "", "is for grpo"),
        ("", "--updates 0", "updates cannot be 0"),
        ("", "--rollout.group-size 1", "2 or more"),
        ("", "--sampling.top-p 0.8", "top_p"),
        ("", "--sampling.temperature 0", "temperature"),
        ("", "--sampling.constrained --chat.reasoning", "chat.reasoning"),
        ("", "--config quickstrat", "Did you mean 'quickstart'?"),
        ("", "--env agentgym/Houshold-v0", "Did you mean 'agentgym/Household-v0'?"),
        ("", "--env FrozenLake-v1", "TextAdapter"),
        ("", "--env nowhere:make", "Cannot import"),
        ("", "--env-arg max_step=3", "Did you mean 'max_steps'?"),
        ("", "--env-arg max_steps", "KEY=VALUE"),
        ("", "--model ./missing/model", "no model folder"),
        ("", "--hardware.device cuda:99", "cannot be used"),
        ("", "--lora.rank 2 --lora.modules nothing", "lora.modules"),
    ],
)
def test_bad_input_is_named_and_leaves_no_folder(toml, flags, message, tmp_path, capsys):
    (tmp_path / "bad.toml").write_text(toml)
    argv = [*TRAIN, "--out", str(tmp_path / "run"), "--config", str(tmp_path / "bad.toml"), *flags.split()]
    assert main(argv) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_an_unknown_flag_gets_a_suggestion(capsys):
    with pytest.raises(SystemExit):
        main([*TRAIN, "--out", "unused", "--learner.schedul", "linear"])
    assert "--learner.schedule" in "".join(capsys.readouterr())


def test_pickled_weights_are_not_loaded(tmp_path, capsys):
    policy = tiny_policy()
    policy.model.config.save_pretrained(tmp_path / "model")
    policy.tokenizer.save_pretrained(tmp_path / "model")
    torch.save(policy.model.state_dict(), tmp_path / "model" / "pytorch_model.bin")
    assert main([*TRAIN, "--model", str(tmp_path / "model"), "--out", str(tmp_path / "run")]) == 2
    assert "safetensors" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sampler": "torch", "vllm": {"url": "http://127.0.0.1:1"}}, "needs --sampler vllm"),
        ({"sampling": {"temperature": 3}}, "no temperature above 2"),
        ({"vllm": {"url": "localhost:8000"}}, "must be like"),
        ({"vllm": {"url": "http://127.0.0.1:1"}, "cluster": {"rollout_workers": 2}}, "their own vLLM"),
        ({"vllm": {"staging": "no/such/folder"}}, "must be a folder"),
        ({"vllm": {"transfer": "ipc"}, "lora": {"rank": 8}}, "sent to vLLM as a file"),
        ({"vllm": {"transfer": "nccl"}}, "is for a server"),
        ({"vllm": {"transfer": "ipc"}, "cluster": {"learner_ranks": 2}}, "is for one rank"),
    ],
)
def test_placings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        resolve("grpo", env="agentgym/Household-v0", model="nano", **{"sampler": "vllm", **settings})
