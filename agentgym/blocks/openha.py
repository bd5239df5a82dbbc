"""OpenHA's task files: JSON objects whose keys are `<counter>:<name>`."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat

from agentgym.blocks.entries import Fields, Names, Stack, block_position, noting_faults
from agentgym.blocks.recipes import smelting
from agentgym.blocks.task import BODY, CATEGORIES, BlockTask, Goal, Offset, Placement, Screen, Supply
from agentgym.blocks.task_set import TaskSet
from agentgym.blocks.wording import instruction, usable_recipe
from agentgym.common.files import read_text
from agentgym.errors import InputError, explaining

_FILES = ("mine_block", "craft_item", "smelt_item", "kill_entity", "interact_block")
_LARGEST_FILE = 64 * 2**20  # OpenHA's largest is 0.3 MiB
_SEEDS_KEY = re.compile(r'"seeds"\s*:')
_OTHER_LABELS = {"water", "nether", "the_end", "boss"}
# OpenHA keeps these in its code, not in its files.
_MOB_RIGHT, _MOB_AHEAD = (-1, 1), (2, 7)


class _World(Fields):
    seed: int
    position: Sequence[FiniteFloat] = ()


class _Entry(Fields):
    seeds: list[_World] = Field(min_length=1)
    goal: str | None = None
    tool: Sequence[str] = ()
    init_inventory: Sequence[Stack] = ()
    block: Sequence[dict[str, Offset]] = ()
    need_crafting_table: bool = False
    need_furnace: bool = False
    commands: Sequence[str] = ()
    label: Sequence[str] = ("normal",)


def holds_tasks(path: Path) -> bool:
    """Whether a JSON file in a folder is a task file. OpenHA keeps other JSON files beside them."""
    return path.stem in _FILES or bool(_SEEDS_KEY.search(read_text(path, _LARGEST_FILE)))


def read_openha(path: Path) -> TaskSet:
    found = TaskSet()
    for key, fields in _entries(path).items():
        task_id = key.strip()
        if isinstance(fields, dict) and fields.get("need_furnace"):
            # OpenHA names these craft_item too, and ten of them are also crafts.
            task_id = task_id.replace("craft_item:", "smelt_item:", 1)
        if task_id in found.tasks or task_id in found.broken:
            raise InputError(f"Two entries of {path} define the task {task_id!r}.")
        with noting_faults(task_id, found.broken):
            entry, names = _Entry.model_validate(fields), Names()
            names.note_misspelt_fields(fields, _Entry.model_fields)
            labels = {label.strip().lower() for label in entry.label}
            if "normal" not in labels:
                found.unlisted.add(task_id)
                if not labels & _OTHER_LABELS:
                    names.mended.append(f"Its labels, {sorted(labels)}, lack 'normal', so it is in no split.")
            found.add(_task(task_id, entry, names), names.mended)
    return found


def _entries(path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, uses in Counter(key for key, _ in pairs).items():
            key.encode()  # a lone surrogate cannot be hashed into a split
            if uses > 1:
                raise ValueError(f"The key {key!r} appears twice")
        return dict(pairs)

    text = read_text(path, _LARGEST_FILE)
    with explaining(lambda error: f"Cannot read {path} as JSON: {error}.", ValueError, RecursionError):
        entries = json.loads(text, object_pairs_hook=without_repeats)
    if not isinstance(entries, dict):
        raise InputError(f"{path} must hold one JSON object, with keys such as 'mine_block:oak_log'.")
    return entries


def _task(task_id: str, entry: _Entry, names: Names) -> BlockTask:
    counter, colon, name = task_id.partition(":")
    if entry.goal is not None or counter == "smelt_item":
        counter, name = "craft_item", entry.goal or name
    elif not colon:
        raise InputError("It has no `goal`, and its key is not of the form 'mine_block:oak_log'.")
    goal = names.goal(counter, [name])
    screen = _screen(entry, goal)
    inventory = names.inventory(entry.init_inventory)
    if screen:
        _check_ingredients(goal.names[0], inventory, screen)
    # At its default difficulty OpenHA never draws "", though it does draw "air".
    if tools := tuple(names.check("item", tool) for tool in entry.tool if tool):
        if any(supply.slot == 0 for supply in inventory):
            raise InputError("Slot 0 is filled twice: by `tool` and by `init_inventory`.")
        inventory = (Supply(tools, slot=0), *inventory)
    blocks = tuple(
        # The offsets go to /setblock as ^left ^up ^ahead.
        Placement((names.check("block", block),), (-left, -left), (up, up), (ahead, ahead))
        for group in entry.block
        for block, (left, up, ahead) in group.items()
    )
    if any((block.right[0], block.up[0], block.ahead[0]) in BODY for block in blocks):
        raise InputError("A block is placed where the player stands.")
    point = entry.seeds[0].position
    if len(point) not in (0, 3):
        names.mended.append(f"The position {list(point)} is not three numbers, so it is ignored.")
    return BlockTask(
        task_id,
        instruction(goal, screen),
        CATEGORIES[counter],
        goal,
        seed=entry.seeds[0].seed,
        position=block_position(*point) if len(point) == 3 else None,
        inventory=inventory,
        blocks=blocks,
        mobs=(Placement(goal.names, right=_MOB_RIGHT, ahead=_MOB_AHEAD),) if counter == "kill_entity" else (),
        screen=screen,
        commands=tuple(entry.commands),
    )


def _screen(entry: _Entry, goal: Goal) -> Screen | None:
    if goal.counter != "craft_item":
        return None
    return "furnace" if entry.need_furnace else "crafting_table" if entry.need_crafting_table else "inventory"


def _check_ingredients(item: str, inventory: tuple[Supply, ...], screen: Screen) -> None:
    supplies = {name for supply in inventory for name in supply.items}
    given = ", ".join(sorted(supplies)) or "an empty inventory"
    if screen == "furnace":
        if item not in map(smelting().get, supplies):
            raise InputError(f"A furnace does not make {item} from {given}.")
    elif (recipe := usable_recipe(item, supplies)) is None:
        raise InputError(f"No recipe makes {item} from {given}.")
    elif recipe.needs_table and screen == "inventory":
        raise InputError(f"{item} needs a crafting table, but need_crafting_table is false.")
