"""Steps a second of VoxelCraft on one core, through `gym.make`, with a new frame at each step.

    python benchmarks/voxelcraft_speed.py [--frame-size WIDTH HEIGHT]

In the world the player walks and turns among mobs, and in a screen the cursor moves, so that no frame
repeats the last. Times are CPU time. Resets and numba's compilation are outside the timed steps.
"""

import argparse
import itertools
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym

import agentgym  # noqa: F401
from agentgym.blocks.catalogue import catalogue
from agentgym.blocks.game import Controls
from agentgym.blocks.task import draw_start
from agentgym.voxelcraft.game import VoxelGame

SECONDS = 3.0
EPISODE_STEPS = 200


class Workload(NamedTuple):
    name: str
    task_id: str
    actions: tuple[str, ...]  # played in a loop
    target: int  # steps a second at 640x360


_SQUARE = [f"move({move})" for move in ("9, 0", "0, 9", "-9, 0", "0, -9") for _ in range(6)]
WORKLOADS = (
    Workload("world", "kill/sheep", ("move(25, 3) and press(w)", "move(25, -3) and press(w)"), 300),
    Workload("GUI", "craft/cake", tuple(_SQUARE), 1000),
)


def steps_per_second(env: gym.Env, workload: Workload) -> float:
    steps, seconds = 0, 0.0
    for seed in itertools.count():
        env.reset(seed=seed, options={"task_id": workload.task_id})
        start = time.process_time()
        for action in itertools.islice(itertools.cycle(workload.actions), EPISODE_STEPS):
            env.step(action)
        if seed:  # the first episode warms up
            steps, seconds = steps + EPISODE_STEPS, seconds + time.process_time() - start
        if seconds >= SECONDS:
            break
    return steps / seconds


def microseconds(call: Callable[[], object], times: int) -> float:
    call()
    start = time.process_time()
    for _ in range(times):
        call()
    return (time.process_time() - start) / times * 1e6


def report_undrawn(workload: Workload) -> None:
    game, start = VoxelGame(), draw_start(catalogue()[workload.task_id], 0)
    controls = Controls(frozenset({"forward"}), yaw=3.0)
    reset = microseconds(lambda: game.start(start), 1000)
    tick = microseconds(lambda: game.tick(controls), 20_000)
    print(f"{workload.name}, without drawing: {reset:.0f} us a reset, {tick:.1f} us a tick")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frame-size", type=int, nargs=2, default=(640, 360))
    env = gym.make("agentgym/VoxelCraft-v0", split="all", frame_size=parser.parse_args().frame_size)
    met = True
    for workload in WORKLOADS:
        rate = steps_per_second(env, workload)
        met &= rate >= workload.target
        print(f"{workload.name}: {rate:,.0f} steps/s (target {workload.target:,})")
        report_undrawn(workload)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
