"""rollout.overlap: collecting the next update's rollouts in a thread, while this update learns."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait

from trainers.algorithms.run import Run
from trainers.data.records import Group, Task, Trajectory, steps_of
from trainers.rollout.collector import OnRound
from trainers.training.rollouts import Rollouts


class Overlap:
    def __init__(self, rollouts: Rollouts, context: Run) -> None:
        self._rollouts, self._context = rollouts, context
        self._thread, self._closing = ThreadPoolExecutor(1), threading.Event()
        self._pending: Future[list[Trajectory]] | None = None
        self._metrics: dict[str, float] = {}  # what the algorithm logged as it chose the pending tasks

    def start(self, choose_tasks: Callable[[], list[Task]], version: int) -> None:
        """Choose tasks as if the next update had begun, and play them with a copy of the present weights."""
        context, update, metrics = self._context, self._context.update, self._context.metrics
        context.update, context.metrics = update + 1, {}
        tasks, self._metrics = choose_tasks(), context.metrics
        context.update, context.metrics = update, metrics
        self._rollouts.send_weights(version)
        self._pending = self._thread.submit(self._rollouts.play_share, tasks, False, self._stop_if_closing)

    def wait(self, on_round: OnRound) -> None:
        while self._pending and not wait([self._pending], timeout=0.1).done:
            on_round(0, 1)

    def take(self, on_round: OnRound) -> list[Group]:
        """Every rank's groups for the tasks of the last `start`, or [] if none are pending."""
        if not self._pending:
            return []
        self.wait(on_round)
        pending, self._pending = self._pending, None
        self._context.metrics |= self._metrics
        return self._rollouts.gather(pending.result)

    def close(self) -> None:
        self._closing.set()
        self._thread.shutdown()

    def _stop_if_closing(self, done: int, total: int) -> None:
        if self._closing.is_set():
            raise CancelledError


def staleness(groups: list[Group], version: int) -> int:
    """The most updates by which the weights that sampled a step lag behind `version`."""
    steps = (step for group in groups for step in steps_of(group.completed))
    return max((version - step.version for step in steps if step.logprobs), default=0)
