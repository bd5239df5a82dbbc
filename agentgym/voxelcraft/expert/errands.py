"""What the expert does next for each kind of goal."""

from collections.abc import Callable, Collection
from functools import cache

from agentgym.blocks.game import HOTBAR, Controls
from agentgym.blocks.recipes import recipes, smelting
from agentgym.blocks.task import SLOTS, BlockTask
from agentgym.voxelcraft.expert import screens
from agentgym.voxelcraft.expert.mouse import WORLD_RUNGS, act
from agentgym.voxelcraft.expert.outdoors import BlockFinder, is_climbing, look_at_pitch, pursue
from agentgym.voxelcraft.game import VoxelGame
from agentgym.voxelcraft.geometry import Bounds, enter, heading
from agentgym.voxelcraft.mobs import Mob
from agentgym.voxelcraft.pack import HOTBAR_SLOTS, tally
from agentgym.voxelcraft.stage import goal_blocks
from agentgym.voxelcraft.tools import blow, breaking_ticks
from agentgym.voxelcraft.world import BLOCK_REACH, MOB_REACH

_WORTH_A_KEY, _WORTH_A_TRIP = 4, 60  # ticks that a better tool must save
_PLACING_PITCH = 40.0
_TOO_CLOSE = 2.2  # to a mob that fights back
_THROWN_UP = 1.3
_TYPICAL_HEALTH = 20


class Expert:
    def __init__(self, game: VoxelGame, task: BlockTask, aspect: float) -> None:
        self._game, self._task, self._aspect = game, task, aspect
        self.world, self._pack = game.world, game.world.player.pack
        self._blocks = goal_blocks(task.goal)
        self._finder = BlockFinder()

    def controls(self) -> Controls:
        counter = self._task.goal.counter
        if counter == "craft_item":
            return self._make(self._task.goal.names)
        if counter == "kill_entity":
            return self._kill(self._task.goal.names)
        if not self._blocks:
            return act()
        return self._mine(self._blocks) if counter == "mine_block" else self._use(self._blocks)

    def _mine(self, blocks: tuple[str, ...]) -> Controls:
        if preparing := self._equip(lambda item: breaking_ticks(item, blocks[0])):
            return preparing
        can_mine = self._aims_at(blocks) and not is_climbing(self.world)
        return act("attack") if can_mine else self._go_to(blocks)

    def _use(self, blocks: tuple[str, ...]) -> Controls:
        if self._game.menu:
            return self._tap("inventory")
        return self._tap("use") if self._aims_at(blocks) else self._go_to(blocks)

    def _kill(self, names: tuple[str, ...]) -> Controls:
        if preparing := self._equip(_ticks_to_kill):
            return preparing
        world, player = self.world, self.world.player
        mob = world.aim().mob
        if mob and mob.name in names and not mob.hurt_ticks and "attack" not in self._game.held:
            return act("attack")
        quarry = [target for target in world.mobs if target.name in names]
        aimed = mob in quarry or any(target.hurt_ticks for target in quarry)
        step = pursue(world, [self._landing(target) for target in quarry], MOB_REACH, self._aspect, aimed)
        gaze = heading(player.yaw, player.pitch)
        if mob and mob.angry and enter(player.eye, gaze, mob.bounds())[0] < _TOO_CLOSE:
            return Controls(frozenset({"back"}), step.pitch, step.yaw)
        return step

    def _landing(self, mob: Mob) -> Bounds:
        """Where a mob that a blow has thrown up will come down, so that the aim does not bob with it."""
        west, low, north, east, high, south = mob.bounds()
        drop = mob.body.try_move(self.world.cells, (0.0, -_THROWN_UP, 0.0))[1] if mob.hurt_ticks else 0.0
        return west, low + drop, north, east, high + drop, south

    def _make(self, items: tuple[str, ...]) -> Controls:
        menu, slots = self._game.menu, self._pack.slots
        for slot, stack in enumerate(slots[SLOTS:], SLOTS):
            if stack and stack[0] in _useful(items):
                return self._in_inventory(slot, *screens.SEND)
        carried = [*slots[:SLOTS], *((menu.carried, *menu.grid) if menu else ())]
        recipe = screens.affordable(items, tally(carried))
        if self._task.screen == "furnace" or not recipe:
            furnaces = [menu.furnace] if menu and menu.furnace else list(self.world.furnaces.values())
            owned = tally([*carried, *(stack for furnace in furnaces for stack in furnace.slots)])
            if screens.can_smelt(items, owned, furnaces):
                if menu and menu.furnace:
                    return self._released(screens.smelt(menu, menu.furnace, items, owned))
                return self._use(("furnace",))
        if not recipe:
            return self._fetch(_useful(items)) or act()
        if menu and (menu.screen == "crafting_table" or (menu.grid and not recipe.needs_table)):
            return self._released(screens.craft(menu, recipe))
        return self._use(("crafting_table",)) if recipe.needs_table else self._tap("inventory")

    def _aims_at(self, blocks: tuple[str, ...]) -> bool:
        cell = self.world.aim().cell
        return cell is not None and self.world.block(cell) in blocks

    def _go_to(self, blocks: tuple[str, ...]) -> Controls:
        """A step towards one of these blocks. If the world has none, towards placing or picking one up."""
        boxes = self._finder.boxes(self.world, blocks)
        if not boxes and self._pack.in_hand in blocks:
            down = look_at_pitch(self.world, _PLACING_PITCH)
            return act(down=down) if down else self._released(act("use", right=WORLD_RUNGS[3]))
        if not boxes and (preparing := self._equip(lambda item: 0 if item in blocks else 1000)):
            return preparing
        return (not boxes and self._fetch(blocks)) or pursue(self.world, boxes, BLOCK_REACH, self._aspect)

    def _equip(self, ticks: Callable[[str | None], float]) -> Controls | None:
        """A step towards holding the item with the fewest `ticks`, with no screen open. None if done."""
        menu, pack = self._game.menu, self._pack
        now = ticks(pack.in_hand)
        costs = {slot: ticks(stack[0]) for slot, stack in enumerate(pack.slots) if stack}
        handy = min((slot for slot in costs if slot < HOTBAR_SLOTS), key=costs.__getitem__, default=None)
        best = min(costs, key=costs.__getitem__, default=None)
        enough = min(now, now if handy is None else costs[handy]) - _WORTH_A_TRIP
        if best is not None and costs[best] < enough and not (menu and menu.carried):
            return self._in_inventory(best, HOTBAR[pack.selected])
        if menu:
            return self._tap("inventory")
        if handy is not None and costs[handy] < now - _WORTH_A_KEY:
            return self._tap(HOTBAR[handy])
        dropped = [litter.stack[0] for litter in self.world.litter]
        return self._fetch([item for item in dropped if ticks(item) < enough])

    def _in_inventory(self, slot: int, *buttons: str) -> Controls:
        """A step towards pressing `buttons` on a slot of the pack, on the one screen that shows them all."""
        menu = self._game.menu
        if menu is None or menu.screen != "inventory":
            return self._tap("inventory")
        # The screen lists the armour and the off hand last, as the pack does.
        index = slot if slot < SLOTS else slot - len(self._pack.slots)
        return self._released(screens.point(menu, index, *buttons))

    def _fetch(self, items: Collection[str]) -> Controls | None:
        """A step towards picking up one of these, if any lies on the ground."""
        lying = [litter for litter in self.world.litter if litter.stack[0] in items]
        if not lying:
            return None
        if self._game.menu:
            return self._tap("inventory")
        if any(map(self.world.can_pick_up, lying)):
            return act()
        return pursue(self.world, [litter.body.bounds() for litter in lying], 0.0, self._aspect)

    def _tap(self, button: str) -> Controls:
        return self._released(act(button))

    def _released(self, controls: Controls) -> Controls:
        """`controls`, or a tick of doing nothing if one of its buttons must first be released."""
        return act() if (controls.buttons & self._game.held) - {"sneak"} else controls


@cache
def _ticks_to_kill(item: str | None) -> float:
    """The ticks to kill a typical mob with this item, at one blow every 12 ticks."""
    return 12 * _TYPICAL_HEALTH / blow(item, 12)


@cache
def _useful(items: tuple[str, ...]) -> set[str]:
    variants = [recipe for item in items for recipe in recipes().get(item, ())]
    ingredients = {name for recipe in variants for name in recipe.ingredients}
    return ingredients | {raw for raw, made in smelting().items() if made in items} | {"coal", "charcoal"}
