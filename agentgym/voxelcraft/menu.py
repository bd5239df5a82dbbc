"""An open screen: what the mouse and the keys do to its slots."""

from agentgym.blocks.game import HOTBAR
from agentgym.blocks.recipes import REMAINDERS, SMELTING_TICKS, crafted, fuel_ticks, smelting
from agentgym.blocks.task import SLOTS, Screen
from agentgym.voxelcraft import layout
from agentgym.voxelcraft.furnace import FUEL, INPUT, OUTPUT, Furnace
from agentgym.voxelcraft.pack import HOTBAR_SLOTS, OFFHAND, Slots, room, store, take
from agentgym.voxelcraft.scene import ScreenView, Stack
from agentgym.voxelcraft.world import World

_ARMOUR = (("_helmet", "_head", "_skull", "carved_pumpkin"), ("_chestplate", "elytra"), "_leggings", "_boots")
_ALL = 64


class Menu:
    """An open inventory, crafting table or furnace. The game empties `thrown` after a press."""

    def __init__(self, screen: Screen, world: World, furnace: Furnace | None = None) -> None:
        self.screen, self.world, self.pack, self.furnace = screen, world, world.player.pack, furnace
        self.side = 3 if screen == "crafting_table" else 2
        self.grid: Slots = [] if furnace else [None] * self.side**2
        self.cursor = layout.CENTRE
        self.thrown: list[Stack] = []
        self._hand: Slots = [None]
        self._preview: Slots = [None]
        self._places = [self._place(slot) for slot in layout.slots(screen)]

    @property
    def carried(self) -> Stack | None:
        return self._hand[0]

    def stacks(self) -> tuple[Stack | None, ...]:
        """One for each of `layout.slots(screen)`."""
        return tuple([slots[index] for slots, index in self._places])

    def view(self) -> ScreenView:
        furnace = self.furnace
        gauges = (furnace.flame, furnace.cooked_ticks / SMELTING_TICKS) if furnace else (0.0, 0.0)
        return ScreenView(self.screen, self.stacks(), self.cursor, self.carried, *gauges)

    def move(self, right: float, down: float, reach: tuple[float, float] = layout.CENTRE) -> None:
        # Rounded, so that a whole number of pixels stays one after its trip through degrees.
        x, y = round(self.cursor[0] + right, 3), round(self.cursor[1] + down, 3)
        (middle_x, middle_y), (across, up) = layout.CENTRE, reach
        self.cursor = (
            min(max(x, middle_x - across), middle_x + across - 1),
            min(max(y, middle_y - up), middle_y + up - 1),
        )

    def press(self, button: str, shift: bool = False) -> None:
        """A button goes down, with the cursor where it is."""
        hovered = layout.slot_at(self.screen, *self.cursor)
        click = button in ("attack", "use")
        if hovered is None:
            left, top, width, height = layout.PANEL
            if click and not (0 <= self.cursor[0] - left < width and 0 <= self.cursor[1] - top < height):
                self._throw(take(self._hand, 0, _ALL if button == "attack" else 1))
            return
        slot = layout.slots(self.screen)[hovered]
        if click and shift:
            self._send(slot)
        elif click:
            self._click(slot, whole=button == "attack")
        elif self.carried is None and button == "drop":
            self._throw(self._take(slot, 1))
        elif self.carried is None and (button in HOTBAR or button == "swapHands"):
            self._swap(slot, self.pack.slots, HOTBAR.index(button) if button in HOTBAR else OFFHAND)
        self._refresh()

    def close(self) -> None:
        """What is carried or in the grid goes back into the pack, or else onto the ground."""
        for stack in filter(None, (self.carried, *self.grid)):
            self._throw(self.pack.add(stack))

    def _place(self, slot: layout.Slot) -> tuple[Slots, int]:
        if slot.role == "grid":
            return self.grid, slot.number
        if self.furnace and slot.role != "pack":
            return self.furnace.slots, {"input": INPUT, "fuel": FUEL, "result": OUTPUT}[slot.role]
        if slot.role == "result":
            return self._preview, 0
        return self.pack.slots, slot.number + {"pack": 0, "armour": SLOTS, "offhand": OFFHAND}[slot.role]

    def _click(self, slot: layout.Slot, whole: bool) -> None:
        slots, index = self._place(slot)
        there, carried = slots[index], self.carried
        if there and carried is None:
            self._hand[0] = self._take(slot, _ALL if whole else (there[1] + 1) // 2)
        elif there and carried and slot.role == "result":
            if room(carried, there[0]) >= there[1]:
                self._take(slot, _ALL)
                store(self._hand, [0], there)
        elif there and carried and there[0] != carried[0]:
            self._swap(slot, self._hand, 0)
        elif carried:
            space = min(room(there, carried[0]), _capacity(slot, carried[0]) - (there[1] if there else 0))
            if moved := take(self._hand, 0, min(max(space, 0), _ALL if whole else 1)):
                store(slots, [index], moved)

    def _swap(self, slot: layout.Slot, others: Slots, other: int) -> None:
        slots, index = self._place(slot)
        incoming = others[other]
        if incoming is None:
            others[other] = self._take(slot, _ALL)
        elif incoming[1] <= _capacity(slot, incoming[0]):
            slots[index], others[other] = incoming, slots[index]

    def _send(self, slot: layout.Slot) -> None:
        """A shift-click. On a crafting result it crafts as many as there is room for."""
        slots, index = self._place(slot)
        stack = slots[index]
        if stack is None:
            return
        if slot.role != "result":
            slots[index] = store(*self._destination(slot, stack[0]), stack)
            return
        while slots[index] == stack:
            space = sum(room(there, stack[0]) for there in self.pack.slots[:SLOTS])
            if space < (1 if self.furnace else stack[1]):
                break
            if taken := self._take(slot, space):
                self._throw(self.pack.add(taken))

    def _destination(self, slot: layout.Slot, item: str) -> tuple[Slots, range]:
        if slot.role != "pack":
            return self.pack.slots, range(SLOTS)
        if self.furnace and (item in smelting() or fuel_ticks(item)):
            index = INPUT if item in smelting() else FUEL
            return self.furnace.slots, range(index, index + 1)
        on_hotbar = slot.number < HOTBAR_SLOTS
        return self.pack.slots, range(HOTBAR_SLOTS, SLOTS) if on_hotbar else range(HOTBAR_SLOTS)

    def _take(self, slot: layout.Slot, most: int) -> Stack | None:
        """Remove items from a slot. A crafting result comes whole, and uses up its ingredients."""
        slots, index = self._place(slot)
        taken = take(slots, index, _ALL if slots is self._preview else most)
        if taken and slot.role == "result":
            self.world.counters["craft_item", taken[0]] += taken[1]
            for cell, stack in enumerate(self.grid):
                take(self.grid, cell, 1)
                if stack and stack[0] in REMAINDERS:
                    left = store(self.grid, [cell], (REMAINDERS[stack[0]], 1))
                    self._throw(self.pack.add(left) if left else None)
            self._refresh()
        return taken

    def _refresh(self) -> None:
        items = [stack[0] if stack else None for stack in self.grid]
        rows = tuple(tuple(items[first : first + self.side]) for first in range(0, len(items), self.side))
        self._preview[0] = crafted(rows)

    def _throw(self, stack: Stack | None) -> None:
        if stack:
            self.thrown.append(stack)


def _capacity(slot: layout.Slot, item: str) -> int:
    if slot.role == "armour":
        return int(item.endswith(_ARMOUR[slot.number]))
    refused = slot.role == "result" or (slot.role == "fuel" and not fuel_ticks(item))
    return 0 if refused else _ALL
