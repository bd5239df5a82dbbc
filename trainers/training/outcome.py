"""The end of a run: what it exports, prints and returns."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from agentgym.common.objects import in_memory
from trainers.common import checksums
from trainers.common.console import category_table, success_text
from trainers.config.settings import VisionSettings
from trainers.evaluation.intervals import Estimate, difference
from trainers.modeling.models import open_as_stored
from trainers.modeling.multimodal.processors import open_processor, sees
from trainers.storage.evaluation_files import outcomes_by_task
from trainers.storage.run_folder import RunFolder
from trainers.training.exporting import Exporter
from trainers.training.setup import TrainingRun


@dataclass(frozen=True)
class TrainResult:
    """What `train` returns."""

    model: Path
    """The folder of the trained model."""
    before: dict[str, Any] | None
    """The evaluation before the first update, or None if there was none."""
    after: dict[str, Any] | None
    """The evaluation after the last update, or None if there was none."""
    stages: dict[str, "TrainResult"] = field(default_factory=dict)
    """For a run in stages, each stage's result by name."""

    def __repr__(self) -> str:
        """Short, as a notebook shows it. The evaluations hold every episode."""
        scores = (("before", self.before), ("after", self.after))
        shown = "".join(f", {moment}: {success_text(result)}" for moment, result in scores if result)
        return f"<TrainResult: load() gives the model and tokenizer in {self.model}{shown}>"

    def load(self) -> tuple[Any, Any]:
        """The trained model, on the CPU, and its tokenizer, or its processor if it takes images."""
        model, tokenizer = open_as_stored(str(self.model), VisionSettings())
        return model, open_processor(str(self.model), model.config) if sees(model.config) else tokenizer

    @classmethod
    def of(cls, folder: RunFolder, updates: int) -> "TrainResult":
        return cls(folder.model, folder.read_evaluation(0), folder.read_evaluation(updates))


def finish(run: TrainingRun) -> TrainResult:
    """Export the final model and any best one, mark the run as finished, and print how it did."""
    config, folder = run.config, run.folder
    best, had_finished = run.checkpointer.best, run.checkpointer.had_finished
    parent = run.source if in_memory(config.model) else config.model
    exporter = Exporter(parent, config.chat, config.sampling, config.vision, config.hardware)
    if not had_finished:
        exporter.export(run.policy, config.lora, run.source, folder)

    def conclude() -> TrainResult:
        if best is not None and (not had_finished or checksums.model_fault(folder.best)):
            exporter.export_checkpoint(folder.checkpoint(best), folder.best)
        folder.mark_finished()
        result = TrainResult.of(folder, run.totals.updates)
        _show(result, run)
        return result

    return run.ranks.by_leader(conclude)


def gain(before: dict[str, Any], after: dict[str, Any]) -> Estimate | None:
    """The change in success, paired by task as in `agentgym compare`. None if no task is scored in both."""
    old, new = outcomes_by_task(before["episodes"]), outcomes_by_task(after["episodes"])
    if not (tasks := [task for task in old if task in new]):
        return None
    return difference(*(np.array([[fmean(outcomes[task]) for task in tasks]]) for outcomes in (new, old)))


def _show(result: TrainResult, run: TrainingRun) -> None:
    before, after, say = result.before, result.after, run.display.say
    split = run.collectors.eval_config.env_args.get("split", "the listed tasks")
    if after:
        evaluations = {"before": before, "after": after} if before else {"after": after}
        run.display.console.print(category_table(evaluations))
        for moment, evaluation in evaluations.items():
            say(f"Success on {split} {moment} training: {success_text(evaluation)}")
    if before and after and (change := gain(before, after)):
        points, low, high = (100 * share for share in change)
        say(f"Gain: {points:+.1f} points (95% interval {low:+.1f} to {high:+.1f}, paired by task)")
    if (best := run.checkpointer.best) is not None:
        say(f"The best on {split} was update {best}. Its model is in {run.folder.best}")
    say(f"The model is in {run.folder.model}")
    if run.config.lora.rank and run.policy.dtype != torch.float32:
        say(f"Open it in float32. In bfloat16, part of the change is rounded away: use {run.folder.adapter}")
    if in_memory(run.config.model):
        say("Your model object is unchanged. To get the trained one: model, tokenizer = result.load()")
