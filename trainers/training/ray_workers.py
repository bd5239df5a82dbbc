"""Rollout workers on a Ray cluster. One that is lost is replaced, and its episodes are played again."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import torch

from trainers.common.errors import TrainingStopped
from trainers.common.pickling import Pickled
from trainers.common.terminal import escape_diagnostics
from trainers.config.train_config import TrainConfig
from trainers.data.records import Trajectory
from trainers.distributed.ray_cluster import joined_cluster, place, ray, result_of
from trainers.modeling.weight_stream import TensorSpec, WeightStream
from trainers.rollout.collector import OnRound
from trainers.training.rollout_worker import Collectors, Job, open_worker

_TRIES = 3
_START_SECONDS = 1800.0


@dataclass(frozen=True)
class StoredWeights:
    """Weights in Ray's object store, an object for each tensor. Workers on one machine share that memory."""

    version: int
    specs: dict[str, TensorSpec]
    references: list[Any]

    @classmethod
    def put(cls, version: int, weights: WeightStream) -> "StoredWeights":
        # Ray maps a NumPy array where it would unpickle a tensor, and NumPy has no bfloat16.
        arrays = (tensor.flatten().view(torch.uint8).cpu().numpy() for _, tensor in weights.items())
        return cls(version, weights.specs, list(map(ray.put, arrays)))

    def stream(self) -> WeightStream:
        pairs = zip(self.references, self.specs.values(), strict=True)
        tensors = (torch.tensor(ray.get(stored)).view(dtype).view(shape) for stored, (shape, dtype) in pairs)
        return WeightStream(self.specs, tensors)


class WorkerActor:
    """A rollout worker in a Ray actor."""

    def start(self, setup: Pickled, own_card: bool) -> None:
        escape_diagnostics()
        config, source = setup.load()
        with ExitStack() as stack:
            collectors = Collectors.open(config, stack)
            self._worker = open_worker(config, collectors, source, stack, own_card=own_card)
            self._stack = stack.pop_all()
        self._version: int | None = None

    def play(self, jobs: Sequence[Job], evaluating: bool, weights: StoredWeights) -> list[Trajectory]:
        """Every call says where the weights are, so a new worker can serve it at once."""
        if weights.version != self._version:
            self._worker.sync(weights.version, weights.stream())
            self._version = weights.version
        return self._worker.play(jobs, evaluating, lambda done, total: None)

    def close(self) -> None:
        self._stack.close()


@dataclass
class WorkerPool:
    """Has a `RolloutWorker`'s methods, and hands the jobs out to the actors in batches."""

    setup: Pickled  # what each actor starts from
    actor_options: dict[str, Any]
    workers: int
    live_episodes: int
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._idle: deque[Any] = deque()
        self._busy: dict[Any, tuple[Any, int | None]] = {}  # by call: its actor, and its batch once started
        self._weights: StoredWeights | None = None
        self._failed_starts = 0
        for _ in range(self.workers):
            self._add_worker()

    def sync(self, version: int, weights: WeightStream | None) -> None:
        assert weights is not None
        self._weights = None  # first, or the store would hold two versions and might spill to disk
        self._weights = StoredWeights.put(version, weights)

    def rest(self) -> None:
        """The workers have their own GPUs, so the learner needs none of their memory."""

    def play(self, jobs: Sequence[Job], evaluating: bool, on_round: OnRound) -> list[Trajectory]:
        most = self.live_episodes // max(map(len, jobs), default=1)
        size = max(1, min(most, math.ceil(len(jobs) / self.workers)))
        batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        waiting, losses = deque(range(len(batches))), Counter[int]()
        played: dict[int, list[Trajectory]] = {}
        last_at_work = time.monotonic()
        while len(played) < len(batches):
            while waiting and self._idle:
                worker, number = self._idle.popleft(), waiting.popleft()
                self._busy[worker.play.remote(batches[number], evaluating, self._weights)] = (worker, number)
            if any(batch is not None for _, batch in self._busy.values()):
                last_at_work = time.monotonic()
            elif time.monotonic() - last_at_work > _START_SECONDS:
                raise TrainingStopped("No rollout worker has started in 30 minutes. `ray status` says why.")
            for call in ray.wait(list(self._busy), timeout=0.2)[0]:
                worker, batch = self._busy.pop(call)
                try:
                    rollouts = result_of(call)
                except ray.exceptions.RayActorError:
                    self._replace(batch, losses)
                    waiting.extend([] if batch is None else [batch])
                    continue
                self._idle.append(worker)
                if batch is None:
                    self._failed_starts = 0
                else:
                    played[batch] = rollouts
            on_round(sum(map(len, played.values())), sum(map(len, jobs)))
        return [rollout for number in range(len(batches)) for rollout in played[number]]

    def close(self) -> None:
        if closings := [worker.close.remote() for worker in self._idle]:
            ray.wait(closings, num_returns=len(closings), timeout=30)
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
            ray.kill(worker)

    def _add_worker(self) -> None:
        worker = ray.remote(WorkerActor).options(**self.actor_options, scheduling_strategy="SPREAD").remote()
        own_card = bool(self.actor_options["num_gpus"])
        self._busy[worker.start.remote(self.setup, own_card)] = (worker, None)

    def _replace(self, batch: int | None, losses: Counter[int]) -> None:
        if batch is None:
            self._failed_starts += 1
        else:
            losses[batch] += 1
        if max(self._failed_starts // self.workers, *losses.values(), 0) >= _TRIES:
            work = "starting" if batch is None else "playing the same tasks"
            raise TrainingStopped(f"Rollout workers died {_TRIES} times while {work}. Ray's log says why.")
        self.say(
            "Warning: a rollout worker was lost. Another is starting, and its episodes are played again."
        )
        self._add_worker()


def open_pool(config: TrainConfig, source: str, say: Callable[[str], None], stack: ExitStack) -> WorkerPool:
    """Join the cluster and start its rollout workers on the model at `source`. `stack` closes both."""
    stack.enter_context(joined_cluster(config.cluster, config.hardware))
    sizes = config.cluster.rollout_workers, config.hardware.live_episodes
    pool = WorkerPool(Pickled.of((config, source), config.env), place(config.hardware), *sizes, say)
    return stack.enter_context(closing(pool))
