import json
from contextlib import ExitStack
from dataclasses import asdict

import pytest
import tomli_w

from agentgym.questions import hub
from trainers import compare, resolve, sweep
from trainers.cli.main import main
from trainers.config.presets import load_settings
from trainers.config.settings import dotted, merge
from trainers.rollout.environments import make_env, with_split
from trainers.storage.sweep_folder import SweepFolder
from trainers.sweeps.plan import read_plan
from trainers.training.rollout_worker import Collectors

METHODS = ["start", "grpo", "drgrpo", "dapo", "sdpo", "oppo-self", "oppo-teacher"]
SUBJECTS = {"math": "oppo-published", "science": "oppo-science", "code": "oppo-code"}


def differences(first, second):
    ours, theirs = (dict(dotted(asdict(config))) for config in (first, second))
    return {key: theirs.get(key) for key in ours.keys() | theirs.keys() if ours.get(key) != theirs.get(key)}


@pytest.fixture
def datasets(shared_data, tmp_path, monkeypatch):
    """The files that the docs say to fetch. MATH-500 stands in for each set on the hub."""
    (tmp_path / "datasets").mkdir()
    for name in ("science/sciknoweval", "code/humaneval/HumanEval.jsonl.gz", "code/mbpp/sanitized-mbpp.json"):
        (tmp_path / "datasets" / (shared_data / name).name).symlink_to(shared_data / name)
    monkeypatch.setattr(hub, "download", lambda *_: shared_data / "math/math500/test.jsonl")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_presets_differ_only_in_their_tasks_and_their_oracle(subject):
    own, taught = resolve("oppo", SUBJECTS[subject]), resolve("oppo", f"oppo-{subject}-teacher")
    assert differences(own, taught) == {"algorithm.teacher": "Qwen/Qwen3-32B"}
    of_tasks = {
        "env",
        "env_args.data",
        "env_args.split",
        "chat.template",
        "eval.data",
        "eval.split",
        "eval.episodes",
    }
    assert differences(resolve("oppo", "oppo-published"), own).keys() <= of_tasks


def test_the_methods_share_every_setting_but_their_own(tmp_path):
    jobs = {job.method: job for job in read_plan("oppo-table", SweepFolder(tmp_path)).jobs if job.seed == 0}
    assert [job.config.algorithm.name for job in jobs.values()] == [*METHODS[1:5], "oppo", "oppo"]
    assert not differences(jobs["oppo-self"].config, resolve("oppo", "oppo-published"))
    assert not differences(jobs["oppo-teacher"].config, resolve("oppo", "oppo-math-teacher"))
    for method, job in jobs.items():
        found = {key for key in differences(jobs["grpo"].config, job.config) if "algorithm." not in key}
        assert found == ({"learner.clip_high"} if method == "dapo" else set())
        assert job.evaluations == jobs["grpo"].evaluations


def test_the_local_sets_are_scored_on_all_their_published_test_tasks(datasets):
    sizes = {}
    for name, table in load_settings("oppo-table")["evaluations"].items():
        if "/" in table["env_args"]["data"]:
            env = make_env(table["env"], with_split(table["env"], table["env_args"], "test"))
            sizes[name] = len(env.unwrapped.task_ids)
            env.close()
    assert sizes == {"chemistry": 210, "physics": 80, "humaneval": 164, "mbpp": 257}


@pytest.mark.parametrize(("subject", "sizes"), [("science", (1890, 210)), ("code", (120, 43))])
def test_a_preset_trains_on_the_published_split_and_is_evaluated_on_another(datasets, subject, sizes):
    config = resolve("oppo", SUBJECTS[subject])
    with ExitStack() as stack:
        opened = Collectors.open(config, stack)
        trained, scored = (set(own.env.unwrapped.task_ids) for own in (opened.training, opened.evaluation))
    assert (len(trained), len(scored)) == sizes and not trained & scored
    assert config.eval.episodes == len(scored)


def test_a_dry_run_opens_every_set_and_lists_the_runs(datasets, tmp_path, capsys):
    assert main(["sweep", "oppo-table", "--out", "table", "--dry-run"]) == 0
    shown = capsys.readouterr().out
    assert "Runs to do: 19 of 19" in shown and "oppo-teacher, seed 2" in shown
    assert not (tmp_path / "table").exists()


def test_the_table_is_filled_at_a_tiny_size(datasets, tmp_path):
    table = load_settings("oppo-table")
    table["evaluations"] = {
        name: table["evaluations"][name] | {"limit": 2, "repeats": 1} for name in ("physics", "mbpp")
    }
    tiny = {
        "config": "oppo-code",
        "model": "nano",
        "updates": 1,
        "seeds": [0],
        "rollout": {"tasks": 1, "group_size": 2},
        "sampling": {"max_new_tokens": 3},
        "eval": {"episodes": 0},
        "save": {"tensorboard": False},
        "hardware": {"device": "cpu"},
        "methods": {"oppo-teacher": {"algorithm": {"teacher": "nano-200"}}},
    }
    (tmp_path / "tiny.toml").write_text(tomli_w.dumps(merge(table, tiny)))
    assert sweep("tiny.toml", "table", jobs=0, quiet=True).failed == {}
    rows = compare("table").rows
    assert [(row.evaluation, row.name, row.tasks, bool(row.commonest_letter)) for row in rows] == [
        (name, method, 2, name == "physics") for name in ("physics", "mbpp") for method in METHODS
    ]
    update = json.loads((tmp_path / "table/sdpo/seed-0/metrics.jsonl").read_text())
    assert update["teacher_steps"] == 2  # each failed program has the tests' feedback
