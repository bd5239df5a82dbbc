"""The real game as a `Game`: a worker that is started when needed, and again when it fails."""

import io
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agentgym.blocks.game import BUTTONS, Controls
from agentgym.blocks.task import Start
from agentgym.common.processes import WorkerError, WorkerProcess
from agentgym.errors import EnvError, InputError, require
from agentgym.minecraft.installation import Installation, environment_for
from agentgym.minecraft.staging import Report, Staging

_LONGEST_SECONDS = 10**6


@dataclass(frozen=True)
class Limits:
    """Deadlines in seconds, how often a failed start is retried, and the episodes that one game plays."""

    start_deadline: float = 300.0
    reset_deadline: float = 180.0
    tick_deadline: float = 30.0
    retries: int = 2
    restart_every: int = 100

    def __post_init__(self) -> None:
        for name, least in (("retries", 0), ("restart_every", 1)):
            if type(value := getattr(self, name)) is not int or value < least:
                raise InputError(f"{name} must be a whole number from {least}, not {value!r}.")
        for name in ("start_deadline", "reset_deadline", "tick_deadline"):
            if type(value := getattr(self, name)) not in (int, float) or not 0 < value <= _LONGEST_SECONDS:
                raise InputError(f"{name} must be over 0 and at most {_LONGEST_SECONDS} s, not {value!r}.")


class MinecraftGame:
    def __init__(self, installation: Installation, limits: Limits, frame_size: tuple[int, int]) -> None:
        self._installation, self._limits, self._frame_size = installation, limits, frame_size
        self._worker: WorkerProcess | None = None
        self._takes_commands = False
        self._episodes = 0  # how many this worker has begun
        self._report: Report | None = None
        self._rises: Counter[tuple[str, str]] = Counter()

    def start(self, start: Start) -> None:
        """Begin an episode. Nothing has been played yet, so a game that fails is replaced."""
        self._report = None
        tries = self._limits.retries + 1
        for _ in range(tries):
            try:
                return self._stage(start)
            except EnvError as error:
                self.close()
                failure = error
        raise EnvError(f"Task {start.task.task_id} did not start in {tries} tries. {failure}") from failure

    def tick(self, controls: Controls) -> None:
        before = self._report
        if before is None:
            raise EnvError("Minecraft has no episode under way. Reset the environment.")
        if before.died:
            return
        if not before.screen_open:  # it would bring up the pause menu
            controls = Controls(controls.buttons - {"ESC"}, controls.pitch, controls.yaw)
        self._set_deadline("tick_deadline")
        self._report = self._send(controls, None)
        # Only rises count: a figure left over from the last world may yet fall back to 0.
        for counter, counts in self._report.counters.items():
            for name, count in counts.items():
                self._rises[counter, name] += max(0, count - before.counters[counter].get(name, 0))

    def frame(self) -> np.ndarray:
        self._set_deadline("tick_deadline")
        pixels = np.load(io.BytesIO(self._ask("frame")))  # [H, W, 3]
        image = require("PIL.Image", "minecraft")
        return np.array(image.fromarray(pixels).resize(self._frame_size, image.Resampling.BILINEAR))

    def counter(self, counter: str, name: str) -> int:
        return self._rises[counter, name]

    def player_died(self) -> bool:
        return self._report is not None and self._report.died

    def close(self) -> None:
        if self._worker:
            self._worker.stop()

    def __deepcopy__(self, memo: dict[int, Any]) -> "MinecraftGame":
        raise InputError("A running Minecraft cannot be copied. agentgym/VoxelCraft-v0 can.")

    def _stage(self, start: Start) -> None:
        if self._worker and not self._worker.stopped and self._episodes < self._limits.restart_every:
            self._set_deadline("reset_deadline")
        else:
            self._set_deadline("start_deadline")
            self._open()
        staging = Staging(start, self._takes_commands)
        self._episodes += 1
        self._ask("reset", seed=start.world_seed, inventory=staging.inventory)
        staging.perform(self._staging_tick)
        self._report, self._rises = self._staging_tick(Controls(), None), Counter()

    def _staging_tick(self, controls: Controls, command: str | None) -> Report:
        report = self._send(controls, command)
        if report.died:
            raise EnvError("The player died before the episode began.")
        return report

    def _open(self) -> None:
        self.close()
        python, client, home = self._installation.python, self._installation.client, self._installation.home
        self._worker = WorkerProcess(
            "Minecraft",
            Path(__file__).with_name("worker.py"),
            python=python,
            environment=environment_for(python),
            keeper=Path(__file__).with_name("keeper.py"),
        )
        self._episodes = 0
        self._takes_commands = self._ask("open", client=client, home=str(home), buttons=BUTTONS)

    def _send(self, controls: Controls, command: str | None) -> Report:
        camera = [float(controls.pitch), float(controls.yaw)]
        return Report(**self._ask("tick", buttons=sorted(controls.buttons), camera=camera, command=command))

    def _set_deadline(self, setting: str) -> None:
        """The requests that follow share the time that this field of `Limits` allows."""
        seconds = getattr(self._limits, setting)
        self._deadline, self._too_late = time.monotonic() + seconds, f"no reply in {seconds:g} s ({setting})"

    def _ask(self, method: str, **arguments: Any) -> Any:
        """Call a method of the worker's `Client`. Any failure ends the game."""
        if not self._worker or self._worker.stopped:
            raise EnvError("Minecraft has stopped. Reset the environment.")
        try:
            return self._worker.request(method, arguments, seconds=max(self._deadline - time.monotonic(), 0))
        except WorkerError as error:
            self.close()
            cause = self._too_late if error.timed_out else error.cause
            raise EnvError(f"Minecraft's {method} failed: {cause}.{error.output}") from None
