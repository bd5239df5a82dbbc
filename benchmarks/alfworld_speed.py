"""Steps a second through `gym.make` on both ALFWorld engines, and the expert's win rate.

    python benchmarks/alfworld_speed.py [--data FOLDER]

Both engines play the same seeded random episodes, and must return the same results. The fast engine
repeats them, because one pass is too short to time. Without the alfworld package it is timed alone.
"""

import argparse
import random
import sys
import time
from typing import Any, NamedTuple

import gymnasium as gym

from agentgym import InputError
from agentgym.errors import MissingExtra

TARGET_STEPS_PER_SECOND = 10_000
TARGET_RATIO = 500
FAST_SECONDS = 3.0

Script = tuple[str, list[str]]  # a task id and its commands


class Timing(NamedTuple):
    steps: int
    step_seconds: float
    reset_seconds: float
    results: list[Any]

    @property
    def rate(self) -> float:
        return self.steps / self.step_seconds


def random_scripts(env: gym.Env, games: int, seed: int) -> list[Script]:
    """Admissible commands only: a refused one costs the fast engine almost nothing."""
    rng, scripts = random.Random(seed), []
    for task_id in rng.sample(env.get_wrapper_attr("task_ids"), games):
        observation, _ = env.reset(options={"task_id": task_id})
        commands, over = [], False
        while not over:
            commands.append(rng.choice(observation["admissible"]))
            observation, _, terminated, truncated, _ = env.step(commands[-1])
            over = terminated or truncated
        scripts.append((task_id, commands))
    return scripts


def time_scripts(env: gym.Env, scripts: list[Script], least_seconds: float) -> Timing:
    steps, step_seconds, reset_seconds = 0, 0.0, 0.0
    while True:
        results = []
        for task_id, commands in scripts:
            start = time.perf_counter()
            env.reset(options={"task_id": task_id})
            ready = time.perf_counter()
            results += [env.step(command) for command in commands]
            step_seconds += time.perf_counter() - ready
            reset_seconds += ready - start
            steps += len(commands)
        if step_seconds >= least_seconds:
            return Timing(steps, step_seconds, reset_seconds, results)


def report(engine: str, timing: Timing) -> None:
    with_resets = timing.steps / (timing.step_seconds + timing.reset_seconds)
    print(f"{engine:>8}: {timing.rate:,.1f} steps/s without resets, {with_resets:,.1f} with them")


def report_loading(env: gym.Env) -> None:
    task_ids = env.get_wrapper_attr("task_ids")
    start = time.perf_counter()
    for task_id in task_ids:
        env.reset(options={"task_id": task_id})
    milliseconds = 1000 * (time.perf_counter() - start) / len(task_ids)
    print(
        f"    load: {milliseconds:.1f} ms for a game's first reset on the fast engine; later ones are cached"
    )


def report_expert(env: gym.Env) -> None:
    task_ids, expert_action = env.get_wrapper_attr("task_ids"), env.get_wrapper_attr("expert_action")
    wins = 0
    for task_id in task_ids:
        env.reset(options={"task_id": task_id})
        terminated = truncated = False
        while not (terminated or truncated):
            _, _, terminated, truncated, _ = env.step(expert_action())
        wins += terminated
    print(f"  expert: wins {wins} of {len(task_ids)} ({wins / len(task_ids):.1%}) within 50 steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", help="json_2.1.1 or the folder that holds it")
    parser.add_argument("--split", default="valid_unseen")
    parser.add_argument("--games", type=int, default=6, help="episodes to time, of up to 50 steps")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    def make(engine: str) -> gym.Env:
        return gym.make("agentgym/ALFWorld-v0", data=options.data, split=options.split, engine=engine)

    with make("fast") as env:
        if not 1 <= options.games <= len(env.get_wrapper_attr("task_ids")):
            parser.error("--games must be between 1 and the size of the split")
        report_loading(env)
        report_expert(env)
        scripts = random_scripts(env, options.games, options.seed)
        fast = time_scripts(env, scripts, FAST_SECONDS)
    report("fast", fast)
    with make("alfworld") as env:
        reference = time_scripts(env, scripts, 0.0)
    report("alfworld", reference)
    if fast.results != reference.results:
        sys.exit("The engines disagree.")
    print(f"   ratio: {fast.rate / reference.rate:,.0f} without resets, on {reference.steps} equal steps")
    print(f" targets: {TARGET_STEPS_PER_SECOND:,} steps/s and a ratio of {TARGET_RATIO}")


if __name__ == "__main__":
    try:
        main()
    except (InputError, MissingExtra) as error:
        sys.exit(str(error))
