import json
import os
import signal
import threading

import pytest
from cluster_kit import children_where, wait_until
from trainer_kit import metrics_of

from agentgym.errors import InputError
from trainers import Interrupted, compare, sweep
from trainers.cli.main import main
from trainers.storage.sweep_folder import SweepFolder
from trainers.sweeps.launchers import local_share
from trainers.sweeps.plan import read_plan

SHARED = """
env = "coin_envs:Coin"
model = "nano"
updates = 1
seeds = [0, 1]
rollout = { tasks = 2, group_size = 2 }
sampling = { constrained = true, temperature = 3 }
eval.episodes = 0
save.tensorboard = false
hardware.device = "cpu"
"""
METHODS = """
[methods.start]
train = false

[methods.broken]
algorithm = "grpo"
seeds = [0]
env_args.broken = ["0", "1", "2", "3", "4"]

[methods."grow-0.5"]
algorithm = { name = "grow", gamma = 0.5 }

[evaluations.held_out]
repeats = 2
"""


def written(folder, text):
    (folder / "sweep.toml").write_text(text)
    return folder / "sweep.toml"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("*/*/**/*") if path.is_file()}


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    return folder / "out", sweep(written(folder, SHARED + METHODS), folder / "out", jobs=0, quiet=True)


def test_a_failed_run_stops_no_other_and_the_folder_gives_the_table(swept):
    out, result = swept
    assert result.due == ["start", "broken, seed 0", "grow-0.5, seed 0", "grow-0.5, seed 1"]
    assert list(result.failed) == ["broken, seed 0"] and "answered 500" in result.failed["broken, seed 0"]
    runs = [out / "grow-0.5" / f"seed-{seed}" for seed in (0, 1)]
    finals = [json.loads((run / "final/held_out.json").read_text()) for run in runs]
    assert [final["model"] for final in finals] == [str(run / "model") for run in runs]
    assert (
        finals[0]["env_args"] == {"split": "test"} and "gamma = 0.5" in (runs[1] / "config.toml").read_text()
    )

    table = compare(out)
    start, grow = table.rows
    assert (start.name, start.evaluation, start.seconds, grow.replies) == ("start", "held_out", None, 4)
    assert grow.by_run == pytest.approx([final["success_rate"] for final in finals])
    assert grow.seconds == pytest.approx(sum(metrics_of(run)[0]["seconds"] for run in runs) / 2)
    assert compare(*runs).rows[0].success == grow.success
    unfinished, repeats = table.warnings
    assert unfinished == f"{out / 'broken/seed-0'} has not finished, so its row lacks it."
    assert repeats.startswith("With repeats in start, grow-0.5,")


def test_resuming_does_only_what_is_missing(swept, tmp_path, capsys):
    out, _ = swept
    before = {path: stamp for path, stamp in stamps(out).items() if "broken" not in path.parts}
    file = written(tmp_path, SHARED + METHODS + "[evaluations.few]\nlimit = 2\nenv_args.split = 'valid'")
    command = ["sweep", str(file), "--out", str(out), "--jobs", "0"]
    assert main(command) == 2 and "already holds a sweep" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 1
    printed, errors = capsys.readouterr()
    assert "1 of 4 runs failed" in errors and "within noise" in printed
    assert before.items() <= stamps(out).items()
    assert [(row.evaluation, row.tasks) for row in compare(out).rows] == [("held_out", 5)] * 2 + [
        ("few", 2)
    ] * 2
    assert sweep(file, out, resume=True, dry_run=True).due == ["broken, seed 0"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("gamma = 0.5", "gamma = 0.6", "other settings: algorithm.gamma"),
        ("updates = 1", "updates = 2", "other settings: updates"),
        ("repeats = 2", "repeats = 3", "held_out.json was made with other settings"),
    ],
)
def test_finished_work_is_not_passed_off_under_new_settings(swept, tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        sweep(written(tmp_path, (SHARED + METHODS).replace(old, new)), swept[0], resume=True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (METHODS, "", "lists no methods"),
        ("gamma", "gama", "Method grow-0.5: Unknown setting 'algorithm.gama'"),
        ('algorithm = "grpo"', "", "Method broken: Unknown algorithm"),
        ("methods.broken", 'methods."../up"', "A name in methods"),
        ("methods.broken", "methods.Start", "only in case"),
        ("[0, 1]", "[1, 1]", "one twice"),
        ("[0, 1]", "3", "a list of whole numbers"),
        ("seeds = [0]", "seed = 0", "in place of seed"),
        ("env_args.broken", "env_args.brokn", "Method broken: Unknown argument"),
        (
            "repeats = 2",
            "env = 'agentgym/Household-v0'\nenv_args.split = 'x'",
            "Evaluation held_out: .*split",
        ),
        ("repeats = 2", "repeat = 2", "Evaluation held_out: Unknown setting"),
        ("repeats = 2", "model = 'nano'", "takes no model"),
        ('"nano"', '"/no/such/model"', "no model folder"),
        ("[evaluations.held_out]\nrepeats = 2", "", "no score"),
    ],
)
def test_a_mistake_is_found_before_anything_is_written(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        sweep(written(tmp_path, (SHARED + METHODS).replace(old, new)), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_things_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no sweep"):
        sweep(written(tmp_path, SHARED + METHODS), tmp_path, resume=True)


def test_cards_are_dealt_to_jobs_in_turn(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    assert [local_share(slot, 3)["CUDA_VISIBLE_DEVICES"] for slot in range(3)] == ["4", "7", "4"]
    assert local_share(0, 1) == {}


@pytest.mark.cluster
def test_a_killed_job_harms_no_other_and_a_signal_leaves_a_checkpoint(tmp_path, capsys):
    methods = "".join(
        f"[methods.{name}]\nseeds = [0]\nupdates = 99999\nsave.checkpoint_every = 99999\n"
        for name in ("grpo", "rloo")
    )
    file, out = written(tmp_path, f"{SHARED}{methods}[evaluations.test]"), tmp_path / "out"

    def disturb():
        try:
            wait_until(lambda: len(list(out.glob("*/*/metrics.jsonl"))) == 2, 400, "both runs")
            (victim,) = children_where(
                lambda child: any(opened.path.endswith("grpo/seed-0.log") for opened in child.open_files())
            )
            victim.kill()
            later = out / f"rloo/seed-0/trajectories/{len(metrics_of(out / 'rloo/seed-0')) + 20:06d}.jsonl.gz"
            wait_until(later.exists, 400, "more updates")
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=disturb, daemon=True).start()
    with pytest.raises(Interrupted):
        sweep(file, out, jobs=2)
    assert "Failed: grpo, seed 0 (1 of 2). Its process was ended by SIGKILL." in capsys.readouterr().out
    (checkpoint,) = (out / "rloo/seed-0/checkpoints").iterdir()
    assert json.loads((checkpoint / "state.json").read_text())["update"] == len(
        metrics_of(out / "rloo/seed-0")
    )


def test_the_baselines_have_one_budget_and_three_seeds(alfworld_data, monkeypatch, tmp_path):
    monkeypatch.setenv("ALFWORLD_DATA", str(alfworld_data))
    trained = [job for job in read_plan("baselines", SweepFolder(tmp_path)).jobs if job.seed is not None]
    methods = ("grpo", "gigpo", "hgpo", "g2po", "ppo", "grow", "stepopsd", "oppo", "avatar")
    runs = {(job.config.algorithm.name, job.seed) for job in trained}
    assert runs == {(method, seed) for method in methods for seed in (0, 1, 2)}
    first = trained[0].config
    for job in trained:
        assert (job.config.updates, job.config.rollout) == (first.updates, first.rollout)
        assert (job.config.learner, job.config.algorithm.min_std) == (first.learner, first.algorithm.min_std)
