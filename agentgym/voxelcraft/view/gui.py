"""What is drawn over the world: the hotbar, the hearts, the crosshair and an open screen."""

import math
from functools import cache, lru_cache

import numpy as np

from agentgym.blocks import facts
from agentgym.blocks.task import Screen
from agentgym.voxelcraft.art import sprites
from agentgym.voxelcraft.art.icons import icon
from agentgym.voxelcraft.layout import CANVAS, PANEL, slot_at, slots
from agentgym.voxelcraft.scene import HudView, ScreenView, Stack
from agentgym.voxelcraft.view.canvas import Canvas, paste

Colour = tuple[int, int, int]

WHITE = (255, 255, 255)
BLACK = (0, 0, 0)
_SHADOW = (62, 62, 62)

_CELL = 20
_STATUS_WIDTH, _STATUS_HEIGHT = 184, 39
_BAR_TOP = 17

_LEFT, _TOP, _WIDTH, _HEIGHT = PANEL
_PANEL_GREY, _PANEL_SHADE = (198, 198, 198), (85, 85, 85)
_SLOT_GREY, _SLOT_SHADE = (139, 139, 139), (55, 55, 55)
_TITLE = (64, 64, 64)

# These places are measured from the panel's corner.
_TITLES: dict[Screen, tuple[tuple[str, int, int], ...]] = {
    "inventory": (("Crafting", 97, 6),),
    "crafting_table": (("Crafting", 29, 6), ("Inventory", 8, 72)),
    "furnace": (("Furnace", 68, 6), ("Inventory", 8, 72)),
}
_ARROW_MIDDLES: dict[Screen, tuple[int, int]] = {
    "inventory": (143, 36),
    "crafting_table": (101, 43),
    "furnace": (91, 43),
}
_FLAME_MIDDLE = (64, 43)
_PORTRAIT = (25, 7, 51, 72)


def draw_status(frame: np.ndarray, canvas: Canvas, hud: HudView) -> None:
    """As in the game, it keeps to the frame's bottom at either GUI scale."""
    status = _status(hud.hotbar, hud.selected, min(max(math.ceil(hud.health), 0), 20))
    canvas.draw(frame, status, (CANVAS[0] - _STATUS_WIDTH) / 2, canvas.bottom - _STATUS_HEIGHT)


def draw_crosshair(frame: np.ndarray, canvas: Canvas) -> None:
    canvas.point(frame, _crosshair(), CANVAS[0] / 2, CANVAS[1] / 2, tip=6)


@lru_cache(maxsize=256)
def _status(hotbar: tuple[Stack | None, ...], selected: int, half_hearts: int) -> np.ndarray:
    picture = _empty_status(selected, half_hearts).copy()
    for index, stack in enumerate(hotbar):
        if stack:
            paste(picture, stack_picture(stack), 4 + _CELL * index, _BAR_TOP + 3)
    return picture


@cache
def _empty_status(selected: int, half_hearts: int) -> np.ndarray:
    picture = blank(_STATUS_WIDTH, _STATUS_HEIGHT)
    for index in range(10):
        paste(picture, premultiplied(sprites.heart(half_hearts / 2 - index)), 1 + 8 * index, 0)
    paste(picture, filled(9 * _CELL + 2, _CELL + 2, (24, 24, 24), 190), 1, _BAR_TOP)
    for index in range(9):
        paste(picture, _border(_CELL, (140, 140, 140), (92, 92, 92)), 2 + _CELL * index, _BAR_TOP + 1)
    paste(picture, _border(_CELL + 4, BLACK, WHITE, WHITE, (170, 170, 170)), _CELL * selected, _BAR_TOP - 1)
    return picture


def _border(size: int, *rings: Colour) -> np.ndarray:
    picture = blank(size, size)
    for inset, colour in enumerate(rings):
        picture[inset : size - inset, inset : size - inset] = (*colour, 255)
    picture[len(rings) : -len(rings), len(rings) : -len(rings)] = 0
    return picture


@cache
def _crosshair() -> np.ndarray:
    """Two pixels thick, so that it is centred, and with a dark rim that shows on snow and sky."""
    picture = blank(12, 12)
    picture[4:8, :] = picture[:, 4:8] = (*BLACK, 90)
    picture[5:7, 1:-1] = picture[1:-1, 5:7] = (*WHITE, 255)
    return picture


def panel_contents(view: ScreenView) -> tuple[object, ...]:
    """All that `draw_panel` depends on."""
    return view.screen, view.stacks, _gauges(view) if view.screen == "furnace" else None


def draw_panel(frame: np.ndarray, canvas: Canvas, view: ScreenView) -> None:
    panel = _empty_panel(view.screen).copy()
    if view.screen == "furnace":
        flame_rows, arrow_columns = _gauges(view)
        flame, arrow = premultiplied(sprites.flame()), stencil(_arrow_mask(view.screen), WHITE)
        flame[: len(flame) - flame_rows] = arrow[:, arrow_columns:] = 0
        _paste_centred(panel, flame, _FLAME_MIDDLE)
        _paste_centred(panel, arrow, _ARROW_MIDDLES[view.screen])
    for slot, stack in zip(slots(view.screen), view.stacks, strict=True):
        if stack:
            inset = (slot.size - 16) // 2
            paste(panel, stack_picture(stack), slot.left - _LEFT + inset, slot.top - _TOP + inset)
    canvas.draw(frame, panel, _LEFT, _TOP)


def draw_pointer(frame: np.ndarray, canvas: Canvas, view: ScreenView) -> None:
    """The cursor and all that follows it: the highlight, and the carried stack or else a tooltip."""
    x, y = math.floor(view.cursor[0]), math.floor(view.cursor[1])
    hovered = slot_at(view.screen, x, y)
    if hovered is not None:
        slot = slots(view.screen)[hovered]
        canvas.draw(frame, _highlight(slot.size), slot.left + 1, slot.top + 1)
    if view.carried:
        canvas.draw(frame, stack_picture(view.carried), x - 8, y - 8)
    elif hovered is not None and (stack := view.stacks[hovered]):
        tooltip = _tooltip(stack[0])
        width = tooltip.shape[1]
        left = x + 8 if x + 8 + width <= canvas.right else max(x - 8 - width, math.ceil(canvas.left))
        canvas.draw(frame, tooltip, left, y - 16)
    canvas.point(frame, _cursor(), x, y, tip=0)


def _gauges(view: ScreenView) -> tuple[int, int]:
    """How many rows of the flame and columns of the arrow are lit."""
    return math.ceil(view.fuel * len(sprites.flame())), math.ceil(view.progress * sprites.arrow().shape[1])


@cache
def _empty_panel(screen: Screen) -> np.ndarray:
    panel = filled(_WIDTH, _HEIGHT, BLACK)
    paste(panel, _bevel(_WIDTH - 2, _HEIGHT - 2, WHITE, _PANEL_GREY, _PANEL_SHADE, depth=2), 1, 1)
    rows, columns = np.ogrid[:_HEIGHT, :_WIDTH]
    from_corner = np.minimum(rows, rows[::-1]) + np.minimum(columns, columns[:, ::-1])
    panel[from_corner == 2], panel[from_corner < 2] = (*BLACK, 255), 0
    for slot in slots(screen):
        well = _bevel(slot.size, slot.size, _SLOT_SHADE, _SLOT_GREY, WHITE)
        paste(panel, well, slot.left - _LEFT, slot.top - _TOP)
    for title, left, top in _TITLES[screen]:
        paste(panel, stencil(sprites.text_mask(title), _TITLE), left, top)
    _paste_centred(panel, stencil(_arrow_mask(screen), _SLOT_GREY), _ARROW_MIDDLES[screen])
    if screen == "furnace":
        _paste_centred(panel, stencil(sprites.flame()[..., 3] > 0, _SLOT_GREY), _FLAME_MIDDLE)
    if screen == "inventory":
        paste(panel, _portrait(*_PORTRAIT[2:]), *_PORTRAIT[:2])
    return panel


def _arrow_mask(screen: Screen) -> np.ndarray:
    """The inventory has room for a short arrow only."""
    mask = sprites.arrow()[..., 3] > 0
    return mask[:, -16:] if screen == "inventory" else mask


def _portrait(width: int, height: int) -> np.ndarray:
    skin, hair, shirt, trousers = (222, 168, 128), (150, 84, 36), (196, 72, 56), (72, 82, 104)
    picture = _bevel(width, height, _SLOT_SHADE, BLACK, WHITE)
    for part_width, top, bottom, colour in (
        (14, 8, 22, skin),
        (14, 8, 12, hair),
        (8, 15, 17, (40, 40, 60)),
        (4, 15, 17, skin),
        (28, 22, 43, skin),
        (28, 22, 30, shirt),
        (14, 22, 43, shirt),
        (14, 43, 64, trousers),
    ):
        paste(picture, filled(part_width, bottom - top, colour), (width - part_width) // 2, top)
    return picture


def _bevel(
    width: int, height: int, upper_left: Colour, middle: Colour, lower_right: Colour, depth: int = 1
) -> np.ndarray:
    picture = filled(width, height, middle)
    picture[:depth, :-depth, :3] = picture[:-depth, :depth, :3] = upper_left
    picture[-depth:, depth:, :3] = picture[depth:, -depth:, :3] = lower_right
    return picture


def _paste_centred(target: np.ndarray, picture: np.ndarray, middle: tuple[int, int]) -> None:
    paste(target, picture, middle[0] - picture.shape[1] // 2, middle[1] - picture.shape[0] // 2)


@lru_cache(maxsize=1024)
def _tooltip(item: str) -> np.ndarray:
    text = shadowed_text(facts.items()[item].title)
    width, height = text.shape[1] + 7, 16
    picture = blank(width, height)
    picture[1:-1] = picture[:, 1:-1] = (15, 0, 15, 240)
    picture[1:-1, 1:-1] = (44, 6, 98, 255)
    picture[2:-2, 2:-2] = picture[0, 1]
    paste(picture, text, 4, 4)
    return picture


@cache
def _highlight(slot_size: int) -> np.ndarray:
    return filled(slot_size - 2, slot_size - 2, WHITE, 90)


@cache
def _cursor() -> np.ndarray:
    return premultiplied(sprites.cursor())


def premultiplied(rgba: np.ndarray) -> np.ndarray:
    picture = np.array(rgba, np.uint8, order="C")
    picture[..., :3] = picture[..., :3] * (picture[..., 3:] / 255)
    return picture


def blank(width: int, height: int) -> np.ndarray:
    return np.zeros((height, width, 4), np.uint8)


def filled(width: int, height: int, colour: Colour, alpha: int = 255) -> np.ndarray:
    return premultiplied(np.full((height, width, 4), (*colour, alpha)))


def stencil(mask: np.ndarray, colour: Colour) -> np.ndarray:
    return np.ascontiguousarray(mask[..., None] * np.array((*colour, 255), np.uint8))


def shadowed_text(text: str) -> np.ndarray:
    mask = sprites.text_mask(text)
    picture = blank(mask.shape[1] + 1, mask.shape[0] + 1)
    paste(picture, stencil(mask, _SHADOW), 1, 1)
    paste(picture, stencil(mask, WHITE), 0, 0)
    return picture


@lru_cache(maxsize=4096)
def stack_picture(stack: Stack) -> np.ndarray:
    """The 16x16 icon, with a count that overhangs it by a pixel."""
    item, count = stack
    picture = blank(17, 17)
    paste(picture, premultiplied(icon(item)), 0, 0)
    if count != 1:
        digits = shadowed_text(str(count))
        paste(picture, digits, 17 - digits.shape[1], 9)
    return picture
