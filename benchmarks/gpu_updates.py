"""Two updates in one preset's shape, through the training loop itself, and what they cost."""

from bisect import bisect_left
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.gpu_meters import GB, CardMeter, Moment, cpu_idle, now, peak_bytes
from benchmarks.gpu_models import shaped_config, write_model
from benchmarks.gpu_workloads import Workload
from trainers import plan, resolve
from trainers.common.console import Display
from trainers.common.signals import no_poll
from trainers.config.presets import load_settings
from trainers.config.settings import merge
from trainers.config.train_config import TrainConfig
from trainers.distributed.ranks import ALONE
from trainers.modeling.models import choose_device, choose_dtype
from trainers.modeling.policy import Policy
from trainers.storage.run_folder import RunFolder
from trainers.training.loop import run_update
from trainers.training.rollback import free_host_memory
from trainers.training.setup import TrainingRun

UPDATES = 2
_PHASES = ("rollouts", "credit", "learner")
_ROOM = 0.95  # of the card's memory and of the host's, that a model may be planned to take


@dataclass(frozen=True)
class Case:
    preset: str
    workload: Workload
    small: bool
    cudnn: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # laid over the preset


def measure(case: Case, matrix_rate: float, folder: Path) -> dict[str, Any]:
    """Each update's figures, and the peak memory beside the plan's. Or `skipped`, with the reason."""
    config, name = _configuration(case, folder / "model"), load_settings(case.preset)["model"]
    device = choose_device(config.hardware.device)
    whole = shaped_config(name, case.small).get_text_config().num_hidden_layers
    layers, planned = _most_layers(config, name, case.small, whole)
    if not layers:
        return {"skipped": "One layer needs {peak_gb} GB, and {host_gb} on the host.".format(**planned)}
    shape, dtype = shaped_config(name, case.small, layers), choose_dtype(config.hardware.dtype, device)
    write_model(shape, case.workload.reply, folder / "model", device, dtype)
    with ExitStack() as stack:
        idle = cpu_idle if device.type == "cpu" else lambda start, end: None
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
            idle = stack.enter_context(closing(CardMeter(torch.cuda.get_device_properties(device).uuid))).idle
        display = stack.enter_context(closing(Display(quiet=True)))
        run = TrainingRun(config, RunFolder(folder / "run"), ALONE, display, stack)
        run.begin()
        torch.backends.cuda.enable_cudnn_sdp(case.cudnn)  # loading a model has turned it off
        updates = [_update(run, number + 1, matrix_rate, idle) for number in range(UPDATES)]
        peak = peak_bytes(device)
    return {
        "model": name,
        "layers": layers,
        "layers_in_full": whole,
        "workload": asdict(case.workload),
        "updates": updates,
        "peak_gb": round(peak / GB, 2),
        "planned_peak_gb": planned["peak_gb"],
    }


def _configuration(case: Case, model: Path) -> TrainConfig:
    """The preset's settings, on `Noise`. Of one in stages, those that the stages share."""
    work, tables = case.workload, load_settings(case.preset)
    for key in ("stages", "env_args", "eval"):
        tables.pop(key, None)
    lengths = {"max_steps": work.steps, "task": work.task, "observation": work.observation}
    changes = {
        "env": "benchmarks.gpu_workloads:Noise",
        "env_args": {**lengths, "media": work.media, "small": case.small},
        "model": str(model),
        "algorithm": {"avatar": {"hints": "none"}},
        "chat": {"reply_format": "bare"} if work.bare else {},
        "rollout": {"tasks": work.tasks},
        "eval": {"episodes": 0},
        "save": {"tensorboard": False},
        "hardware": {"check_memory": False},
    }
    model.mkdir()
    return resolve(work.algorithm, **merge(tables, changes, case.settings))


def _most_layers(config: TrainConfig, name: str, small: bool, whole: int) -> tuple[int, dict[str, Any]]:
    """All the layers if the plan has them fit, or else as many as do, or 0. And that plan."""

    def planned(layers: int) -> dict[str, Any]:
        shaped_config(name, small, layers).save_pretrained(config.model)
        return plan(config, card_gb=1e6)  # a plan that fits spends no time on advice

    def too_large(layers: int) -> bool:
        found = planned(layers)
        return found["peak_gb"] > _ROOM * card_gb or (not small and found["host_gb"] > _ROOM * host_gb)

    shaped_config(name, small, 1).save_pretrained(config.model)
    card_gb, host_gb = plan(config)["card_gb"], free_host_memory() / GB
    layers = bisect_left(range(1, whole), True, key=too_large) if too_large(whole) else whole
    return layers, planned(max(layers, 1))


def _update(run: TrainingRun, number: int, matrix_rate: float, idle: Any) -> dict[str, Any]:
    device, sampler = run.policy.device, run.rollouts.worker.sampler
    slot_steps, sampled, optimiser_steps = (
        sampler.slot_steps,
        sampler.busy_slot_steps,
        run.learner.optimizer.steps,
    )
    marks: list[Moment] = [now(device)]  # the bounds of the phases
    operations, lengths = [], []

    def rest(real: Any = run.rollouts.rest) -> None:
        real()
        marks.append(now(device))

    def read_logits(policy: Policy, batch: Any, read: Any, real: Any = Policy.read_logits) -> Any:
        logits = head * len(batch.targets)
        operations.append(2 * (passes * logits if torch.is_grad_enabled() else logits + body * batch.tokens))
        return real(policy, batch, read)

    def learn(samples: Any, *arguments: Any, real: Any = run.learner.update) -> Any:
        lengths.extend(len(sample.step.ids) for sample in samples if not sample.replayed)
        marks.append(now(device))
        with patch.object(Policy, "read_logits", read_logits):
            metrics = real(samples, *arguments)
        marks.append(now(device))
        operations.append(2 * passes * body * metrics.get("trained_tokens", 0) * run.config.learner.epochs)
        return metrics

    model, passes = run.policy.model, 2 if run.config.lora.rank else 3  # forward, and one or two backward
    body = sum(weight.numel() for weight in model.get_decoder().layers.parameters() if weight.ndim == 2)
    head = model.get_output_embeddings().weight.numel()
    with patch.object(run.rollouts, "rest", rest), patch.object(run.learner, "update", learn):
        run_update(run, number, no_poll)
    spans = {**dict(zip(_PHASES, pairwise(marks), strict=True)), "update": (marks[0], now(device))}
    taken = {phase: end.wall - start.wall for phase, (start, end) in spans.items()}
    shares = {phase: idle(*span) for phase, span in spans.items()}
    metrics, sampled = run.folder.read_metrics()[-1], sampler.busy_slot_steps - sampled
    return {
        "seconds": {phase: round(value, 3) for phase, value in taken.items()},
        "idle_share": {phase: share and round(share, 3) for phase, share in shares.items()},
        "reply_tokens": {"least": min(lengths), "most": max(lengths), "total": sampled},
        "sampled_tokens_a_second": round(sampled / taken["rollouts"]),
        "busy_slot_share": round(sampled / (sampler.slot_steps - slot_steps), 3),
        "optimiser_steps": run.learner.optimizer.steps - optimiser_steps,
        "trained_tokens": round(metrics.get("trained_tokens", 0)),
        "learner_tokens_a_second": round(metrics.get("trained_tokens", 0) / taken["learner"]),
        "learner_operations": sum(operations),
        "learner_share_of_matrix_rate": round(sum(operations) / taken["learner"] / matrix_rate, 4),
        "logprob_gap": metrics["logprob_gap"],
    }
