"""The expert's wins on every BabyAI level: from the start, and taking over after random commands."""

import random
import re

import gymnasium as gym
import tyro

from agentgym.babyai.game import LEVELS


def wins(env: gym.Env, task_id: str, random_steps: int) -> bool | None:
    """Whether the expert wins after `random_steps` admissible commands. None if those end the episode."""
    rng = random.Random(task_id)
    seen, info = env.reset(options={"task_id": task_id})
    while True:
        straying = info["step"] < random_steps
        # Opening a box destroys it, which can leave a mission that nobody could win.
        faces_box = re.search(r"box 1 ahead[,.]", seen["text"])
        harmless = [command for command in seen["admissible"] if not (faces_box and command == "toggle")]
        command = rng.choice(harmless) if straying else env.unwrapped.expert_action()
        seen, _, terminated, truncated, info = env.step(command)
        if terminated or truncated:
            return None if straying else info["success"]


def main(episodes: int = 20, random_steps: int = 10, levels: tuple[str, ...] = tuple(LEVELS)) -> None:
    for level in levels:
        env = gym.make("agentgym/BabyAI-v0", data=level, split="valid")
        cells = []
        for steps in (0, random_steps):
            results = [wins(env, task_id, steps) for task_id in env.unwrapped.task_ids[:episodes]]
            cells.append(f"{results.count(True)} of {len(results) - results.count(None)}")
        print(level, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
