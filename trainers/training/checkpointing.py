"""Saving a run's state between updates or when it stops, and resuming from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch import Tensor

from agentgym.errors import InputError
from trainers.algorithms.base import Algorithm
from trainers.common import checksums
from trainers.common.errors import EXPECTED_ERRORS, Interrupted, OutOfMemory
from trainers.common.out_of_memory import explaining_memory
from trainers.config.same_code import warn_of_edits
from trainers.config.settings import SaveSettings
from trainers.distributed.ranks import ALONE, Ranks
from trainers.learner.optimizer import Optimizer
from trainers.storage import checkpoints
from trainers.storage.run_folder import RunFolder
from trainers.training import rollback
from trainers.training.background_writer import BackgroundWriter

_CHEAP_BYTES = 2**28  # a state of this size is copied in every update, whatever the risk


@dataclass
class Totals:
    """How far the run has come, as of its last complete update."""

    updates: int = 0
    tasks_drawn: int = 0
    completions: int = 0


@dataclass
class Checkpointer:
    """Saves and restores the optimizer with its weights, the algorithm and the totals, on every rank."""

    settings: SaveSettings
    folder: RunFolder
    ranks: Ranks
    optimizer: Optimizer
    algorithm: Algorithm
    totals: Totals
    say: Callable[[str], None]
    writer: BackgroundWriter | None = None  # without one, training waits for every checkpoint
    best: int | None = None  # the update whose checkpoint save.keep_best protects
    had_finished: bool = False  # whether the folder held the run's final model from the start
    _saved: int | None = None  # the update of the last checkpoint
    _optimizer_steps: int | None = 0  # as of the last complete update
    _origin: dict[str, Any] = field(default_factory=dict)
    _rollback: checkpoints.Checkpoint | None = None  # a copy of the last complete update
    _copies: rollback.HostCopy = field(default_factory=rollback.HostCopy)
    _lacks_room: bool = False  # for that copy

    @property
    def holds_latest_weights(self) -> bool:
        """False for a finished run that has lost its last checkpoint."""
        return not self.had_finished or self._saved == self.totals.updates

    def restore(self, origin: dict[str, Any], updates: int, tasks_per_update: int) -> None:
        """Load the last checkpoint, if any. `origin` has the hashes of the starting model, data and code."""
        self._origin, totals = origin, self.totals
        if checkpoint := checkpoints.load_latest(self.folder.checkpoints, self.ranks):
            self._load(checkpoint, updates)
            totals.updates = self._saved = checkpoint.update
            totals.tasks_drawn = checkpoint.tasks_drawn or checkpoint.update * tasks_per_update
            totals.completions = checkpoint.completions
        if self.ranks.by_leader(lambda: self._has_final_model(updates)):
            self.had_finished, totals.updates = True, updates
            self.say("The run has finished, and its model is left as it is.")
        elif checkpoint:
            unchecked = "" if checkpoint.verified else " Its checkpoint has no checksums to verify."
            self.say(f"Resuming after update {totals.updates}.{unchecked}")

    def save(self, ranks: Ranks | None = None) -> None:
        """Write a checkpoint of the last complete update, unless it has one. By default, all ranks join."""
        ranks = ranks or self.ranks
        if self.writer:
            ranks.together(self._collect_written)
        if self._saved != self.totals.updates:
            self._write(self._checkpoint(self.optimizer.state(), self.algorithm.state()), ranks)

    def save_if_due(self) -> None:
        """Begin the periodic checkpoint, and raise the error of an earlier one that has failed since."""
        due = self.totals.updates % self.settings.checkpoint_every == 0
        if self.writer:
            self.ranks.together(lambda: self._collect_written(wait=due))
        if due:
            checkpoint = self._checkpoint(self.optimizer.state(), self.algorithm.state())
            self._write(checkpoint, self.ranks, self.writer)

    def prepare_rollback(self, several_steps: bool) -> None:
        """Before the weights change, make sure that running out of memory cannot lose the last update.

        One optimiser step comes after all the passes that need much memory, so a large state is copied
        only for `several_steps` or a critic. A sharded run has no use for a copy: when one rank runs out,
        the others are held in a collective, and cannot save theirs.
        """
        self._rollback = None
        latest = (self.writer and self.writer.update) or self._saved or 0
        if self.ranks.sharded or not self.ranks.leads or self.totals.updates == latest:
            return
        learner, learns_later = self.optimizer.state(), self.algorithm.learns_after_update
        if not (several_steps or learns_later or rollback.size_of(learner) <= _CHEAP_BYTES):
            return
        algorithm = self.algorithm.state() if learns_later else {}
        needed = self._copies.bytes_needed(learner=learner, algorithm=algorithm)
        if not self._lacks_room and needed > 0 and 2 * needed > rollback.free_host_memory():
            self._lacks_room = True
            self.say("Note: the host has no room for a copy of the last update, so every update is saved.")
        if self._lacks_room:
            return self.save(ALONE)
        self._rollback = self._checkpoint(**self._copies.of(learner=learner, algorithm=algorithm))

    def find_best(self) -> None:
        if self.settings.keep_best:
            self.best = self.ranks.by_leader(self.folder.best_update)

    @contextmanager
    def completing_update(self) -> Iterator[None]:
        """An error inside leaves an update half applied, which `saving_on_stop` will then not save."""
        self._optimizer_steps = None
        yield
        self._optimizer_steps, self._rollback = self.optimizer.steps, None

    @contextmanager
    def saving_on_stop(self) -> Iterator[None]:
        """On a signal or an expected error, save the last update, unless the next has changed the state."""
        with self.ranks.roll_call() as all_present:
            try:
                yield
            except (Interrupted, *EXPECTED_ERRORS) as stop:
                # Unless the model is sharded, the leader saves alone, as another rank may have been lost.
                ranks = self.ranks if self.ranks.sharded else ALONE
                unchanged = self._optimizer_steps == self.optimizer.steps
                self.optimizer.zero_grad()
                with suppress(*EXPECTED_ERRORS, RuntimeError):  # gloo's, if a rank was lost in the write
                    self._collect_written()
                try:
                    if isinstance(stop, OutOfMemory) and (copy := self._last_update_from_copy()):
                        self._write(copy, ALONE)
                    elif (
                        (self.ranks.leads or ranks.sharded) and all_present() and all(ranks.gather(unchanged))
                    ):
                        self.save(ranks)
                except EXPECTED_ERRORS:
                    if isinstance(stop, Interrupted):  # that would tell the caller that all is saved
                        raise
                finally:
                    self.say(f"Stopped with {self._saved or 0} updates saved. Add --resume to go on.")
                raise

    def _checkpoint(self, learner: dict[str, Tensor], algorithm: dict[str, Any]) -> checkpoints.Checkpoint:
        totals = self.totals
        counts = totals.tasks_drawn, totals.completions
        return checkpoints.Checkpoint(totals.updates, learner, algorithm, self._origin, *counts)

    def _write(
        self, checkpoint: checkpoints.Checkpoint, ranks: Ranks, writer: BackgroundWriter | None = None
    ) -> None:
        keep = self.settings.keep_checkpoints
        write = partial(checkpoints.write, self.folder.checkpoints, keep=keep, spare=self.best)
        with explaining_memory("saving"):
            files = checkpoints.files_of(checkpoint, ranks)
            if not (writer and writer.start(files, write)):
                write(files, ranks)
                self._saved = checkpoint.update

    def _collect_written(self, wait: bool = True) -> None:
        if self.writer and (update := self.writer.collect(wait)):
            self._saved = update

    def _last_update_from_copy(self) -> checkpoints.Checkpoint | None:
        if not self._rollback or self.algorithm.learns_after_update:
            return self._rollback
        # The algorithm's state was not copied, and it holds only until `after_update` begins.
        completing = self._optimizer_steps is None
        return None if completing else replace(self._rollback, algorithm=self.algorithm.state())

    def _load(self, checkpoint: checkpoints.Checkpoint, updates: int) -> None:
        for name in ("model", "data"):
            if checkpoint.origin[name] != self._origin[name]:
                raise InputError(
                    f"The {name} that this run started from has changed, so it cannot be resumed."
                )
        _check_not_past(checkpoint.update, updates)
        warn_of_edits(checkpoint.origin.get("sources"), self._origin.get("sources", {}))
        try:
            self.optimizer.load_state(checkpoint.learner)
            self.algorithm.load_state(checkpoint.algorithm)
        except (LookupError, TypeError, AttributeError) as error:
            if checkpoint.verified:  # then it is a bug
                raise
            path = self.folder.checkpoint(checkpoint.update)
            raise checkpoints.damaged(path, f"its state does not fit the run ({error!r})") from error

    def _has_final_model(self, updates: int) -> bool:
        """Whether `model/` is undamaged, and is of update `updates`."""
        if not self.folder.is_finished():
            return False
        reached = max([self.totals.updates, *(row["update"] for row in self.folder.read_metrics())])
        _check_not_past(reached, updates)
        if reached < updates:
            return False
        if fault := checksums.model_fault(self.folder.model):
            self.say(f"Warning: {fault} The model will be written again.")
        return not fault


def _check_not_past(reached: int, updates: int) -> None:
    if reached > updates:
        raise InputError(f"The run has had {reached} updates, more than --updates asks for.")
