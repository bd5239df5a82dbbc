"""The real client, offline but for one test on loopback. Its files are read back record by record."""

import json
import shutil
import struct
import sys
from contextlib import suppress

import pytest
from cluster_kit import children_where
from trainer_kit import COIN, metrics_of, small_config, weights_of
from wandb_kit import wandb_server

from agentgym.errors import MissingExtra
from trainers import evaluate, resolve, sweep, train
from trainers.common.redaction import HIDDEN, without_secrets
from trainers.config.settings import SaveSettings
from trainers.storage.run_folder import RunFolder
from trainers.storage.wandb_copy import wandb_copy
from trainers.training import loop

wandb = pytest.importorskip("wandb")

SETTINGS = """
env = "coin_envs:Coin"
model = "nano"
updates = 1
rollout = { tasks = 2, group_size = 2 }
sampling = { constrained = true, temperature = 3 }
eval.episodes = 2
save = { tensorboard = false, wandb = true }
hardware = { device = "cpu", threads = 1 }
"""
BLOCK, HEADER = 32768, 7  # of the LevelDB log that the client writes


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(home))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.delenv("WANDB_PROJECT", raising=False)
    yield
    wandb.teardown()


def records(folder):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, at, pieces = file.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        if BLOCK - at % BLOCK < HEADER:
            at += BLOCK - at % BLOCK
        length, kind = struct.unpack_from("<HB", data, at + 4)
        pieces, at = pieces + data[at + HEADER : at + HEADER + length], at + HEADER + length
        if kind in (1, 4):  # a whole record, or its last piece
            yield wandb.proto.wandb_internal_pb2.Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def started(folder):
    return next(record.run for record in records(folder) if record.HasField("run"))


def history(folder):
    return [values(record.history.item) for record in records(folder) if record.HasField("history")]


def assert_whole(folder, updates):
    """wandb has each step once, with the figures of the run's own files."""
    steps = history(folder)
    assert [(step["_step"], step["update"]) for step in steps] == [(at, at) for at in range(updates + 1)]
    for step, row in zip(steps[1:], metrics_of(folder), strict=True):
        own = {f"train/{name}": row[name] for name in row.keys() - {"update", "format"}}
        assert {name: step.get(name) for name in own} == own
    evaluated = {step["_step"]: step for step in steps if "eval/n" in step}
    assert list(evaluated) == list(RunFolder(folder).evaluation_files())
    for update, step in evaluated.items():
        stored = RunFolder(folder).read_evaluation(update)
        assert [step[f"eval/{name}"] for name in ("success_rate", "mean_return", "success_low")] == [
            *(stored["success_rate"], stored["mean_return"], stored["ci95"][0])
        ]


def tracked(**settings):
    small = {"env": COIN, "model": "nano", "updates": 4, "rollout": {"tasks": 2, "group_size": 2}}
    small["sampling"] = {"constrained": True, "temperature": 3}
    small |= {"eval": {"episodes": 3, "every": 2}, "save": {"wandb": True, "checkpoint_every": 2}}
    return small_config("grpo", small, settings)


def test_a_run_that_crashed_past_its_checkpoint_goes_on_as_the_same_run(tmp_path, monkeypatch):
    config, run_update = tracked(), loop.run_update
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(loop, "run_update", lambda run, at, poll: run_update(run, at + 0 // (4 - at), poll))
        train(config, tmp_path / "first", quiet=True)
    before = started(tmp_path / "first")
    assert [step["_step"] for step in history(tmp_path / "first")] == [0, 1, 2, 3]
    assert [record.exit.exit_code for record in records(tmp_path / "first") if record.HasField("exit")] == [1]
    assert (before.project, before.display_name, before.run_group) == ("agentgym", "first", "")

    train(config, tmp_path / "first", resume=True, quiet=True)
    assert_whole(tmp_path / "first", 4)
    train(tracked(updates=5), tmp_path / "first", resume=True, quiet=True)
    assert_whole(tmp_path / "first", 5)
    after = started(tmp_path / "first")
    settings = values(after.config.update)
    assert after.run_id == before.run_id
    assert (settings["updates"], settings["algorithm"]["name"]) == (5, "grpo")
    assert settings["sampling"]["max_new_tokens"] == config.sampling.max_new_tokens


def test_steps_that_the_server_has_are_not_sent_again(tmp_path, monkeypatch, capsys):
    folder = RunFolder(tmp_path)
    folder.write_config("updates = 4")
    with wandb_server() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", "a" * 40)
        monkeypatch.setenv("WANDB_MODE", "online")
        for updates in ((1, 2), (3, 4)):
            with wandb_copy(SaveSettings(wandb=True), folder, print) as send:
                for update in updates:
                    folder.log(update, {"loss": update / 10, "success_rate": 1.0, "demonstrated": 1.0})
                    send()
    steps = list(map(json.loads, server.history))
    assert [(step["_step"], step["train/loss"]) for step in steps] == [(at, at / 10) for at in range(1, 5)]
    assert "train/success_rate" not in steps[0] and steps[0]["demonstrator/success_rate"] == 1
    logs = "".join(path.read_text() for path in tmp_path.glob("wandb/run-*/logs/debug-internal.log"))
    assert logs and "ignoring partial history" not in logs
    assert "wandb failed" not in capsys.readouterr().out


def test_training_outlives_the_client_and_a_resume_sends_the_rest(tmp_path, monkeypatch, capsys):
    run_update = loop.run_update

    def update_and_kill(run, update, poll):
        run_update(run, update, poll)
        if update == 2:
            (core,) = children_where(lambda child: child.name() == "wandb-core")
            core.kill()

    with monkeypatch.context() as patch:
        patch.setattr(loop, "run_update", update_and_kill)
        train(tracked(), tmp_path / "hurt")
    assert capsys.readouterr().out.count("wandb failed") == 1
    train(tracked(save={"wandb": False}), tmp_path / "plain", quiet=True)
    assert weights_of(tmp_path / "hurt") == weights_of(tmp_path / "plain")
    assert not (tmp_path / "plain" / "wandb").exists()

    with suppress(Exception, SystemExit):  # as at the end of a process. The client reports its dead service
        wandb.teardown()
    train(tracked(), tmp_path / "hurt", resume=True, quiet=True)
    assert_whole(tmp_path / "hurt", 4)


def test_a_mix_s_members_and_an_environment_s_numbers_are_sent(tmp_path):
    folder, members = RunFolder(tmp_path), {"a": {"env": COIN}, "b": {"env": COIN}}
    folder.write_config("updates = 1")
    folder.log(1, {"demonstrated": 1.0, "mix/a/success_rate": 1.0, "mix/a/tasks": 2})
    result = evaluate(env="mix", env_args=members, agent="random")
    folder.write_evaluation(1, result | {"metrics": {"env/f1": 0.25}})
    with wandb_copy(SaveSettings(wandb=True), folder, print) as send:
        send()
    (step,) = history(tmp_path)
    assert (step["demonstrator/mix/a/success_rate"], step["train/mix/a/tasks"]) == (1, 2)
    assert step["eval/env/f1"] == 0.25 and step["eval/n"] == result["n"]
    for name, own in result["by_env"].items():
        assert [step[f"eval/mix/{name}/{key}"] for key in ("n", "success_rate")] == [
            own["n"],
            own["success_rate"],
        ]


def test_a_client_that_cannot_start_is_a_warning_and_only_the_leader_starts_one(tmp_path):
    folder, said = RunFolder(tmp_path), []
    folder.write_config("updates = 1")
    with wandb_copy(SaveSettings(wandb=True), folder, said.append, leads=False) as send:
        send()
    assert not said and not (tmp_path / "wandb").exists()
    with wandb_copy(SaveSettings(wandb=True, wandb_project="a/b?"), folder, said.append) as send:
        send()
    assert len(said) == 1 and "wandb failed" in said[0] and "project" in said[0]


def test_a_sweep_s_stages_are_named_and_grouped(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "coins")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.toml").write_text('[[stages]]\nname = "warm"\n[[stages]]\nname = "main"\n')
    methods = 'seeds = [7]\nmethods.rloo = {}\nmethods.twice = { algorithm = "grpo", config = "two.toml" }'
    (tmp_path / "plan.toml").write_text(SETTINGS + methods)
    assert not sweep("plan.toml", "tries", jobs=0).failed
    folders = ["rloo/seed-7", "twice/seed-7/stages/warm", "twice/seed-7/stages/main"]
    runs = [started(tmp_path / "tries" / folder) for folder in folders]
    assert [(run.project, run.display_name, run.run_group, run.job_type) for run in runs] == [
        ("coins", "tries/rloo/seed-7", "tries/rloo", "train"),
        ("coins", "tries/twice/seed-7/warm", "tries/twice", "warm"),
        ("coins", "tries/twice/seed-7/main", "tries/twice", "main"),
    ]
    assert len({run.run_id for run in runs}) == 3
    assert_whole(tmp_path / "tries" / folders[2], 1)


def test_a_missing_package_is_named_before_any_stage_or_run_is_trained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    stages = '[[stages]]\nname = "a"\nsave.wandb = false\n[[stages]]\nname = "b"\n'
    (tmp_path / "staged.toml").write_text(SETTINGS + stages)
    (tmp_path / "plan.toml").write_text(SETTINGS + "methods.rloo = {}")
    for start in (
        lambda: train(tracked(), tmp_path / "out", quiet=True),
        lambda: train(resolve("grpo", tmp_path / "staged.toml"), tmp_path / "out", quiet=True),
        lambda: sweep(tmp_path / "plan.toml", tmp_path / "out", jobs=0),
    ):
        with pytest.raises(MissingExtra, match=r"pip install '\.\[wandb\]'"):
            start()
        assert not list(tmp_path.rglob("metrics.jsonl"))
        shutil.rmtree(tmp_path / "out", ignore_errors=True)


def test_no_secret_is_in_any_file_of_the_client_s(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["agentgym", "--env-arg", "api_key=plum-pudding"])
    monkeypatch.setenv("SHOP_TOKEN", "quince-jelly")
    folder = RunFolder(tmp_path)
    folder.write_config(
        'rewards.judge_extra = \'{"user": "damson-jam"}\'\n[env_args]\napi_key = "plum-pudding"\n'
        'retriever = "http://me:fig-roll@127.0.0.1:9/retrieve?code=pear-tart"\n'
        'login = "quince-jelly"\nlevel = "hard"'
    )
    folder.log(1, {"loss": 0.5})
    with wandb_copy(SaveSettings(wandb=True), folder, print) as send:
        print("plum-pudding")
        send()
    written = b"".join(path.read_bytes() for path in (tmp_path / "wandb").rglob("*") if path.is_file())
    for secret in (b"plum-pudding", b"quince-jelly", b"damson-jam", b"fig-roll", b"pear-tart"):
        assert secret not in written
    arguments = values(started(tmp_path).config.update)["env_args"]
    assert (arguments["level"], "127.0.0.1:9/retrieve" in arguments["retriever"]) == ("hard", True)


@pytest.mark.parametrize(
    "settings",
    [
        {"accessToken": "s3cret"},
        {"db": {"PASSWORD": "s3cret"}},
        {"apikey": "s3cret"},
        {"headers": {"X-Team": "s3cret"}},
        {"servers": [{"url": "postgres://me:s3c@ret/s3cret@db/x"}]},
        {"connection": "host=db password=s3cret"},
        {"command": ["serve", "--api-key", "s3cret"]},
        {"command": "serve --auth-token s3cret"},
        {"options": '{"Authorization": "Basic s3cret"}'},
        {"licence": "sk-proj-s3cret_abcdefgh"},
        {"licence": "s3cret0123456789abcdef0123456789"},
    ],
)
def test_secrets_are_found_by_name_and_by_look(settings):
    cleaned = json.dumps(without_secrets(settings))
    assert "s3cret" not in cleaned and HIDDEN in cleaned


def test_ordinary_settings_are_kept():
    settings = {
        "model": "Qwen/Qwen2.5-1.5B-Instruct",
        "sampling": {"max_new_tokens": 9, "stop": ["</a>"]},
        "env_args": {"data": "sets/nq/test.jsonl", "passages": 3, "author": "me", "use_auth": True},
    }
    assert without_secrets(settings) == settings
