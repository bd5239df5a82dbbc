"""Checkpoints: safetensors and JSON with checksums, in a folder that appears whole or not at all."""

import errno
import json
import os
import shutil
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeInt
from rich.filesize import decimal
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from agentgym.common.files import PARTIAL_SUFFIX, atomic_folder
from agentgym.common.writing import NoRoom, writing
from agentgym.errors import InputError
from trainers.common import checksums
from trainers.common.errors import TrainingStopped
from trainers.common.stored_files import DamagedFile, Shape, read_json
from trainers.distributed.ranks import ALONE, Ranks
from trainers.distributed.sharding import is_sharded, local_part, sharded_from
from trainers.storage.run_folder import numbered_files

CHECKPOINT_FORMAT = 2  # 1 had no checksums

_PARTS = ("learner", "algorithm")


class _Origin(Shape):
    model: str
    data: Any


class _State(Shape):
    format: int
    update: NonNegativeInt
    origin: _Origin
    algorithm: dict[str, Any]
    tasks_drawn: NonNegativeInt | None = None
    completions: NonNegativeInt = 0
    shards: NonNegativeInt = 0


@dataclass(frozen=True)
class Checkpoint:
    update: int
    learner: Mapping[str, Tensor]
    algorithm: dict[str, Any]
    origin: dict[str, Any]  # fingerprints of the starting model and the data, which a resumed run must match
    tasks_drawn: int | None = None  # the position in the run's stream of tasks, counting resampled ones
    completions: int = 0  # replies that the policy has written for training
    verified: bool = False  # whether it was read from files that have checksums


@dataclass(frozen=True)
class CheckpointFiles:
    """One rank's part of a checkpoint, ready to be written."""

    update: int
    state: str  # the text of state.json
    tensors: dict[str, dict[str, Tensor]]  # by file name
    size: int  # the bytes of all ranks' tensors


class _LazyTensors(Mapping[str, Tensor]):
    """A checkpoint's tensors, each read only when it is asked for.

    Shards are joined. Given a `mesh`, they are sharded anew, and only this rank's rows are read.
    """

    def __init__(self, folder: Path, part: str, shards: int, mesh: Any) -> None:
        self._whole = _open_tensors(folder / f"{part}.safetensors")
        self._shards = [_open_tensors(folder / _shard_file(part, rank)) for rank in range(shards)]
        self._sharded = dict.fromkeys(self._shards[0].keys() if shards else ())
        self._mesh = mesh

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._sharded:
            return self._whole.get_tensor(name)
        parts = [file.get_tensor(name) for file in self._shards]  # mapped, and not yet read
        *starts, length = accumulate(map(len, parts), initial=0)

        def read(rows: slice) -> Tensor:
            pairs = zip(parts, starts, strict=True)
            return torch.cat([part[max(rows.start - at, 0) : max(rows.stop - at, 0)] for part, at in pairs])

        if self._mesh is None:
            return read(slice(0, length))
        return sharded_from(read, (length, *parts[0].shape[1:]), self._mesh)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._whole.keys(), *self._sharded])

    def __len__(self) -> int:
        return len(self._whole.keys()) + len(self._sharded)


def save(
    folder: Path, checkpoint: Checkpoint, keep: int, ranks: Ranks = ALONE, spare: int | None = None
) -> None:
    """Write `checkpoint` under `folder`, and remove all but the latest `keep` and that of update `spare`."""
    write(folder, files_of(checkpoint, ranks), ranks, keep, spare)


def files_of(checkpoint: Checkpoint, ranks: Ranks) -> CheckpointFiles:
    """Each rank has its own shards. torch's distributed checkpoints are not used, as they hold a pickle."""
    ranks.together(lambda: _check_finite(checkpoint))
    tensors = {key: value for key, value in checkpoint.algorithm.items() if isinstance(value, Tensor)}
    shards = ranks.mesh.shape[-1] if ranks.sharded else 0  # the other copies of a hybrid mesh write nothing
    state = {
        "format": CHECKPOINT_FORMAT,
        "update": checkpoint.update,
        "origin": checkpoint.origin,
        "tasks_drawn": checkpoint.tasks_drawn,
        "completions": checkpoint.completions,
        "shards": shards,
        "algorithm": {key: value for key, value in checkpoint.algorithm.items() if key not in tensors},
    }
    files: dict[str, dict[str, Tensor]] = {}
    for part, named in zip(_PARTS, (checkpoint.learner, tensors), strict=True):
        if ranks.rank < shards:
            files[_shard_file(part, ranks.rank)] = {
                name: local_part(tensor).contiguous() for name, tensor in named.items() if is_sharded(tensor)
            }
        if ranks.leads:
            whole = {name: tensor for name, tensor in named.items() if not is_sharded(tensor)}
            files[f"{part}.safetensors"] = whole
    size = sum(
        tensor.numel() * tensor.itemsize for tensor in (*checkpoint.learner.values(), *tensors.values())
    )
    return CheckpointFiles(checkpoint.update, json.dumps(state), files, size)


def write(folder: Path, files: CheckpointFiles, ranks: Ranks, keep: int, spare: int | None) -> None:
    """The part of `save` that uses the disk."""
    target = folder / f"{files.update:06d}"

    def write_own_files(partial: Path) -> dict[str, str]:
        with writing(target):
            for name, tensors in files.tensors.items():
                save_file(tensors, partial / name)
        return checksums.of_files(partial / name for name in files.tensors)

    # The latest stays until this one is whole. Any other that is due to go can go first.
    ranks.by_leader(lambda: _make_room(target, files.size, _beyond(folder, max(keep - 1, 1), spare)))
    with ExitStack() as stack:
        partial = ranks.by_leader(lambda: stack.enter_context(atomic_folder(target)))
        written = ranks.together(lambda: write_own_files(partial))

        def publish() -> None:
            with writing(target), stack:
                (partial / "state.json").write_text(files.state, encoding="utf-8")
                of_state = checksums.of_files([partial / "state.json"])
                checksums.write(partial, dict(ChainMap(of_state, *written)))
            _remove(_beyond(folder, keep, spare))

        ranks.by_leader(publish)


def load_latest(folder: Path, ranks: Ranks = ALONE) -> Checkpoint | None:
    """The last checkpoint under `folder`, or None if there is none."""
    saved = _checkpoints_in(folder)
    return load(saved[-1], ranks) if saved else None


def load(path: Path, ranks: Ranks = ALONE, with_algorithm: bool = True) -> Checkpoint:
    """Open a checkpoint, once the leader has compared all its files with their checksums.

    The learner's tensors are read on demand. The algorithm's state is read at once, or left out.
    """
    try:
        state = read_json(path / "state.json", _State, CHECKPOINT_FORMAT)
        if verified := state["format"] > 1 or (path / checksums.FILE_NAME).exists():
            tensor_files = (file for part in _PARTS for file in path.glob(f"{part}.*safetensors"))
            files = [path / "state.json", *tensor_files]
            ranks.by_leader(lambda: checksums.verify(path, files))
        shards = state.get("shards", 0)
        algorithm = {}
        if with_algorithm:
            algorithm = {**state["algorithm"], **_LazyTensors(path, "algorithm", shards, ranks.mesh)}
        learner = _LazyTensors(path, "learner", shards, ranks.mesh)
    except (DamagedFile, OSError) as error:
        raise damaged(path, str(error)) from error
    counts = state.get("tasks_drawn"), state.get("completions", 0)
    return Checkpoint(state["update"], learner, algorithm, state["origin"], *counts, verified)


def damaged(path: Path, cause: str) -> InputError:
    """An error that says what is wrong with the checkpoint at `path`, and what to do."""
    earlier = [saved for saved in _checkpoints_in(path.parent) if saved.name < path.name]
    advice = (
        f"Restore it from a copy, or remove it and use the one before, {earlier[-1]}."
        if earlier
        else "There is none before it. Restore it from a copy, or remove it to do without it."
    )
    cause = cause.replace(f"{path}{os.sep}", "").rstrip(".")
    return InputError(f"The checkpoint {path} is damaged: {cause}. {advice}")


def origin_of(folder: Path) -> dict[str, Any]:
    """The latest checkpoint's `origin`, without its weights. Empty if there is none to read."""
    try:
        return read_json(_checkpoints_in(folder)[-1] / "state.json", _State, CHECKPOINT_FORMAT)["origin"]
    except (InputError, IndexError):
        return {}


def _check_finite(checkpoint: Checkpoint) -> None:
    """Stop if any weights are not finite: the policy's, or those of an algorithm's critic."""
    for name, value in (*checkpoint.learner.items(), *checkpoint.algorithm.items()):
        is_weight = name.startswith("weights/") and isinstance(value, Tensor)
        if is_weight and not local_part(value).sum().isfinite():
            raise TrainingStopped("The weights are no longer finite, and were not saved. Lower learner.lr.")


def _make_room(target: Path, size: int, outdated: list[Path]) -> None:
    """Remove the `outdated` checkpoints, unless `size` bytes would not fit even then."""
    disk = shutil.disk_usage(next(folder for folder in target.absolute().parents if folder.exists()))
    room = disk.free + sum(file.stat().st_size for old in outdated for file in old.iterdir())
    if disk.total and room < size:  # some network file systems report no sizes
        raise NoRoom(
            errno.ENOSPC, f"it takes {decimal(size)}, and the disk has room for {decimal(room)}", target
        )
    _remove(outdated)


def _beyond(folder: Path, keep: int, spare: int | None) -> list[Path]:
    return [old for old in _checkpoints_in(folder)[:-keep] if int(old.name) != spare]


def _remove(checkpoints: list[Path]) -> None:
    for old in checkpoints:
        shutil.rmtree(old.rename(old.with_name(f".{old.name}{PARTIAL_SUFFIX}")))


def _open_tensors(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except (SafetensorError, OSError) as error:
        raise DamagedFile(f"{path} cannot be opened ({error}).") from error


def _checkpoints_in(folder: Path) -> list[Path]:
    return list(numbered_files(folder).values())


def _shard_file(part: str, rank: int) -> str:
    return f"{part}.rank-{rank}.safetensors"
