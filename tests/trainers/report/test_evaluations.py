"""What a report takes from evaluation files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from evaluation_kit import scored, suite
from report_kit import report_on, small_run
from trainer_kit import COIN

from agentgym.errors import InputError
from trainers import compare, evaluate, resolve_eval
from trainers.data.records import Step, Task, Trajectory
from trainers.evaluation.scores import episode_row

RELEASED = Path(__file__).parents[2] / "release/files/evaluations"


def test_only_a_failure_s_row_has_what_the_agent_saw():
    steps = [Step("a", observation="first"), Step("b", observation="<" + "x" * 9998 + ">", valid=False)]
    played = Trajectory(Task("t", 0), steps=steps, instruction="Win.", last_observation="last")
    row = episode_row(played)
    first, long, last = row["observations"]
    assert (row["task"], first, last, row["invalid"]) == ("Win.", "first", "last", [1])
    assert len(long) < 2100 and long[0] + long[-1] == "<>" and "8,000 characters are left out" in long
    played.success = True
    assert not episode_row(played).keys() & {"task", "observations", "invalid"}


def test_released_files_open_without_torch_and_no_named_code_is_imported(tmp_path):
    (tmp_path / "named.py").write_text("raise SystemExit('imported')")
    named = scored(tmp_path / "named.json", {"": (1, 3)}, env="named:make", agent="named:act", model="named")
    command = ["report", str(RELEASED), str(named), "--out", "page.html"]
    code = "import sys; sys.modules['torch'] = None; from trainers.cli.main import main; "
    code += f"sys.exit(main({command}))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert 'href="#failures"' in (tmp_path / "page.html").read_text("utf-8")

    shown = report_on(RELEASED, out=tmp_path / "page.html")[0]["evaluations"]
    assert len(shown["files"]) == len(list(RELEASED.glob("*.json")))
    for file in shown["files"]:
        stored = json.loads(Path(file["path"]).read_text())
        assert (file["won"], file["won"] + file["lost"]) == (stored["successes"], stored["n"])
    assert len(shown["failures"]) == 5
    assert all(failure["replies"] and failure["observations"] is None for failure in shown["failures"])


def test_a_sample_of_the_failures_is_spread_and_counted(tmp_path):
    folder = suite(tmp_path / "m", {"nq": {"common": (0, 90), "rare": (0, 1)}, "popqa": {"rare": (8, 10)}})
    (folder / "notes.json").write_text("[1]")
    (folder / "torn.json").write_text('{"episodes": [')
    overview, _ = report_on(folder, folder / "nq.json", out=tmp_path / "page.html", failures=4)
    shown = overview["evaluations"]
    assert [(failure["file"], failure["task_id"]) for failure in shown["failures"]] == [
        *((0, "common-0"), (0, "rare-0"), (1, "rare-8"), (1, "rare-9"))
    ]
    assert [(file["name"], file["lost"]) for file in shown["files"]] == [("m on nq", 91), ("m on popqa", 2)]
    assert "torn.json is left out" in overview["notes"][0] and "4 of 93 failed" in overview["notes"][1]
    chosen = report_on(folder, out=tmp_path / "page.html", task="common-8")[0]["evaluations"]["failures"]
    assert len(chosen) == 11
    assert (
        len(report_on(folder, out=tmp_path / "page.html", megabytes=0.001)[0]["evaluations"]["failures"]) < 5
    )


def test_files_are_compared_with_runs_and_are_not_taken_for_their_seeds(tmp_path):
    run = small_run("grpo", tmp_path / "all/run", env=COIN, eval={"episodes": 5})
    evaluate(resolve_eval(env=COIN, agent="random"), out=tmp_path / "all/chance.json")
    own = run / "evals/000000.json", run / "evals/000001.json"
    overview, _ = report_on(tmp_path / "all", *own, out=tmp_path / "page.html", groups=0)
    rows = overview["comparison"]["baselines"][0]["rows"]
    assert [(row["evaluation"], row["name"], len(row["success"]["seeds"])) for row in rows] == [
        ("valid", "grpo", 1),
        ("valid", "000000", 1),
        ("test", "chance", 1),
    ]
    assert len(overview["methods"]) == 1 and len(overview["evaluations"]["files"]) == 3


def test_a_file_that_is_named_after_a_run_is_not_its_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = small_run("grpo", tmp_path / "grpo", env=COIN, eval={"episodes": 5})
    shutil.copy(run / "evals/000000.json", "grpo.json")
    assert [(row.name, len(row.by_run)) for row in compare("grpo", "grpo.json").rows] == [
        *(("grpo", 1), ("grpo.json", 1))
    ]
    overview, _ = report_on("grpo", "grpo.json", out=tmp_path / "page.html", groups=0)
    rows = overview["comparison"]["baselines"][0]["rows"]
    assert [(row["name"], len(row["success"]["seeds"])) for row in rows] == [("grpo", 1), ("grpo.json", 1)]


@pytest.mark.parametrize(
    "row", [{"replies": "text"}, {"observations": [1]}, {"invalid": ["0"]}, {"error": {}}, {"return": "1"}]
)
def test_a_damaged_episode_is_named(tmp_path, row):
    with pytest.raises(InputError, match=rf"a\.json is damaged: episode 2: {min(row)}"):
        report_on(scored(tmp_path / "a.json", {"": (1, 2)}, row=row), out=tmp_path / "page.html")
