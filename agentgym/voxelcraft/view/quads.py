"""The textured rectangles that blocks, mobs, items and the arm are made of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from agentgym.voxelcraft.art import blocks, icons, mobs
from agentgym.voxelcraft.forms import form
from agentgym.voxelcraft.scene import Point

# The sides of a box, in the order -x +x -y +y -z +z: the top left corner of its picture as seen from
# outside, the directions across and down that picture, and the share of the light that it gets.
_SIDES = (
    ((0, 1, 0), (0, 0, 1), (0, -1, 0), 0.68),
    ((1, 1, 1), (0, 0, -1), (0, -1, 0), 0.68),
    ((0, 0, 1), (1, 0, 0), (0, 0, -1), 0.55),
    ((0, 1, 0), (1, 0, 0), (0, 0, 1), 1.0),
    ((1, 1, 0), (-1, 0, 0), (0, -1, 0), 0.84),
    ((0, 1, 1), (1, 0, 0), (0, -1, 0), 0.84),
)
INNER = 6  # the side of a quad that no neighbouring block can hide
_PLANT_OUTLINE = ((0.15, 0.0, 0.15), (0.85, 0.85, 0.85))
_SKIN = (222, 168, 128)


class Quad(NamedTuple):
    """It is seen from the side on which `across` points right and `down` points down."""

    corner: np.ndarray
    across: np.ndarray
    down: np.ndarray
    picture: np.ndarray | None  # None where it is only ever outlined
    window: tuple[float, float, float, float] = (0, 0, 1, 1)  # of the picture: left, top, width, height
    light: float = 1.0
    side: int = INNER
    outlined: bool = False
    swing: float = 0.0
    hinge: tuple[float, float] = (0.0, 0.0)  # the y and z of the axis about which it swings


def block_quads(name: str) -> list[Quad]:
    shape = form(name)
    if not shape.boxes and not shape.crossed:
        return []
    top, side, bottom = blocks.block_faces(name)
    quads = []
    for box in np.array(shape.boxes).reshape(-1, 2, 3) / 16:
        faces = _box(box[0], box[1], (side, side, bottom, top, side, side))
        quads += [_in_block(quad, index) for index, quad in enumerate(faces)]
    if shape.crossed:
        quads += _sheet((0.1, 1, 0.1), (0.8, 0, 0.8), side) + _sheet((0.1, 1, 0.9), (0.8, 0, -0.8), side)
        quads += [quad._replace(outlined=True) for quad in _box(*_PLANT_OUTLINE, [None] * 6)]
    return quads


def mob_quads(name: str) -> list[Quad]:
    return [
        quad._replace(swing=part.swing, hinge=(part.high[1], (part.low[2] + part.high[2]) / 2))
        for part in mobs.model(name)
        for quad in _box(part.low, part.high, list(part.faces))
    ]


def item_quads(name: str) -> list[Quad]:
    """The icon, one block wide, upright and centred on the origin."""
    return _sheet((-0.5, 0.5, 0), (1, 0, 0), icons.icon(name))


def held_block_quads(name: str) -> list[Quad]:
    return [quad._replace(corner=quad.corner - 0.5) for quad in block_quads(name)]


def arm_quads(_: str) -> list[Quad]:
    """It points along +z, with the fist at the origin."""
    grain = np.random.default_rng(0).integers(-6, 7, (4, 4, 1)).repeat(4, axis=0).repeat(4, axis=1)
    skin = np.dstack([np.add(_SKIN, grain), np.full((16, 16), 255)]).astype(np.uint8)
    return _box((-0.25, -0.25, -2.0), (0.25, 0.25, 0.25), [skin] * 6)


def _box(
    low: Point | np.ndarray, high: Point | np.ndarray, pictures: Sequence[np.ndarray | None]
) -> list[Quad]:
    size = np.subtract(high, low)
    return [
        Quad(low + size * corner, size * across, size * down, picture, light=light)
        for (corner, across, down, light), picture in zip(_SIDES, pictures, strict=True)
    ]


def _in_block(quad: Quad, side: int) -> Quad:
    """A box that is smaller than its block shows only the part of the picture that it covers."""
    corner, across, down, _ = _SIDES[side]
    inset = quad.corner - corner
    window = (inset @ across, inset @ down, quad.across @ across, quad.down @ down)
    return quad._replace(window=window, side=side if inset[side // 2] == 0 else INNER, outlined=True)


def _sheet(corner: Point, across: Point, picture: np.ndarray) -> list[Quad]:
    front = Quad(np.array(corner), np.array(across), np.array((0, -1, 0)), picture)
    return [front, front._replace(corner=front.corner + across, across=-front.across, window=(1, 0, -1, 1))]
