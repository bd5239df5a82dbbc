"""The blocks' textures, from blocks.toml."""

from functools import cache, partial

import numpy as np

from agentgym.blocks import facts
from agentgym.errors import check_known
from agentgym.voxelcraft.art.paint import finished, paint
from agentgym.voxelcraft.art.tables import recipes

TOP, SIDE, BOTTOM = range(3)


@cache
def block_faces(name: str) -> np.ndarray:
    """uint8 [3, 16, 16, 4]: the top, side and bottom of the whole cell, of which a box shows its own part."""
    check_known("block", name, facts.blocks())
    return finished(np.stack([_face(face, name) for face in (TOP, SIDE, BOTTOM)]))


@cache
def _face(face: int, name: str) -> np.ndarray:
    listed = recipes("blocks", name)
    recipe = listed[face % len(listed)]
    if face != TOP and recipe == listed[TOP] and "like " not in recipe:
        return top(name)
    return paint(recipe, top=top, side=side, like=lambda material: _face(face, _block_of(material)))


top, side = partial(_face, TOP), partial(_face, SIDE)


def _block_of(material: str) -> str:
    """Oak stairs are made of oak_planks, brick ones of bricks, and quartz ones of quartz_block."""
    names = (material + ending for ending in ("", "_planks", "s", "_block"))
    return next(name for name in names if name in facts.blocks())
