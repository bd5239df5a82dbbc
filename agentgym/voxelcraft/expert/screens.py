"""The expert in a screen: move towards the next slot, and click when on it."""

from collections import Counter
from functools import cache

from agentgym.blocks.game import Controls
from agentgym.blocks.recipes import SMELTING_TICKS, Recipe, fuel_ticks, recipes, smelting
from agentgym.blocks.task import SLOTS
from agentgym.voxelcraft import layout
from agentgym.voxelcraft.expert.mouse import SCREEN_RUNGS, act, rung
from agentgym.voxelcraft.furnace import OUTPUT, Furnace
from agentgym.voxelcraft.menu import Menu

# Lifting a result or a stray item with shift needs no empty hand.
SEND, _WHOLE, _ONE = ("sneak", "attack"), ("attack",), ("use",)
_RIM = 2  # pixels of a slot's edge that it does not click on


def affordable(items: tuple[str, ...], owned: dict[str, int]) -> Recipe | None:
    for item in items:
        for recipe, needs in _needs(item):
            if all(owned.get(name, 0) >= count for name, count in needs):
                return recipe
    return None


def craft(menu: Menu, recipe: Recipe) -> Controls:
    stacks, result = menu.stacks(), SLOTS + len(menu.grid)
    if (made := stacks[result]) and made[0] == recipe.result:
        return point(menu, result, *SEND)
    wanted = _arrangement(recipe, menu.side)
    for cell, (stack, item) in enumerate(zip(menu.grid, wanted, strict=True)):
        if stack and stack[0] != item:
            return point(menu, SLOTS + cell, *SEND)
    missing = [(SLOTS + cell, item) for cell, item in enumerate(wanted) if item and not menu.grid[cell]]
    in_hand = [need for need in missing if menu.carried and need[1] == menu.carried[0]]
    return _bring(menu, *(in_hand or missing)[0], _ONE)


def can_smelt(items: tuple[str, ...], owned: dict[str, int], furnaces: list[Furnace]) -> bool:
    if any((done := furnace.slots[OUTPUT]) and done[0] in items for furnace in furnaces):
        return True
    raw = [name for name in owned if smelting().get(name) in items]
    hot = any(furnace.burning_ticks for furnace in furnaces)
    return bool(raw) and (hot or any(fuel_ticks(name) and owned[name] > (name in raw) for name in owned))


def smelt(menu: Menu, furnace: Furnace, items: tuple[str, ...], owned: dict[str, int]) -> Controls:
    raw, fuel, done = furnace.slots
    raw_slot, fuel_slot, result = range(SLOTS, SLOTS + 3)
    if done:
        return point(menu, result, *SEND)
    if raw is None:
        return _bring(menu, raw_slot, next(name for name in owned if smelting().get(name) in items), _ONE)
    if smelting().get(raw[0]) not in items:
        return point(menu, raw_slot, *SEND)
    heat = furnace.burning_ticks + (fuel[1] * fuel_ticks(fuel[0]) if fuel else 0)
    spare = [name for name, count in owned.items() if count > (name == raw[0])]
    best = max(sorted(spare), key=fuel_ticks, default="")
    if heat >= SMELTING_TICKS - furnace.cooked_ticks or not fuel_ticks(best):
        return point(menu, result)
    if fuel and fuel[0] != best:
        return point(menu, fuel_slot, *SEND)
    return _bring(menu, fuel_slot, best, _ONE if fuel_ticks(best) >= SMELTING_TICKS else _WHOLE)


def point(menu: Menu, index: int, *buttons: str) -> Controls:
    """Move towards a slot or, on it, press `buttons`."""
    slot = layout.slots(menu.screen)[index]
    (x, y), (cursor_x, cursor_y), inside = slot.centre, menu.cursor, slot.size / 2 - _RIM
    right, down = rung(x - cursor_x, SCREEN_RUNGS, inside), rung(y - cursor_y, SCREEN_RUNGS, inside)
    return act(right=right, down=down) if right or down else act(*buttons)


def _bring(menu: Menu, target: int, item: str, click: tuple[str, ...]) -> Controls:
    """A step towards carrying `item` to the slot `target`, and pressing `click` there."""
    if menu.carried and menu.carried[0] == item:
        return point(menu, target, *click)
    holding = [(index, stack[1]) for index, stack in enumerate(menu.stacks()) if stack and stack[0] == item]
    if holding[0][0] < SLOTS:
        return point(menu, holding[0][0], *_WHOLE)
    # None is left in the pack, so too many lie in one cell.
    return point(menu, max(holding, key=lambda held: held[1])[0], *SEND)


@cache
def _needs(item: str) -> list[tuple[Recipe, list[tuple[str, int]]]]:
    variants = sorted(recipes().get(item, ()), key=lambda recipe: recipe.needs_table)
    return [(recipe, list(Counter(recipe.ingredients).items())) for recipe in variants]


@cache
def _arrangement(recipe: Recipe, side: int) -> list[str | None]:
    """The item for each cell of the grid, from the top left."""
    cells: list[str | None] = list(recipe.ingredients)
    if recipe.shape:
        cells = [item for row in recipe.shape for item in (*row, None, None)[:side]]
    return cells + [None] * (side * side - len(cells))
