"""Trained models read these pixels, so no change may move one. The hashes were recorded with the release."""

import hashlib
import random

import numpy as np
import pytest

pytest.importorskip("numba")
pytest.importorskip("minecraft_data")

from agentgym.blocks import facts
from agentgym.voxelcraft.env import VoxelCraftEnv
from agentgym.voxelcraft.scene import Figure, HudView, WorldView
from agentgym.voxelcraft.view.renderer import Renderer

TASKS = ("kill/zombie", "mine/stone", "mine/oak_leaves", "craft/torch", "smelt/glass")
BLOCKS = ("stone", "glass", "oak_leaves", "poppy", "oak_stairs", "oak_fence", "torch", "furnace")

# Widths that are and are not whole numbers of lanes.
EPISODES = {(640, 360): "8742b444350b9af9", (67, 41): "f166a2ca513bc9b1"}
SCENES = {(640, 360): "c34103ed837aa539", (101, 57): "c77f9d10873ccbe7", (5, 9): "1f82effd154e9297"}


def episodes_hash(size):
    """The expert plays, with one action in five at random."""
    digest, chance = hashlib.sha256(), random.Random(0)
    env = VoxelCraftEnv(split="all", frame_size=size, action_repeat=2, max_steps=40)
    for seed, task_id in enumerate(TASKS):
        digest.update(env.reset(seed=seed, options={"task_id": task_id})[0]["images"][0])
        done = False
        while not done:
            action = env.random_action(chance) if chance.random() < 0.2 else env.expert_action()
            observation, reward, terminated, truncated, _ = env.step(action)
            digest.update(observation["images"][0].tobytes() + f"{action}{reward}{terminated}".encode())
            done = terminated or truncated
    return digest.hexdigest()[:16]


def scenes_hash(size, count=40):
    """Holes, cracks, fog, night and hurt mobs. Every other eye is on the grid, and sees faces edge on."""
    digest, chance, renderer = hashlib.sha256(), random.Random(0), Renderer(size)
    numbers = [list(facts.blocks()).index(name) for name in BLOCKS]
    cells = np.zeros((48, 32, 48), np.uint16)
    cells[:, :8] = numbers[0]
    for _ in range(900):
        cells[chance.randrange(48), chance.randrange(8, 12), chance.randrange(48)] = chance.choice(numbers)
    for index in range(count):
        x, y, z, yaw, pitch = (
            chance.randrange(low, high, step) + index % 2 * chance.random()
            for low, high, step in ((4, 44, 1), (9, 13, 1), (4, 44, 1), (-180, 180, 45), (-45, 91, 45))
        )
        figures = tuple(
            Figure(name, (x + chance.uniform(-4, 4), 8, z + chance.uniform(-4, 4)), 30, name == "apple", hurt)
            for name, hurt in (("cow", True), ("zombie", False), ("apple", False))
        )
        aimed = int(x) + chance.randint(-1, 1), 7, int(z) + chance.randint(-1, 1)
        view = WorldView(cells, 0, (x, y, z), yaw, pitch, figures, aimed, chance.random(), index % 3 == 0)
        held = chance.choice([None, ("glass", 3), ("iron_sword", 1)])
        digest.update(renderer.frame(view, HudView((held,) * 9, 0, 20, chance.random())))
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("size", EPISODES)
def test_episodes_are_as_recorded(size):
    assert episodes_hash(size) == EPISODES[size]


@pytest.mark.parametrize("size", SCENES)
def test_scenes_are_as_recorded(size):
    assert scenes_hash(size) == SCENES[size]
