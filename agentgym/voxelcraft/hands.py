"""What the mouse buttons do in the world: mining, fighting, using and placing."""

from agentgym.blocks import facts
from agentgym.blocks.wording import STATIONS
from agentgym.voxelcraft.menu import Menu
from agentgym.voxelcraft.mobs import Mob
from agentgym.voxelcraft.pack import take
from agentgym.voxelcraft.scene import Cell
from agentgym.voxelcraft.tools import block_drops, blow, breaking_ticks, mob_drops
from agentgym.voxelcraft.world import World, middle

# The entry of the `custom` counter that using a block raises.
INTERACTIONS = {
    **STATIONS,
    **dict.fromkeys(("chipped_anvil", "damaged_anvil"), "interact_with_anvil"),
    "soul_campfire": "interact_with_campfire",
    "lectern": "interact_with_lectern",
    "barrel": "open_barrel",
    "bell": "bell_ring",
    "chest": "open_chest",
    "ender_chest": "open_enderchest",
}

_SWING_TICKS, _PAUSE_TICKS, _USE_TICKS = 6, 5, 4
_AIRBORNE_SLOWDOWN = 5


class Hands:
    def __init__(self, world: World) -> None:
        self.world = world
        self.mining: Cell | None = None
        self.progress = 0.0
        self._item = world.player.pack.in_hand
        self._rested_ticks = 100
        self._swing_ticks = self._pause_ticks = self._use_ticks = 0

    @property
    def swing(self) -> float:
        return -self._swing_ticks % _SWING_TICKS / _SWING_TICKS

    def tick(self, held: frozenset[str], pressed: frozenset[str]) -> Menu | None:
        """Returns the screen that a block opens."""
        self._rested_ticks += 1
        self._swing_ticks -= self._swing_ticks > 0
        self._pause_ticks -= self._pause_ticks > 0
        self._use_ticks -= self._use_ticks > 0
        if self._item != self.world.player.pack.in_hand:
            self._item, self._rested_ticks, self.mining = self.world.player.pack.in_hand, 0, None
        if "attack" in held:
            self._attack("attack" in pressed)
            return None
        self.mining = None
        if "use" in pressed or ("use" in held and not self._use_ticks):
            self._use_ticks = _USE_TICKS
            return self._use()
        return None

    def _attack(self, fresh: bool) -> None:
        aim = self.world.aim()
        if aim.cell != self.mining or fresh:
            self.mining, self.progress = aim.cell, 0.0
        if fresh or aim.cell:
            self._swing_ticks = self._swing_ticks or _SWING_TICKS - 1
        if aim.cell and (fresh or not self._pause_ticks):
            self._mine(aim.cell)
        elif fresh:
            if aim.mob:
                self._strike(aim.mob)
            self._rested_ticks = 0

    def _mine(self, cell: Cell) -> None:
        world = self.world
        block = world.block(cell)
        ticks = breaking_ticks(self._item, block)
        self.progress += 1 / ticks / (1 if world.player.body.grounded or ticks == 1 else _AIRBORNE_SLOWDOWN)
        if self.progress > 1 - 1e-9:
            world.set_block(cell, "air")
            world.scatter(block_drops(block, self._item, world.rng), middle(cell))
            world.counters["mine_block", block] += 1
            self.mining, self._pause_ticks = None, _PAUSE_TICKS + 1

    def _strike(self, mob: Mob) -> None:
        mob.suffer(blow(self._item, self._rested_ticks), self.world.player.body.feet)
        if mob.health <= 0:
            self.world.scatter(mob_drops(mob.name, self.world.rng), mob.body.feet)
            self.world.counters["kill_entity", mob.name] += 1

    def _use(self) -> Menu | None:
        world, player = self.world, self.world.player
        aim = world.aim()
        if aim.cell is None or aim.beside is None:
            return None
        block = world.block(aim.cell)
        if block in INTERACTIONS and not (player.sneaking and self._item):
            world.counters["custom", INTERACTIONS[block]] += 1
            if block == "furnace":
                return Menu("furnace", world, world.furnaces[aim.cell])
            if block == "crafting_table":
                return Menu("crafting_table", world)
        elif self._item in facts.blocks() and self._item != "wheat" and self._is_free(aim.beside):
            # The item "wheat" is the harvest, and the block of that name is the crop.
            world.set_block(aim.beside, self._item)
            take(player.pack.slots, player.pack.selected, 1)
            self._swing_ticks = _SWING_TICKS - 1
        return None

    def _is_free(self, cell: Cell) -> bool:
        world = self.world
        inside = all(0 <= along < size for along, size in zip(cell, world.cells.shape, strict=True))
        if not inside or world.block(cell) != "air":
            return False
        boxes = [world.player.body.bounds(), *(mob.body.bounds() for mob in world.mobs)]
        return not any(
            all(box[axis] < cell[axis] + 1 - 1e-6 and box[axis + 3] > cell[axis] + 1e-6 for axis in range(3))
            for box in boxes
        )
