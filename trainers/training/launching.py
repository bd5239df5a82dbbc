"""`train`, which starts a run in this process, in several local ones, or on Ray."""

import tomllib
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch

from agentgym.common.objects import in_memory
from agentgym.errors import InputError, unknown
from trainers.common.console import Display
from trainers.common.out_of_memory import explaining_memory
from trainers.common.signals import Poll, deferred_signals
from trainers.config.model_objects import model_object
from trainers.config.naming import named_anew
from trainers.config.presets import load_settings
from trainers.config.resolving import AnyConfig, resolve, to_toml
from trainers.config.same_code import Resume, check_resume, check_same_objects
from trainers.config.same_run import check_same_run
from trainers.config.stages import NO_STAGES, StagedConfig
from trainers.config.train_config import TrainConfig
from trainers.distributed.local_ranks import run_on_processes
from trainers.distributed.ranks import Ranks, joined_ranks
from trainers.planning.planner import check_memory
from trainers.storage.run_folder import RunFolder, check_free
from trainers.training.loop import run_loop
from trainers.training.outcome import TrainResult
from trainers.training.setup import TrainingRun
from trainers.training.staged import StagedRun


def train(
    config: Any,
    out: str | Path,
    resume: Resume = False,
    quiet: bool = False,
    until_stage: str | None = None,
    *,
    preset: str | Path | None = None,
    **settings: Any,
) -> TrainResult:
    """Train a model, and keep its settings, metrics, checkpoints and final weights in a run folder.

    Args:
        config: What `resolve` returned, or an algorithm: a name, a class or an object.
        out: The run folder. It must be new or empty, unless the run is resumed.
        resume: Go on from the last checkpoint in `out`, if it has one. "anyway" goes on even if a function
            or a class that was given as an object has changed.
        quiet: Print no progress or results.
        until_stage: For a run in stages, stop after this one. The run can be resumed from there.
        preset: With an algorithm, a preset's name or a TOML file. A resumed run has its own config.toml.
        **settings: With an algorithm, the settings as `resolve` takes them, such as `env` and `model`.

    Returns:
        The final model's folder, and the evaluations before and after training.

    Raises:
        Interrupted: Ctrl-C or SIGTERM stopped the run. It can be resumed.
        OutOfMemory: The message names the setting to lower, and the run can be resumed with it.
        TrainingStopped: The run went wrong, as when too many rollouts end in errors.
    """
    check_resume(resume)
    path = Path(out).expanduser()
    config = _configuration(config, preset, settings, RunFolder(path), bool(resume))
    first = config.first if isinstance(config, StagedConfig) else config
    if in_memory(first.model) and not (resume and RunFolder(path).config.is_file()):
        model_object(first.model)  # only a resumed run has the weights without the object
    if until_stage and not isinstance(config, StagedConfig):
        raise InputError(NO_STAGES)
    if isinstance(config, StagedConfig) and until_stage not in (None, *config.stages):
        raise unknown("stage", str(until_stage), config.stages)

    def train_rank(poll: Poll | None = None, ranks: Ranks | None = None) -> TrainResult:
        """One process's part in the run. Without a launcher's `poll` and `ranks`, it makes its own."""
        with ExitStack() as stack, torch.enable_grad():  # a notebook may have turned gradients off
            ranks = ranks or stack.enter_context(joined_ranks(first.hardware.device))
            folder = stack.enter_context(closing(RunFolder(path)))
            ranks.by_leader(lambda: check_free(folder.config, "run", bool(resume)))
            ranks.by_leader(lambda: _check_objects(config, folder.config, resume))
            display = stack.enter_context(closing(Display(quiet or not ranks.leads)))

            def start_polling() -> Poll:  # until then there is nothing to save, so a signal acts at once
                return poll or stack.enter_context(deferred_signals())

            ranks.by_leader(lambda: check_memory(config, ranks.size if ranks.sharded else 1, display.say))
            with explaining_memory("loading", first.sampler == "vllm"):  # the loop names its own phases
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


def _configuration(
    given: Any, preset: str | Path | None, settings: dict[str, Any], folder: RunFolder, resume: bool
) -> AnyConfig:
    if not isinstance(given, TrainConfig | StagedConfig):
        stored = folder.config if resume and folder.config.is_file() else None
        return resolve(given, preset or stored, **settings)
    if preset or settings:
        extra = min(settings, default="the preset")
        raise InputError(f"This configuration is resolved already. Give {extra} to resolve.")
    return named_anew(given)


def _check_objects(config: AnyConfig, stored: Path, resume: Resume) -> None:
    if stored.exists():
        check_same_objects(load_settings(stored), tomllib.loads(to_toml(config)), stored, resume)
