"""The processes that train one model together. A run with one process is a world of one."""

import os
import pickle
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist

from agentgym.errors import InputError
from trainers.common.errors import EXPECTED_ERRORS, Interrupted
from trainers.common.signals import Poll

T = TypeVar("T")

# Ranks wait in `gather` through whole collections and evaluations. The mesh has a timeout of its own.
_GATHER_TIMEOUT = timedelta(hours=6)
_ROLL_CALL_TIMEOUT = timedelta(seconds=30)
_SMALL_BYTES = 2**16


@dataclass(eq=False)
class Ranks:
    """This process's rank, the world size, and the collectives among the ranks."""

    rank: int = 0
    size: int = 1
    # An all-gather that replaces torch.distributed among ranks that each hold the whole model.
    exchange: Callable[[Any], list[Any]] | None = None
    mesh: Any = None  # FSDP2's `DeviceMesh`, which `sharding.make_mesh` sets
    group: Any = None  # the process group of `gather`, if not the default one

    @property
    def replicated(self) -> bool:
        """Whether each rank holds the whole model."""
        return self.exchange is not None

    @property
    def sharded(self) -> bool:
        """Whether each rank holds a slice of every weight."""
        return self.size > 1 and not self.replicated

    @property
    def leads(self) -> bool:
        """Whether this is the process that writes the run folder and talks to the user."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        if self.exchange:
            return self.exchange(value)
        # An all-gather pads every rank's part to the largest, so large ones are broadcast in turn.
        own = pickle.dumps(value)
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, own if len(own) <= _SMALL_BYTES else None, self.group)
        for rank, pickled in enumerate(values):
            box = [own if rank == self.rank else pickled]
            if pickled is None:
                dist.broadcast_object_list(box, rank, self.group)
            values[rank] = value if rank == self.rank else pickle.loads(box[0])
        return values

    def mean(self, tensor: torch.Tensor) -> torch.Tensor:
        """The mean of every rank's tensor, the same to the last bit on each."""
        first, *others = map(torch.from_numpy, self.gather(tensor.cpu().numpy()))
        return (sum(others, first) / self.size).to(tensor.device)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's part of `items`. The parts, in order of rank, make up the whole."""
        return items[len(items) * self.rank // self.size : len(items) * (self.rank + 1) // self.size]

    def together(self, work: Callable[[], T]) -> list[T]:
        """Every rank does its `work`. All get every result, or all raise the first expected error."""
        result: Any = None
        failure: Exception | None = None
        try:
            result = work()
        except EXPECTED_ERRORS as error:
            failure = error
        results, failures = zip(*self.gather((result, failure)), strict=True)
        if failure := next(filter(None, failures), None):
            raise failure
        return list(results)

    def by_leader(self, work: Callable[[], T]) -> T:
        """The leader does `work` while the others wait. All get its result, or raise its error."""
        return cast(T, self.together(lambda: work() if self.leads else None)[0])

    @contextmanager
    def for_a_thread(self) -> Iterator["Ranks"]:
        """Sharded ranks with a group of their own, for another thread's collectives. Else a world of one."""
        with self._own_group(_GATHER_TIMEOUT) as group:
            yield replace(self, group=group) if group else ALONE

    @contextmanager
    def roll_call(self) -> Iterator[Callable[[], bool]]:
        """Yield a function that says whether every sharded rank calls it at about the same time.

        It has a group of its own, as a rank that does not call it may be inside any other collective.
        """

        def all_present() -> bool:
            try:
                if group:
                    dist.barrier(group)
            except RuntimeError:
                return False
            return True

        with self._own_group(_ROLL_CALL_TIMEOUT) as group:
            yield all_present

    @contextmanager
    def _own_group(self, timeout: timedelta) -> Iterator[Any]:
        group = dist.new_group(backend="gloo", timeout=timeout) if self.sharded else None
        try:
            yield group
        finally:
            if group:
                dist.destroy_process_group(group)


ALONE = Ranks()


def current_ranks() -> Ranks:
    """The ranks of torch.distributed's default group, or a world of one."""
    return Ranks(dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else ALONE


def free_endpoint(peer: str) -> tuple[str, int]:
    """An address of this machine that `peer` can reach, and a port that is free on it."""
    with socket.socket(type=socket.SOCK_DGRAM) as route, socket.socket() as listener:
        route.connect((peer, 1))  # this only looks the route up, and sends nothing
        listener.bind((route.getsockname()[0], 0))
        return listener.getsockname()


@contextmanager
def joined_ranks(device: str) -> Iterator[Ranks]:
    """Join the world that torchrun's variables describe, if there is one."""
    with ExitStack() as stack:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
            on_gpus = device != "cpu" and torch.cuda.is_available()
            if device not in ("auto", "cpu", "cuda"):
                raise InputError(f"Each rank takes its own card, so hardware.device cannot be {device!r}.")
            if on_gpus:
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
            dist.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo", timeout=_GATHER_TIMEOUT)
            stack.callback(dist.destroy_process_group)
        yield current_ranks()


def poll_together(poll: Poll, ranks: Ranks) -> None:
    """Raise `Interrupted` on every rank if any has had a signal."""
    number = 0
    try:
        poll()
    except Interrupted as stop:
        number = stop.signal_number
    if number := max(ranks.gather(number)):
        raise Interrupted(number)
