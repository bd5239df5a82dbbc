"""Turning a fresh world into a task's start, by commands and by the player's own buttons."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from agentgym.blocks.game import HOTBAR, Controls
from agentgym.blocks.task import BlockTask, Offset, Start
from agentgym.errors import EnvError, InputError

_LOADING_TICKS = 20  # for chunks to load, and for statistics to come from the game's server
_REACTION_TICKS = 5
_ARRIVAL_BLOCKS = 4.0
_MARGIN = 2
_HEADROOM = 4
_STATION = (0, 1, 1)  # before the player's eyes
_AT_THE_GROUND = 45.0
# Statistics that a player can raise on any ground.
_ANYWHERE = {"jump", "drop", "walk_one_cm", "sprint_one_cm", "crouch_one_cm", "sneak_time"}


@dataclass(frozen=True)
class Report:
    """What the game says after a tick."""

    died: bool
    screen_open: bool
    position: list[float]
    held: dict[str, int]
    counters: dict[str, dict[str, int]]


class Staging:
    """Sets a task up. Give `inventory` to the client's reset, and then call `perform` for the rest."""

    def __init__(self, start: Start, takes_commands: bool) -> None:
        task = start.task
        self._start, self._takes_commands = start, takes_commands
        self._station = None if task.screen == "inventory" else task.screen
        place = task.position if takes_commands else None  # only /tp can take the player there
        self.position = place and (place[0] + 0.5, place[1], place[2] + 0.5)
        self.inventory = dict(start.inventory)
        if takes_commands:
            return
        needs = {
            "position": _needs_its_place(task),
            "blocks": start.blocks,
            "mobs": start.mobs,
            "commands": task.commands,
        }
        if needed := [name for name, value in needs.items() if value]:
            raise self._refusal(" and ".join(needed))
        if self._station:  # the player will put it down by hand
            free = [slot for slot in range(len(HOTBAR)) if slot not in self.inventory]
            if not free:
                raise self._refusal(f"{self._station}, since its hotbar is full")
            self._station_slot = free[0]
            self.inventory[free[0]] = (self._station, 1)

    def perform(self, tick: Callable[[Controls, str | None], Report]) -> None:
        """`tick` plays one tick with these controls and this chat command, if any."""
        self._tick = tick
        if self._takes_commands:
            self._command("/gamerule sendCommandFeedback false")
            # The player faces south, so ahead is +z and right is -x.
            if self.position:
                self._command("/tp @p {} {} {} 0 0".format(*self.position))
            else:
                self._command("/execute align xz run tp @p ~0.5 ~ ~0.5 0 0")
        self._check_arrival(self._wait(_LOADING_TICKS))
        self._build_scenery()
        if self._start.task.screen and not self._opens_screen():
            raise EnvError(f"Minecraft did not open the {self._start.task.screen} screen.")
        self._wait(_LOADING_TICKS)
        if self._start.mobs:  # last, so that they have no time to wander or attack
            lift = 2 if self.position else 0  # ground that was not levelled may be higher there
            for (right, up, ahead), mob in self._start.mobs.items():
                self._command(f"/summon minecraft:{mob} {_relative((right, up + lift, ahead))}")
            self._wait(_REACTION_TICKS)

    def _check_arrival(self, report: Report) -> None:
        if self.position and math.dist(self.position[::2], report.position[::2]) > _ARRIVAL_BLOCKS:
            raise EnvError(f"Minecraft put the player at {report.position}, not at {list(self.position)}.")
        wanted: Counter[str] = Counter()
        for item, count in self.inventory.values():
            wanted[item] += count
        if lacking := wanted - Counter(report.held):
            raise EnvError(f"Minecraft did not give the player {', '.join(lacking)}.")

    def _build_scenery(self) -> None:
        start = self._start
        if not self.position and (placed := [*start.blocks, *start.mobs]):
            self._level_ground(placed)
        blocks = dict(start.blocks)
        if self._station and self._takes_commands:
            blocks[_STATION] = self._station
        for offset in sorted(blocks, key=lambda offset: offset[1]):  # upwards, so that each finds its support
            self._command(f"/setblock {_relative(offset)} minecraft:{blocks[offset]}")
        for command in start.task.commands:
            # The client puts each action on a line, and the game takes words without a slash for talk.
            self._command("/" + " ".join(command.splitlines()).strip().lstrip("/"))

    def _level_ground(self, around: list[Offset]) -> None:
        """A spawn point may be in a wood or on a slope."""
        rights, ups, aheads = zip((0, 0, 0), *around, strict=True)
        for bottom, top, block in ((-1, -1, "grass_block"), (0, max(ups) + _HEADROOM, "air")):
            near = (min(rights) - _MARGIN, bottom, min(aheads) - _MARGIN)
            far = (max(rights) + _MARGIN, top, max(aheads) + _MARGIN)
            self._command(f"/fill {_relative(near)} {_relative(far)} minecraft:{block}")

    def _opens_screen(self) -> bool:
        self._wait(_REACTION_TICKS)
        if not self._station:
            return self._opens("inventory")
        if self._takes_commands:
            return self._opens("use")
        self._tick(Controls(frozenset({HOTBAR[self._station_slot]}), pitch=_AT_THE_GROUND), None)
        for _ in range(4):
            if self._opens("use") or self._opens("use"):  # the first puts the station down, if there is room
                return True
            self._tick(Controls(yaw=90.0), None)
        return False

    def _opens(self, button: str) -> bool:
        self._tick(Controls(frozenset({button})), None)
        return any(self._wait(1).screen_open for _ in range(_LOADING_TICKS))

    def _command(self, command: str) -> None:
        self._tick(Controls(), command)

    def _wait(self, ticks: int) -> Report:
        return [self._tick(Controls(), None) for _ in range(ticks)][-1]

    def _refusal(self, needed: str) -> InputError:
        return InputError(
            f"Task {self._start.task.task_id} needs chat commands to set up its {needed}, and this client "
            "has no `chat` action (MineRL 1.0.2 has none). Use MineStudio, or choose other tasks."
        )


def _needs_its_place(task: BlockTask) -> bool:
    """Whether the task names a position, and its goal may depend on what is there."""
    in_a_screen = task.goal.counter == "craft_item" and task.screen is not None
    on_any_ground = task.goal.counter == "custom" and _ANYWHERE.issuperset(task.goal.names)
    return task.position is not None and not (in_a_screen or on_any_ground)


def _relative(offset: Offset) -> str:
    right, up, ahead = offset
    return f"~{-right} ~{up} ~{ahead}"
