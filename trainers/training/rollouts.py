"""The learner's view of rollouts, wherever they are played: here, on every rank, or on Ray's workers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from trainers.algorithms.base import Algorithm, create_algorithm
from trainers.common.errors import EXPECTED_ERRORS
from trainers.config.train_config import TrainConfig
from trainers.data.records import Group, Task, Trajectory
from trainers.modeling.policy import Policy
from trainers.rollout.collector import OnRound
from trainers.training.rollout_worker import Collectors, RolloutWorker, open_worker

if TYPE_CHECKING:
    from trainers.training.ray_workers import WorkerPool


@dataclass
class Rollouts:
    """Every rank makes the same calls, and gets all the groups. A `version` counts the updates so far."""

    worker: "RolloutWorker | WorkerPool | None"  # only the leader has a pool
    collectors: Collectors
    policy: Policy  # the learner's
    group_size: int
    splits_groups: bool  # whether a group's rollouts may be played by different processes
    on_ray: bool
    exact: bool  # whether the sampler's log-probabilities are those that the learner would compute
    shares_weights: bool  # whether the sampler reads the learner's own weights
    sent_dtype: torch.dtype | None
    _version: int | None = None  # of the worker's weights

    def collect(
        self, tasks: Sequence[Task], version: int, on_round: OnRound, evaluating: bool = False
    ) -> list[Group]:
        """One group for each task, played with the learner's present weights. In evaluation it is of one."""
        self.send_weights(version)
        return self.gather(lambda: self.play_share(tasks, evaluating, on_round), evaluating)

    def send_weights(self, version: int) -> None:
        if version != self._version:
            self.policy.ranks.together(lambda: self._sync(version))
            self._version = version

    def play_share(self, tasks: Sequence[Task], evaluating: bool, on_round: OnRound) -> list[Trajectory]:
        """Play this rank's share of the tasks' rollouts. It waits for no other rank."""
        jobs = [[(task, member) for member in range(1 if evaluating else self.group_size)] for task in tasks]
        if self.splits_groups:
            jobs = [[rollout] for group in jobs for rollout in group]
        # Neighbours stay together, as a group's rollouts share their prompt.
        share = jobs if self.on_ray else self.policy.ranks.share(jobs)
        return self.worker.play(share, evaluating, on_round) if self.worker else []

    def gather(self, play_share: Callable[[], list[Trajectory]], evaluating: bool = False) -> list[Group]:
        played = [rollout for share in self.policy.ranks.together(play_share) for rollout in share]
        self.collectors.of(evaluating).settle_successes(played)  # each process saw only its own wins
        size = 1 if evaluating else self.group_size
        return [Group(played[at].task, played[at : at + size]) for at in range(0, len(played), size)]

    def rest(self) -> None:
        """Free the sampler's memory for the learner, until the next collection."""
        self._version = None
        if self.worker:
            self.worker.rest()

    def _sync(self, version: int) -> None:
        weights = None if self.shares_weights else self.policy.stream_weights(self.sent_dtype)
        failure = None
        try:
            if self.worker:
                self.worker.sync(version, weights)
        except EXPECTED_ERRORS as error:
            failure = error
        if weights and self.policy.ranks.sharded:  # the other ranks need this one's shards, come what may
            weights.drain()
        if failure:
            raise failure


def open_rollouts(
    config: TrainConfig,
    collectors: Collectors,
    source: str,
    policy: Policy,
    say: Callable[[str], None],
    stack: ExitStack,
) -> Rollouts:
    """Start this rank's rollout worker, or Ray's, on the model at `source`. `stack` closes them."""
    ranks, on_ray = policy.ranks, bool(config.cluster.rollout_workers)
    takes_turns = config.sampler == "torch" and not (on_ray or config.rollout.overlap)  # with the learner
    exact = takes_turns and policy.dtype == torch.float32
    # Decoding from float32 weights in bfloat16 would cast them all for every token, so it gets a copy.
    shares_weights = takes_turns and not ranks.sharded and (exact or bool(config.lora.rank))
    worker: RolloutWorker | WorkerPool | None = None
    if not on_ray:
        worker = open_worker(config, collectors, source, stack, policy if shares_weights else None, ranks)
    elif ranks.leads:
        from trainers.training.ray_workers import open_pool  # Ray is optional

        worker = open_pool(config, source, say, stack)
    return Rollouts(
        worker,
        collectors,
        policy,
        config.rollout.group_size,
        # An algorithm's own agent may rely on seeing a whole group.
        splits_groups=type(create_algorithm(config.algorithm)).agent is Algorithm.agent,
        on_ray=on_ray,
        exact=exact,
        shares_weights=shares_weights,
        sent_dtype=None if config.lora.rank else policy.dtype,
    )
