"""save.background: writing a checkpoint from a copy on the host, in a thread, while training goes on."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

from trainers.distributed.ranks import Ranks
from trainers.storage.checkpoints import CheckpointFiles
from trainers.training import rollback


@dataclass
class BackgroundWriter:
    """Writes one checkpoint at a time. Every rank has one."""

    ranks: Ranks
    thread: ThreadPoolExecutor
    thread_ranks: Ranks  # whose collectives cannot be mixed up with those of training
    update: int | None = None  # of the checkpoint that `collect` has yet to return
    _written: Future[None] | None = None

    def start(self, files: CheckpointFiles, write: Callable[[CheckpointFiles, Ranks], None]) -> bool:
        """Begin to `write` a copy of `files`. False if any rank's host has no room for the copy."""
        # The size is that of all ranks' files, as they may share one host.
        if not all(self.ranks.gather(2 * files.size <= rollback.free_host_memory())):
            return False
        self.update = files.update
        if self.ranks.leads or self.ranks.sharded:
            copies = rollback.HostCopy().of(**files.tensors)  # freed once they are written
            self._written = self.thread.submit(write, replace(files, tensors=copies), self.thread_ranks)
        return True

    def collect(self, wait: bool) -> int | None:
        """The update of a checkpoint that has become whole since the last call. Raises its write's error."""
        update, written = self.update, self._written
        if not (wait or (written and written.done())):
            return None
        self.update = self._written = None
        if written:
            written.result()
        return update


@contextmanager
def background_writer(ranks: Ranks) -> Iterator[BackgroundWriter]:
    """A writer that finishes its checkpoint on leaving, whatever stops the run."""
    with ranks.for_a_thread() as thread_ranks, ThreadPoolExecutor(1) as thread:
        yield BackgroundWriter(ranks, thread, thread_ranks)
