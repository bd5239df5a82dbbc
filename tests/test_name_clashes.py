"""A project with its own `wrappers` or `trainers`, from the command, from `python -m` and from a script."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
# Their Record has the name of one of ours, which they must not be given in its place.
THEIRS = "class Record:\n    reply = 'yes'\n\nclass Mine(Record):\n    pass\n"
ENV = """
import gymnasium as gym

class Yes(gym.Env):
    def reset(self, *, seed=None, options=None):
        return f"Say yes, {seed}.", {}

    def step(self, action):
        return "", float(action == "yes"), True, False, {"success": action == "yes"}

    def expert_action(self):
        return Record.reply
"""
EVALUATE = "eval --env task:Yes --agent expert --limit 2 --out out.json"
SCRIPT = """
from agentgym.trainers import evaluate
from task import Yes

evaluate(env=Yes, agent="expert", limit=2, out="out.json")
"""
# Their file, and the module that it is. The last has no __init__.py, so Python prefers any real package.
LAYOUTS = {
    "wrappers.py": "wrappers",
    "wrappers/__init__.py": "wrappers",
    "trainers/__init__.py": "trainers",
    "trainers/mine.py": "trainers.mine",
}


@pytest.fixture
def project(tmp_path):
    """Returns a function that writes the project, in which task.py may need the clashing module."""

    def write(file, needed):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(THEIRS)
        opening = f"from {LAYOUTS[file]} import Record\n" if needed else THEIRS
        (tmp_path / "task.py").write_text(opening + ENV)
        (tmp_path / "script.py").write_text(SCRIPT)
        scripts = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["scripts"]
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/command").write_text(
            "from {0} import {1}\nraise SystemExit({1}())".format(*scripts["agentgym"].split(":"))
        )

    return write


def python(folder, words, *more, first=()):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [*first, CHECKOUT]))}
    command = [sys.executable, *words.split(), *more]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


def assert_won(done, folder):
    assert done.returncode == 0, done.stderr
    result = json.loads((folder / "out.json").read_text())
    assert (result["n"], result["success_rate"]) == (2, 1)


def the_one_line(done):
    assert done.returncode
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: Name clash: ")
    return line


@pytest.mark.parametrize(
    ("file", "way"),
    [
        ("trainers/__init__.py", f"bin/command {EVALUATE}"),
        ("wrappers/__init__.py", f"-m agentgym {EVALUATE}"),
        ("wrappers.py", f"-m trainers {EVALUATE}"),
        ("trainers/mine.py", "script.py"),
    ],
)
def test_code_that_needs_the_projects_module_gets_a_line_and_the_advice_works(file, way, project, tmp_path):
    project(file, needed=True)
    line = the_one_line(python(tmp_path, way))
    theirs = tmp_path / Path(file).parts[0]
    assert str(theirs) in line and str(tmp_path / "task.py") in line
    new_file, new_name = re.search(r"Rename yours to (\S+), and refer to it as (\w+)", line).groups()
    theirs.rename(tmp_path / new_file)
    task = tmp_path / "task.py"
    task.write_text(task.read_text().replace(f"from {theirs.stem}", f"from {new_name}"))
    assert_won(python(tmp_path, way), tmp_path)


@pytest.mark.parametrize(
    ("file", "way"),
    [
        ("wrappers.py", f"-m trainers {EVALUATE}"),
        ("trainers/__init__.py", f"-m agentgym {EVALUATE} --hardware.env-processes"),
        ("trainers/__init__.py", "script.py"),
    ],
)
def test_a_module_that_the_run_does_not_need_is_no_obstacle(file, way, project, tmp_path):
    project(file, needed=False)
    assert_won(python(tmp_path, way, first=[tmp_path]), tmp_path)


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("wrappers.py", "from {}wrappers import Chat"),
        ("wrappers.py", "from {}wrappers.chat import Chat"),
        ("trainers/__init__.py", "import {}trainers as trainers; trainers.compare"),
    ],
)
def test_a_script_that_wants_ours_is_told_its_other_name(file, code, project, tmp_path):
    project(file, needed=False)
    (tmp_path / "script.py").write_text(f"import agentgym\n{code.format('')}")
    line = the_one_line(python(tmp_path, "script.py"))
    assert f"{tmp_path / Path(file).parts[0]} hides" in line and f"as agentgym.{LAYOUTS[file]}." in line
    (tmp_path / "script.py").write_text(code.format("agentgym."))
    assert python(tmp_path, "script.py").returncode == 0


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("wrappers.py", "import wrappers, trainers"),
        ("wrappers.py", "import trainers; from wrappers import Mine"),
        ("trainers/mine.py", "import trainers.mine"),
        ("trainers/__init__.py", "import trainers, agentgym.trainers"),
    ],
)
def test_a_session_with_no_file_gets_the_line_in_either_order(file, code, project, tmp_path):
    project(file, needed=False)
    assert str(tmp_path / Path(file).parts[0]) in the_one_line(python(tmp_path, "-c", code))


def test_the_environments_work_beside_the_projects_own_module(project, tmp_path):
    project("wrappers.py", needed=False)
    code = "import agentgym, gymnasium, wrappers; gymnasium.make('agentgym/Household-v0').reset(seed=0)"
    assert python(tmp_path, "-c", f"{code}; print(wrappers.Record.reply)").stdout == "yes\n"


def test_other_errors_keep_their_traceback_and_a_folder_of_data_is_no_clash(project, tmp_path):
    project("wrappers.py", needed=False)
    done = python(tmp_path, "-c", "import agentgym; from wrappers import Misspelt")
    assert "Traceback" in done.stderr and "clash" not in done.stderr
    (tmp_path / "trainers").mkdir()
    (tmp_path / "trainers/ppo.yaml").touch()
    (tmp_path / "script.py").write_text("import trainers\nprint(trainers.__file__)")
    assert python(tmp_path, "script.py").stdout.startswith(str(CHECKOUT))
