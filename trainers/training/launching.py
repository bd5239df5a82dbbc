"""`train`, which starts a run in this process, in several local ones, or on Ray."""

from contextlib import ExitStack, closing
from pathlib import Path

from agentgym.errors import InputError, unknown
from trainers.common.console import Display
from trainers.common.signals import Poll, deferred_signals
from trainers.config.resolving import AnyConfig
from trainers.config.same_run import check_same_run
from trainers.config.stages import NO_STAGES, StagedConfig
from trainers.distributed.local_ranks import run_on_processes
from trainers.distributed.ranks import Ranks, joined_ranks
from trainers.storage.run_folder import RunFolder, check_free
from trainers.training.loop import run_loop
from trainers.training.outcome import TrainResult
from trainers.training.setup import TrainingRun
from trainers.training.staged import StagedRun


def train(
    config: AnyConfig,
    out: str | Path,
    resume: bool = False,
    quiet: bool = False,
    until_stage: str | None = None,
) -> TrainResult:
    """Train a model, and keep its settings, metrics, checkpoints and final weights in a run folder.

    Args:
        config: What `resolve` returned.
        out: The run folder. It must be new or empty, unless the run is resumed.
        resume: Go on from the last checkpoint in `out`, if it has one.
        quiet: Print no progress or results.
        until_stage: For a run in stages, stop after this one. The run can be resumed from there.

    Returns:
        The final model's folder, and the evaluations before and after training.

    Raises:
        Interrupted: Ctrl-C or SIGTERM stopped the run. It can be resumed.
        TrainingStopped: The run went wrong, as when too many rollouts end in errors.
    """
    path = Path(out).expanduser()
    first = config.first if isinstance(config, StagedConfig) else config
    if until_stage and not isinstance(config, StagedConfig):
        raise InputError(NO_STAGES)
    if isinstance(config, StagedConfig) and until_stage not in (None, *config.stages):
        raise unknown("stage", str(until_stage), config.stages)

    def train_rank(poll: Poll | None = None, ranks: Ranks | None = None) -> TrainResult:
        """One process's part in the run. Without a launcher's `poll` and `ranks`, it makes its own."""
        with ExitStack() as stack:
            ranks = ranks or stack.enter_context(joined_ranks(first.hardware.device))
            folder = stack.enter_context(closing(RunFolder(path)))
            ranks.by_leader(lambda: check_free(folder.config, "run", resume))
            display = stack.enter_context(closing(Display(quiet or not ranks.leads)))

            def start_polling() -> Poll:  # until then there is nothing to save, so a signal acts at once
                return poll or stack.enter_context(deferred_signals())

            if isinstance(config, StagedConfig):
                return StagedRun(config, folder, ranks, display).train(until_stage, start_polling)
            ranks.by_leader(lambda: check_same_run(config, folder.config))
            run = TrainingRun(config, folder, ranks, display, stack)
            run.begin()
            return run_loop(run, start_polling())

    if first.local_processes > 1:
        return run_on_processes(first.local_processes, first.env, train_rank)
    if not first.cluster.learner_ranks:
        return train_rank()
    from trainers.distributed.ray_ranks import run_on_ranks  # Ray is optional

    return run_on_ranks(first, train_rank)
