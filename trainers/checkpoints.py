"""Checkpoints: safetensors and JSON in a folder that appears whole or not at all."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from agentgym.errors import InputError
from agentgym.files import PARTIAL_SUFFIX, atomic_folder
from trainers.presets import check_format

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    update: int
    learner: dict[str, Tensor]
    algorithm: dict[str, Any]
    origin: dict[str, Any]  # fingerprints of the starting model and the data, which a resumed run must match
    tasks_drawn: int | None = None  # how far into the run's stream of tasks; resampling draws ahead


def save(folder: Path, checkpoint: Checkpoint, keep: int) -> None:
    tensors = {key: value for key, value in checkpoint.algorithm.items() if isinstance(value, Tensor)}
    state = {
        "format": CHECKPOINT_FORMAT,
        "update": checkpoint.update,
        "origin": checkpoint.origin,
        "tasks_drawn": checkpoint.tasks_drawn,
        "algorithm": {key: value for key, value in checkpoint.algorithm.items() if key not in tensors},
    }
    with atomic_folder(folder / f"{checkpoint.update:06d}") as partial:
        save_file(checkpoint.learner, partial / "learner.safetensors")
        save_file(tensors, partial / "algorithm.safetensors")
        (partial / "state.json").write_text(json.dumps(state), encoding="utf-8")
    for old in _saved(folder)[:-keep]:
        shutil.rmtree(old.rename(old.with_name(f".{old.name}{PARTIAL_SUFFIX}")))


def load_latest(folder: Path) -> Checkpoint | None:
    saved = _saved(folder)
    if not saved:
        return None
    path = saved[-1]
    try:
        state = json.loads((path / "state.json").read_text(encoding="utf-8"))
        check_format(path, state["format"], CHECKPOINT_FORMAT)
        algorithm = state["algorithm"] | load_file(path / "algorithm.safetensors")
        learner = load_file(path / "learner.safetensors")
        return Checkpoint(state["update"], learner, algorithm, state["origin"], state.get("tasks_drawn"))
    except (OSError, json.JSONDecodeError, KeyError, SafetensorError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Remove it to resume from the one before."
        ) from error


def _saved(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name))
