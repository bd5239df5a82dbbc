"""The files of one training run."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentgym.errors import InputError
from agentgym.files import PARTIAL_SUFFIX, write_atomic

METRICS_FORMAT = 1

_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.checkpoints = path / "checkpoints"
        self.scratch = path / "scratch"
        self.model = path / "model"
        self.adapter = path / "adapter"
        self._metrics = path / "metrics.jsonl"
        self._lock = FileLock(path / _LOCK, timeout=0)
        self._board: Any = None

    def trajectories(self, update: int) -> Path:
        return self.path / "trajectories" / f"{update:06d}.jsonl.gz"

    def evaluation(self, update: int) -> Path:
        return self.path / "evals" / f"{update:06d}.json"

    def check_free(self, resume: bool) -> None:
        """Refuse a folder that holds anything, unless it is a run that is being resumed."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file, not a folder.")
        if self.config.is_file():
            if not resume:
                raise InputError(f"{self.path} already holds a run. Add --resume, or choose another --out.")
        elif any(each.name != _LOCK and each.suffix != PARTIAL_SUFFIX for each in self.path.glob("*")):
            raise InputError(f"{self.path} is not empty and holds no run. Choose another --out.")

    def claim(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from error
        for leftover in list(self.path.rglob(f".*{PARTIAL_SUFFIX}")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)

    def rewind(self, update: int, tensorboard: bool) -> None:
        """Drop what was written after the checkpoint of `update`. It is about to be made again."""
        rows = self._metrics.read_bytes().splitlines(keepends=True) if self._metrics.exists() else []
        write_atomic(self._metrics, b"".join(rows[:update]))
        for folder in (self.trajectories(0).parent, self.evaluation(0).parent):
            for path in folder.glob("[0-9]*"):
                number = path.name.partition(".")[0]
                if number.isdigit() and int(number) > update:
                    path.unlink()
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(self.path / "tensorboard", purge_step=update + 1, flush_secs=10)

    def log(self, update: int, metrics: dict[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self._metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"update": update, **finite, "format": METRICS_FORMAT}) + "\n")
        self.plot("train", update, metrics)

    def plot(self, section: str, update: int, values: dict[str, float]) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{section}/{name}", value, update)

    def close(self) -> None:
        if self._board:
            self._board.close()
        self._lock.release()
