"""The world as the player's eye sees it: the blocks, the sky, mobs, dropped items and the hand."""

import math
import operator
from functools import cache

import numpy as np

from agentgym.blocks import facts
from agentgym.voxelcraft.forms import form
from agentgym.voxelcraft.scene import VERTICAL_FIELD_OF_VIEW, HudView, WorldView
from agentgym.voxelcraft.view import quads, raster
from agentgym.voxelcraft.view.library import CRACK_STAGES, Maker, cracks, library
from agentgym.voxelcraft.view.mesh import exposed_blocks
from agentgym.voxelcraft.view.projection import Axes, Pose, axes, faces_in_sight, fog_at, turned

_ITEM_SIZE = 0.4
_LEG_SWING = 0.7  # radians
_STRIDE = 1.6  # blocks walked in a full swing of the legs
_HAND_DEPTH = 0.1  # nearer than any wall can come

DAY = raster.Sky((190, 214, 255), (116, 164, 255), 1.0)
NIGHT = raster.Sky((24, 30, 58), (5, 7, 22), 0.6)
_NOWHERE = (-1, -1, -1)


class WorldPainter:
    def __init__(self, size: tuple[int, int]) -> None:
        width, height = size
        focal = height / 2 / math.tan(math.radians(VERTICAL_FIELD_OF_VIEW / 2))
        self._slopes = width / 2 / focal, height / 2 / focal
        self._film = raster.blank_film(width, height, focal)
        self._cells: np.ndarray | None = None
        self._edits = 0
        self._blocks = np.empty(0)
        self._painted: object = None
        self._paintings = 0

    def picture(self, world: WorldView, hud: HudView | None) -> np.ndarray:
        """A new array, with the hand if given a `hud`."""
        # Only the film is cached. With a second array a frame, malloc gives its pages back at every step.
        self.look(world, hud)
        return raster.develop(self._film)

    def look(self, world: WorldView, hud: HudView | None) -> int:
        """Bring the film up to date. The number changes whenever the film may have."""
        if world.cells is not self._cells or world.edits != self._edits:
            self._blocks = exposed_blocks(world.cells)
            self._cells, self._edits, self._painted = world.cells, world.edits, None
        sight = world.eye, world.yaw, world.pitch, world.figures, world.aimed, world.damage, world.night, hud
        if sight != self._painted:
            self._painted = None  # an interrupt must not leave the new film under the old name
            self._paint(world, hud)
            self._painted, self._paintings = sight, self._paintings + 1
        return self._paintings

    def _paint(self, world: WorldView, hud: HudView | None) -> None:
        models, pitch = library(), math.radians(world.pitch)
        frame = axes(math.radians(world.yaw), pitch)
        poses = [hand_pose(hud, self._slopes)] if hud else []
        poses += figure_poses(world, frame)
        table = np.array(poses, np.float64).reshape(-1, len(Pose._fields))
        x, y, z = map(float, world.eye)
        aimed = world.aimed or _NOWHERE
        faces = faces_in_sight(
            self._blocks, models.block_spans, table, models.quads, (x, y, z), frame, self._slopes, aimed
        )
        sky = NIGHT if world.night else DAY
        damage = cracks(math.ceil(world.damage * CRACK_STAGES))
        raster.paint(self._film, faces, models.quads, models.textures, damage, sky, pitch)


def figure_poses(world: WorldView, frame: Axes) -> list[Pose]:
    poses = []
    for figure in world.figures:
        east, up, south = map(operator.sub, figure.position, world.eye)
        fog = fog_at(east, south)
        if fog >= 1:
            continue
        if figure.is_item:
            place = turned(frame, (east, up + _ITEM_SIZE * 0.6, south), 1.0)
            span = library().model(quads.item_quads, figure.name)
            poses.append(Pose(*span, *place, yaw=math.pi, scale=_ITEM_SIZE, fog=fog))
        else:
            pose = Pose(
                *library().model(quads.mob_quads, figure.name),
                *turned(frame, (east, up, south), 1.0),
                yaw=math.radians(world.yaw - figure.yaw),
                pitch=math.radians(world.pitch),
                swing=_LEG_SWING * math.sin(math.tau * figure.stride / _STRIDE),
                fog=fog,
                hurt=figure.hurt,
            )
            poses.append(pose)
    return poses


def hand_pose(hud: HudView, slopes: tuple[float, float]) -> Pose:
    """It keeps to the lower right corner, whatever the frame's shape."""
    item, _ = hud.hotbar[hud.selected] or ("", 0)
    reach = math.sin(math.pi * hud.swing)
    make: Maker
    if not item:
        make, size, yaw, pitch = quads.arm_quads, 0.45, 0.25 + 0.3 * reach, 0.75 - 0.5 * reach
    elif _is_held_as_block(item):
        make, size, yaw, pitch = quads.held_block_quads, 0.38, 0.5 + 0.4 * reach, 0.1 - 0.5 * reach
    else:
        make, size, yaw, pitch = quads.item_quads, 0.68, -0.2 + 0.3 * reach, -0.2 - 0.8 * reach
    size *= min(1.0, slopes[0] / slopes[1] * 0.8)
    x = slopes[0] * (0.66 - 0.3 * reach)
    y = slopes[1] - size * (0.42 + 0.25 * math.sin(math.tau * hud.swing))
    span = library().model(make, item)
    return Pose(*span, x * _HAND_DEPTH, y * _HAND_DEPTH, _HAND_DEPTH, yaw, pitch, size * _HAND_DEPTH)


@cache
def _is_held_as_block(item: str) -> bool:
    return item in facts.blocks() and facts.blocks()[item].solid and bool(form(item).boxes)
