"""What RL gains on an example of examples/, beside its controls, and how long the run takes.

Choices are made with `--split valid`. What is already in `out` is not done again.
"""

import json
import time
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Literal

import tyro

from benchmarks.quickstart import scored
from trainers import compare, resolve, train
from trainers.config.train_config import TrainConfig

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
EPISODES = 500
MORE_IMITATION = {"sql": 1600, "tool_use": 700}  # updates, which take at least the CPU time of the RL stage


def timed(record: Path, config: TrainConfig, out: Path, until_stage: str | None = None) -> None:
    """Train, and keep the seconds that it took in `record`. Of a resumed run, that is only the last part."""
    if record.exists():
        return
    wall, cpu = time.perf_counter(), time.process_time()
    train(config, out, resume=True, until_stage=until_stage)
    record.write_text(json.dumps({"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}))


def run_example(example: str, seed: int, out: Path) -> dict[str, Path]:
    """The command at the top of the example's settings, a stage at a time. Returns each stage's model."""
    config = resolve("grpo", f"{example}.toml", seed=seed)
    timed(out / "cold-start.time", config, out / "run", until_stage="cold-start")
    timed(out / "rl.time", config, out / "run")
    return {"start": out / "run/stages/cold-start/model", "rl": out / "run/model"}


def run_controls(start: Path, updates: int, out: Path) -> dict[str, Path]:
    # The stage's stored seed picks the same demonstrations again.
    cold_start = resolve("sft", start.with_name("config.toml"))
    cold_start = replace(cold_start, eval=replace(cold_start.eval, episodes=0))
    half_rate = replace(cold_start.learner, lr=cold_start.learner.lr / 2)
    controls = {
        "imitation": replace(cold_start, model=str(start), updates=updates, learner=half_rate),
        "shown-synonyms": replace(cold_start, env_args={**cold_start.env_args, "synonyms": True}),
    }
    for name, control in controls.items():
        timed(out / f"{name}.time", control, out / name)
    return {name: out / name / "model" for name in controls}


def show(*sources: str) -> None:
    for row in compare(*sources).rows:
        cells = [row.success, *(paired.estimate for paired in row.differences)]
        texts = ("{:.1f} ({:.1f} to {:.1f})".format(*(100 * value for value in cell)) for cell in cells)
        print(row.name, *texts, ", ".join(f"{100 * rate:.1f}" for rate in row.by_run), sep=" | ")
    print()


def main(
    example: Literal["sql", "tool_use"], /, out: Path, seeds: tuple[int, ...] = (0,), split: str = "test"
) -> None:
    out = out.resolve()
    files: dict[str, list[str]] = {}
    with chdir(EXAMPLES):
        env = resolve("grpo", f"{example}.toml").stages["rl"].env
        for seed in seeds:
            folder = out / f"seed-{seed}"
            models = run_example(example, seed, folder)
            models |= run_controls(models["start"], MORE_IMITATION[example], folder)
            players = [(name, model, True) for name, model in models.items()]
            for name, model, synonyms in [*players, ("start-without-synonyms", models["start"], False)]:
                file, env_args = folder / split / f"{name}.json", {"split": split, "synonyms": synonyms}
                scored(file, env=env, env_args=env_args, model=str(model), limit=EPISODES)
                files.setdefault(name, []).append(f"{name}={file}")
    print("model | success | less the first row | by seed")
    for names in (models, ("imitation", "rl"), ("start-without-synonyms",)):
        show(*(file for name in names for file in files[name]))
    for record in (record for seed in seeds for record in sorted(out.glob(f"seed-{seed}/*.time"))):
        took = json.loads(record.read_text())
        print(f"{record.parent.name} {record.stem}: {took['wall']:.0f} s, {took['cpu']:.0f} s of CPU")


if __name__ == "__main__":
    tyro.cli(main)
