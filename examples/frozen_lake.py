"""FrozenLake in words, with a random map for each task. Use it as `--env examples.frozen_lake:make`."""

import random
import zlib

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map

from wrappers import TextAdapter

TILES = {b"S": "ice", b"F": "ice", b"H": "hole", b"G": "goal"}


def describe(lake: FrozenLakeEnv, position: int) -> str:
    tiles = [TILES[tile] for tile in np.asarray(lake.desc, "S1").flat]
    tiles[position] = "you"
    return "\n".join(" ".join(tiles[start : start + lake.ncol]) for start in range(0, len(tiles), lake.ncol))


def make(split: str = "train", size: int = 4, slippery: bool = False, max_steps: int = 20) -> TextAdapter:
    def build(task_seed: int) -> FrozenLakeEnv:
        seeds = random.Random(task_seed)
        # Small maps recur, so each belongs to one split. A task seed's remainder by 3 is its split.
        for _ in range(1000):
            rows = generate_random_map(size, seed=seeds.getrandbits(32))
            if zlib.crc32("".join(rows).encode()) % 3 == task_seed % 3:
                return FrozenLakeEnv(desc=rows, is_slippery=slippery)
        raise ValueError(f"There are too few maps of size {size} for three splits.")

    return TextAdapter(
        build,
        task="Walk over the ice to the goal, and keep out of the holes.",
        describe=describe,
        actions=["left", "down", "right", "up"],
        split=split,
        max_steps=max_steps,
        instant=True,
    )
