"""Endless solvable household games, each fixed by a split and a number.

Task ids keep their meaning across releases, so any change to the draws here or to the catalogue
needs a new environment version.
"""

import random
import zlib
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TypeVar

from agentgym.household.catalogue import (
    FIXTURES,
    FURNITURE,
    ROOMS,
    TASKS,
    TRAITS,
    TREATMENTS,
    Room,
    likely_in,
)
from agentgym.household.game import Category, Game, Goal, Item, Receptacle

SPLITS = ("train", "valid", "test")

_SPLIT_OF_BUCKET = ("train",) * 8 + ("valid", "test")
_CAN_CONTAIN = frozenset((kind, item) for kind, piece in FURNITURE.items() for item in piece.holds)
_SHARES_A_SPOT = {"stoveburner": 0.35, "cabinet": 0.08, "drawer": 0.08, "shelf": 0.06}
_START = -1  # a location with no furniture

T = TypeVar("T")


@lru_cache(maxsize=256)
def generate(split: str, number: int) -> Game:
    """The game with this number in this split."""
    rng = random.Random(f"household/{split}/{number}")
    category = _draw(rng, list(TASKS))
    rooms, sentences = TASKS[category]
    room = ROOMS[_draw(rng, rooms)]
    while True:
        receptacles = _furnish(rng, _floor_plan(rng, room, split))
        items = _scatter(rng, room, receptacles)
        if goal := _set_goal(rng, category, receptacles, items):
            task = _draw(rng, sentences).format(item=goal.item, target=goal.target)
            return Game(task, goal, receptacles, items, _CAN_CONTAIN, _START)


def _draw(rng: random.Random, options: Sequence[T]) -> T:
    # random() is the one method whose stream Python promises to keep.
    return options[int(rng.random() * len(options))]


def _floor_plan(rng: random.Random, room: Room, split: str) -> list[tuple[str, int]]:
    """Draw how many of each kind of furniture, until the plan's hash falls in `split`."""
    while True:
        plan = [
            (kind, _draw(rng, counts))
            for kind, (chance, counts) in sorted(room.furniture.items())
            if rng.random() < chance
        ]
        if _SPLIT_OF_BUCKET[zlib.crc32(repr(plan).encode()) % len(_SPLIT_OF_BUCKET)] == split:
            return plan


def _furnish(rng: random.Random, plan: list[tuple[str, int]]) -> tuple[Receptacle, ...]:
    receptacles: list[Receptacle] = []
    for kind, count in plan:
        siblings: list[int] = []
        for number in range(count, 0, -1):
            shares = siblings and rng.random() < _SHARES_A_SPOT.get(kind, 0.0)
            siblings.append(_draw(rng, siblings) if shares else len(receptacles))
            openable = rng.random() < FURNITURE[kind].doors
            receptacles.append(Receptacle(f"{kind} {number}", kind, siblings[-1], openable))
    return tuple(receptacles)


def _scatter(rng: random.Random, room: Room, receptacles: tuple[Receptacle, ...]) -> tuple[Item, ...]:
    present = [
        kind for chance, kinds in room.items.items() for kind in kinds.split() if rng.random() < chance
    ]
    items = []
    for kind in sorted(present):
        places = [index for index, piece in enumerate(receptacles) if likely_in(kind, piece.kind)]
        if not places:
            continue
        summed_pulls = list(accumulate(FURNITURE[receptacles[index].kind].pull for index in places))
        traits = frozenset(trait for trait, kinds in TRAITS.items() if kind in kinds)
        if kind not in FIXTURES:
            traits |= {"pickupable"}
        count = 1 if kind in FIXTURES else _draw(rng, (1, 1, 1, 2, 2, 3, 3))
        for number in range(count, 0, -1):
            place = places[bisect(summed_pulls, rng.random() * summed_pulls[-1])]
            piece = receptacles[place]
            chilled = {"cool"} if piece.kind == "fridge" else set()
            items.append(Item(f"{kind} {number}", kind, (place,), (piece.location,), traits | chilled))
    return tuple(items)


def _set_goal(
    rng: random.Random, category: Category, receptacles: tuple[Receptacle, ...], items: tuple[Item, ...]
) -> Goal | None:
    """A goal that can be reached and is not met yet, if this room has one."""
    counts = Counter(item.kind for item in items if "pickupable" in item.traits)
    kinds = [kind for kind, count in counts.items() if count >= (2 if category == "pick_two" else 1)]
    if category in TREATMENTS:
        kinds = [kind for kind in kinds if kind in TRAITS[TREATMENTS[category].needs]]
    if not kinds:
        return None
    kind = _draw(rng, kinds)
    if category == "look":
        return Goal(category, kind, "desklamp") if any(item.kind == "desklamp" for item in items) else None
    if category in TREATMENTS:
        ruled_out = set(TREATMENTS[category].stations)
    else:
        ruled_out = {receptacles[item.inside[0]].kind for item in items if item.kind == kind}
    targets = sorted({piece.kind for piece in receptacles if likely_in(kind, piece.kind)} - ruled_out)
    return Goal(category, kind, _draw(rng, targets)) if targets else None
