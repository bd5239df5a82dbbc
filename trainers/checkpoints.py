"""Checkpoints: safetensors and JSON in a folder that appears whole or not at all."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from agentgym.errors import InputError
from agentgym.files import PARTIAL_SUFFIX, atomic_folder
from agentgym.formats import check_format
from trainers.ranks import ALONE, Ranks
from trainers.sharding import is_sharded, local_part

CHECKPOINT_FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    update: int
    learner: Mapping[str, Tensor]
    algorithm: dict[str, Any]
    origin: dict[str, Any]  # fingerprints of the starting model and the data, which a resumed run must match
    tasks_drawn: int | None = None  # how far into the run's stream of tasks; resampling draws ahead
    completions: int = 0  # replies that the policy has written for training


class _Stored(Mapping[str, Tensor]):
    """Whole tensors, for any number of ranks. Each is joined from its slices only when it is asked for."""

    def __init__(self, folder: Path, part: str, shards: int) -> None:
        self._whole = safe_open(folder / f"{part}.safetensors", "pt")
        self._slices = [safe_open(_shard_file(folder, part, rank), "pt") for rank in range(shards)]
        self._sliced = dict.fromkeys(self._slices[0].keys() if shards else ())

    def __getitem__(self, name: str) -> Tensor:
        if name in self._sliced:
            return torch.cat([file.get_tensor(name) for file in self._slices])
        return self._whole.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._whole.keys(), *self._sliced])

    def __len__(self) -> int:
        return len(self._whole.keys()) + len(self._sliced)


def save(
    folder: Path, checkpoint: Checkpoint, keep: int, ranks: Ranks = ALONE, spare: int | None = None
) -> None:
    """Keep the latest `keep`, and that of update `spare`.

    Each rank writes its own slices. torch's own distributed checkpoints would hold a pickle.
    """
    tensors = {key: value for key, value in checkpoint.algorithm.items() if isinstance(value, Tensor)}
    state = {
        "format": CHECKPOINT_FORMAT,
        "update": checkpoint.update,
        "origin": checkpoint.origin,
        "tasks_drawn": checkpoint.tasks_drawn,
        "completions": checkpoint.completions,
        "shards": ranks.size if ranks.sharded else 0,
        "algorithm": {key: value for key, value in checkpoint.algorithm.items() if key not in tensors},
    }
    with ExitStack() as stack:
        partial = ranks.by_leader(
            lambda: stack.enter_context(atomic_folder(folder / f"{checkpoint.update:06d}"))
        )
        for part, named in (("learner", checkpoint.learner), ("algorithm", tensors)):
            if ranks.sharded:
                slices = {
                    name: local_part(each).contiguous() for name, each in named.items() if is_sharded(each)
                }
                save_file(slices, _shard_file(partial, part, ranks.rank))
            if ranks.leads:
                whole = {name: each for name, each in named.items() if not is_sharded(each)}
                save_file(whole, partial / f"{part}.safetensors")
        ranks.gather(None)  # the folder may appear only once every rank has written
        if ranks.leads:
            (partial / "state.json").write_text(json.dumps(state), encoding="utf-8")
    for old in _saved(folder)[:-keep] if ranks.leads else ():
        if int(old.name) != spare:
            shutil.rmtree(old.rename(old.with_name(f".{old.name}{PARTIAL_SUFFIX}")))


def load_latest(folder: Path) -> Checkpoint | None:
    saved = _saved(folder)
    return load(saved[-1]) if saved else None


def load(path: Path) -> Checkpoint:
    try:
        state = json.loads((path / "state.json").read_text(encoding="utf-8"))
        check_format(path, state["format"], CHECKPOINT_FORMAT)
        shards = state.get("shards", 0)
        algorithm = {**state["algorithm"], **_Stored(path, "algorithm", shards)}
        learner = _Stored(path, "learner", shards)
        counts = state.get("tasks_drawn"), state.get("completions", 0)
        return Checkpoint(state["update"], learner, algorithm, state["origin"], *counts)
    except (OSError, json.JSONDecodeError, KeyError, SafetensorError) as error:
        raise InputError(
            f"The checkpoint {path} is damaged ({error}). Remove it to resume from the one before."
        ) from error


def origin_of(folder: Path) -> dict[str, Any]:
    """The latest checkpoint's `origin`, without its weights. Empty if there is none to read."""
    try:
        return dict(json.loads((_saved(folder)[-1] / "state.json").read_bytes())["origin"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}


def _saved(folder: Path) -> list[Path]:
    return sorted((path for path in folder.glob("*") if path.name.isdigit()), key=lambda path: int(path.name))


def _shard_file(folder: Path, part: str, rank: int) -> Path:
    return folder / f"{part}.rank-{rank}.safetensors"
