"""The mobs' box models: a body plan from bodies.toml, painted as mobs.toml says."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from agentgym.blocks import facts
from agentgym.errors import check_known
from agentgym.voxelcraft.art.paint import finished, paint
from agentgym.voxelcraft.art.tables import table
from agentgym.voxelcraft.scene import Point

# These are always there, and bare unless the mob paints them. Any other part is there only if it does.
BARE_PARTS = ("head", "body", "arm", "leg")


class Part(NamedTuple):
    """A box, in blocks from the middle of the feet. The mob faces +z."""

    low: Point
    high: Point
    faces: np.ndarray  # uint8 [6, 16, 16, 4]: -x, +x, -y, +y, -z, +z, each stretched over its side
    swing: float = 0.0  # 1 or -1 for a limb that swings as the mob walks


@cache
def model(name: str) -> tuple[Part, ...]:
    """Scaled to the mob's height in the game."""
    check_known("mob", name, facts.mobs())
    look = _look(name)
    boxes = [box for box in _boxes(look["plan"]) if box[0] in BARE_PARTS or box[0] in look]
    scale = facts.mobs()[name].height / max(corners[4] for _, corners, _ in boxes)
    faces = {role: _faces(look, role) for role in {role for role, _, _ in boxes}}
    parts = []
    for role, corners, swing in boxes:
        x0, y0, z0, x1, y1, z1 = (scale * value for value in corners)
        parts.append(Part((x0, y0, z0), (x1, y1, z1), faces[role], swing))
    return tuple(parts)


def _look(name: str) -> dict[str, str]:
    look = table("mobs")[name]
    return _look(look["like"]) | look if "like" in look else look


def _boxes(plan: str) -> Iterator[tuple[str, tuple[float, ...], float]]:
    for line in table("bodies")[plan]:
        role, *numbers = line.split()
        x0, y0, z0, x1, y1, z1, swing = (*map(float, numbers), 0.0)[:7]
        yield role, (x0, y0, z0, x1, y1, z1), swing
        if x0 >= 0:
            yield role, (-x1, y0, z0, -x0, y1, z1), -swing


def _faces(look: dict[str, str], role: str) -> np.ndarray:
    def painted(*keys: str) -> np.ndarray:
        return paint(" | ".join(look[key] for key in ("skin", *keys) if look.get(key)))

    plain = painted(role)
    front, top, flank = (
        painted(role, f"{role}_{view}") if f"{role}_{view}" in look else plain
        for view in ("front", "top", "flank")
    )
    return finished(np.stack([flank, flank, plain, top, plain, front]))
