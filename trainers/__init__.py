"""Rollouts, learning and evaluation. Each name is imported on first use, as most need torch."""

import importlib
from typing import TYPE_CHECKING, Any

from agentgym.common.clashes import claim, refuse_missing
from agentgym.errors import require  # importing agentgym also lets old module paths be found

if TYPE_CHECKING:
    from trainers.audit.auditing import audit_credit as audit_credit
    from trainers.chats.writing import export_chats as export_chats
    from trainers.common.errors import Interrupted as Interrupted
    from trainers.common.errors import OutOfMemory as OutOfMemory
    from trainers.common.errors import TrainingStopped as TrainingStopped
    from trainers.comparison.comparing import compare as compare
    from trainers.config.eval_config import resolve_eval as resolve_eval
    from trainers.config.resolving import resolve as resolve
    from trainers.data.media import open_image as open_image
    from trainers.data.trajectory_files import read_groups as read_groups
    from trainers.evaluation.evaluating import evaluate as evaluate
    from trainers.evaluation.suites import evaluate_suite as evaluate_suite
    from trainers.planning.planner import plan as plan
    from trainers.report.building import write_report as write_report
    from trainers.rollout.checking import check_env as check_env
    from trainers.sweeps.sweeping import sweep as sweep
    from trainers.training.launching import train as train

claim("trainers")

_HOMES = {
    "Interrupted": "common.errors",
    "OutOfMemory": "common.errors",
    "TrainingStopped": "common.errors",
    "audit_credit": "audit.auditing",
    "check_env": "rollout.checking",
    "compare": "comparison.comparing",
    "evaluate": "evaluation.evaluating",
    "evaluate_suite": "evaluation.suites",
    "export_chats": "chats.writing",
    "open_image": "data.media",
    "plan": "planning.planner",
    "read_groups": "data.trajectory_files",
    "resolve": "config.resolving",
    "resolve_eval": "config.eval_config",
    "sweep": "sweeps.sweeping",
    "train": "training.launching",
    "write_report": "report.building",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        refuse_missing("trainers", name)
        raise AttributeError(f"module 'trainers' has no attribute {name!r}")
    if name in ("audit_credit", "plan", "resolve", "sweep", "train"):
        require("torch", "train")
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
