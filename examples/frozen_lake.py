"""FrozenLake in words, with a random map for each task. Use it as `--env examples.frozen_lake:make`."""

import itertools
import zlib

from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map

from agentgym import InputError
from wrappers import TextAdapter

TILES: dict[object, str] = {b"S": "ice", b"F": "ice", b"H": "hole", b"G": "goal"}


def describe(lake: FrozenLakeEnv, position: int) -> str:
    tiles = [TILES[tile] for row in lake.desc for tile in row]
    tiles[position] = "you"
    return "\n".join(" ".join(tiles[start : start + lake.ncol]) for start in range(0, len(tiles), lake.ncol))


def make(split: str = "train", size: int = 4, slippery: bool = False, max_steps: int = 20) -> TextAdapter:
    if size < 3:
        raise InputError(f"size must be 3 or more, not {size}.")

    def build(task_seed: int) -> FrozenLakeEnv:
        # Small maps recur, so each belongs to one split. A task seed's remainder by 3 is its split.
        maps = (generate_random_map(size, seed=seed) for seed in itertools.count(task_seed * 1000))
        rows = next(rows for rows in maps if zlib.crc32("".join(rows).encode()) % 3 == task_seed % 3)
        return FrozenLakeEnv(desc=rows, is_slippery=slippery)

    return TextAdapter(
        build,
        task="Walk over the ice to the goal, and keep out of the holes.",
        describe=describe,
        actions=["left", "down", "right", "up"],
        split=split,
        max_steps=max_steps,
        instant=True,
    )
