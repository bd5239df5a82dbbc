"""The items' icons, from icons.toml. A block's icon shows it from above one corner."""

from functools import cache

import numpy as np

from agentgym.blocks import facts
from agentgym.errors import check_known
from agentgym.voxelcraft.art.blocks import SIDE, TOP, block_faces, side, top
from agentgym.voxelcraft.art.paint import SIZE, X, Y, finished, paint
from agentgym.voxelcraft.art.stencils import shaded
from agentgym.voxelcraft.art.tables import recipes
from agentgym.voxelcraft.forms import Box, form

HALF_WIDTH, TOP_HEIGHT = 8.0, 8.0  # of a cube, in pixels
RISE = SIZE - TOP_HEIGHT
# The way that the eye looks: the direction in which a point can move without moving in the picture.
SIGHT = np.array([1.0, -TOP_HEIGHT / RISE, 1.0])
LIGHTS = np.array([0.6, 1.04, 0.82])  # on the faces towards -x, +y and -z
RIM_LIGHT = 0.7


@cache
def icon(item: str) -> np.ndarray:
    """uint8 [16, 16, 4]."""
    check_known("item", item, facts.items())
    (recipe,) = recipes("icons", item)
    return paint(recipe, top=top, side=side, block=isometric, icon=icon)


def isometric(block: str) -> np.ndarray:
    if form(block).crossed:
        return side(block)
    depth, texel, light = _hits(form(block).boxes)
    texels = block_faces(block).reshape(-1, 4)
    depth = np.where(texels[texel, 3] > 0, depth, np.inf)
    nearest = depth.argmin(axis=0), np.arange(depth.shape[1])
    picture = shaded(texels[texel[nearest]], light[nearest]) * np.isfinite(depth[nearest])[:, None]
    return finished(_set_off(picture.reshape(SIZE, SIZE, 4)))


def _set_off(picture: np.ndarray) -> np.ndarray:
    """Centred, and with a dark rim, without which stone would sink into the grey of a slot."""
    shown = np.pad(picture[..., 3] > 0, 1)
    inner = shown[:-2, 1:-1] & shown[2:, 1:-1] & shown[1:-1, :-2] & shown[1:-1, 2:]
    picture[~inner, :3] *= RIM_LIGHT
    rows = np.flatnonzero(picture[..., 3].any(axis=1))
    return np.roll(picture, (SIZE - rows[0] - rows[-1]) // 2, axis=0)


@cache
def _hits(boxes: tuple[Box, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each box and pixel: how far off the box is, which texel is there, and how it is lit."""
    right = (X.ravel() + 0.5 - SIZE / 2) / HALF_WIDTH * SIZE
    up = (SIZE - Y.ravel() - 0.5) / RISE * SIZE
    origin = np.stack([-right / 2, up, right / 2])
    corners = np.array(boxes).reshape(-1, 2, 3, 1)
    low, high = ((corners - origin) / SIGHT[:, None]).swapaxes(0, 1)
    entries = np.minimum(low, high)
    depth, axis = entries.max(axis=1), entries.argmax(axis=1)
    inside = origin[:, None] + SIGHT[:, None, None] * (depth + 1e-4)
    x, y, z = np.clip(inside, 0, SIZE - 1).astype(int)
    on_top = (TOP * SIZE + z) * SIZE + x
    on_side = (SIDE * SIZE + SIZE - 1 - y) * SIZE + np.where(axis == 0, z, SIZE - 1 - x)
    missed = depth >= np.maximum(low, high).min(axis=1)
    return np.where(missed, np.inf, depth), np.where(axis == 1, on_top, on_side), LIGHTS[axis]
