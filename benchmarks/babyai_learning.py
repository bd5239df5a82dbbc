"""What RL gains in the babyai preset, beside its controls, and how many held-out layouts it trained on.

Choices are made on the `valid` split. What is already in `out` is not done again.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import tyro

from benchmarks.quickstart import scored
from trainers import compare, resolve, train
from trainers.rollout.tasks import training_tasks

PRESET = resolve("grow", "babyai")
ENV, ENV_ARGS = PRESET.first.env, PRESET.first.env_args
TEMPERATURES = (0.4, 1.0, 1.5, 2.0, 3.0)
MORE_IMITATION = 750  # updates, which take about the CPU time of the RL stage


@contextmanager
def timed(name: str) -> Iterator[None]:
    began = time.process_time()
    yield
    print(f"{name}: {time.process_time() - began:.0f} s of CPU time", flush=True)


def score(out: Path, name: str, split: str, limit: int, **player: Any) -> Path:
    file = out / f"{split}-{limit}" / f"{name}.json"
    scored(file, env=ENV, env_args={**ENV_ARGS, "split": split}, limit=limit, **player)
    return file


def on_valid(out: Path, name: str, model: str, temperature: float) -> float:
    file = score(
        out, f"{name}-at-{temperature}", "valid", 200, model=model, sampling={"temperature": temperature}
    )
    return json.loads(file.read_text())["success_rate"]


def at_its_best(out: Path, name: str, model: str) -> dict[str, Any]:
    """The model at its best temperature on `valid`. With no history, only chance gets it out of a loop."""
    rates = {temperature: on_valid(out, name, model, temperature) for temperature in TEMPERATURES}
    print(f"{name} on valid, by temperature: {rates}", flush=True)
    return {"model": model, "sampling": {"temperature": max(rates, key=rates.get)}}


def imitation(cold_start: Path, out: Path) -> str:
    """The cold start goes on with the same demonstrations, at half its learning rate."""
    stored = cold_start / "config.toml"  # its seed fixes the demonstrations, and is not the preset's own
    settings = {"learner": {"lr": resolve("sft", stored).learner.lr / 2}, "eval": {"episodes": 0}}
    config = resolve("sft", stored, model=str(cold_start / "model"), updates=MORE_IMITATION, **settings)
    return str(train(config, out, resume=True).model)


def layouts(env: gym.Env, task_ids: list[str]) -> list[tuple[str, str]]:
    """Each task's mission, and its grid with the agent and every colour."""
    worlds = (env.unwrapped._start(task_id).world for task_id in task_ids)
    return [(world.mission, world.pprint_grid()) for world in worlds]


def show_overlap(stages: Path, split: str, episodes: int) -> None:
    cold_start = resolve("sft", stages / "cold-start" / "config.toml")
    rl = resolve("grow", stages / "rl" / "config.toml")
    training, held_out = gym.make(ENV, **ENV_ARGS), gym.make(ENV, **ENV_ARGS, split=split)
    tasks = training_tasks(training, cold_start.seed, 0, cold_start.algorithm.demonstrations)
    tasks += training_tasks(training, rl.seed, 0, rl.updates * rl.rollout.tasks)
    known = set(layouts(training, [task.task_id for task in tasks]))
    shared = sum(layout in known for layout in layouts(held_out, held_out.unwrapped.task_ids[:episodes]))
    print(f"{shared} of {episodes} {split} tasks have the layout of one of the {len(tasks)} training tasks.")


def show_comparison(*sources: str) -> None:
    comparison = compare(*sources)
    for row in comparison.rows:
        cells = [row.success, *(paired.estimate for paired in row.differences)]
        texts = ("{:.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in cell)) for cell in cells)
        print(row.name, *texts, sep=" | ")
    print(*comparison.warnings, "", sep="\n")


def main(out: Path, split: str = "test", episodes: int = 500) -> None:
    stages = out / "preset" / "stages"
    for name in PRESET.stages:
        if not (stages / name / "model").exists():
            with timed(name):
                train(PRESET, stages.parent, resume=True, until_stage=name)
    with timed("imitation"):
        imitator = imitation(stages / "cold-start", out / "imitation")
    players = {
        "start": at_its_best(out, "start", str(stages / "cold-start" / "model")),
        "rl": at_its_best(out, "rl", str(stages / "rl" / "model")),
        "imitation": at_its_best(out, "imitation", imitator),
        "expert": {"agent": "expert"},
        "random": {"agent": "random"},
    }
    files = {
        name: f"{name}={score(out, name, split, episodes, **player)}" for name, player in players.items()
    }
    show_comparison(*files.values())
    show_comparison(files["imitation"], files["rl"])
    show_overlap(stages, split, episodes)


if __name__ == "__main__":
    tyro.cli(main)
