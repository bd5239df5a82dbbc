"""What the readers of task files share: checking names, inventories and the shape of an entry."""

import difflib
import math
import re
import reprlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from pydantic import BaseModel, ValidationError, field_validator, model_validator

from agentgym.blocks import facts
from agentgym.blocks.task import CATEGORIES, SLOTS, Between, Goal, Supply
from agentgym.errors import InputError, check_known

_KNOWN: dict[str, Callable[[], Collection[str]]] = {
    "block": facts.blocks,
    "item": lambda: {"air", *facts.items()},
    "mob": facts.mobs,
}
_KIND_COUNTED = {"mine_block": "block", "craft_item": "item", "kill_entity": "mob"}
_NEARLY = 0.85
_CONDITION = re.compile(r"\s*([<>]=?|==|)\s*([0-9]{1,4})\s*")


class Fields(BaseModel):
    """A part of an entry. A field that is null has its default, and unknown fields are ignored."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError("Input should be a mapping")
        return {key: value for key, value in given.items() if value is not None}

    @field_validator("seed", mode="before", check_fields=False)
    @classmethod
    def _exact(cls, seed: object) -> object:
        if isinstance(seed, float) and abs(seed) > 2**53:
            raise ValueError("A seed this large loses digits unless it is written as a whole number")
        return seed


class Stack(Fields):
    """A row of `init_inventory`."""

    type: str
    quantity: int | str = 1
    slot: int | Literal["random"] = "random"

    @field_validator("slot", "quantity", mode="before")
    @classmethod
    def _plain(cls, given: object) -> object:
        return given.strip().lower() if isinstance(given, str) else given


class Names:
    """Checks the names in one entry, and keeps a note of each that it had to mend."""

    def __init__(self) -> None:
        self.mended: list[str] = []

    def note_misspelt_fields(self, written: Collection[object], known: Collection[str]) -> None:
        """Note each unknown field that is nearly a missing one's name, as it would be ignored silently."""
        missing = [name for name in known if name not in written]
        for field in (str(name) for name in written if name not in known):
            if meant := difflib.get_close_matches(field.strip().lower(), missing, n=1, cutoff=_NEARLY):
                self.mended.append(f"The field {field!r} is ignored. Did you mean {meant[0]!r}?")

    def check(self, kind: str, written: str) -> str:
        known = _KNOWN[kind]()
        name = written.strip().lower().removeprefix("minecraft:")
        if name in known:
            return name
        alike = [candidate for candidate in known if _stem(candidate) == _stem(name)]
        if len(alike) != 1:
            raise InputError(f"Minecraft {facts.GAME_VERSION} has no {kind} {written!r}.")
        self.mended.append(f"{written!r} is read as {alike[0]!r}.")
        return alike[0]

    def goal(self, counter: str, names: Collection[str]) -> Goal:
        check_known("counter", counter, CATEGORIES)
        if not names or not all(names):
            raise InputError("The goal names nothing.")
        kind = _KIND_COUNTED.get(counter)
        return Goal(counter, tuple(dict.fromkeys(self.check(kind, name) if kind else name for name in names)))

    def inventory(self, stacks: Sequence[Stack]) -> tuple[Supply, ...]:
        supplies: list[Supply] = []
        for stack in stacks:
            item, slot = self.check("item", stack.type), None if stack.slot == "random" else stack.slot
            if slot is not None and not 0 <= slot < SLOTS:
                raise InputError(f"Slot {slot} is outside the inventory, whose slots are 0 to {SLOTS - 1}.")
            if slot is not None and any(supply.slot == slot for supply in supplies):
                raise InputError(f"Slot {slot} is filled twice.")
            supplies.append(Supply((item,), _quantity(str(stack.quantity), item), slot))
        if len(supplies) > SLOTS:
            raise InputError(f"The inventory has {SLOTS} slots, too few for {len(supplies)} stacks.")
        return tuple(supplies)


@contextmanager
def noting_faults(task_id: str, broken: dict[str, str]) -> Iterator[None]:
    """Catch an entry's error and record it in `broken`, so that the other entries are still read."""
    try:
        yield
    except InputError as error:
        broken[task_id] = str(error)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(str(part) for part in first["loc"]) or "The entry"
        # YAML's aliases can make a small file hold a value that is too large for `repr`.
        found = "" if first["type"] == "missing" else f", not {reprlib.repr(first['input']):.40}"
        broken[task_id] = f"{field}: {first['msg'].removeprefix('Value error, ')}{found}."


def block_position(x: float, y: float, z: float) -> tuple[int, int, int]:
    """The block in which a player at this point stands, or the one above a slab."""
    return math.floor(x), math.ceil(y), math.floor(z)


def _stem(name: str) -> str:
    """The same for names that differ only in spacing and plurals."""
    return "".join(word.removesuffix("s") for word in re.split(r"[\s_-]+", name))


def _quantity(written: str, item: str) -> Between:
    """From a number, "random", or conditions such as ">2,<8". With no upper one, the top is a full stack."""
    low, high = 1, None
    for condition in [] if written == "random" else written.split(","):
        match = _CONDITION.fullmatch(condition)
        if match is None:
            raise InputError(f"The quantity of {item} is {written!r}, not a number or a form like '>=3'.")
        sign, number = match[1], int(match[2])
        if "<" not in sign:
            low = max(low, number + (sign == ">"))
        if ">" not in sign:
            high = number - (sign == "<")
    if high is None:
        high = max(low, facts.items()[item].stack_size if item != "air" else 1)
    if low > high:
        raise InputError(f"No quantity of {item} above 0 fits {written!r}.")
    return low, high
