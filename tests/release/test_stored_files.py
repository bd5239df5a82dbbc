"""What users stored with the release opens whole, and goes on as it would have with the release."""

import json
import shutil
import tomllib
from functools import cache
from pathlib import Path

import probes
import pytest
import torch
from probes import command

from trainers import open_image, read_groups, resolve, write_report
from trainers.config import to_toml
from trainers.run_folder import RunFolder
from wrappers import read_episodes

FILES = Path(__file__).parent / "files"
EXPECTED = json.loads(FILES.with_name("expected.json").read_text(encoding="utf-8"))
MODEL = "training/avatar/model"
# Another CPU rounds differently, and AdamW magnifies that where a gradient is nearly 0.
TRAINING = {"rel": 2e-3, "abs": 2e-5}
WEIGHTS = {"rel": 2e-2, "abs": 1e-3}


@pytest.fixture(autouse=True)
def in_a_copy_of_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))
    threads = torch.get_num_threads()  # a run sets it for the whole process
    yield
    torch.set_num_threads(threads)


def stored(pattern):
    return sorted(path.relative_to(FILES).as_posix() for path in FILES.glob(pattern))


def differences(released, current, place="", **tolerance):
    """Where `current` lacks or changes a value of `released`. It may have more keys."""
    if isinstance(released, dict) and isinstance(current, dict):
        pairs = [(key, value, current.get(key, "<missing>")) for key, value in released.items()]
    elif isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        pairs = list(zip(range(len(released)), released, current, strict=True))
    else:
        wanted = pytest.approx(released, **tolerance) if tolerance and type(released) is float else released
        return [] if current == wanted else [f"{place}: {released!r} became {current!r}"]
    return [
        fault for key, old, new in pairs for fault in differences(old, new, f"{place}/{key}", **tolerance)
    ]


def test_differences_are_found_at_any_depth_and_additions_are_not():
    released = {"rows": [{"loss": 1.0, "n": 2}], "name": "a", "ids": [1]}
    assert differences(released, {**released, "rows": [{"loss": 1.001, "n": 2, "new": 0}]}, rel=0.01) == []
    assert differences(released, {"rows": [{"loss": -1.0, "n": 2}], "ids": []}, rel=0.01) == [
        "/rows/0/loss: 1.0 became -1.0",
        "/name: 'a' became '<missing>'",
        "/ids: [1] became []",
    ]


@pytest.mark.parametrize("path", stored("settings/*/*.toml") + stored("training/**/config.toml"))
def test_stored_settings_resolve_to_the_same_values(path):
    released = tomllib.loads(Path(path).read_text(encoding="utf-8"))
    del released["format"]
    algorithm = released.get("stages", [released])[-1]["algorithm"]["name"]
    assert differences(released, tomllib.loads(to_toml(resolve(algorithm, path)))) == []


@cache
def trained(name):
    """What the release and this tree make of a method's stored settings, or of a run's checkpoint."""
    if name in EXPECTED["reruns"]:
        released, run, before = EXPECTED["reruns"][name], "again", MODEL
        command(f"train {name} --config settings/methods/{name}.toml --out {run}")
    else:
        released, run, before = EXPECTED["resumes"][name], name, FILES / name / "model"
        assert "Resuming after update" in command(released["command"])
    return released, {"metrics": probes.metrics(run), "moved": probes.weight_changes(before, f"{run}/model")}


@pytest.mark.parametrize("name", [*EXPECTED["reruns"], *EXPECTED["resumes"]])
def test_stored_settings_and_checkpoints_train_as_they_did(name):
    released, current = trained(name)
    learnt = [{key: row[key] for key in row if key != "trained_tokens"} for row in released["metrics"]]
    assert differences(learnt, current["metrics"], **TRAINING) == []
    assert differences(released["moved"], current["moved"], **WEIGHTS) == []


@pytest.mark.parametrize("name", [*EXPECTED["reruns"], *EXPECTED["resumes"]])
def test_they_run_about_as_many_tokens(name):
    """`grad_agreement` runs the first minibatch in two halves, and each runs the prefix that both share.

    A prompt that fills several micro-batches is now run only once.
    """
    released, current = ([row.get("trained_tokens") for row in side["metrics"]] for side in trained(name))
    for before, now in zip(released, current, strict=True):
        assert now == before or 0.8 * before < now < 1.2 * before


@pytest.mark.parametrize("env", EXPECTED["data_hashes"])
def test_generated_tasks_keep_the_hash_that_a_resumed_run_checks(env):
    assert probes.instance(env).data_hash() == EXPECTED["data_hashes"][env]


def test_a_run_that_was_killed_before_its_model_was_written_gets_the_same_model():
    shutil.rmtree(MODEL)
    command("train avatar --out training/avatar --resume")
    assert set(probes.weight_changes(FILES / MODEL, MODEL).values()) == {0}


@pytest.mark.parametrize("path", stored("training/**/metrics.jsonl"))
def test_metrics_are_read_whole(path):
    rows = [{name: row[name] for name in row.keys() - {"format"}} for row in probes.json_lines(path)]
    assert rows and differences(rows, RunFolder(Path(path).parent).read_metrics()) == []


@pytest.mark.parametrize("path", EXPECTED["groups"])
def test_trajectories_are_read_whole(path):
    assert differences(EXPECTED["groups"][path], probes.groups(path)) == []


def test_a_stored_image_opens():
    [group] = read_groups("media/images.jsonl.gz")
    [media] = group.trajectories[0].steps[0].media
    image = open_image(media)
    assert image.size == media.size == (64, 64)
    assert len(image.getcolors(64 * 64)) > 10


@pytest.mark.parametrize("source", EXPECTED["scores"])
def test_evaluations_and_runs_compare_with_the_same_scores(source):
    assert probes.scores(source) == EXPECTED["scores"][source]


@pytest.mark.parametrize("name", EXPECTED["evaluations"])
def test_an_unfinished_evaluation_resumes_to_the_same_episodes(name):
    command(f"eval {EXPECTED['evaluations'][name]} --out unfinished/{name}.json --resume")
    released = probes.episodes(f"evaluations/{name}.json")
    assert differences(released, probes.episodes(f"unfinished/{name}.json")) == []


@pytest.mark.parametrize("name", EXPECTED["evaluations"])
def test_resuming_a_finished_evaluation_keeps_its_episodes(name):
    path = f"evaluations/{name}.json"
    command(f"eval {EXPECTED['evaluations'][name]} --out {path} --resume")
    assert differences(probes.episodes(FILES / path), probes.episodes(path)) == []


def test_an_evaluation_exports_the_same_chats():
    command("export evaluations/household.json --out chats.jsonl")
    assert differences(EXPECTED["chats"], probes.json_lines("chats.jsonl")) == []


def test_a_report_holds_every_stored_group():
    notes = write_report("training", out="report.html", title="Stored runs", model="none")
    assert "all 10 stored groups (32 episodes)" in " ".join(notes)
    assert "Stored runs" in Path("report.html").read_text(encoding="utf-8")


def test_recorded_episodes_are_read_whole_and_can_be_learnt_from():
    assert differences(EXPECTED["recorded"], probes.plain(read_episodes("episodes.jsonl"))) == []
    brief = "--updates 1 --rollout.tasks 1 --eval.episodes 0 --save.no-tensorboard"
    source = f"--env {probes.HOUSEHOLD} --model {MODEL} --algorithm.episodes episodes.jsonl"
    command(f"train sft {source} {brief} --out imitation")
    [row] = probes.metrics("imitation")
    assert (row["success_rate"], row["episode_steps"]) == (1, len(EXPECTED["recorded"][0]["steps"]))


@pytest.mark.parametrize("template", EXPECTED["prompts"])
def test_a_template_gives_the_same_prompts(template):
    assert differences(EXPECTED["prompts"][template], probes.prompts(template)) == []


@pytest.mark.parametrize("index", EXPECTED["hits"])
def test_an_index_gives_the_same_hits(index):
    assert differences(EXPECTED["hits"][index], probes.hits(index), rel=1e-4) == []
