import sys

import pytest
from minecraft_kit import JAR, write, write_java, write_program, write_python

from agentgym.minecraft.installation import CLIENT_VARIABLE, PYTHON_VARIABLE
from trainers.cli import doctor
from trainers.cli.main import main


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    for name in (PYTHON_VARIABLE, CLIENT_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("MINESTUDIO_DIR", str(tmp_path))


def test_a_game_that_nobody_asked_for_is_no_failure(capsys):
    assert main(["doctor"]) == 0
    assert {"Python", "torch", "sandbox", "Landlock", "interpreter", "Java", "display"} <= set(
        capsys.readouterr().out.split()
    )


def test_a_named_client_fails_until_it_is_complete(tmp_path, capsys):
    command = ["doctor", "--python", str(write_python(tmp_path, {"minestudio": "1.1.6", "numpy": "1.26.4"}))]
    write_program(tmp_path / "bin" / "xvfb-run", "")
    assert main(command) == 1
    assert "Missing: engine, Java." in capsys.readouterr().err
    write(tmp_path / "engine" / JAR)
    write_java(tmp_path)
    assert main(command) == 0


def test_without_torch_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    checks = {check.name: check for section in doctor.diagnose().values() for check in section}
    assert "pip install '.[train]'" in checks["torch"].advice
    assert checks["extra train"].status == "ok"
