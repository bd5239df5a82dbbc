"""A furnace, which works whether or not its screen is open."""

from agentgym.blocks.recipes import SMELTING_TICKS, fuel_ticks, smelting
from agentgym.voxelcraft.pack import Slots, room, store, take

INPUT, FUEL, OUTPUT = range(3)


class Furnace:
    def __init__(self) -> None:
        self.slots: Slots = [None, None, None]
        self.burning_ticks = 0  # that are left
        self.cooked_ticks = 0
        self._lit_for = 1
        self._cooking: str | None = None

    @property
    def flame(self) -> float:
        return self.burning_ticks / self._lit_for

    def tick(self) -> None:
        raw, fuel, done = self.slots
        product = smelting().get(raw[0]) if raw else None
        if product and not room(done, product):
            product = None
        if product != self._cooking:
            self._cooking, self.cooked_ticks = product, 0
        if product and fuel and not self.burning_ticks and fuel_ticks(fuel[0]):
            self.burning_ticks = self._lit_for = fuel_ticks(fuel[0])
            take(self.slots, FUEL, 1)
            if fuel[0] == "lava_bucket":
                self.slots[FUEL] = ("bucket", 1)
        if not self.burning_ticks:
            self.cooked_ticks = max(self.cooked_ticks - 2, 0)
            return
        self.burning_ticks -= 1
        if product:
            self.cooked_ticks = (self.cooked_ticks + 1) % SMELTING_TICKS
            if not self.cooked_ticks:
                take(self.slots, INPUT, 1)
                store(self.slots, [OUTPUT], (product, 1))
