"""A whole update's time and peak memory, against TRL's GRPOTrainer. Run it on an idle machine.

Each TRL release gets a venv of its own that sees this one's torch and transformers. Each measurement is
a process of its own. The comparison is with the fastest release, and with the leanest.
"""

import json
import os
import platform
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

import tyro

from agentgym.common.files import cache_root, write_atomic

SIDES = Path(__file__).resolve().parent / "sides"
TEST_DATA = Path(os.environ.get("AGENTGYM_TEST_DATA") or SIDES.parents[2] / "shared" / "data")
WORKLOADS = ("single_turn", "multi_turn")
GRADIENT_TOLERANCE = 1e-3


def install(release: str) -> Path:
    folder = cache_root() / "benchmarks" / f"trl-{release}-python-{platform.python_version()}"
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    (packages / "ours.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    python = folder / "bin" / "python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", f"trl=={release}"], check=True)
    return python


def measure(python: Path | str, side: str, workload: str, folder: Path) -> dict[str, Any]:
    quiet = {"TRL_EXPERIMENTAL_SILENCE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [python, SIDES / f"{side}_side.py", workload, folder]
    subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, **quiet})
    figures = json.loads((folder / "report.json").read_text())
    timed = figures["seconds"][1:] or figures["seconds"] or [0]  # the first update pays for first calls
    return {**figures, "seconds_an_update": round(fmean(timed), 2)}


def check_gradients(pythons: dict[str, Path], folder: Path) -> dict[str, float]:
    measure(sys.executable, "agentgym", "gradient", folder)
    errors = {}
    for name, python in pythons.items():
        measure(python, "trl", "gradient", folder)
        errors[name] = json.loads((folder / "error.json").read_text())
        if not errors[name] < GRADIENT_TOLERANCE:
            sys.exit(f"The gradients of agentgym and {name} differ by {errors[name]:.2g}, so timing is moot.")
    return errors


def games(alfworld: Path, folder: Path) -> Path:
    if not (alfworld / "train.tar.xz").is_file():
        return alfworld
    with tarfile.open(alfworld / "train.tar.xz") as archive:
        archive.extractall(folder / "games", filter="data")
    return folder / "games"


def main(
    out: Path,
    gsm8k: Path = TEST_DATA / "math" / "gsm8k",
    alfworld: Path = TEST_DATA / "alfworld",
    releases: tuple[str, ...] = ("1.20.0", "1.9.2"),
    updates: int = 3,
    multi_turn_updates: int = 1,
    micro_batch_tokens: tuple[int, int] = (256, 1536),
    trl_batch: int = 8,
    workloads: tuple[str, ...] = WORKLOADS,
) -> None:
    """
    Args:
        out: The JSON file to write.
        gsm8k: A folder with GSM8K's train.jsonl.
        alfworld: ALFWorld's games, or a folder with their train.tar.xz.
        releases: Of TRL.
        updates: Of the single-turn workload. The first is not timed.
        multi_turn_updates: The first is timed only if it is the only one.
        micro_batch_tokens: agentgym's tokens a pass, for one turn and for many.
        trl_batch: TRL's rollouts a pass. 8 is its default.
        workloads: Those to run.
    """
    for path in (gsm8k, alfworld):
        if not path.exists():
            sys.exit(f"There is nothing at {path}. Give --gsm8k and --alfworld.")
    pythons = {f"trl {release}": install(release) for release in releases}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = {
            "updates": updates,
            "multi_turn_updates": multi_turn_updates,
            "micro_batch_tokens": micro_batch_tokens,
            "trl_batch": trl_batch,
        }
        data = {"gsm8k": str(gsm8k.resolve()), "alfworld": str(games(alfworld, folder).resolve())}
        (folder / "job.json").write_text(json.dumps(settings | data))
        result: dict[str, Any] = {"format": 1, "gradient_error": check_gradients(pythons, folder)}
        ratios = []
        for workload in workloads:
            ours = measure(sys.executable, "agentgym", workload, folder)
            theirs = {name: measure(python, "trl", workload, folder) for name, python in pythons.items()}
            fastest = min(side["seconds_an_update"] for side in theirs.values())
            result[f"{workload}_speedup"] = round(fastest / ours["seconds_an_update"], 2)
            ratios.append(ours["peak_gb"] / min(side["peak_gb"] for side in theirs.values()))
            result[workload] = {"agentgym": ours, **theirs}
            print(workload, json.dumps(result[workload]), flush=True)
    result |= {
        "memory_ratio": round(max(ratios), 2),
        "trl_multi_turn_generation": "rollout_func, with generate on the whole history each turn",
        "settings": settings,
        "versions": {name: metadata.version(name) for name in ("torch", "transformers")},
        "cpus": os.cpu_count(),
    }
    write_atomic(out, json.dumps(result, indent=1) + "\n")
    print({key: value for key, value in result.items() if key.endswith(("speedup", "ratio", "error"))})


if __name__ == "__main__":
    tyro.cli(main)
