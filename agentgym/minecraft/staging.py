"""Turning a fresh world into a task's start, by commands and by the player's own buttons."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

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


class Tick(Protocol):
    def __call__(self, controls: Controls, command: str | None = None) -> Report: ...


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

    def perform(self, tick: Tick) -> None:
        self._tick = tick
        self._command(*self._arrival_commands())
        self._check_arrival(self._wait(_LOADING_TICKS))
        self._command(*self._scenery_commands())
        if self._start.task.screen:
            self._open_screen()
        self._wait(_LOADING_TICKS)
        if self._start.mobs:  # last, so that they have no time to wander or attack
            self._command(*self._summon_commands())
            self._wait(_REACTION_TICKS)

    def _arrival_commands(self) -> list[str]:
        """The player faces south, so ahead is +z and right is -x."""
        teleport = "/execute align xz run tp @p ~0.5 ~ ~0.5 0 0"
        if self.position:
            teleport = "/tp @p {} {} {} 0 0".format(*self.position)
        return ["/gamerule sendCommandFeedback false", teleport] if self._takes_commands else []

    def _check_arrival(self, report: Report) -> None:
        if self.position and math.dist(self.position[::2], report.position[::2]) > _ARRIVAL_BLOCKS:
            raise EnvError(f"Minecraft put the player at {report.position}, not at {list(self.position)}.")
        wanted: Counter[str] = Counter()
        for item, count in self.inventory.values():
            wanted[item] += count
        if lacking := wanted - Counter(report.held):
            raise EnvError(f"Minecraft did not give the player {', '.join(lacking)}.")

    def _scenery_commands(self) -> list[str]:
        start = self._start
        blocks = dict(start.blocks)
        if self._station and self._takes_commands:
            blocks[_STATION] = self._station
        commands = [] if self.position else _clearing([*start.blocks, *start.mobs])
        upwards = sorted(blocks, key=lambda offset: offset[1])  # so that each finds its support
        commands += [f"/setblock {_relative(offset)} minecraft:{blocks[offset]}" for offset in upwards]
        # The client puts each action on a line, and the game takes words without a slash for talk.
        return commands + [
            "/" + " ".join(command.splitlines()).strip().lstrip("/") for command in start.task.commands
        ]

    def _summon_commands(self) -> list[str]:
        lift = 2 if self.position else 0  # ground that was not levelled may be higher there
        return [
            f"/summon minecraft:{mob} {_relative((right, up + lift, ahead))}"
            for (right, up, ahead), mob in self._start.mobs.items()
        ]

    def _open_screen(self) -> None:
        self._wait(_REACTION_TICKS)
        if not self._station:
            opened = self._opens("inventory")
        elif self._takes_commands:
            opened = self._opens("use")
        else:
            opened = self._place_and_open()
        if not opened:
            raise EnvError(f"Minecraft did not open the {self._start.task.screen} screen.")

    def _place_and_open(self) -> bool:
        self._tick(Controls(frozenset({HOTBAR[self._station_slot]}), pitch=_AT_THE_GROUND))
        for _ in range(4):
            if self._opens("use") or self._opens("use"):  # the first puts it down, if there is room
                return True
            self._tick(Controls(yaw=90.0))
        return False

    def _opens(self, button: str) -> bool:
        self._tick(Controls(frozenset({button})))
        return any(self._wait(1).screen_open for _ in range(_LOADING_TICKS))

    def _command(self, *commands: str) -> None:
        for command in commands:
            self._tick(Controls(), command)

    def _wait(self, ticks: int) -> Report:
        return [self._tick(Controls()) for _ in range(ticks)][-1]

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


def _clearing(offsets: list[Offset]) -> list[str]:
    """Level ground around what is placed: a spawn point may be in a wood or on a slope."""
    if not offsets:
        return []
    rights, ups, aheads = zip((0, 0, 0), *offsets, strict=True)

    def fill(bottom: int, top: int, block: str) -> str:
        near = (min(rights) - _MARGIN, bottom, min(aheads) - _MARGIN)
        far = (max(rights) + _MARGIN, top, max(aheads) + _MARGIN)
        return f"/fill {_relative(near)} {_relative(far)} minecraft:{block}"

    return [fill(-1, -1, "grass_block"), fill(0, max(ups) + _HEADROOM, "air")]


def _relative(offset: Offset) -> str:
    right, up, ahead = offset
    return f"~{-right} ~{up} ~{ahead}"
