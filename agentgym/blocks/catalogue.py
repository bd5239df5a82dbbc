"""Tasks generated from the game's blocks, recipes and mobs."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from agentgym.blocks import facts
from agentgym.blocks.recipes import recipes, smelting
from agentgym.blocks.task import CATEGORIES, BlockTask, Goal, Placement, Screen, Supply
from agentgym.blocks.wording import STATIONS, instruction

_RIGHT, _AHEAD = (-3, 3), (3, 7)
_SPARE = 3  # at most this many more of an ingredient than the recipe needs

# Decoys are common things that are also other tasks' targets, so only the instruction tells them apart.
_DECOY_BLOCKS = (
    *("oak_log", "birch_log", "oak_planks", "stone", "cobblestone", "bricks", "sand", "gravel", "clay"),
    *("coal_ore", "iron_ore", "gold_ore", "diamond_ore", "gold_block", "diamond_block", "hay_block"),
    *("white_wool", "red_wool", "blue_wool", "pumpkin", "melon", "bookshelf", "netherrack", "obsidian"),
)
_DECOY_MOBS = ("sheep", "cow", "pig", "chicken")
_DECOY_ITEMS = (
    *("oak_log", "oak_planks", "cobblestone", "sand", "white_wool", "stick", "iron_ingot", "gold_ingot"),
    *("diamond", "redstone", "wheat", "apple", "bone", "feather", "flint", "string", "paper", "leather"),
)
_TOOLS = {
    **{"rock": "iron_pickaxe", "wood": "iron_axe", "plant": "iron_axe", "dirt": "iron_shovel"},
    **{"wool": "shears", "web": "shears"},
}
_LOOK_ALIKE_BLOCKS = ("infested_", "petrified_", "structure_void")  # which no player could pick out
_BOSSES = ("ender_dragon", "wither", "elder_guardian")
_NEVER_MET = ("evoker_fangs", "giant", "illusioner")
_BURN_BY_DAY = ("zombie", "zombie_villager", "drowned", "skeleton", "stray", "phantom")


@cache
def catalogue() -> dict[str, BlockTask]:
    """All built-in tasks, by id. The dict is shared, so do not change it."""
    inputs = {output: source for source, output in reversed(smelting().items())}
    tasks = [
        *(_mine(block) for block in facts.blocks().values() if _can_be_mined(block)),
        *(_use(station) for station in STATIONS if station != "campfire"),  # which counts only cooking
        *map(_craft, sorted(recipes())),
        *(_smelt(source, output) for output, source in sorted(inputs.items())),
        *(_kill(mob) for mob in facts.mobs() if mob not in _BOSSES + _NEVER_MET),
    ]
    return {task.task_id: task for task in tasks}


def _can_be_mined(block: facts.Block) -> bool:
    placeable = block.name in facts.items() and block.name != "air"
    return placeable and block.hardness is not None and not block.name.startswith(_LOOK_ALIKE_BLOCKS)


def _tool(block: facts.Block) -> str:
    usual = _TOOLS.get(block.material or "", "air")
    if not block.harvest_tools or usual in block.harvest_tools:
        return usual
    return min(block.harvest_tools, key=lambda tool: (not tool.startswith("diamond_"), tool))


def _task(task_id: str, counter: str, name: str, screen: Screen | None = None, **setting: Any) -> BlockTask:
    goal = Goal(counter, (name,))
    return BlockTask(task_id, instruction(goal, screen), CATEGORIES[counter], goal, screen=screen, **setting)


def _mine(block: facts.Block) -> BlockTask:
    tool, blocks = Supply((_tool(block),), slot=0), _among_decoys(block.name, _DECOY_BLOCKS)
    return _task(f"mine/{block.name}", "mine_block", block.name, inventory=(tool,), blocks=blocks)


def _use(station: str) -> BlockTask:
    return _task(f"use/{station}", "custom", STATIONS[station], blocks=_among_decoys(station, STATIONS))


def _kill(mob: str) -> BlockTask:
    sword, mobs = Supply(("diamond_sword",), slot=0), _among_decoys(mob, _DECOY_MOBS)
    commands = ("/time set night",) if mob in _BURN_BY_DAY else ()
    return _task(f"kill/{mob}", "kill_entity", mob, inventory=(sword,), mobs=mobs, commands=commands)


def _craft(item: str) -> BlockTask:
    recipe = min(recipes()[item], key=lambda variant: (item in variant.ingredients, variant.needs_table))
    screen: Screen = "crafting_table" if recipe.needs_table else "inventory"
    return _at_screen("craft", item, recipe.ingredients, screen)


def _smelt(source: str, item: str) -> BlockTask:
    return _at_screen("smelt", item, (source, "charcoal" if item == "coal" else "coal"), "furnace")


def _at_screen(kind: str, item: str, ingredients: tuple[str, ...], screen: Screen) -> BlockTask:
    decoys = _unlike((item, *ingredients), _DECOY_ITEMS)
    inventory = (
        *(
            Supply((name,), (needed, needed + (_SPARE if facts.items()[name].stack_size > 1 else 0)))
            for name, needed in Counter(ingredients).items()
        ),
        Supply(decoys, (1, 8)),
        Supply(decoys + ("air",) * len(decoys), (1, 8)),  # there half of the time
    )
    return _task(f"{kind}/{item}", "craft_item", item, screen, inventory=inventory)


def _among_decoys(target: str, pool: Iterable[str]) -> tuple[Placement, ...]:
    return (
        Placement((target,), right=_RIGHT, ahead=_AHEAD),
        Placement(_unlike((target,), pool), right=_RIGHT, ahead=_AHEAD, count=2),
    )


def _unlike(names: tuple[str, ...], pool: Iterable[str]) -> tuple[str, ...]:
    """Those of `pool` whose names have no word, whole or in part, in common with `names`."""
    words = {word.removesuffix("s") for name in names for word in name.split("_") if len(word) > 2}
    return tuple(decoy for decoy in pool if not any(_share_word(word, decoy) for word in words))


@cache
def _share_word(word: str, name: str) -> bool:
    return word in name or any(part.removesuffix("s") in word for part in name.split("_"))
