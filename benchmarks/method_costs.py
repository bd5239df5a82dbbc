"""Each method's time per update, beside GRPO's. Run it on an idle machine.

The learning rate is too small to change a weight, so that every method meets the same rollouts and
only its own work differs. Each run is whole: StepOPSD's teacher works for the first third of it.
"""

import json
import tempfile
from pathlib import Path
from statistics import fmean

import tyro

from trainers import resolve, train

METHODS = ("stepopsd", "oppo", "grow", "avatar", "drgrpo", "dapo", "rloo", "gigpo")


def seconds(method: str, env: str, model: str, updates: int, tasks: int) -> list[float]:
    settings = {"rollout": {"tasks": tasks}, "learner": {"lr": 1e-30}, "eval": {"episodes": 0}}
    with tempfile.TemporaryDirectory() as folder:
        train(resolve(method, env=env, model=model, updates=updates, **settings), folder, quiet=True)
        rows = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(row)["seconds"] for row in rows]


def main(
    env: str = "agentgym/Household-v0",
    model: str = "nano",
    updates: int = 6,
    tasks: int = 6,
    methods: tuple[str, ...] = METHODS,
) -> None:
    seconds("grpo", env, model, 1, 2)  # a process's first update pays for imports and first calls
    print("| method | seconds an update | against GRPO |\n|---|---|---|")
    baseline = 0.0
    for name in ("grpo", *methods, "grpo"):  # the second GRPO row shows how far the machine drifts
        each = fmean(seconds(name, env, model, updates, tasks))
        baseline = baseline or each
        print(f"| {name} | {each:.2f} | {each / baseline:.2f} |", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
