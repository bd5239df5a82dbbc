"""A household game: the room, what is in it, and the goal. Read from a file or generated."""

from dataclasses import dataclass
from typing import Literal

from agentgym.common.episodic import Shared

Category = Literal["pick", "look", "clean", "heat", "cool", "pick_two"]


@dataclass(frozen=True, slots=True)
class Receptacle:
    name: str  # as the player reads it: "cabinet 3"
    kind: str  # "cabinet"
    location: int  # receptacles with one location are all within reach together
    openable: bool = False
    opened: bool = False


@dataclass(frozen=True, slots=True)
class Item:
    name: str
    kind: str
    inside: tuple[int, ...]  # indices of the receptacles that it starts in
    locations: tuple[int, ...]
    # Of: pickupable, cleanable, heatable, coolable, sliceable, toggleable, container,
    # and the starting states clean, hot, cool, sliced, toggled.
    traits: frozenset[str] = frozenset()
    contents: tuple[int, ...] = ()  # indices of the items in a container


@dataclass(frozen=True, slots=True)
class Goal:
    category: Category
    item: str  # a kind of item
    target: str  # a kind of receptacle, or of lamp for "look"


@dataclass(frozen=True, eq=False)
class Game(Shared):
    """Receptacles and items are in the order in which the text lists them."""

    task: str  # "put a clean mug in desk."
    goal: Goal
    receptacles: tuple[Receptacle, ...]
    items: tuple[Item, ...]
    can_contain: frozenset[tuple[str, str]]  # (kind of receptacle, kind of item)
    start: int  # the player's first location
    wording: Literal["move", "put"] = "move"  # "move X to Y", or the older "put X in/on Y"
    location_names: tuple[str, ...] = ()  # older games announce these on arrival: "loc 12"
    has_help: bool = True  # older games have no `help` command
