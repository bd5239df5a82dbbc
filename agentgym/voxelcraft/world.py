"""The blocks, mobs, furnaces, dropped items and statistics of one episode."""

import math
import random
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from agentgym.voxelcraft.body import Body
from agentgym.voxelcraft.furnace import Furnace
from agentgym.voxelcraft.geometry import block_names, block_numbers, cast, enter, heading, hulls
from agentgym.voxelcraft.mobs import Mob
from agentgym.voxelcraft.player import Player
from agentgym.voxelcraft.scene import Cell, Figure, Point, Stack

BLOCK_REACH, MOB_REACH = 4.5, 3.0
PICK_UP_REACH = 1.4

_LOOT_TICKS, _THROWN_TICKS = 10, 40  # before it can be picked up
_THROW_SPEED = 0.22


@dataclass(slots=True)
class Litter:
    """A stack on the ground."""

    stack: Stack
    body: Body
    wait_ticks: int


class Aim(NamedTuple):
    """What is under the crosshair and within reach."""

    mob: Mob | None = None
    cell: Cell | None = None
    beside: Cell | None = None  # where a block would be placed


class World:
    def __init__(self, cells: np.ndarray, player: Player, rng: random.Random) -> None:
        self.cells, self.player, self.rng = cells, player, rng
        self.edits = 0
        self.counters: Counter[tuple[str, str]] = Counter()
        self.night = False
        self.mobs: list[Mob] = []
        self.litter: list[Litter] = []
        self.furnaces: dict[Cell, Furnace] = {}

    def block(self, cell: Cell) -> str:
        return block_names()[self.cells[cell]]

    def set_block(self, cell: Cell, block: str) -> None:
        if cell in self.furnaces:
            self.scatter(list(filter(None, self.furnaces.pop(cell).slots)), middle(cell))
        if block == "furnace":
            self.furnaces[cell] = Furnace()
        self.cells[cell] = block_numbers()[block]
        self.edits += 1

    def aim(self) -> Aim:
        eye, gaze = self.player.eye, heading(self.player.yaw, self.player.pitch)
        distance, cell, face = cast(self.cells, hulls(), eye, gaze, BLOCK_REACH)
        nearest, limit = None, min(distance, MOB_REACH)
        for mob in self.mobs:
            mob_distance = enter(eye, gaze, mob.bounds())[0]
            if mob_distance <= limit:
                nearest, limit = mob, mob_distance
        if nearest or distance == math.inf:
            return Aim(nearest)
        beside = list(cell)
        beside[face] += -1 if gaze[face] > 0 else 1
        return Aim(None, cell, (beside[0], beside[1], beside[2]))

    def scatter(self, stacks: list[Stack], point: Point) -> None:
        for stack in stacks:
            hop = (self.rng.uniform(-0.05, 0.05), 0.2, self.rng.uniform(-0.05, 0.05))
            self.litter.append(Litter(stack, Body(point, 0.125, 0.25, hop, grounded=False), _LOOT_TICKS))

    def throw(self, stack: Stack) -> None:
        """From the player's hand."""
        (x, y, z), (east, up, south) = self.player.eye, heading(self.player.yaw, self.player.pitch)
        flight = (east * _THROW_SPEED, up * _THROW_SPEED + 0.1, south * _THROW_SPEED)
        self.litter.append(Litter(stack, Body((x, y - 0.3, z), 0.125, 0.25, flight, False), _THROWN_TICKS))

    def tick(self) -> None:
        for furnace in self.furnaces.values():
            furnace.tick()
        self.mobs = [mob for mob in self.mobs if mob.health > 0]
        for mob in self.mobs:
            mob.tick(self.cells, self.player, self.rng)
        self.litter = [litter for litter in self.litter if self._stays(litter)]

    def figures(self) -> tuple[Figure, ...]:
        lying = [Figure(litter.stack[0], litter.body.feet, is_item=True) for litter in self.litter]
        return (*[mob.figure() for mob in self.mobs], *lying)

    def can_pick_up(self, litter: Litter) -> bool:
        """Whether the player is near enough."""
        (x, y, z), (player_x, player_y, player_z) = litter.body.feet, self.player.body.feet
        return max(abs(x - player_x), abs(z - player_z)) < PICK_UP_REACH and -1.1 < y - player_y < 2.3

    def _stays(self, litter: Litter) -> bool:
        litter.body.advance(self.cells)
        litter.wait_ticks -= 1
        if litter.wait_ticks > 0 or not self.can_pick_up(litter):
            return True
        left = self.player.pack.add(litter.stack)
        litter.stack = left or litter.stack
        return left is not None


def middle(cell: Cell) -> Point:
    return cell[0] + 0.5, cell[1] + 0.5, cell[2] + 0.5
