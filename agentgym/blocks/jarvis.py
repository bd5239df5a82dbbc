"""JARVIS-VLA's task files: one YAML file a task, which builds on the files in its `defaults`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, FiniteFloat

from agentgym.blocks.entries import Fields, Names, Stack, block_position, noting_faults
from agentgym.blocks.task import CATEGORIES, BlockTask, Goal, Placement, Screen
from agentgym.blocks.task_set import TaskSet
from agentgym.blocks.wording import instruction
from agentgym.common.files import read_text
from agentgym.errors import InputError, require

SUFFIXES = (".yaml", ".yml")
_MOST_MOBS = 64
_LARGEST_FILE = 2**20  # a file holds one task, and YAML is slow to parse


class _Point(Fields):
    x: FiniteFloat
    y: FiniteFloat
    z: FiniteFloat


class _Mobs(Fields):
    name: str
    number: int = Field(1, ge=1, le=_MOST_MOBS)
    range_x: tuple[int, int]
    range_z: tuple[int, int]


class _Reward(Fields):
    event: str
    objects: list[str]


class _Description(Fields):
    text: str


class _Entry(Fields):
    seed: int | None = None
    teleport: _Point | None = None
    command: Sequence[str] = ()
    task_conf: Sequence[_Description] = ()
    reward_conf: Sequence[_Reward] = ()
    init_inventory: Sequence[Stack] = ()
    mobs: Sequence[_Mobs] = ()
    need_gui: bool = False
    need_crafting_table: bool = False
    need_furnace: bool = False


def read_jarvis(paths: list[Path]) -> list[TaskSet]:
    """A task set for each file, except the base files that have no `reward_conf` and that others extend."""
    found: dict[Path, TaskSet] = {}
    bases = {path for path in paths if path.stem == "base"}
    without_reward = set()
    for path in paths:
        task_id, names = f"{path.parent.name}/{path.stem}", Names()
        found[path] = TaskSet()
        with noting_faults(task_id, found[path].broken):
            fields = _merged(path, (), bases)
            if "reward_conf" not in fields:
                without_reward.add(path)
            names.note_misspelt_fields(fields, _Entry.model_fields)
            found[path].add(_task(task_id, _Entry.model_validate(fields), names), names.mended)
    return [tasks for path, tasks in found.items() if path not in bases & without_reward]


def _merged(path: Path, heirs: tuple[Path, ...], bases: set[Path]) -> dict[str, Any]:
    """The file's fields over those of its defaults, in Hydra's order. Adds the defaults to `bases`."""
    if path in heirs:
        raise InputError(f"{path.name} is among its own defaults.")
    own = _fields(path)
    defaults = own.pop("defaults", [])
    if not isinstance(defaults, list) or not all(isinstance(name, str) for name in defaults):
        raise InputError(f"`defaults` in {path.name} must be a list of file names.")
    merged: dict[str, Any] = {}
    for name in defaults if "_self_" in defaults else [*defaults, "_self_"]:
        if name == "_self_":
            merged |= own
        else:
            choices = [path.parent / f"{name}{suffix}" for suffix in (*SUFFIXES, "")]
            base = next(filter(Path.is_file, choices), choices[0]).resolve()
            bases.add(base)
            merged |= _merged(base, (*heirs, path), bases)
    return merged


def _fields(path: Path) -> dict[str, Any]:
    yaml, text = require("yaml", "minecraft"), read_text(path, _LARGEST_FILE)
    try:
        fields, tree = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path.name} as YAML: {' '.join(str(error).split())}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{path.name} must hold fields such as `reward_conf` and `init_inventory`.")
    # PyYAML would keep the last of them, without a word.
    for key, uses in Counter(key.value for key, _ in tree.value).items():
        if uses > 1:
            raise InputError(f"{path.name} has the field {key!r} twice.")
    return fields


def _task(task_id: str, entry: _Entry, names: Names) -> BlockTask:
    text = entry.task_conf[0].text.strip() if entry.task_conf else ""
    # The text is either a sentence or an event's name, written "mine_block:stone" or "craft item stick".
    words = " ".join(text.split())
    event = next((name for name in CATEGORIES if words.replace(" ", "_").startswith(name)), None)
    goal = _goal(entry, event, words[len(event or "") + 1 :], names)
    screen, place = _screen(entry), entry.teleport
    mobs = tuple(
        # The player starts facing +z, with +x on the left.
        Placement(
            (names.check("mob", mob.name),),
            right=(-max(mob.range_x), -min(mob.range_x)),
            ahead=(min(mob.range_z), max(mob.range_z)),
            count=mob.number,
        )
        for mob in entry.mobs
    )
    return BlockTask(
        task_id,
        text if text and not event else instruction(goal, screen),
        CATEGORIES[goal.counter],
        goal,
        seed=entry.seed,
        position=block_position(place.x, place.y, place.z) if place else None,
        inventory=names.inventory(entry.init_inventory),
        mobs=mobs,
        screen=screen,
        commands=tuple(entry.command),
    )


def _goal(entry: _Entry, event: str | None, target: str, names: Names) -> Goal:
    events = {reward.event for reward in entry.reward_conf}
    if len(events) > 1:
        raise InputError(f"A task counts one event, but `reward_conf` has {' and '.join(sorted(events))}.")
    if events:
        return names.goal(events.pop(), [name for reward in entry.reward_conf for name in reward.objects])
    if event is None or not target:
        raise InputError("It has no goal: no `reward_conf`, and no text such as 'kill_entity:zombie'.")
    return names.goal(event, [target])


def _screen(entry: _Entry) -> Screen | None:
    if entry.need_furnace:
        return "furnace"
    return "crafting_table" if entry.need_crafting_table else "inventory" if entry.need_gui else None
