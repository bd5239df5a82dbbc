"""Builds the world that an episode starts in: a seeded landscape, with the task's blocks and mobs."""

import random
from functools import cache
from itertools import islice

import numpy as np

from agentgym.blocks import facts
from agentgym.blocks.task import Goal, Offset, Start
from agentgym.voxelcraft.geometry import block_numbers
from agentgym.voxelcraft.hands import INTERACTIONS
from agentgym.voxelcraft.mobs import Mob
from agentgym.voxelcraft.pack import Pack
from agentgym.voxelcraft.player import Player
from agentgym.voxelcraft.scene import Cell
from agentgym.voxelcraft.view.jit import compiled
from agentgym.voxelcraft.world import World

_IN_SIGHT = [(right, 0, ahead) for right in range(-2, 3) for ahead in range(3, 8)]
_STRAIGHT_AHEAD = [(0, up, ahead) for ahead in range(2, 20) for up in range(2)]
_NIGHT_TICKS = range(13_000, 23_000)

WIDTH, HEIGHT = 48, 32
GROUND = 10  # where feet stand in the clearing
SPAWN = (24, GROUND, 22)
CLEARING = 12  # its radius

_TALLEST_HILL = 8
_SLOPE_LENGTH = 11
_HILL_SPACING = 8
_TREES, _PLANTS, _ORES = 16, 70, 240
_LAYERS = ("grass_block", "dirt", "dirt", "stone", "bedrock")  # the stone reaches down to the floor
_LOGS = ("oak_log", "oak_log", "birch_log", "spruce_log")
_LEAVES = tuple(log.replace("log", "leaves") for log in _LOGS)
_UNDERGROWTH = ("grass", "grass", "grass", "fern", "dandelion", "poppy")
_MINERALS = ("coal_ore", "coal_ore", "iron_ore", "gravel", "granite", "andesite")


def goal_blocks(goal: Goal) -> tuple[str, ...]:
    """The blocks that are to be mined or used."""
    if goal.counter == "custom":
        return tuple(block for block, entry in INTERACTIONS.items() if entry in goal.names)
    return tuple(name for name in goal.names if goal.counter == "mine_block" and name in facts.blocks())


def build(start: Start) -> World:
    """The episode's first world. It adds any block or mob that the goal needs and the task leaves out."""
    rng, goal, screen = random.Random(start.seed), start.task.goal, start.task.screen
    cells, ground = landscape(start.world_seed)
    world = World(cells, Player(_feet(SPAWN), Pack(start.inventory)), rng)
    blocks, mobs = dict(start.blocks), dict(start.mobs)

    def supply(placed: dict[Offset, str], names: tuple[str, ...], count: int, spots: list[Offset]) -> None:
        missing = count - sum(name in names for name in placed.values()) if names else 0
        free = (spot for spot in spots if spot not in blocks and spot not in mobs)
        for spot in islice(free, max(missing, 0)):
            placed[spot] = names[0]

    if screen and screen != "inventory":
        supply(blocks, (screen,), 1, _STRAIGHT_AHEAD)
    anywhere = rng.sample(_IN_SIGHT, len(_IN_SIGHT))
    if goal.counter == "kill_entity":
        supply(mobs, tuple(name for name in goal.names if name in facts.mobs()), goal.count, anywhere)
    else:
        supply(blocks, goal_blocks(goal), goal.count if goal.counter == "mine_block" else 1, anywhere)
    for offset, block in blocks.items():
        world.set_block(_cell(offset, ground), block)
    for offset, name in mobs.items():
        world.mobs.append(Mob(name, _feet(_cell(offset, ground)), rng.uniform(0, 360)))
    for command in start.task.commands:
        if command.lstrip("/").startswith("time set "):
            time = command.split()[-1]
            world.night = time.endswith("night") or (time.isdecimal() and int(time) % 24_000 in _NIGHT_TICKS)
    return world


def _cell(offset: Offset, ground: np.ndarray) -> Cell:
    """The player faces +z, so its right is -x. Heights count from the ground at that spot."""
    right, up, ahead = offset
    x, z = min(max(SPAWN[0] - right, 1), WIDTH - 2), min(max(SPAWN[2] + ahead, 1), WIDTH - 2)
    return x, min(max(int(ground[x, z]) + up, 1), HEIGHT - 1), z


def _feet(cell: Cell) -> tuple[float, float, float]:
    return cell[0] + 0.5, float(cell[1]), cell[2] + 0.5


def landscape(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A level clearing amid wooded hills: its cells, by x, y and z, and its ground's height, by x and z."""
    rng = np.random.default_rng(seed % 2**64)
    blend, rise, wild = _plan()
    # In whole numbers, so that every machine rounds alike.
    peaks = rng.integers(2, _TALLEST_HILL + 1, (blend.shape[1],) * 2)
    ground = GROUND + (blend @ peaks @ blend.T) * rise // (_HILL_SPACING**2 * _SLOPE_LENGTH)
    cells = np.zeros((WIDTH, HEIGHT, WIDTH), np.uint16)
    _fill(cells, ground, _cycled(_LAYERS, len(_LAYERS)))
    x, y, z = rng.integers((0, 1, 0), (WIDTH, GROUND - 4, WIDTH), (_ORES, 3)).T
    cells[x, y, z] = _cycled(_MINERALS, _ORES)
    x, z = wild[rng.integers(len(wild), size=_PLANTS + _TREES)].T
    y = ground[x, z]
    cells[x[_TREES:], y[_TREES:], z[_TREES:]] = _cycled(_UNDERGROWTH, _PLANTS)
    _grow(cells, x, y, z, _cycled(_LOGS, _TREES), _cycled(_LEAVES, _TREES))
    return cells, ground


@compiled
def _fill(cells: np.ndarray, ground: np.ndarray, layers: np.ndarray) -> None:
    for x in range(WIDTH):
        for y in range(GROUND + _TALLEST_HILL):
            for z in range(WIDTH):
                depth = ground[x, z] - 1 - y
                if depth >= 0:
                    cells[x, y, z] = layers[min(depth, len(layers) - 2) if y else -1]


@compiled
def _grow(
    cells: np.ndarray, xs: np.ndarray, ys: np.ndarray, zs: np.ndarray, logs: np.ndarray, leaves: np.ndarray
) -> None:
    for tree in range(len(logs)):
        top = ys[tree] + 4 + tree % 3
        for y in range(top - 2, top + 2):
            spread = 2 if y < top else 1
            for x in range(xs[tree] - spread, xs[tree] + spread + 1):
                for z in range(zs[tree] - spread, zs[tree] + spread + 1):
                    if not cells[x, y, z]:
                        cells[x, y, z] = leaves[tree]
        for y in range(ys[tree], top):
            cells[xs[tree], y, zs[tree]] = logs[tree]


@cache
def _cycled(names: tuple[str, ...], count: int) -> np.ndarray:
    return np.resize([block_numbers()[name] for name in names], count)


@cache
def _plan() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights that blend neighbouring peaks, how far up the slope each column is, and where plants grow."""
    along = np.arange(WIDTH)
    peaks = np.arange(0, WIDTH + 1, _HILL_SPACING)
    blend = (_HILL_SPACING - abs(along[:, None] - peaks)).clip(0)
    beyond = np.hypot(along[:, None] - SPAWN[0], along - SPAWN[2]).astype(int) - CLEARING
    wild = np.argwhere(beyond[2:-2, 2:-2] >= 2) + 2
    return blend, beyond.clip(0, _SLOPE_LENGTH), wild
