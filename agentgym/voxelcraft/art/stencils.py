"""Colours, as RGBA floats from 0 to 255, and small drawings kept as characters and coloured when used."""

from collections import ChainMap
from collections.abc import Sequence
from functools import cache

import numpy as np

from agentgym.voxelcraft.art.tables import table

SHEETS = ("faces", "plants", "gear", "goods", "mobs", "screen")
BLANK = "."

# The plain, light, dark and darkest ink of a stencil's first, second and third colour.
TONES = ("#+-=", "oO0@", "xX%&")
TONE_LIGHTS = np.array([1.0, 1.25, 0.78, 0.55])
FIXED_INKS = {
    "k": "16161a",
    "w": "ffffff",
    "r": "d8281e",
    "y": "fcd93a",
    "s": "stick",
    "S": "stick:65",
    "g": "stalk",
    "G": "stalk:70",
    "i": "iron",
    "I": "iron:55",
    "_": "000000/0",  # rubs out
}


@cache
def colour(word: str) -> np.ndarray:
    """A name in palette.toml, or hex RGB. `oak:80` is at 80% brightness, and `oak/60` is 60% opaque."""
    word, _, opacity = word.partition("/")
    word, _, brightness = word.partition(":")
    rgb = np.array(list(bytes.fromhex(table("palette").get(word, word))))
    lit = np.minimum(rgb * int(brightness or 100) / 100, 255)
    return np.array([*lit, int(opacity or 100) * 255 / 100], np.float32)


def shaded(paint: np.ndarray, light: float | np.ndarray) -> np.ndarray:
    """Darker below 1 and lighter above it, where a little white is added so that black shows it too."""
    factor = np.asarray(light, np.float32)[..., None]
    lit = np.minimum(paint * factor + 70 * np.maximum(factor - 1, 0), 255)
    lit[..., 3] = paint[..., 3]
    return lit


@cache
def stencil(name: str) -> np.ndarray:
    """Its characters' codes, as [row, column]."""
    drawings = ChainMap(*(table(f"stencils_{sheet}") for sheet in SHEETS))
    return np.array([list(row.encode()) for row in drawings[name].split()], np.uint8)


def inked(codes: np.ndarray, colours: Sequence[np.ndarray]) -> np.ndarray:
    inks = _fixed_inks().copy()
    for tones, paint in zip(TONES, colours, strict=False):
        inks[list(tones.encode())] = shaded(paint, TONE_LIGHTS)
    return inks[codes]


@cache
def _fixed_inks() -> np.ndarray:
    inks = np.zeros((128, 4), np.float32)
    for character, word in FIXED_INKS.items():
        inks[ord(character)] = colour(word)
    return inks
