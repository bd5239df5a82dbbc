"""Turns the simulation's views into a frame."""

import numpy as np

from agentgym.voxelcraft.scene import HudView, ScreenView, WorldView
from agentgym.voxelcraft.view import gui
from agentgym.voxelcraft.view.canvas import Canvas
from agentgym.voxelcraft.view.world import WorldPainter


class Renderer:
    """Draws frames. It caches the world's mesh, so a view's `edits` must change whenever its `cells` do.

    The 640x360 canvas of the HUD and the screens is centred on the frame, and scaled by
    `gui_scale * height / 360`.
    """

    def __init__(self, size: tuple[int, int], gui_scale: int = 1) -> None:
        self.size, self.gui_scale = (int(size[0]), int(size[1])), gui_scale
        self._world = WorldPainter(self.size)
        self._canvas = Canvas(self.size, gui_scale)
        self._backdrop = np.empty(0)
        self._backdrop_contents: object = None

    def __reduce__(self) -> tuple[type, tuple[tuple[int, int], int]]:
        """A copy starts without caches, which point into this process's tables."""
        return type(self), (self.size, self.gui_scale)

    def frame(self, world: WorldView, hud: HudView, screen: ScreenView | None = None) -> np.ndarray:
        """A new uint8 array of height x width x 3."""
        if screen is not None:
            frame = self._behind_pointer(world, hud, screen).copy()
            gui.draw_pointer(frame, self._canvas, screen)
            return frame
        frame = self._world.picture(world, hud)
        gui.draw_status(frame, self._canvas, hud)
        gui.draw_crosshair(frame, self._canvas)
        return frame

    def _behind_pointer(self, world: WorldView, hud: HudView, screen: ScreenView) -> np.ndarray:
        contents = (
            self._world.look(world, None),
            hud.hotbar,
            hud.selected,
            hud.health,
            gui.panel_contents(screen),
        )
        if contents != self._backdrop_contents:
            backdrop = self._world.picture(world, None)
            gui.draw_status(backdrop, self._canvas, hud)
            backdrop >>= 2
            backdrop += 12
            gui.draw_panel(backdrop, self._canvas, screen)
            self._backdrop, self._backdrop_contents = backdrop, contents
        return self._backdrop
