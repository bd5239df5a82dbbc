"""Stacks of items, and the slots that the player carries them in."""

from collections.abc import Iterable, Sequence

from agentgym.blocks import facts
from agentgym.blocks.task import SLOTS
from agentgym.voxelcraft.scene import Stack

Slots = list[Stack | None]

HOTBAR_SLOTS = 9
OFFHAND = SLOTS + 4  # after the armour, from the head down


def stack_of(item: str, count: int) -> Stack | None:
    return (item, count) if count else None


def room(slot: Stack | None, item: str) -> int:
    """How many of an item a slot can still take."""
    if slot is None:
        return facts.items()[item].stack_size
    return facts.items()[item].stack_size - slot[1] if slot[0] == item else 0


def take(slots: Slots, index: int, most: int) -> Stack | None:
    """Remove up to `most` from a slot."""
    stack = slots[index]
    if stack is None:
        return None
    item, count = stack
    slots[index] = stack_of(item, max(count - most, 0))
    return stack_of(item, min(count, most))


def store(slots: Slots, indices: Sequence[int], stack: Stack) -> Stack | None:
    """Top up stacks of the same item, then fill empty slots. Returns what did not fit."""
    item, left = stack
    for index in sorted(indices, key=lambda index: slots[index] is None):
        there = slots[index]
        moved = min(left, room(there, item))
        if moved:
            slots[index] = (item, moved + (there[1] if there else 0))
            left -= moved
        if not left:
            break
    return stack_of(item, left)


def tally(stacks: Iterable[Stack | None]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for item, count in filter(None, stacks):
        counts[item] = counts.get(item, 0) + count
    return counts


class Pack:
    def __init__(self, stacks: dict[int, Stack]) -> None:
        self.slots: Slots = [stacks.get(index) for index in range(OFFHAND + 1)]
        self.selected = 0

    @property
    def in_hand(self) -> str | None:
        stack = self.slots[self.selected]
        return stack[0] if stack else None

    def add(self, stack: Stack) -> Stack | None:
        """Returns what did not fit."""
        return store(self.slots, range(SLOTS), stack)
