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

METHODS = ("grow", "stepopsd", "oppo", "avatar", "drgrpo", "dapo", "rloo", "gigpo")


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
    tasks: int = 8,
    methods: tuple[str, ...] = METHODS,
) -> None:
    seconds("grpo", env, model, 1, 2)  # a process's first update pays for imports and first calls
    times = {name: fmean(seconds(name, env, model, updates, tasks)) for name in ("grpo", *methods)}
    again = fmean(seconds("grpo", env, model, updates, tasks))  # shows how far the machine drifts
    baseline = (times["grpo"] + again) / 2
    print("| method | seconds an update | against GRPO |\n|---|---|---|")
    for name, each in (*times.items(), ("grpo, again", again)):
        print(f"| {name} | {each:.2f} | {each / baseline:.2f} |")


if __name__ == "__main__":
    tyro.cli(main)
