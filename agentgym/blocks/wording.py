"""A task in words: the instruction that the player gets, and the privileged plan and hint."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache

from agentgym.blocks import facts
from agentgym.blocks.recipes import Recipe, fuel_ticks, recipes, smelting
from agentgym.blocks.task import BlockTask, Goal, Screen

# The blocks whose use the game counts, with the entry of its `custom` counter.
STATIONS = {
    block: f"interact_with_{block}".replace("brewing_stand", "brewingstand")
    for block in (
        *("anvil", "beacon", "blast_furnace", "brewing_stand", "campfire", "cartography_table"),
        *("crafting_table", "furnace", "grindstone", "loom", "smithing_table", "smoker", "stonecutter"),
    )
}
_STATION_OF = {entry: block for block, entry in STATIONS.items()}
_VERBS = {"mine_block": "Mine", "craft_item": "Craft", "kill_entity": "Kill", "custom": "Use"}
# A name with one of these endings takes no "a".
_UNCOUNTED = re.compile(
    r"((?<!compas)(?<!cactu)(?<!fungu)s|stone|ite|ore|wood|hyphae|wool|concrete|powder|terracotta|dye|dirt"
    r"|sand|gravel|clay|\bice|snow|soil|nylium|mycelium|podzol|farmland|netherrack|obsidian|basalt|prismarine"
    r"|coral|kelp|wheat|bamboo|cane|wart|scaffolding|coal|dust|lazuli|quartz|scrap|paper|leather|sugar|bread"
    r"|stew|soup|meal|cream|armor|TNT|mutton|cooked \w+|fruit|cocoa|steel)$"
)
_COUNTED = re.compile(r"^(block of .*|grindstone|lodestone)$")


def instruction(goal: Goal, screen: Screen | None = None) -> str:
    verb = "Smelt" if screen == "furnace" else _VERBS[goal.counter]
    phrases = (_with_article(_title(goal.counter, name), goal.counter) for name in goal.names)
    return f"{verb} {' or '.join(phrases)}."


def plan(task: BlockTask) -> str:
    """What to do, one step a line."""
    return "\n".join(_steps(task))


def hint(task: BlockTask) -> str:
    """The step of the plan that matters most."""
    return _steps(task)[-2]


def usable_recipe(item: str, supplies: set[str]) -> Recipe | None:
    """The simplest recipe for `item` that needs no other kinds of ingredient than `supplies`."""
    usable = (recipe for recipe in recipes().get(item, ()) if supplies.issuperset(recipe.ingredients))
    return min(usable, key=lambda recipe: recipe.needs_table, default=None)


def _steps(task: BlockTask) -> list[str]:
    counter, name = task.goal.counter, task.goal.names[0]
    target = _title(counter, name)
    if counter == "mine_block":
        return [f"put the crosshair on the {target} and walk up to it", "hold click(left) until it breaks"]
    if counter == "kill_entity":
        return [f"follow the {target} with the crosshair and get close", "click(left) again until it dies"]
    if counter == "custom":
        return [f"put the crosshair on the {target} and walk up to it", "click(right)"]
    return [*_making(task, name), f"take the {target} from the result slot"]


def _making(task: BlockTask, item: str) -> list[str]:
    supplies = {name for supply in task.inventory for name in supply.items}
    sources = sorted(name for name in supplies if smelting().get(name) == item)
    if task.screen == "furnace" and sources:
        fuel = max(sorted(supplies), key=fuel_ticks)
        return [f"put {_item(sources[0])} in the upper slot and {_item(fuel)} in the lower, and wait"]
    recipe = usable_recipe(item, supplies)
    if recipe is None:
        return [f"get the ingredients of the {_item(item)} and put them together"]
    if recipe.shape is None:
        return [f"put each in a cell of the grid: {', '.join(map(_item, recipe.ingredients))}"]
    rows = (", ".join(_item(cell) if cell else "nothing" for cell in row) for row in recipe.shape)
    return [f"fill the grid row by row: {' / '.join(rows)}"]


def _item(name: str) -> str:
    return _title("craft_item", name)


def _title(counter: str, name: str) -> str:
    if counter == "custom":
        counter, name = "mine_block", _STATION_OF.get(name, name)
    return _titles(counter).get(name, name.replace("_", " "))


@cache
def _titles(counter: str) -> dict[str, str]:
    """The game's own names in lower case, but for those that several things share."""
    things: dict[str, Mapping[str, facts.Block | facts.Item | facts.Mob]]
    things = {"mine_block": facts.blocks(), "craft_item": facts.items(), "kill_entity": facts.mobs()}
    titles = {name: thing.title.lower().replace("tnt", "TNT") for name, thing in things[counter].items()}
    uses = Counter(titles.values())
    return {name: title for name, title in titles.items() if uses[title] == 1}


def _with_article(title: str, counter: str) -> str:
    if counter != "kill_entity" and _UNCOUNTED.search(title) and not _COUNTED.match(title):
        return title
    return f"{'an' if title[0] in 'aeiou' else 'a'} {title}"
