"""Saving a run's state between updates or when it stops, and resuming from it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from agentgym.errors import InputError
from trainers.algorithms.base import Algorithm
from trainers.common import checksums
from trainers.common.errors import EXPECTED_ERRORS, Interrupted
from trainers.config.same_code import warn_of_edits
from trainers.config.settings import SaveSettings
from trainers.distributed.ranks import ALONE, Ranks
from trainers.learner.optimizer import Optimizer
from trainers.storage import checkpoints
from trainers.storage.run_folder import RunFolder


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
    best: int | None = None  # the update whose checkpoint save.keep_best protects
    had_finished: bool = False  # whether the folder held the run's final model from the start
    _saved: int | None = None  # the update of the last checkpoint
    _optimizer_steps: int | None = 0  # as of the last complete update
    _origin: dict[str, Any] = field(default_factory=dict)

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
        totals, keep = self.totals, self.settings.keep_checkpoints
        if self._saved != totals.updates:
            states = self.optimizer.state(), self.algorithm.state()
            checkpoint = checkpoints.Checkpoint(
                totals.updates, *states, self._origin, totals.tasks_drawn, totals.completions
            )
            checkpoints.save(self.folder.checkpoints, checkpoint, keep, ranks or self.ranks, spare=self.best)
            self._saved = totals.updates

    def find_best(self) -> None:
        if self.settings.keep_best:
            self.best = self.ranks.by_leader(self.folder.best_update)

    @contextmanager
    def completing_update(self) -> Iterator[None]:
        """An error inside leaves an update half applied, which `saving_on_stop` will then not save."""
        self._optimizer_steps = None
        yield
        self._optimizer_steps = self.optimizer.steps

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
                try:
                    if (self.ranks.leads or ranks.sharded) and all_present() and all(ranks.gather(unchanged)):
                        self.save(ranks)
                except EXPECTED_ERRORS:
                    if isinstance(stop, Interrupted):  # that would tell the caller that all is saved
                        raise
                finally:
                    self.say(f"Stopped with {self._saved or 0} updates saved. Add --resume to go on.")
                raise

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
