"""The world as the player's eye sees it: the blocks, the sky, mobs, dropped items and the hand."""

import math
import operator
from functools import cache
from typing import NamedTuple

import numpy as np

from agentgym.blocks import facts
from agentgym.voxelcraft.forms import form
from agentgym.voxelcraft.scene import VERTICAL_FIELD_OF_VIEW, WorldView
from agentgym.voxelcraft.view import quads, raster
from agentgym.voxelcraft.view.jit import compiled
from agentgym.voxelcraft.view.library import Library, Maker, cracks, library
from agentgym.voxelcraft.view.mesh import exposed_blocks
from agentgym.voxelcraft.view.projection import Axes, Pose, axes, faces_in_sight, fog_at, turned

_ITEM_SIZE = 0.4
_LEG_SWING = 0.7  # radians
_STRIDE = 1.6  # blocks walked in a full swing of the legs
_HAND_DEPTH = 0.1  # nearer than any wall can come


class Hand(NamedTuple):
    item: str | None
    swing: float


class Sky(NamedTuple):
    horizon: raster.Colour
    zenith: raster.Colour
    daylight: float


DAY = Sky((190, 214, 255), (116, 164, 255), 1.0)
NIGHT = Sky((24, 30, 58), (5, 7, 22), 0.6)
_NOWHERE = (-1, -1, -1)


class WorldPainter:
    def __init__(self, size: tuple[int, int]) -> None:
        width, height = size
        self._focal = height / 2 / math.tan(math.radians(VERTICAL_FIELD_OF_VIEW / 2))
        self._slopes = width / 2 / self._focal, height / 2 / self._focal
        self._colours = np.empty((height, width), np.uint32)
        self._nearness = np.empty((height, width), np.float32)
        self._models = library()
        self._cells: np.ndarray | None = None
        self._edits = 0
        self._blocks = self._picture = np.empty(0)
        self._painted: object = None

    def picture(self, world: WorldView, hand: Hand | None) -> np.ndarray:
        """The same array for as long as nothing changes, so the caller must not write to it."""
        if world.cells is not self._cells or world.edits != self._edits:
            self._blocks = exposed_blocks(world.cells, self._models)
            self._cells, self._edits, self._painted = world.cells, world.edits, None
        sight = world.eye, world.yaw, world.pitch, world.figures, world.aimed, world.damage, world.night, hand
        if sight != self._painted:
            self._picture, self._painted = self._paint(world, hand), sight
        return self._picture

    def _paint(self, world: WorldView, hand: Hand | None) -> np.ndarray:
        models, pitch = self._models, math.radians(world.pitch)
        frame = axes(math.radians(world.yaw), pitch)
        poses = [hand_pose(hand, self._slopes, models)] if hand else []
        poses += figure_poses(world, frame, models)
        x, y, z = world.eye
        faces = faces_in_sight(
            self._blocks,
            models.block_spans,
            np.array(poses, np.float64).reshape(-1, len(Pose._fields)),
            models.quads,
            (float(x), float(y), float(z)),
            frame,
            self._slopes,
            world.aimed or _NOWHERE,
        )
        sky = NIGHT if world.night else DAY
        return raster.paint(
            self._colours,
            self._nearness,
            self._focal,
            faces,
            models.quads,
            models.textures,
            cracks(world.damage),
            _sky_rows(len(self._colours), self._focal, pitch, sky.horizon, sky.zenith),
            sky.daylight,
            sky.horizon,
        )


@compiled
def _sky_rows(
    height: int, focal: float, pitch: float, horizon: raster.Colour, zenith: raster.Colour
) -> np.ndarray:
    rows = np.zeros(height, np.uint32)
    for row in range(height):
        elevation = math.atan((height / 2 - row - 0.5) / focal) - pitch
        share = min(max((elevation - 0.08) / 0.45, 0.0), 1.0)
        for channel in range(3):
            rows[row] |= int(horizon[channel] + (zenith[channel] - horizon[channel]) * share) << 8 * channel
    return rows


def figure_poses(world: WorldView, frame: Axes, models: Library) -> list[Pose]:
    poses = []
    for figure in world.figures:
        east, up, south = map(operator.sub, figure.position, world.eye)
        fog = fog_at(east, south)
        if fog >= 1:
            continue
        if figure.is_item:
            place = turned(frame, (east, up + _ITEM_SIZE * 0.6, south), 1.0)
            span = models.model(quads.item_quads, figure.name)
            poses.append(Pose(*span, *place, yaw=math.pi, scale=_ITEM_SIZE, fog=fog))
        else:
            pose = Pose(
                *models.model(quads.mob_quads, figure.name),
                *turned(frame, (east, up, south), 1.0),
                yaw=math.radians(world.yaw - figure.yaw),
                pitch=math.radians(world.pitch),
                swing=_LEG_SWING * math.sin(math.tau * figure.stride / _STRIDE),
                fog=fog,
                hurt=figure.hurt,
            )
            poses.append(pose)
    return poses


def hand_pose(hand: Hand, slopes: tuple[float, float], models: Library) -> Pose:
    """It keeps to the lower right corner, whatever the frame's shape."""
    reach = math.sin(math.pi * hand.swing)
    make: Maker
    if hand.item is None:
        make, size, yaw, pitch = quads.arm_quads, 0.45, 0.25 + 0.3 * reach, 0.75 - 0.5 * reach
    elif _is_held_as_block(hand.item):
        make, size, yaw, pitch = quads.held_block_quads, 0.38, 0.5 + 0.4 * reach, 0.1 - 0.5 * reach
    else:
        make, size, yaw, pitch = quads.item_quads, 0.68, -0.2 + 0.3 * reach, -0.2 - 0.8 * reach
    size *= min(1.0, slopes[0] / slopes[1] * 0.8)
    x = slopes[0] * (0.66 - 0.3 * reach)
    y = slopes[1] - size * (0.42 + 0.25 * math.sin(math.tau * hand.swing))
    span = models.model(make, hand.item or "")
    return Pose(*span, x * _HAND_DEPTH, y * _HAND_DEPTH, _HAND_DEPTH, yaw, pitch, size * _HAND_DEPTH)


@cache
def _is_held_as_block(item: str) -> bool:
    return item in facts.blocks() and facts.blocks()[item].solid and bool(form(item).boxes)
