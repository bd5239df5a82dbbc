import os
import subprocess
import sys

import pytest

pytest.importorskip("numba")

PROGRAM = """
import numba
from agentgym.voxelcraft.view.jit import compiled

@compiled
def double(number):
    return 2 * number

@compiled
def negate(number):
    return -number

print(numba.njit(lambda: 1)(), double(2), negate(3))  # the first is not ours, and compiles in every run
"""


def complaints(folder):
    """The lines on stderr from a program in `folder`, which is also its home."""
    (folder / "program.py").write_text(PROGRAM)
    variables = os.environ | {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / ".cache")}
    variables.pop("NUMBA_CACHE_DIR", None)
    run = subprocess.run(
        [sys.executable, folder / "program.py"], env=variables, capture_output=True, text=True
    )
    assert run.stdout == "1 4 -3\n", run.stderr
    return run.stderr.splitlines()


def test_compiling_is_announced_once_and_loading_is_not(tmp_path):
    (tmp_path / "__pycache__").touch()  # as in a read-only install, even for root
    [line] = complaints(tmp_path)
    assert line.startswith("VoxelCraft is compiling") and "Later runs will load" in line
    assert complaints(tmp_path) == []


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is elsewhere")
def test_with_nowhere_to_cache_it_runs_and_names_the_remedy(tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / ".cache").touch()
    [line] = complaints(tmp_path)
    assert line.startswith("VoxelCraft is compiling") and "NUMBA_CACHE_DIR" in line
