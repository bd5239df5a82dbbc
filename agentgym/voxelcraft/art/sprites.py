"""The small pictures of the screens and the HUD, as uint8 RGBA, and their font for printable ASCII."""

from functools import cache, lru_cache

import numpy as np

from agentgym.voxelcraft.art.paint import finished
from agentgym.voxelcraft.art.stencils import colour, inked, stencil
from agentgym.voxelcraft.art.tables import table

_FONT_HEIGHT = 8


def cursor() -> np.ndarray:
    """Its tip is the top left pixel."""
    return _sprite("cursor")


@cache
def heart(fill: float) -> np.ndarray:
    """Empty at 0, half at 0.5 and full at 1."""
    full, empty = _sprite("heart", "ee1c1c"), _sprite("heart", "343030")
    halves, width = round(2 * fill), full.shape[1]
    return finished(np.where(np.arange(width)[:, None] < halves * width / 2, full, empty))


def flame() -> np.ndarray:
    return _sprite("furnace_flame", "f07814")


def arrow() -> np.ndarray:
    """A white arrow that points right."""
    return _sprite("progress_arrow")


@cache
def _sprite(name: str, *colours: str) -> np.ndarray:
    return finished(inked(stencil(name), [colour(word) for word in colours]))


@lru_cache(maxsize=2048)
def text_mask(text: str) -> np.ndarray:
    """bool [8, width], with a blank column between characters. One that the font lacks is a hollow box."""
    glyphs = [_glyph(character if character in table("font") else "missing") for character in text]
    mask = np.hstack([np.zeros((_FONT_HEIGHT, 0), bool), *glyphs])[:, :-1]
    mask.flags.writeable = False
    return mask


@cache
def _glyph(key: str) -> np.ndarray:
    rows = np.array([[mark == "#" for mark in row] for row in table("font")[key].split()])
    return np.pad(rows, ((0, _FONT_HEIGHT - len(rows)), (0, 1)))
