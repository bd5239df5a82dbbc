"""The last commit, installed as a user would: by pip, in a clean venv, away from the checkout."""

import importlib.metadata
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import doc_kit
import pytest

pytestmark = pytest.mark.install

CHECKOUT = Path(__file__).resolve().parents[1]
GIT_URL = "git+" + CHECKOUT.as_uri().replace("://", "://localhost", 1)  # pip 23 wants a host after "name @"
# The expert wins in each environment that needs neither an extra nor a download.
PLAY = """
import importlib.util, sys
import gymnasium as gym
import agentgym, wrappers

assert agentgym.__file__.startswith(sys.prefix)
assert importlib.util.find_spec("torch") is None
for name in ("Household", "SearchQA", "Math", "VideoQA"):
    env = gym.make(f"agentgym/{name}-v0")
    env.reset(seed=0)
    over = False
    while not over:
        _, reward, terminated, truncated, _ = env.step(env.unwrapped.expert_action())
        over = terminated or truncated
    assert reward == 1, name
"""
LANES = """
from gymnasium.utils.env_checker import data_equivalence

played, tasks = [], ["train/8", "train/3"]
for mode in ("sync", "async"):
    envs = gym.make_vec("agentgym/VideoQA-v0", 2, mode)
    envs.reset(seed=0)
    assert envs.step(("A", "B"))[2].all()
    played.append([envs.reset(options={"task_id": tasks}), envs.step(("A", "B")), envs.step(("A", "B"))])
    envs.close()
    assert list(played[-1][1][4]["task_id"]) == tasks
assert data_equivalence(*played, exact=True)
"""
# Each question is the reply to give. In each file the last one is wrong.
WRITE_SETS = r"""
import pathlib, pyarrow, pyarrow.parquet
rows = ["5 kph,5 km/h", "3 May 2001,2001-05-03", "x + x,2x", "Ren\xe9e,ren\xe9e", "2^{-71},2^{-70}"]
pathlib.Path("kinds.csv").write_text("\n".join(["question,answer", *rows]), encoding="cp1252")
answers = pyarrow.array([0.1, 2.5], pyarrow.float32())
pyarrow.parquet.write_table(pyarrow.table({"question": ["1/10", "25"], "answer": answers}), "floats.parquet")
"""
PLAYER = "def reply(messages, observation, format_reply):\n    return format_reply(observation['task'])\n"
EVALUATE = "eval --env agentgym/Math-v0 --agent player:reply --limit 1 --out out.json --overwrite"
TRAIN = "train grow --env agentgym/Household-v0 --model nano --updates 1 --eval.episodes 8 --out run"


def run(folder, *command, status=0, **more_variables):
    # The install compiles nothing, so later commands gain from cached bytecode.
    variables = {**os.environ, "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", **more_variables}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module", params=["wheel", "git"])
def source(request, tmp_path_factory):
    if request.param == "git":
        return GIT_URL
    folder = tmp_path_factory.mktemp("dist")
    run(folder, sys.executable, "-m", "pip", "wheel", "--no-deps", GIT_URL)
    (wheel,) = folder.glob("*.whl")
    return wheel.as_uri()


def install(folder, *requirements):
    """Returns the new venv's folder of programs."""
    venv.create(folder / "venv", symlinks=True)
    programs = folder / "venv" / "bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    run(folder, *pip, "install", "--no-compile", *requirements)
    return programs


def test_bare_install_has_the_environments_and_no_torch(source, tmp_path):
    programs = install(tmp_path, f"agentgym-suite @ {source}")
    run(tmp_path, programs / "python", "-c", PLAY)
    assert "quickstart" in run(tmp_path, programs / "agentgym", "list")
    assert "pip install '.[train]'" in run(tmp_path, programs / "agentgym", *TRAIN.split(), status=2)

    # A project that has our packages' names, and is first on the path.
    (tmp_path / "trainers.py").write_text("")
    (tmp_path / "wrappers.py").write_text("class Record: pass")
    (tmp_path / "player.py").write_text(PLAYER)
    command = (programs / "agentgym", *EVALUATE.split())
    run(tmp_path, *command, PYTHONPATH=str(tmp_path))
    (tmp_path / "player.py").write_text(f"from wrappers import Record\n{PLAYER}")
    (line,) = run(tmp_path, *command, status=2).splitlines()
    assert line.startswith(f"Error: Name clash: {tmp_path / 'wrappers.py'}")


def test_lowest_stated_versions_evaluate_and_compare(source, tmp_path):
    stated = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert all(">=" in requirement for requirement in stated)
    lowest = [requirement.replace(">=", "==") for requirement in stated]
    programs = install(tmp_path, *lowest, f"agentgym-suite @ {source}")
    run(tmp_path, programs / "python", "-c", PLAY + LANES + WRITE_SETS)
    (tmp_path / "player.py").write_text(PLAYER)

    def evaluation(name, env, *more):
        run(tmp_path, programs / "agentgym", "eval", "--env", f"agentgym/{env}-v0", "--out", name, *more)
        stored = json.loads((tmp_path / name).read_text())
        return [episode["success"] for episode in stored["episodes"]]

    for data in ("kinds.csv", "floats.parquet"):
        scores = evaluation(f"{data}.json", "Math", "--agent", "player:reply", "--env-arg", f"data={data}")
        assert scores == [True] * (len(scores) - 1) + [False]
    assert evaluation("search.json", "SearchQA", "--agent", "expert", "--limit", "5") == [True] * 5
    for agent in ("expert", "random"):
        scores = evaluation(
            f"{agent}.json", "Household", "--agent", agent, "--limit", "12", "--hardware.env-processes"
        )
        assert all(scores) == (agent == "expert")
    assert "100.0" in run(tmp_path, programs / "agentgym", "compare", "random.json", "expert.json")


def test_tutorial_works_as_written(source, tmp_path):
    page = "docs/tutorial.md"
    for name, text in doc_kit.files(page).items():
        (tmp_path / name).write_text(text)
    script = "".join(doc_kit.blocks(page, "sh"))
    # The reader's one change: where the package is.
    placeholder = "'/path/to/agentgym[train]'"
    assert script.count(placeholder) == 1
    script = script.replace(placeholder, shlex.quote(f"agentgym-suite[train] @ {source}"))
    # The release of torch that is already here, as the newest may be a download of several gigabytes.
    torch = importlib.metadata.version("torch").partition("+")[0]
    (tmp_path / "constraints.txt").write_text(f"torch=={torch}")
    pip_settings = {"PIP_CONSTRAINT": str(tmp_path / "constraints.txt"), "PIP_COMPILE": "false"}
    output = run(tmp_path, "bash", "-euc", script, **pip_settings)

    game, *_ = doc_kit.blocks(page, "text")
    assert game in output
    folder = tmp_path / "runs/grow"
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert len(rows) == 10 and all(row["grad_norm"] > 0 for row in rows)
    assert (folder / "model/model.safetensors").is_file()
    scores = {path.stem: json.loads(path.read_text())["success_rate"] for path in tmp_path.glob("*.json")}
    assert 0.55 < scores["before"] < 0.85 and 0.55 < scores["after"] < 0.85
    assert re.search(r"after +before +200 +[+-]", output)
    assert re.search(r"^(won|lost) in \d+ steps, reward", output, re.MULTILINE)
    assert "<script" in (tmp_path / "report.html").read_text()
