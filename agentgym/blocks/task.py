"""The task schema of both block worlds, and the start that a task and a seed fix."""

import random
from dataclasses import dataclass
from typing import Literal

from agentgym.blocks import facts

Category = Literal["embodied", "gui", "combat"]
Screen = Literal["inventory", "crafting_table", "furnace"]
Between = tuple[int, int]  # both ends included
Offset = tuple[int, int, int]  # blocks to the player's right, above its feet, and ahead of it

CATEGORIES: dict[str, Category] = {
    "mine_block": "embodied",
    "custom": "embodied",
    "craft_item": "gui",
    "kill_entity": "combat",
}
SLOTS = 36  # 0 to 8 are the hotbar, and 9 is the top left of the inventory
BODY = ((0, 0, 0), (0, 1, 0))  # the offsets that the player fills
_TRIES = 50


@dataclass(frozen=True)
class Goal:
    """Success is a rise of `count` in the sum of these entries of one of the game's counters."""

    counter: str  # mine_block, craft_item (which counts smelting too), kill_entity or custom
    names: tuple[str, ...]
    count: int = 1


@dataclass(frozen=True)
class Supply:
    """Something in the inventory: one of `items`, where "air" is nothing."""

    items: tuple[str, ...]
    count: Between = (1, 1)
    slot: int | None = None  # None for any free one


@dataclass(frozen=True)
class Placement:
    """Blocks or mobs near the player, each one of `names`."""

    names: tuple[str, ...]
    right: Between = (0, 0)
    up: Between = (0, 0)
    ahead: Between = (5, 5)
    count: int = 1


@dataclass(frozen=True)
class BlockTask:
    task_id: str
    instruction: str
    category: Category
    goal: Goal
    seed: int | None = None  # of the world; None leaves it to the episode's seed
    position: tuple[int, int, int] | None = None  # in the real game's world of that seed
    inventory: tuple[Supply, ...] = ()
    blocks: tuple[Placement, ...] = ()
    mobs: tuple[Placement, ...] = ()
    screen: Screen | None = None  # open at the start
    commands: tuple[str, ...] = ()
    max_ticks: int = 600


@dataclass(frozen=True)
class Start:
    """The start of one episode: a task with all its random choices drawn."""

    task: BlockTask
    seed: int  # for what the game draws during the episode
    world_seed: int
    inventory: dict[int, tuple[str, int]]  # slot: item and count
    blocks: dict[Offset, str]
    mobs: dict[Offset, str]


def draw_start(task: BlockTask, seed: int) -> Start:
    rng = random.Random(f"{task.task_id}/{seed}")
    own_seed, world_seed = rng.getrandbits(62), rng.getrandbits(62)
    taken: set[Offset] = set(BODY)
    return Start(
        task,
        own_seed,
        world_seed if task.seed is None else task.seed,
        _fill_inventory(task.inventory, rng),
        _place(task.blocks, taken, rng),
        _place(task.mobs, taken, rng),
    )


def _fill_inventory(supplies: tuple[Supply, ...], rng: random.Random) -> dict[int, tuple[str, int]]:
    filled: dict[int, tuple[str, int]] = {}
    reserved = {supply.slot for supply in supplies}
    free = [slot for slot in rng.sample(range(SLOTS), SLOTS) if slot not in reserved]
    for supply in supplies:
        item, left, slot = rng.choice(supply.items), rng.randint(*supply.count), supply.slot
        while item != "air" and left and (free or slot is not None):
            count = min(left, facts.items()[item].stack_size)
            filled[free.pop() if slot is None else slot] = (item, count)
            left, slot = left - count, None
    return filled


def _place(placements: tuple[Placement, ...], taken: set[Offset], rng: random.Random) -> dict[Offset, str]:
    placed: dict[Offset, str] = {}
    for placement in placements:
        right, up, ahead = placement.right, placement.up, placement.ahead
        for _ in range(placement.count):
            for _ in range(_TRIES):
                offset = (rng.randint(*right), rng.randint(*up), rng.randint(*ahead))
                if offset not in taken:
                    taken.add(offset)
                    placed[offset] = rng.choice(placement.names)
                    break
    return placed
