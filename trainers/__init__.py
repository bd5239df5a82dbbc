"""Rollouts, learning and evaluation. Each name is imported on first use, as most need torch."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainers.audit.auditing import audit_credit
    from trainers.chats.writing import export_chats
    from trainers.comparison.comparing import compare
    from trainers.config import resolve
    from trainers.errors import Interrupted, TrainingStopped
    from trainers.eval_config import resolve_eval
    from trainers.evaluation import evaluate
    from trainers.media import open_image
    from trainers.report.building import write_report
    from trainers.suites import evaluate_suite
    from trainers.sweeps.sweeping import sweep
    from trainers.training import train
    from trainers.trajectory_files import read_groups

__all__ = [
    "Interrupted",
    "TrainingStopped",
    "audit_credit",
    "compare",
    "evaluate",
    "evaluate_suite",
    "export_chats",
    "open_image",
    "read_groups",
    "resolve",
    "resolve_eval",
    "sweep",
    "train",
    "write_report",
]

_HOMES = {
    "Interrupted": "errors",
    "TrainingStopped": "errors",
    "audit_credit": "audit.auditing",
    "compare": "comparison.comparing",
    "evaluate": "evaluation",
    "evaluate_suite": "suites",
    "export_chats": "chats.writing",
    "open_image": "media",
    "read_groups": "trajectory_files",
    "resolve": "config",
    "resolve_eval": "eval_config",
    "sweep": "sweeps.sweeping",
    "train": "training",
    "write_report": "report.building",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'trainers' has no attribute {name!r}")
    if _HOMES[name] in ("audit.auditing", "config", "sweeps.sweeping", "training"):
        from agentgym.errors import require

        require("torch", "train")
    return getattr(importlib.import_module(f"trainers.{_HOMES[name]}"), name)
