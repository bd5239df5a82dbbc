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
    updates: int = 3,
    tasks: int = 4,
    methods: tuple[str, ...] = METHODS,
) -> None:
    seconds("grpo", env, model, 1, 2)  # a process's first update pays for imports and first calls
    print(
        "| method | seconds an update | GRPO just before and after | against their mean |\n|---|---|---|---|"
    )
    after = fmean(seconds("grpo", env, model, updates, tasks))
    for name in methods:  # a machine's speed drifts, so each method stands between two runs of GRPO
        before, own = after, fmean(seconds(name, env, model, updates, tasks))
        after = fmean(seconds("grpo", env, model, updates, tasks))
        print(
            f"| {name} | {own:.2f} | {before:.2f}, {after:.2f} | {2 * own / (before + after):.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    tyro.cli(main)
