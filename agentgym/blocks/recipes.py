"""The game's recipes: what a grid of items makes, and what a furnace makes and burns."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

from agentgym.blocks import facts

Shape = tuple[tuple[str | None, ...], ...]  # rows, from the top

# What an ingredient leaves behind in the grid.
REMAINDERS = {"milk_bucket": "bucket", "honey_bottle": "glass_bottle"}

# The furnace of Minecraft 1.16.5, which the `minecraft-data` package does not have.
SMELTING_TICKS = 200
_MEATS = ("beef", "chicken", "cod", "mutton", "porkchop", "rabbit", "salmon")
_WOODS = ("oak", "spruce", "birch", "jungle", "acacia", "dark_oak")  # the Nether's do not burn
_LOGS = tuple(
    f"{bark}{wood}_{part}" for wood in _WOODS for bark in ("", "stripped_") for part in ("log", "wood")
)
_TOOLS = ("sword", "pickaxe", "axe", "shovel", "hoe")
_ARMOUR = ("helmet", "chestplate", "leggings", "boots")
_SINGLES = {
    "ancient_debris": "netherite_scrap",
    "cactus": "green_dye",
    "chorus_fruit": "popped_chorus_fruit",
    "clay": "terracotta",
    "clay_ball": "brick",
    "coal_ore": "coal",
    "cobblestone": "stone",
    "diamond_ore": "diamond",
    "emerald_ore": "emerald",
    "gold_ore": "gold_ingot",
    "iron_ore": "iron_ingot",
    "kelp": "dried_kelp",
    "lapis_ore": "lapis_lazuli",
    "nether_bricks": "cracked_nether_bricks",
    "nether_gold_ore": "gold_ingot",
    "nether_quartz_ore": "quartz",
    "netherrack": "nether_brick",
    "polished_blackstone_bricks": "cracked_polished_blackstone_bricks",
    "potato": "baked_potato",
    "quartz_block": "smooth_quartz",
    "sand": "glass",
    "red_sand": "glass",
    "red_sandstone": "smooth_red_sandstone",
    "redstone_ore": "redstone",
    "sandstone": "smooth_sandstone",
    "sea_pickle": "lime_dye",
    "stone": "smooth_stone",
    "stone_bricks": "cracked_stone_bricks",
    "wet_sponge": "sponge",
}
_FURNITURE = (
    *("barrel", "bookshelf", "cartography_table", "chest", "composter", "crafting_table"),
    *("fletching_table", "jukebox", "ladder", "lectern", "loom", "note_block", "smithing_table"),
    *("daylight_detector", "trapped_chest", "bow", "crossbow", "fishing_rod"),
)
_WOODEN_TICKS = {
    **dict.fromkeys(("planks", "stairs", "fence", "fence_gate", "trapdoor", "pressure_plate"), 300),
    **{"boat": 1200, "door": 200, "sign": 200, "slab": 150, "button": 100, "sapling": 100},
}


@dataclass(frozen=True)
class Recipe:
    result: str
    count: int
    shape: Shape | None  # None where any arrangement will do
    ingredients: tuple[str, ...]  # one for each filled cell

    @property
    def needs_table(self) -> bool:
        if self.shape is None:
            return len(self.ingredients) > 4
        return len(self.shape) > 2 or len(self.shape[0]) > 2


@cache
def recipes() -> dict[str, tuple[Recipe, ...]]:
    """Recipes by their result. One that takes any of a family, such as planks, is listed for each member."""
    names = facts.item_names()
    found = {}
    for number, variants in facts.table("recipes").items():
        result, listed = names[int(number)], []
        for variant in variants:
            shape = tuple(tuple(names.get(cell) for cell in row) for row in variant.get("inShape", ()))
            ingredients = _filled(shape) or tuple(names[item_id] for item_id in variant["ingredients"])
            listed.append(Recipe(result, variant["result"]["count"], shape or None, ingredients))
        found[result] = tuple(listed)
    return found


@lru_cache(maxsize=4096)
def crafted(grid: Shape) -> tuple[str, int] | None:
    """The item and count that a grid makes. A shape may lie anywhere, be mirrored, and mix a family."""
    filled = _filled(grid)
    if not filled:
        return None
    shape = _trimmed(grid)
    for view in (shape, tuple(row[::-1] for row in shape)):
        for made, accepted in _shaped().get(_outline(view), {}).items():
            if accepted.issuperset(enumerate(_filled(view))):
                return made
    return _shapeless().get(tuple(sorted(filled)))


def _filled(shape: Shape) -> tuple[str, ...]:
    return tuple(cell for row in shape for cell in row if cell)


def _outline(shape: Shape) -> tuple[tuple[bool, ...], ...]:
    return tuple(tuple(cell is not None for cell in row) for row in shape)


def _trimmed(grid: Shape) -> Shape:
    rows = [index for index, row in enumerate(grid) if any(row)]
    columns = [index for index, column in enumerate(zip(*grid, strict=True)) if any(column)]
    return tuple(row[columns[0] : columns[-1] + 1] for row in grid[rows[0] : rows[-1] + 1])


@cache
def _shaped() -> dict[tuple[tuple[bool, ...], ...], dict[tuple[str, int], set[tuple[int, str]]]]:
    """By outline and then by product: the pairs of a filled cell's number and an item that it accepts."""
    index: dict = defaultdict(lambda: defaultdict(set))
    for recipe in chain(*recipes().values()):
        if recipe.shape:
            index[_outline(recipe.shape)][recipe.result, recipe.count].update(enumerate(recipe.ingredients))
    return index


@cache
def _shapeless() -> dict[tuple[str, ...], tuple[str, int]]:
    shapeless = (recipe for recipe in chain(*recipes().values()) if recipe.shape is None)
    return {tuple(sorted(recipe.ingredients)): (recipe.result, recipe.count) for recipe in shapeless}


@cache
def smelting() -> dict[str, str]:
    """What a furnace makes of each item."""
    gear = (*_TOOLS, *_ARMOUR, "horse_armor")
    return {
        **_SINGLES,
        **{meat: f"cooked_{meat}" for meat in _MEATS},
        **dict.fromkeys(_LOGS, "charcoal"),
        **{f"{colour}_terracotta": f"{colour}_glazed_terracotta" for colour in _colours()},
        **{f"golden_{piece}": "gold_nugget" for piece in gear},
        **{f"iron_{piece}": "iron_nugget" for piece in gear},
        **{f"chainmail_{piece}": "iron_nugget" for piece in _ARMOUR},
    }


def fuel_ticks(item: str) -> int:
    """The ticks for which one such item burns, or 0 if it is not a fuel."""
    return _fuels().get(item, 0)


def _colours() -> list[str]:
    return [name.removesuffix("_dye") for name in facts.items() if name.endswith("_dye")]


@cache
def _fuels() -> dict[str, int]:
    dyed = {"banner": 300, "wool": 100, "carpet": 67}
    return {
        **{"lava_bucket": 20_000, "coal_block": 16_000, "dried_kelp_block": 4001, "blaze_rod": 2400},
        **{"coal": 1600, "charcoal": 1600, "scaffolding": 400, "bamboo": 50},
        **dict.fromkeys(("stick", "bowl", "dead_bush"), 100),
        **dict.fromkeys((*_LOGS, *_FURNITURE), 300),
        **{f"wooden_{tool}": 200 for tool in _TOOLS},
        **{f"{wood}_{part}": ticks for wood in _WOODS for part, ticks in _WOODEN_TICKS.items()},
        **{f"{colour}_{part}": ticks for colour in _colours() for part, ticks in dyed.items()},
    }
