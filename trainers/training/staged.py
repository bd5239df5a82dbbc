"""Training in stages: each is an ordinary run, in a folder of its own inside the whole run's."""

import gc
import random
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import torch

from agentgym.common.files import atomic_folder
from agentgym.errors import EnvError, InputError
from trainers.algorithms.base import create_algorithm
from trainers.algorithms.run import Run
from trainers.common import checksums
from trainers.common.console import Display
from trainers.common.signals import Poll
from trainers.config.resolving import layer, to_toml
from trainers.config.same_run import changed_settings
from trainers.config.stages import StagedConfig, in_stage
from trainers.config.train_config import TrainConfig
from trainers.distributed.ranks import Ranks
from trainers.modeling.policy import Policy
from trainers.modeling.scorer import Scorer
from trainers.rewards.mixer import RewardMixer
from trainers.rollout.tasks import training_tasks
from trainers.storage.run_folder import RunFolder, StageFolder
from trainers.training.loop import run_loop
from trainers.training.outcome import TrainResult
from trainers.training.rollout_worker import Collectors
from trainers.training.setup import TrainingRun, checked_collectors


class StagedRun:
    """One rank's part in a run with stages."""

    def __init__(self, config: StagedConfig, folder: RunFolder, ranks: Ranks, display: Display) -> None:
        self.config, self.folder, self.ranks, self.display = config, folder, ranks, display
        self.names = list(config.stages)
        self.folders: dict[str, StageFolder] = {}
        self.configs: dict[str, TrainConfig] = {}
        model, updates = config.first.model, 0
        for name, stage in config.stages.items():
            self.folders[name] = StageFolder(folder, name, updates, to_toml(config))
            # On one seed, every stage would be given the same tasks.
            seed = random.Random(f"stage/{stage.seed}/{name}").getrandbits(31)
            self.configs[name] = replace(stage, model=model, seed=seed)
            model, updates = str(self.folders[name].model.absolute()), updates + stage.updates

    def train(self, until: str | None, start_polling: Callable[[], Poll]) -> TrainResult:
        """Train from the last stage that has begun, through stage `until` or to the end."""
        current = self.ranks.by_leader(self._current_stage)
        end = self.names.index(until) + 1 if until else len(self.names)
        if end <= current:
            raise InputError(f"The run is already past stage {until}. Its model is {self._model(end - 1)}.")
        if current:
            self.ranks.by_leader(lambda: self._check_starting_model(current))
        poll = None
        for index in range(current, end):
            if index > current:
                _free_memory()
            with ExitStack() as stack:
                run = self._open(index, stack, check_later=index == current)
                poll = poll or start_polling()
                run_loop(run, poll)
            del run
        if end < len(self.names):
            self.display.say(f"Stopped after stage {until}. Add --resume to go on.")
        else:
            self.ranks.by_leader(lambda: self._copy_final_model(self._model(-1)))
        return self.ranks.by_leader(lambda: self._result(end))

    def _open(self, index: int, stack: ExitStack, check_later: bool) -> TrainingRun:
        name, later = self.names[index], self.names[index + 1 :] if check_later else []
        config = self.configs[name]
        with ExitStack() as later_stack:
            opened = {}
            for stage in later:
                with in_stage(stage):
                    opened[stage] = checked_collectors(self.configs[stage], later_stack, self.display)
            self.display.say(f"Stage {index + 1} of {len(self.names)}: {name}, by {config.algorithm.name}")
            with in_stage(name):
                run = TrainingRun(config, self.folders[name], self.ranks, self.display, stack)
            for stage, collectors in opened.items():
                with in_stage(stage):
                    _check_startup(self.configs[stage], collectors, run.policy, run.source)
        with in_stage(name):
            run.begin()
        return run

    def _current_stage(self) -> int:
        """The last stage that has begun. It and those before it must have kept their settings."""
        if not self.folder.config.exists():
            return 0
        stored = layer(self.config.first.algorithm.name, self.folder.config, {})
        if not isinstance(stored, StagedConfig):
            raise InputError(f"The run in {self.folder.path} has no stages, so it cannot go on with them.")
        begun = [name for name in stored.stages if RunFolder(self.folder.stage(name)).config.exists()]
        if self.names[: len(begun)] != begun:
            raise InputError(f"A resumed run keeps its stages, and this one began with {', '.join(begun)}.")
        for name in begun:
            old, new = stored.stages[name], self.config.stages[name]
            if changed := changed_settings(old, new):
                raise InputError(
                    f"A resumed run keeps its settings, but in stage {name} these differ from "
                    f"{self.folder.config}: {', '.join(changed)}."
                )
            if name != begun[-1] and old.updates != new.updates:
                raise InputError(
                    f"Stage {name} is over, so its updates cannot change. "
                    f"To change those of one stage: --stage {begun[-1]}.updates=N"
                )
        return max(len(begun) - 1, 0)

    def _check_starting_model(self, index: int) -> None:
        if fault := checksums.model_fault(self._model(index - 1)):
            raise InputError(
                f"Stage {self.names[index]} starts from a damaged model: {fault} Restore it from a copy, or "
                f"remove {self.folders[self.names[index]].path} to go on from the stage before."
            )

    def _model(self, index: int) -> Path:
        return self.folders[self.names[index]].model

    def _copy_final_model(self, model: Path) -> None:
        if not self.folder.is_finished() or checksums.model_fault(self.folder.model):
            with atomic_folder(self.folder.model) as staging:
                shutil.copytree(model, staging, dirs_exist_ok=True)
            self.folder.mark_finished()
        self.display.say(f"The final model is in {self.folder.model}")

    def _result(self, end: int) -> TrainResult:
        stages = {
            name: TrainResult.of(self.folders[name], self.configs[name].updates) for name in self.names[:end]
        }
        first, last = stages[self.names[0]], stages[self.names[end - 1]]
        model = self.folder.model if end == len(self.names) else last.model
        return TrainResult(model, first.before, last.after, stages)


def _check_startup(config: TrainConfig, collectors: Collectors, policy: Policy, source: str) -> None:
    """Start all that a later stage needs, on the present model, so that it cannot fail hours from now."""
    env, encoder = collectors.training.env, policy.encoder(config.chat.reasoning)
    for collector in filter(None, (collectors.training, collectors.evaluation)):
        (task,) = training_tasks(collector.env, config.seed, 0, 1)
        with suppress(EnvError):  # training withstands a broken task
            encoder.prompt(collector.env.reset(seed=task.seed, options={"task_id": task.task_id})[0])
    run = Run(config, env, encoder, Scorer(policy), say=lambda text: None, source=source)
    create_algorithm(config.algorithm).start(run)
    RewardMixer(config.active_rewards, config.hardware, env, encoder, policy.ranks, run.say).close()


def _free_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
