"""Moves the models that are in sight into the camera's space: x to the right, y down, z ahead."""

import math
from typing import NamedTuple

import numpy as np

from agentgym.voxelcraft.scene import Cell, Point
from agentgym.voxelcraft.view.jit import compiled, inlined

# The fog is full where the world's edge lies for a player in its middle.
FOG_START, FOG_END = 14, 24
_BLOCK_RADIUS = 0.87

FACE = np.dtype(
    [
        *((name, np.float64, 3) for name in ("corner", "across", "down")),
        ("fog", np.float64),
        ("quad", np.int32),
        ("aimed", np.bool_),
        ("hurt", np.bool_),
    ],
    align=True,
)

Axes = tuple[Point, Point, Point]


class Pose(NamedTuple):
    """A model that is not a block of the world. Angles are in radians, and as the camera sees them."""

    first: int
    end: int
    x: float
    y: float
    z: float
    yaw: float = 0.0
    pitch: float = 0.0
    scale: float = 1.0
    swing: float = 0.0
    fog: float = 0.0
    hurt: bool = False


@inlined
def axes(yaw: float, pitch: float) -> Axes:
    """Right, down and ahead, for a camera that is turned by these radians."""
    sin, cos, dip, level = math.sin(yaw), math.cos(yaw), math.sin(pitch), math.cos(pitch)
    return (-cos, 0.0, -sin), (sin * dip, -level, -cos * dip), (-sin * level, -dip, cos * level)


@inlined
def turned(frame: Axes, vector: Point, scale: float) -> Point:
    return _dot(frame[0], vector) * scale, _dot(frame[1], vector) * scale, _dot(frame[2], vector) * scale


@inlined
def fog_at(east: float, south: float) -> float:
    """From 0 to 1. Height does not count, so that the ground stays in sight from above."""
    return min(max((math.sqrt(east * east + south * south) - FOG_START) / (FOG_END - FOG_START), 0.0), 1.0)


@compiled
def faces_in_sight(
    blocks: np.ndarray,
    block_spans: np.ndarray,
    poses: np.ndarray,
    quads: np.ndarray,
    eye: Point,
    frame: Axes,
    slopes: tuple[float, float],
    aimed: Cell,
) -> np.ndarray:
    """The faces that look towards the eye, roughly from near to far. `slopes` bound x / z and y / z."""
    order = _blocks_in_sight(blocks, eye, frame, slopes)
    room = 0
    for pose in poses:
        room += int(pose[1] - pose[0])
    for row in order:
        room += block_spans[blocks[row, 3], 1] - block_spans[blocks[row, 3], 0]
    faces = np.empty(room, FACE)
    count = 0

    for pose in poses:
        own_frame = axes(pose[5], pose[6])
        for index in range(int(pose[0]), int(pose[1])):
            face, quad = faces[count], quads[index]
            if _place(face, quad, (pose[2], pose[3], pose[4]), own_frame, pose[7], pose[8] * quad.swing):
                face.quad, face.fog, face.aimed, face.hurt = index, pose[9], False, pose[10] != 0
                count += 1

    for row in order:
        x, y, z, block = blocks[row, 0], blocks[row, 1], blocks[row, 2], blocks[row, 3]
        offset = x - eye[0], y - eye[1], z - eye[2]
        sides = blocks[row, 4] & ~_sides_turned_away(offset)
        if not sides:
            continue
        origin, fog = turned(frame, offset, 1.0), fog_at(offset[0] + 0.5, offset[2] + 0.5)
        is_aimed = x == aimed[0] and y == aimed[1] and z == aimed[2]
        for index in range(np.uint32(block_spans[block, 0]), np.uint32(block_spans[block, 1])):
            face, quad = faces[np.uint32(count)], quads[index]
            if sides >> quad.side & 1 and _place(face, quad, origin, frame, 1.0, 0.0):
                face.quad, face.fog, face.aimed, face.hurt = index, fog, is_aimed, False
                count += 1
    return faces[:count]


@inlined
def _blocks_in_sight(blocks: np.ndarray, eye: Point, frame: Axes, slopes: tuple[float, float]) -> np.ndarray:
    """Rows of `blocks`, sorted by their whole distance, so that few pixels are painted twice."""
    margin_x = _BLOCK_RADIUS * math.sqrt(1 + slopes[0] ** 2)
    margin_y = _BLOCK_RADIUS * math.sqrt(1 + slopes[1] ** 2)
    rows, distances = np.empty(len(blocks), np.int64), np.empty(len(blocks), np.int64)
    starts = np.zeros(FOG_END + 2, np.int64)
    count = 0
    for row in range(len(blocks)):
        offset = blocks[row, 0] + 0.5 - eye[0], blocks[row, 1] + 0.5 - eye[1], blocks[row, 2] + 0.5 - eye[2]
        x, y, z = turned(frame, offset, 1.0)
        if (
            abs(x) < z * slopes[0] + margin_x
            and abs(y) < z * slopes[1] + margin_y
            and offset[0] ** 2 + offset[2] ** 2 < FOG_END**2
        ):
            rows[count], distances[count] = row, int(min(math.sqrt(_dot(offset, offset)), FOG_END))
            starts[distances[count] + 1] += 1
            count += 1
    for distance in range(FOG_END):
        starts[distance + 1] += starts[distance]
    order = np.empty(count, np.int64)
    for index in range(count):
        order[starts[distances[index]]] = rows[index]
        starts[distances[index]] += 1
    return order


@inlined
def _sides_turned_away(offset: Point) -> int:
    """A bit for each, of the cell whose low corner lies at this offset from the eye."""
    x, y, z = offset
    return (x <= 0) | (x >= -1) << 1 | (y <= 0) << 2 | (y >= -1) << 3 | (z <= 0) << 4 | (z >= -1) << 5


@inlined
def _place(face: np.record, quad: np.record, origin: Point, frame: Axes, scale: float, swing: float) -> bool:
    """Fill in the face's geometry, and say whether it looks towards the eye."""
    corner = quad.corner[0], quad.corner[1], quad.corner[2]
    across = quad.across[0], quad.across[1], quad.across[2]
    down = quad.down[0], quad.down[1], quad.down[2]
    if swing != 0:
        corner = _swung(corner, swing, quad.hinge[0], quad.hinge[1])
        across, down = _swung(across, swing, 0.0, 0.0), _swung(down, swing, 0.0, 0.0)
    corner = turned(frame, corner, scale)
    across, down = turned(frame, across, scale), turned(frame, down, scale)
    x, y, z = corner[0] + origin[0], corner[1] + origin[1], corner[2] + origin[2]
    face.corner[0], face.corner[1], face.corner[2] = x, y, z
    face.across[0], face.across[1], face.across[2] = across
    face.down[0], face.down[1], face.down[2] = down
    return (
        x * (across[1] * down[2] - across[2] * down[1])
        + y * (across[2] * down[0] - across[0] * down[2])
        + z * (across[0] * down[1] - across[1] * down[0])
    ) > 1e-12


@inlined
def _swung(point: Point, angle: float, hinge_y: float, hinge_z: float) -> Point:
    y, z, sin, cos = point[1] - hinge_y, point[2] - hinge_z, math.sin(angle), math.cos(angle)
    return point[0], hinge_y + y * cos - z * sin, hinge_z + y * sin + z * cos


@inlined
def _dot(first: Point, second: Point) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
