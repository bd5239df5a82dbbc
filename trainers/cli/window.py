"""The window in which a person plays a block world."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from agentgym.blocks.env import BlockEnv
from agentgym.blocks.game import DEGREES_PER_UNIT, TICKS_PER_SECOND, Controls
from agentgym.blocks.text_actions import KEYS
from agentgym.errors import EnvError, InputError, require
from trainers.common.terminal import one_line

_HELP = "WASD, Space, Shift, Ctrl, E, Q, 1-9 and the mouse as in the game.  Tab pauses.  Backspace leaves."
_PAUSED = "Paused.  Tab goes on.  Backspace leaves."
_MOUSE_BUTTONS = {1: "attack", 2: "pickItem", 3: "use"}
_LARGEST_VIEW = (1280, 720)  # frames are enlarged by a whole factor, up to this
_NARROWEST, _BAR_HEIGHT = 720, 56
_UNSEEN_DRIVERS = ("dummy", "offscreen")  # SDL silently falls back on these when there is no display


class Window(AbstractContextManager["Window"]):
    """Shows each frame under the instruction, and turns the mouse and keyboard into actions, in real time."""

    def __init__(self, world: BlockEnv, title: str) -> None:
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        self._pygame = pygame = require("pygame", "minecraft")
        self._world = world
        width, height = world.frame_size
        scale = max(1, min(_LARGEST_VIEW[0] // width, _LARGEST_VIEW[1] // height))
        self._view = (width * scale, height * scale)
        self._screen = self._open((max(self._view[0], _NARROWEST), self._view[1] + _BAR_HEIGHT))
        pygame.display.set_caption(title)
        pygame.font.init()
        self._fonts = pygame.font.Font(None, 32), pygame.font.Font(None, 20)
        self._clock = pygame.time.Clock()
        self._keys = {
            pygame.key.key_code(key.replace("control", "ctrl").replace(".", " ")): button
            for key, button in KEYS.items()
        }
        self._held: set[str] = set()
        self._pause(False)

    def __exit__(self, *_: object) -> None:
        self._pygame.quit()

    def next_action(self, observation: Mapping[str, Any]) -> Any:
        """What the person did while this observation was shown, or None if they left."""
        while True:
            self._draw(observation["images"][-1], observation["task"])
            self._clock.tick(TICKS_PER_SECOND / self._world.action_repeat)
            controls = self._read_events()
            if controls is None:
                return None
            if not self._paused:
                break
        try:
            return self._world.write_action(controls)
        except InputError:  # keys that the action format cannot express
            return self._world.write_action(Controls(frozenset(), controls.pitch, controls.yaw))

    def _open(self, size: tuple[int, int]) -> Any:
        pygame = self._pygame
        try:
            pygame.display.init()
            if pygame.display.get_driver() not in _UNSEEN_DRIVERS or os.environ.get("SDL_VIDEODRIVER"):
                return pygame.display.set_mode(size)
            cause = "there is no display"
        except pygame.error as error:
            cause = str(error)
        pygame.quit()
        raise EnvError(
            f"Cannot open a window: {cause}. To film the expert, add --agent expert --video FILE.mp4; "
            "to type actions, add --no-window."
        )

    def _pause(self, paused: bool) -> None:
        self._paused = paused
        # With the pointer both hidden and grabbed, SDL reports moves past the window's edge too.
        self._pygame.mouse.set_visible(paused)
        self._pygame.event.set_grab(not paused)

    def _read_events(self) -> Controls | None:
        pygame = self._pygame
        tapped: set[str] = set()  # a press shorter than a tick still counts
        dx = dy = 0
        for event in pygame.event.get():
            key = event.key if event.type == pygame.KEYDOWN else None
            if event.type == pygame.QUIT or key == pygame.K_BACKSPACE:
                return None
            if key == pygame.K_TAB or event.type == pygame.WINDOWFOCUSLOST:
                self._pause(not self._paused or key is None)
            elif event.type == pygame.MOUSEMOTION and not self._paused:
                dx, dy = dx + event.rel[0], dy + event.rel[1]
            elif button := self._button(event):
                if event.type in (pygame.KEYUP, pygame.MOUSEBUTTONUP):
                    self._held.discard(button)
                elif not self._paused:
                    self._held.add(button)
                    tapped.add(button)
        return Controls(frozenset(self._held | tapped), dy * DEGREES_PER_UNIT, dx * DEGREES_PER_UNIT)

    def _button(self, event: Any) -> str | None:
        if event.type in (self._pygame.KEYDOWN, self._pygame.KEYUP):
            return self._keys.get(event.key)
        if event.type in (self._pygame.MOUSEBUTTONDOWN, self._pygame.MOUSEBUTTONUP):
            return _MOUSE_BUTTONS.get(event.button)
        return None

    def _draw(self, frame: np.ndarray, instruction: str) -> None:
        pygame, screen = self._pygame, self._screen
        screen.fill("black")
        picture = pygame.transform.scale(pygame.surfarray.make_surface(frame.swapaxes(0, 1)), self._view)
        screen.blit(picture, ((screen.get_width() - self._view[0]) // 2, _BAR_HEIGHT))
        large, small = self._fonts
        screen.blit(large.render(one_line(instruction), True, "white"), (10, 8))
        screen.blit(small.render(_PAUSED if self._paused else _HELP, True, "gray70"), (10, 36))
        pygame.display.flip()
