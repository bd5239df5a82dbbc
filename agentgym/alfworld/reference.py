"""The alfworld package as an engine.

The package is not thread-safe, replaces `sys.argv` and `sys.stdout`, sets $ALFWORLD_DATA and never frees
what it loads. So it is never imported here: it runs in worker processes, at most one a core.
"""

import importlib.util
import os
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from agentgym.alfworld.reader import PARTS, read_document
from agentgym.common.episodic import Shared
from agentgym.common.processes import WorkerError, WorkerProcess, usable_cores
from agentgym.errors import EnvError, require
from agentgym.household.engine import Turn

WORKER_PROGRAM = Path(__file__).with_name("worker.py")
REPLY_SECONDS = 300.0
# A worker takes no more episodes than this, which bounds what the package can leak.
EPISODES_PER_WORKER = 200

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_seating = threading.Lock()


def require_package() -> None:
    """Raise `MissingExtra` unless the alfworld package is installed, without importing it."""
    if importlib.util.find_spec("alfworld") is None:
        require("alfworld", "alfworld")


class Worker(Shared, WorkerProcess):
    """A process with a numbered seat for each live episode."""

    def __init__(self) -> None:
        # Importing the package creates this folder, so it is given one that exists.
        environment = os.environ | {"ALFWORLD_DATA": tempfile.gettempdir()}
        super().__init__("the alfworld package", WORKER_PROGRAM, environment=environment)
        self.taken: set[int] = set()
        self.episodes = 0


class ReferenceEngine:
    """One episode, in a seat that is free again once this object is dropped."""

    def __init__(self, game: Path) -> None:
        document = read_document(game)
        self._game = game
        self._played: list[str] = []
        self.worker, self._seat = _take_seat()
        weakref.finalize(self, self.worker.taken.discard, self._seat)
        self.turn = self._ask(document={part: document[part] for part in PARTS})

    def step(self, command: str) -> None:
        self.turn = self._ask(command=command)
        self._played.append(command)

    def __deepcopy__(self, memo: dict[int, Any]) -> "ReferenceEngine":
        """The package's state cannot be copied, so the episode is played again."""
        twin = ReferenceEngine(self._game)
        for command in self._played:
            twin.step(command)
        return twin

    def _ask(self, **request: Any) -> Turn:
        try:
            text, admissible, won = self.worker.request(self._seat, request, seconds=REPLY_SECONDS)
        except WorkerError as error:
            self.worker.stop()  # after an error, the package's state cannot be trusted
            raise EnvError(f"The alfworld package failed on {self._game}: {error}") from None
        return Turn(text, tuple(admissible), won)


def _take_seat() -> tuple[Worker, int]:
    with _seating:
        running = [worker for worker in _workers if not worker.stopped and worker.process.poll() is None]
        usable = [worker for worker in running if worker.episodes < EPISODES_PER_WORKER]
        worker = min(usable, key=lambda worker: len(worker.taken), default=None)
        if worker is None or (worker.taken and len(usable) < usable_cores()):
            worker = Worker()
            _workers.add(worker)
        seat = min(set(range(len(worker.taken) + 1)) - worker.taken)
        worker.taken.add(seat)
        worker.episodes += 1
        return worker, seat
