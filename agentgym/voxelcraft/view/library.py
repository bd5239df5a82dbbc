"""Every model and texture drawn so far, in flat tables that all the renderers of a process share."""

import math
import random
import threading
from collections.abc import Callable
from functools import cache

import numpy as np

from agentgym.blocks import facts
from agentgym.voxelcraft.forms import CUBE, form
from agentgym.voxelcraft.view.quads import Quad, block_quads

QUAD = np.dtype(
    [
        *((name, np.float64, 3) for name in ("corner", "across", "down")),
        ("window", np.float64, 4),
        ("hinge", np.float64, 2),
        ("light", np.float64),
        ("swing", np.float64),
        ("texture", np.int32),  # a row of `Library.textures`, or -1
        ("side", np.uint8),
        ("outlined", np.bool_),
    ],
    align=True,
)

# What a block hides of its neighbours. A cube with holes, such as glass, hides only its own kind: its
# cover is SEE_THROUGH plus its index.
AIR, PARTIAL, OPAQUE, SEE_THROUGH, UNLOADED = 0, 1, 2, 3, 0xFFFF

Span = tuple[int, int]  # a model's first quad, and the one after its last
Maker = Callable[[str], list[Quad]]

# A texture is one row of a table, with five levels of detail from 16x16 down to 1x1.
SIDE = 16
LEVELS = 5
TEXELS = sum((SIDE >> level) ** 2 for level in range(LEVELS))
CRACK_STAGES = 10
_MOST_QUADS, _MOST_TEXTURES = 25_000, 3000


class Library:
    """The tables have room for every model in the game. A row takes no memory until it is written."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._spans: dict[tuple[Maker, str], Span] = {}
        self._texture_rows: dict[bytes, int] = {}
        self._quad_count = 0
        self.quads = np.zeros(_MOST_QUADS, QUAD)
        self.textures = np.zeros((_MOST_TEXTURES, TEXELS), np.uint32)
        self.covers = np.full(1 << 16, UNLOADED, np.uint16)  # by any value that a cell can hold
        self.block_spans = np.zeros((len(facts.blocks()), 2), np.int64)

    def model(self, make: Maker, name: str) -> Span:
        with self._lock:
            if (make, name) not in self._spans:
                first = self._quad_count
                for quad in make(name):
                    fields = quad._asdict() | {"texture": self._texture(quad.picture)}
                    self.quads[self._quad_count] = tuple(fields[field] for field in QUAD.names or ())
                    self._quad_count += 1
                self._spans[make, name] = first, self._quad_count
            return self._spans[make, name]

    def load_block(self, index: int) -> None:
        name = list(facts.blocks())[index]
        first, end = self.block_spans[index] = self.model(block_quads, name)
        if CUBE not in form(name).boxes:
            self.covers[index] = PARTIAL if end > first else AIR
        elif self.textures[self.quads["texture"][first:end]].all():
            self.covers[index] = OPAQUE
        else:
            self.covers[index] = SEE_THROUGH + index

    def _texture(self, picture: np.ndarray | None) -> int:
        if picture is None:
            return -1
        key = picture.tobytes()
        if key not in self._texture_rows:
            row = len(self._texture_rows)
            self.textures[row] = pyramid(picture)
            self._texture_rows[key] = row
        return self._texture_rows[key]


@cache
def library() -> Library:
    return Library()


def pyramid(picture: np.ndarray) -> np.ndarray:
    """An RGBA picture's texels as 0xAABBGGRR, with 0 for a hole."""
    filled = picture[..., 3:] >= 128
    means = _levels(np.concatenate([picture[..., :3] * filled, filled], axis=-1))
    cover = means[:, 3]
    red, green, blue = np.rint(means[:, :3] / np.maximum(cover, 1e-9)[:, None]).astype(np.uint32).T
    # A fixed threshold would make thin things, such as a torch, vanish in the distance.
    shown = (cover > 0) & (cover >= min(0.5, cover[-1]))
    return np.where(shown, red | green << 8 | blue << 16 | 0xFF000000, 0).astype(np.uint32)


@cache
def cracks(stage: int) -> np.ndarray:
    """The light, out of 256, that each texel of a block keeps at a stage from 0 to `CRACK_STAGES`."""
    light = np.full((SIDE, SIDE, 1), 256.0)
    chance = random.Random(4)
    branches = 7
    for branch in range(branches):
        x = y = SIDE / 2
        for step in range(CRACK_STAGES):
            heading = math.tau * branch / branches + chance.uniform(-1.1, 1.1)
            x, y = x + 1.1 * math.cos(heading), y + 1.1 * math.sin(heading)
            if step < stage and 0 <= x < SIDE and 0 <= y < SIDE:
                light[int(y), int(x)] = 70
    return _levels(light)[:, 0].astype(np.uint32)


def _levels(picture: np.ndarray) -> np.ndarray:
    channels = picture.shape[-1]
    means = (
        picture.reshape(SIDE >> level, 1 << level, SIDE >> level, 1 << level, channels).mean(axis=(1, 3))
        for level in range(LEVELS)
    )
    return np.concatenate([level.reshape(-1, channels) for level in means])
