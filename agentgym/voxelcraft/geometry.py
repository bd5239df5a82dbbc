"""Rays and moving boxes among the blocks, compiled by numba."""

import math
from functools import cache

import numpy as np

from agentgym.blocks import facts
from agentgym.voxelcraft.forms import form
from agentgym.voxelcraft.scene import Cell, Point
from agentgym.voxelcraft.view.jit import compiled

Bounds = tuple[float, float, float, float, float, float]  # the low and the high corner

AIMABLE, SOLID = 6, 7  # columns of `hulls()`, after the bounds
_PLANT = (2, 0, 2, 14, 14, 14)
_UNTOUCHABLE = ("water", "lava", "bubble_column")
_GAP = 1e-7  # boxes that only touch do not overlap


@cache
def block_names() -> tuple[str, ...]:
    """By the numbers in a world's cells."""
    return tuple(facts.blocks())


@cache
def block_numbers() -> dict[str, int]:
    return {name: number for number, name in enumerate(block_names())}


@cache
def hulls() -> np.ndarray:
    """For each block, the one box around its form, and whether it stops a ray and a body."""
    table = np.zeros((len(block_names()), 8))
    for row, block in zip(table, facts.blocks().values(), strict=True):
        shape = form(block.name)
        boxes = np.array(shape.boxes + (_PLANT,) * shape.crossed) / 16
        if len(boxes) and block.name not in _UNTOUCHABLE:
            row[:] = (*boxes[:, :3].min(0).clip(0, 1), *boxes[:, 3:].max(0).clip(0, 1), True, block.solid)
    return table


def heading(yaw: float, pitch: float = 0.0) -> Point:
    """The unit vector of a gaze."""
    turn, dip = math.radians(yaw), math.radians(pitch)
    level = math.cos(dip)
    return -math.sin(turn) * level, -math.sin(dip), math.cos(turn) * level


def bearing(east: float, south: float) -> float:
    """The yaw that faces along a level vector."""
    return math.degrees(math.atan2(-east, south))


@compiled
def enter(origin: Point, direction: Point, box: Bounds) -> tuple[float, int]:
    """How far along a ray a box begins (inf for a miss), and the axis of the face that it crosses."""
    near, far, face = 0.0, math.inf, 1
    for axis in range(3):
        low, high = box[axis] - origin[axis], box[axis + 3] - origin[axis]
        if direction[axis] != 0.0:
            first, second = low / direction[axis], high / direction[axis]
            if min(first, second) > near:
                near, face = min(first, second), axis
            far = min(far, max(first, second))
        elif low > 0.0 or high < 0.0:
            return math.inf, face
    return (near if near <= far else math.inf), face


@compiled
def _hull_at(table: np.ndarray, block: int, x: int, y: int, z: int) -> Bounds:
    low = x + table[block, 0], y + table[block, 1], z + table[block, 2]
    high = x + table[block, 3], y + table[block, 4], z + table[block, 5]
    return low + high


@compiled
def _leave(cell: int, origin: float, direction: float) -> float:
    """How far along a ray it leaves a cell, on one axis."""
    return math.inf if direction == 0.0 else (cell + (direction > 0.0) - origin) / direction


@compiled
def cast(
    cells: np.ndarray, table: np.ndarray, origin: Point, direction: Point, limit: float
) -> tuple[float, Cell, int]:
    """The first block on a ray: its distance (inf if none is within `limit`), cell, and face's axis."""
    x, y, z = math.floor(origin[0]), math.floor(origin[1]), math.floor(origin[2])
    travelled = 0.0
    while travelled <= limit:
        inside = 0 <= x < cells.shape[0] and 0 <= y < cells.shape[1] and 0 <= z < cells.shape[2]
        if inside and table[cells[x, y, z], AIMABLE]:
            distance, face = enter(origin, direction, _hull_at(table, cells[x, y, z], x, y, z))
            if distance <= limit:
                return distance, (x, y, z), face
        by_x = _leave(x, origin[0], direction[0])
        by_y = _leave(y, origin[1], direction[1])
        by_z = _leave(z, origin[2], direction[2])
        travelled = min(by_x, by_y, by_z)
        if travelled == by_x:
            x += 1 if direction[0] > 0.0 else -1
        elif travelled == by_y:
            y += 1 if direction[1] > 0.0 else -1
        else:
            z += 1 if direction[2] > 0.0 else -1
    return math.inf, (x, y, z), 1


@compiled
def _travel(cells: np.ndarray, table: np.ndarray, box: Bounds, axis: int, wanted: float) -> float:
    """How much of a move along one axis a box can make. The world's sides and floor are walls."""
    if wanted == 0.0:
        return 0.0
    wanted = max(wanted, -box[axis])
    if axis != 1:
        wanted = min(wanted, cells.shape[axis] - box[axis + 3])
    margin = abs(wanted)
    for x in range(max(int(box[0] - margin), 0), min(int(box[3] + margin) + 1, cells.shape[0])):
        for y in range(max(int(box[1] - margin), 0), min(int(box[4] + margin) + 1, cells.shape[1])):
            for z in range(max(int(box[2] - margin), 0), min(int(box[5] + margin) + 1, cells.shape[2])):
                if not table[cells[x, y, z], SOLID]:
                    continue
                hull = _hull_at(table, cells[x, y, z], x, y, z)
                in_line = True
                for other in ((axis + 1) % 3, (axis + 2) % 3):
                    in_line &= hull[other] < box[other + 3] - _GAP and hull[other + 3] > box[other] + _GAP
                if in_line and wanted > 0.0 and hull[axis] >= box[axis + 3] - _GAP:
                    wanted = max(min(wanted, hull[axis] - box[axis + 3]), 0.0)
                elif in_line and wanted < 0.0 and hull[axis + 3] <= box[axis] + _GAP:
                    wanted = min(max(wanted, hull[axis + 3] - box[axis]), 0.0)
    return wanted


@compiled
def slide(
    cells: np.ndarray, table: np.ndarray, feet: Point, half: float, height: float, move: Point
) -> Point:
    """The part of a move that an upright box can make: up or down first, then along x, then along z."""

    def box_at(x: float, y: float, z: float) -> Bounds:
        return x - half, y, z - half, x + half, y + height, z + half

    x, y, z = feet
    up = _travel(cells, table, box_at(x, y, z), 1, move[1])
    east = _travel(cells, table, box_at(x, y + up, z), 0, move[0])
    south = _travel(cells, table, box_at(x + east, y + up, z), 2, move[2])
    return east, up, south
