"""Turns a recipe into a 16x16 picture.

A recipe is layers with `|` between them, painted in order. A layer is a word and its arguments:

- a pattern of `Canvas`, with colours and numbers: `bricks 96503c b0a59c 8 4`;
- a stencil and its colours: `ore gold` is centred, `ore@2,5 gold` has its corner there, and `ore@fit gold`
  is stretched over the picture;
- one of the caller's sources, and the name of another picture to lay on top: `side stone`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from agentgym.voxelcraft.art.stencils import BLANK, colour, inked, shaded, stencil

SIZE = 16
Y, X = np.indices((SIZE, SIZE))
DEPTH = np.minimum(np.minimum(X, SIZE - 1 - X), np.minimum(Y, SIZE - 1 - Y))  # from the nearest edge

Colour = np.ndarray


@cache
def _noise(seed: int, width: int, height: int) -> np.ndarray:
    """From 0 to 1, in staggered cells. No name seeds it, so only their recipes set pictures apart."""
    random = np.random.default_rng(seed)
    values, shifts = random.random((SIZE + 1, SIZE + 1)), random.integers(SIZE, size=SIZE)
    if width == 1:
        return values[(Y + shifts[X]) % SIZE // height, X]
    return values[Y // height, (X + shifts[Y // height]) % SIZE // width]


@cache
def _stones(count: int) -> np.ndarray:
    """Which stone each pixel belongs to, in a paving of `count` by `count` that tiles."""
    jitter = np.random.default_rng(count).uniform(-0.3, 0.3, (2, count * count, 1, 1))
    row, column = np.divmod(np.arange(count * count)[:, None, None], count)
    centres = (np.stack([row, column + row % 2 / 2]) + 0.5 + jitter) * SIZE / count
    gaps = np.abs(np.stack([Y, X])[:, None] - centres) % SIZE
    return (np.minimum(gaps, SIZE - gaps) ** 2).sum(axis=0).argmin(axis=0)


class Canvas:
    """Each public method is a pattern that a recipe can name. Amounts are percentages."""

    def __init__(self) -> None:
        self.pixels = np.zeros((SIZE, SIZE, 4), np.float32)
        self._draws = 0

    def fill(self, colour: Colour, grain: int = 5, width: int = 1, height: int = 1) -> None:
        self.pixels[:] = colour
        self.grain(grain, width, height)

    def grain(self, amount: int, width: int = 1, height: int = 1) -> None:
        steps = np.floor(self._random(width, height) * 4) / 1.5 - 1
        self._light(1 + steps * amount / 100)

    def specks(self, colour: Colour, share: int, width: int = 1, height: int = 1) -> None:
        self.pixels[(self._random(width, height) < share / 100) & self._painted()] = colour

    def holes(self, share: int) -> None:
        self.pixels[self._random() < share / 100, 3] = 0

    def rect(self, colour: Colour, left: int, top: int, width: int, height: int) -> None:
        self.pixels[top : top + height, left : left + width] = colour

    def frame(self, colour: Colour, inset: int = 0, thickness: int = 1) -> None:
        self.pixels[(inset <= DEPTH) & (inset + thickness > DEPTH)] = colour

    def bevel(self, inset: int = 0, amount: int = 22) -> None:
        self._light(1 + (inset == DEPTH) * np.where(X + Y < SIZE - 1, amount, -amount) / 100)

    def rows(self, colour: Colour, period: int, first: int = 0, thickness: int = 1) -> None:
        self.pixels[(Y - first) % period < thickness] = colour

    def columns(self, colour: Colour, period: int, first: int = 0, thickness: int = 1) -> None:
        self.pixels[(X - first) % period < thickness] = colour

    def weave(self, amount: int) -> None:
        self._light(1 + np.where((X // 2 + Y // 2) % 2, amount, -amount) / 100)

    def fringe(self, colour: Colour, depth: int) -> None:
        """A ragged band along the top, like turf over soil."""
        edge = depth + np.floor(self._random()[0] * 3)
        self._light(np.where(edge == Y, 0.75, 1))
        self.pixels[edge > Y] = shaded(colour, 0.9 + 0.2 * self._random())[edge > Y]

    def bricks(self, colour: Colour, mortar: Colour, width: int = 8, height: int = 4) -> None:
        self.fill(colour, 6, 2)
        self._light(np.where(Y % height, 1, 1.1))
        along = X + Y // height % 2 * (width // 2)
        self.pixels[(Y % height == height - 1) | (along % width == width - 1)] = mortar

    def planks(self, colour: Colour) -> None:
        self.fill(colour, 6, 5)
        joint = (X + Y // 4 * 7) % SIZE == 11
        self._light(np.where(Y % 4 == 3, 0.68, np.where(joint, 0.78, 1.03)))

    def cobbles(self, colour: Colour, mortar: Colour, count: int = 4) -> None:
        stones = _stones(count)
        joint = (stones != np.roll(stones, -1, 0)) | (stones != np.roll(stones, -1, 1))
        self.fill(colour, 4)
        self._light(0.88 + 0.2 * self._random().ravel()[stones] + 0.1 * np.roll(joint, 1, 0))
        self.pixels[joint] = shaded(mortar, 0.9 + 0.2 * self._random())[joint]

    def rings(self, colour: Colour, rim: Colour) -> None:
        self.fill(colour, 3)
        self._light(np.where(DEPTH % 2, 1.04, 0.82))
        self.frame(rim)

    def tint(self, colour: Colour, amount: int) -> None:
        self.pixels[..., :3] += (colour[:3] - self.pixels[..., :3]) * amount / 100

    def fade(self, amount: int) -> None:
        """Towards grey, keeping light and dark."""
        rgb = self.pixels[..., :3]
        rgb += (rgb.mean(axis=-1, keepdims=True) - rgb) * amount / 100

    def move(self, right: int, down: int) -> None:
        self.pixels = np.roll(self.pixels, (down, right), (0, 1))

    def turn(self) -> None:
        self.pixels = self.pixels.swapaxes(0, 1).copy()

    def flip(self) -> None:
        self.pixels = self.pixels[::-1].copy()

    def shrink(self, width: int, height: int | None = None) -> None:
        """To that size, in the middle. It is square unless told otherwise."""
        height = height or width
        rows, columns = ((2 * np.arange(size) + 1) * SIZE // (2 * size) for size in (height, width))
        small = self.pixels[rows][:, columns]
        top, left = (SIZE - height) // 2, (SIZE - width) // 2
        self.pixels[:] = 0
        self.pixels[top : top + height, left : left + width] = small

    def zoom(self, left: int, top: int, size: int) -> None:
        self.pixels = self.pixels[top + Y * size // SIZE, left + X * size // SIZE]

    def ground(self) -> None:
        """Lower the picture until it stands on the bottom edge."""
        self.move(0, SIZE - 1 - int(Y[self._painted()].max()))

    def pinwheel(self) -> None:
        """Repeat the top left quarter, turned, in the other three."""
        half = SIZE // 2
        for _ in range(3):
            quarter = self.pixels[:half, :half].copy()
            self.pixels = np.rot90(self.pixels).copy()
            self.pixels[:half, :half] = quarter

    def outline(self) -> None:
        """A dark line around the picture, in the colours that it touches."""
        padded = np.zeros((SIZE + 2, SIZE + 2, 4), np.float32)
        padded[1:-1, 1:-1] = shaded(self.pixels, 0.42)
        for beside in (padded[:-2, 1:-1], padded[1:-1, :-2], padded[2:, 1:-1], padded[1:-1, 2:]):
            self.pixels = np.where(self._painted()[..., None], self.pixels, beside)

    def _painted(self) -> np.ndarray:
        return self.pixels[..., 3] > 0

    def _light(self, light: np.ndarray) -> None:
        self.pixels = shaded(self.pixels, light)

    def _random(self, width: int = 1, height: int = 1) -> np.ndarray:
        self._draws += 1
        return _noise(self._draws, width, height)


def paint(recipe: str, **sources: Callable[[str], np.ndarray]) -> np.ndarray:
    canvas = Canvas()
    for layer in recipe.split("|"):
        verb, *words = layer.split()
        if verb in sources:
            picture = sources[verb](*words)
            np.copyto(canvas.pixels, picture, where=picture[..., 3:] > 0)
        elif hasattr(Canvas, verb):
            getattr(canvas, verb)(*map(_argument, words))
        else:
            _stamp(canvas, verb, words)
    return finished(canvas.pixels)


def finished(pixels: np.ndarray) -> np.ndarray:
    """As bytes, and read-only, since every caller gets the same cached array."""
    picture = np.rint(pixels * (pixels[..., 3:] > 0)).astype(np.uint8)
    picture.flags.writeable = False
    return picture


def _argument(word: str) -> int | np.ndarray:
    return int(word) if len(word) <= 3 and word[-1].isdigit() else colour(word)


def _stamp(canvas: Canvas, verb: str, words: list[str]) -> None:
    name, _, place = verb.partition("@")
    codes = stencil(name)
    if place == "fit":
        codes, place = codes[Y * codes.shape[0] // SIZE, X * codes.shape[1] // SIZE], ""
    height, width = codes.shape
    left, top = map(int, place.split(",")) if place else ((SIZE - width) // 2, (SIZE - height) // 2)
    codes = codes[: SIZE - top, : SIZE - left]
    picture = inked(codes, [colour(word) for word in words])
    area = canvas.pixels[top : top + height, left : left + width]
    np.copyto(area, picture, where=(codes != ord(BLANK))[..., None])
