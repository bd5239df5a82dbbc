"""VoxelCraft as a `Game`: it routes each tick's controls, and draws only when a frame is asked for."""

import numpy as np

from agentgym.blocks.game import DEGREES_PER_UNIT, HOTBAR, Controls
from agentgym.blocks.task import Start
from agentgym.voxelcraft import layout, stage
from agentgym.voxelcraft.hands import Hands
from agentgym.voxelcraft.menu import Menu
from agentgym.voxelcraft.pack import HOTBAR_SLOTS, OFFHAND, take
from agentgym.voxelcraft.scene import HudView, WorldView
from agentgym.voxelcraft.view.renderer import Renderer
from agentgym.voxelcraft.world import World


class VoxelGame:
    world: World
    menu: Menu | None
    held: frozenset[str]  # the buttons that were down in the last tick

    def __init__(self, frame_size: tuple[int, int] = (640, 360), gui_scale: int = 1) -> None:
        self._renderer = Renderer(frame_size, gui_scale)
        self._reach = layout.cursor_reach(frame_size, gui_scale)

    def start(self, start: Start) -> None:
        world = self.world = stage.build(start)
        self._hands = Hands(world)
        self.held = frozenset()
        screen = start.task.screen
        furnace = next(iter(world.furnaces.values())) if screen == "furnace" else None
        self.menu = Menu(screen, world, furnace) if screen else None

    def tick(self, controls: Controls) -> None:
        player, buttons = self.world.player, controls.buttons
        if not player.health:
            return
        pressed, self.held = buttons - self.held, buttons
        if self.menu:
            self._work_menu(self.menu, controls, pressed)
            self._hands.tick(frozenset(), frozenset())
        else:
            player.turn(controls.yaw, controls.pitch)
            self._press_keys(pressed)
            self.menu = self.menu or self._hands.tick(buttons, pressed)
        player.tick(self.world.cells, frozenset() if self.menu else buttons)
        self.world.tick()

    def frame(self) -> np.ndarray:
        world, player, hands = self.world, self.world.player, self._hands
        aimed = world.aim().cell
        damage = hands.progress if aimed and aimed == hands.mining else 0.0
        pose = (player.eye, player.yaw, player.pitch)
        hotbar = tuple(player.pack.slots[:HOTBAR_SLOTS])
        return self._renderer.frame(
            WorldView(world.cells, world.edits, *pose, world.figures(), aimed, damage, world.night),
            HudView(hotbar, player.pack.selected, player.health, hands.swing),
            self.menu.view() if self.menu else None,
        )

    def counter(self, counter: str, name: str) -> int:
        return self.world.counters.get((counter, name), 0)

    def player_died(self) -> bool:
        return not self.world.player.health

    def close(self) -> None:
        """There is nothing to release."""

    def _press_keys(self, pressed: frozenset[str]) -> None:
        pack = self.world.player.pack
        for slot, key in enumerate(HOTBAR):
            if key in pressed:
                pack.selected = slot
        if "pickItem" in pressed and (cell := self.world.aim().cell):
            for slot, stack in enumerate(pack.slots[:HOTBAR_SLOTS]):
                if stack and stack[0] == self.world.block(cell):
                    pack.selected = slot
        if "swapHands" in pressed:
            pack.slots[pack.selected], pack.slots[OFFHAND] = pack.slots[OFFHAND], pack.slots[pack.selected]
        if "drop" in pressed and (dropped := take(pack.slots, pack.selected, 1)):
            self.world.throw(dropped)
        if "inventory" in pressed:
            self.menu = Menu("inventory", self.world)

    def _work_menu(self, menu: Menu, controls: Controls, pressed: frozenset[str]) -> None:
        if controls.yaw or controls.pitch:
            menu.move(controls.yaw / DEGREES_PER_UNIT, controls.pitch / DEGREES_PER_UNIT, self._reach)
        for button in sorted(pressed):  # a set's order differs between processes
            menu.press(button, shift="sneak" in controls.buttons)
        if "inventory" in pressed or "ESC" in pressed:
            menu.close()
            self.menu = None
        while menu.thrown:
            self.world.throw(menu.thrown.pop())
