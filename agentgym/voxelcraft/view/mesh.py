"""Finds the blocks that show a face."""

import numpy as np

from agentgym.voxelcraft.view.jit import compiled, inlined
from agentgym.voxelcraft.view.library import AIR, OPAQUE, PARTIAL, UNLOADED, library
from agentgym.voxelcraft.view.quads import INNER


def exposed_blocks(cells: np.ndarray) -> np.ndarray:
    """Rows of x, y, z, the block, and a bit for each of its sides that no neighbour hides."""
    cells = np.ascontiguousarray(cells, np.uint16)
    while True:
        covers, unloaded = _padded_covers(cells, library().covers)
        if unloaded < 0:
            return _exposed(cells, covers)
        library().load_block(unloaded)


@compiled
def _padded_covers(cells: np.ndarray, by_block: np.ndarray) -> tuple[np.ndarray, int]:
    """With a block that has no model yet, or -1. Of the world's outside, only the top is ever seen."""
    width, height, depth = cells.shape
    covers = np.full((width + 2, height + 2, depth + 2), OPAQUE, np.uint16)
    for x in range(width):
        for y in range(height):
            for z in range(depth):
                cover = by_block[cells[x, y, z]]
                if cover == UNLOADED:
                    return covers, int(cells[x, y, z])
                covers[x + 1, y + 1, z + 1] = cover
        for z in range(depth):
            covers[x + 1, height + 1, z + 1] = AIR
    return covers, -1


@compiled
def _exposed(cells: np.ndarray, covers: np.ndarray) -> np.ndarray:
    width, height, depth = cells.shape
    sides = _open_sides(covers)
    found = np.empty((cells.size, 5), np.int16)
    count = 0
    for x in range(width):
        for y in range(height):
            any_side = np.uint8(0)
            for z in range(depth):
                any_side |= sides[x + 1, y + 1, z + 1]
            for z in range(depth if any_side else 0):
                bits = sides[x + 1, y + 1, z + 1]
                if bits:
                    found[count, 0], found[count, 1], found[count, 2] = x, y, z
                    found[count, 3], found[count, 4] = cells[x, y, z], bits
                    count += 1
    return found[:count].copy()


@inlined
def _open_sides(covers: np.ndarray) -> np.ndarray:
    """In flat loops without branches, which are vectorised."""
    flat, row, layer = covers.reshape(-1), covers.shape[2], covers.shape[1] * covers.shape[2]
    sides = np.zeros(len(flat), np.uint8)
    inner, own = sides[layer:-layer], flat[layer:-layer]
    for index in range(len(own)):
        inner[index] = (own[index] == PARTIAL) << INNER
    for side, step in enumerate((-layer, layer, -row, row, -1, 1)):
        neighbour, bit = flat[layer + step :], np.uint8(1 << side)
        for index in range(len(own)):
            inner[index] |= bit * _shows(own[index], neighbour[index])
    return sides.reshape(covers.shape)


@inlined
def _shows(own: int, neighbour: int) -> bool:
    return (own != AIR) & (neighbour != OPAQUE) & ((neighbour != own) | (own == PARTIAL))
