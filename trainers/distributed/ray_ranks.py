"""Learner ranks placed by Ray. Each runs the same loop that it would under torchrun."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

from trainers.common.errors import Interrupted, TrainingStopped
from trainers.common.pickling import Pickled
from trainers.common.signals import Poll, deferred_signals
from trainers.common.terminal import escape_diagnostics
from trainers.config.train_config import TrainConfig
from trainers.distributed.ranks import free_endpoint
from trainers.distributed.ray_cluster import joined_cluster, place, ray, result_of

T = TypeVar("T")

_PLACING_SECONDS = 600


class LearnerRank:
    """The Ray actor of one rank."""

    _signal = 0

    def endpoint(self) -> tuple[str, int]:
        return free_endpoint(ray.util.get_node_ip_address())

    def run(self, work: Pickled, rank: int, size: int, leader: tuple[str, int]) -> Any:
        os.environ.update(MASTER_ADDR=leader[0], MASTER_PORT=str(leader[1]))
        # LOCAL_RANK is 0 because Ray shows each actor only its own GPU.
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_RANK="0")
        escape_diagnostics()
        return work.load()(self._poll)

    def interrupt(self, signal_number: int) -> None:
        self._signal = signal_number

    def _poll(self) -> None:
        if self._signal:
            raise Interrupted(self._signal)


def run_on_ranks(config: TrainConfig, work: Callable[[Poll], T]) -> T:
    """Call `work` on every rank, and return the leader's result. A signal makes the ranks save and stop."""
    size = config.cluster.learner_ranks
    with joined_cluster(config.cluster, config.hardware), deferred_signals() as poll:
        actor_class = ray.remote(LearnerRank).options(**place(config.hardware), max_concurrency=2)
        actors = [actor_class.remote() for _ in range(size)]
        try:
            leader = ray.get([actor.endpoint.remote() for actor in actors], timeout=_PLACING_SECONDS)[0]
            pickled_work = Pickled.of(work, config.env)
            calls = [actor.run.remote(pickled_work, rank, size, leader) for rank, actor in enumerate(actors)]
            _wait(calls, actors, poll)
            return result_of(calls[0])
        except ray.exceptions.GetTimeoutError:
            raise TrainingStopped("Ray found no room for the learner ranks. `ray status` says why.") from None
        except ray.exceptions.RayActorError as error:
            raise TrainingStopped(
                "A learner rank was lost. Add --resume to go on from the last checkpoint."
            ) from error
        finally:
            for actor in actors:
                ray.kill(actor)


def _wait(calls: list[Any], actors: list[Any], poll: Poll) -> None:
    pending = calls
    while pending:
        ended, pending = ray.wait(pending, timeout=0.2)
        if ended:
            try:
                result_of(ended[0])
            except Exception:
                # Where all ranks stop together, the leader is still closing the run folder.
                ray.wait(calls[:1], timeout=10)
                raise
        try:
            poll()
        except Interrupted as stop:
            actors[0].interrupt.remote(stop.signal_number)
