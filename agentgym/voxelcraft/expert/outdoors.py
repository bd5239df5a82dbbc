"""The expert in the world: look for a target, turn to it, and walk until it is within reach."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from agentgym.blocks.game import DEGREES_PER_UNIT, Controls
from agentgym.voxelcraft.body import STEP_HEIGHT
from agentgym.voxelcraft.expert.mouse import FINE_RUNGS, WORLD_RUNGS, act, rung
from agentgym.voxelcraft.geometry import SOLID, Bounds, bearing, block_numbers, cast, enter, heading, hulls
from agentgym.voxelcraft.scene import VERTICAL_FIELD_OF_VIEW
from agentgym.voxelcraft.view.jit import compiled
from agentgym.voxelcraft.world import World

_RESTING_PITCH = 15.0  # which shows both the horizon and the ground nearby
_SWEPT = 28.0  # degrees above and below it, that turning round is sure to show
_ROUGHLY_AHEAD = 25.0
_WELL_WITHIN = 0.25  # of reach
_ON_TARGET = 0.5  # the share of a target's width and height that needs no aiming
_PROBE, _JUMP_HEIGHT = 0.4, 1.2
_CLEARANCE = 0.3  # more than a jump has over a block

HALF_HEIGHT = math.tan(math.radians(VERTICAL_FIELD_OF_VIEW / 2))  # of the view, one block away

_MOST_BLOCKS = 60  # the nearest so many of a common block are enough
# Where to look on a box, as shares of its sides: the middle, and then parts that may stick out from cover.
_SPOTS = (
    *((0.5, 0.5, 0.5), (0.5, 0.97, 0.5)),
    *((x, 0.8, z) for x in (0.15, 0.85) for z in (0.15, 0.85)),
)


class Glimpse(NamedTuple):
    """A point on a box. Angles are in degrees."""

    box: Bounds
    distance: float  # to where the line of sight meets the box
    turn: float  # from the player's yaw, to the right
    pitch: float


def pursue(world: World, boxes: list[Bounds], reach: float, aspect: float, aimed: bool = False) -> Controls:
    """A step towards aiming at the nearest visible box from within `reach`. `aimed` says it is aimed at."""
    player, found_by_turning = world.player, False
    x, y, z = (2 * along for along in player.eye)
    boxes = sorted(boxes, key=lambda b: math.hypot(b[0] + b[3] - x, b[1] + b[4] - y, b[2] + b[5] - z))
    for box in boxes:
        first = None
        for glimpse in glimpses(world, box):
            first = first or glimpse
            if in_view(glimpse, player.pitch, aspect):
                return _approach(world, first, reach, aimed)
            found_by_turning |= abs(glimpse.pitch - _RESTING_PITCH) < _SWEPT
    return _search(world, None if found_by_turning or not boxes else boxes[0], aspect)


def look_at_pitch(world: World, pitch: float) -> int:
    return rung((pitch - world.player.pitch) / DEGREES_PER_UNIT, WORLD_RUNGS, WORLD_RUNGS[2])


def is_climbing(world: World) -> bool:
    """Whether it is in mid-jump at a block. If it stopped now, it would fall back behind that."""
    return not world.player.body.grounded and not _is_open(world, -_CLEARANCE)


def _approach(world: World, target: Glimpse, reach: float, aimed: bool) -> Controls:
    errors = (target.turn / DEGREES_PER_UNIT, (target.pitch - world.player.pitch) / DEGREES_PER_UNIT)
    box = target.box
    sides = (min(box[3] - box[0], box[5] - box[2]), box[4] - box[1])
    right, down = (
        rung(error, WORLD_RUNGS, _units(side / 2 * _ON_TARGET, target.distance + sides[0] / 2))
        for error, side in zip(errors, sides, strict=True)
    )
    if target.distance > reach - _WELL_WITHIN or is_climbing(world):
        return act(*(_walk(world) if abs(target.turn) < _ROUGHLY_AHEAD else ()), right=right, down=down)
    if aimed or right or down:
        return act(right=right, down=down)
    right, down = (rung(error, FINE_RUNGS) for error in errors)
    # With the aim as good as it gets, a mob must be in the way.
    return act(right=right, down=down) if right or down else act("right")


def _search(world: World, unseen: Bounds | None, aspect: float) -> Controls:
    """Turn right. If a full turn would not show the nearest box, `unseen`, walk on or look up or down."""
    half_width = math.degrees(math.atan(HALF_HEIGHT * aspect))
    turn = max(move for move in WORLD_RUNGS if move * DEGREES_PER_UNIT < 1.5 * half_width or move <= 20)
    down = look_at_pitch(world, _RESTING_PITCH)
    if unseen:
        clear = next(glimpses(world, unseen), None)
        if clear and abs(clear.turn) < 0.8 * half_width:
            return act(down=look_at_pitch(world, clear.pitch))
        if not clear and abs(next(glimpses(world, unseen, hidden_too=True)).turn) < half_width:
            return act(*_walk(world), down=down)
    return act(right=turn, down=down)


def _walk(world: World) -> tuple[str, ...]:
    """It jumps onto a block in its way, and goes round anything taller."""
    if _is_open(world, STEP_HEIGHT):
        return ("forward",)
    if _is_open(world, _JUMP_HEIGHT):
        return "forward", "jump"
    return "forward", "jump", "left" if _is_open(world, _JUMP_HEIGHT, left=0.7) else "right"


def _is_open(world: World, lift: float, left: float = 0.0) -> bool:
    """Whether the player could walk on from a point above and beside it."""
    x, _, z = heading(world.player.yaw)
    move = (x * _PROBE, 0.0, z * _PROBE)
    return world.player.body.try_move(world.cells, move, (z * left, lift, -x * left)) == move


def _units(size: float, distance: float) -> float:
    return math.degrees(math.atan2(size, distance)) / DEGREES_PER_UNIT


def glimpses(world: World, box: Bounds, hidden_too: bool = False) -> Iterator[Glimpse]:
    """The spots on a box that no block hides, wherever the player is facing."""
    eye = world.player.eye
    for across, up, along in _SPOTS:
        x = box[0] + (box[3] - box[0]) * across - eye[0]
        y = box[1] + (box[4] - box[1]) * up - eye[1]
        z = box[2] + (box[5] - box[2]) * along - eye[2]
        yaw, pitch = bearing(x, z), math.degrees(math.atan2(-y, math.hypot(x, z)))
        gaze = heading(yaw, pitch)
        distance = min(enter(eye, gaze, box)[0], math.hypot(x, y, z))
        if hidden_too or cast(world.cells, hulls(), eye, gaze, distance - 1e-6)[0] == math.inf:
            yield Glimpse(box, distance, (yaw - world.player.yaw + 180) % 360 - 180, pitch)


def in_view(glimpse: Glimpse, pitch: float, aspect: float) -> bool:
    """Whether it falls inside the frame of a player who looks `pitch` down."""
    left, up, ahead = heading(glimpse.turn, glimpse.pitch)
    sine, cosine = math.sin(math.radians(pitch)), math.cos(math.radians(pitch))
    limit = (ahead * cosine - up * sine) * HALF_HEIGHT
    return abs(up * cosine + ahead * sine) < limit and abs(left) < limit * aspect


class BlockFinder:
    """Finds the blocks of some kinds. It searches the world again only after an edit."""

    def __init__(self) -> None:
        self._searched: tuple[int, tuple[str, ...]] | None = None
        self._found = np.empty((0, 6))

    def boxes(self, world: World, names: tuple[str, ...]) -> list[Bounds]:
        if self._searched != (world.edits, names):
            self._searched = world.edits, names
            blocks = (block_numbers()[name] for name in names)
            cells = np.concatenate([_uncovered(world.cells, hulls(), block) for block in blocks])
            self._found = np.tile(cells, 2) + hulls()[world.cells[tuple(cells.T)], :6]
        found = self._found
        if len(found) > _MOST_BLOCKS:
            distances = ((found[:, :3] + found[:, 3:] - 2 * np.array(world.player.eye)) ** 2).sum(1)
            found = found[np.argsort(distances, kind="stable")[:_MOST_BLOCKS]]
        return list(zip(*found.T.tolist(), strict=True))


@compiled
def _uncovered(cells: np.ndarray, table: np.ndarray, block: int) -> np.ndarray:
    """The cells of one kind of block with something other than a solid above or beside them."""
    _, height, depth = cells.shape
    flat = cells.reshape(-1)
    found: list[int] = []
    for index in range(flat.size):
        if flat[index] == block:
            for step in (1, -1, depth, height * depth, -height * depth):
                if 0 <= index + step < flat.size and not table[flat[index + step], SOLID]:
                    found.extend((index // (height * depth), index // depth % height, index % depth))
                    break
    return np.array(found).reshape(-1, 3)
