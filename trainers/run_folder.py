"""The files of one training run."""

import json
import math
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from agentgym.errors import InputError
from agentgym.files import PARTIAL_SUFFIX, read_text, write_atomic
from agentgym.formats import check_format
from trainers.evaluation import write_evaluation

METRICS_FORMAT = 1

LOCK = ".lock"


def check_free(marker: Path, what: str, resume: bool) -> None:
    """Refuse a folder that holds anything, unless it has the file `marker` and is being resumed."""
    folder = marker.parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder.")
    if marker.is_file():
        if not resume:
            raise InputError(f"{folder} already holds a {what}. Add --resume, or choose another --out.")
    elif any(each.name != LOCK and each.suffix != PARTIAL_SUFFIX for each in folder.glob("*")):
        raise InputError(f"{folder} is not empty and holds no {what}. Choose another --out.")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.checkpoints = path / "checkpoints"
        self.scratch = path / "scratch"
        self.model = path / "model"
        self.best = path / "best"
        self.adapter = path / "adapter"
        self.metrics = path / "metrics.jsonl"
        self._lock = FileLock(path / LOCK, timeout=0)
        self._board: Any = None

    def trajectories(self, update: int) -> Path:
        return self.path / "trajectories" / f"{update:06d}.jsonl.gz"

    def evaluation(self, update: int) -> Path:
        return self.path / "evals" / f"{update:06d}.json"

    def checkpoint(self, update: int) -> Path:
        return self.checkpoints / f"{update:06d}"

    def best_update(self) -> int | None:
        """Of the checkpoints that were evaluated, the one with most success. Of equals, the earliest."""
        paths = sorted(self.evaluation(0).parent.glob("[0-9]*.json"))
        paths = [path for path in paths if (self.checkpoints / path.stem).is_dir()]
        rates = {int(path.stem): json.loads(path.read_bytes())["success_rate"] for path in paths}
        return max(rates, key=rates.__getitem__, default=None)

    def stage(self, name: str) -> Path:
        return self.path / "stages" / name

    def check_free(self, resume: bool) -> None:
        check_free(self.config, "run", resume)

    def claim(self) -> None:
        if self._lock.is_locked:
            return
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        except OSError as error:
            raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from error
        for leftover in list(self.path.rglob(f".*{PARTIAL_SUFFIX}")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)

    def write_config(self, text: str) -> None:
        write_atomic(self.config, text)

    def write_evaluation(self, update: int, result: dict[str, Any]) -> None:
        write_evaluation({**result, "update": update}, self.evaluation(update))

    def read_metrics(self) -> list[dict[str, Any]]:
        path, rows = self.metrics, []
        lines = read_text(path).split("\n") if path.exists() else []
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except ValueError as error:
                if number == len(lines) and '{"update'.startswith(line[:8]):  # it is still being written
                    break
                raise InputError(f"{path}, line {number}: it is not valid JSON ({error}).") from error
            if not (isinstance(row, dict) and isinstance(row.get("update"), int)):
                raise InputError(f"{path}, line {number}: it has no update number.")
            check_format(path, row.pop("format", METRICS_FORMAT), METRICS_FORMAT)
            rows.append(row)
        return rows

    def completions(self) -> int:
        """As of the last update that was logged."""
        rows = self.metrics.read_bytes().splitlines()
        return int(json.loads(rows[-1]).get("completions", 0)) if rows else 0

    def rewind(self, update: int, tensorboard: bool) -> None:
        """Drop what was written after the checkpoint of `update`. It is about to be made again."""
        rows = self.metrics.read_bytes().splitlines(keepends=True) if self.metrics.exists() else []
        write_atomic(self.metrics, b"".join(rows[:update]))
        for folder in (self.trajectories(0).parent, self.evaluation(0).parent):
            for path in folder.glob("[0-9]*"):
                number = path.name.partition(".")[0]
                if number.isdigit() and int(number) > update:
                    path.unlink()
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(self.path / "tensorboard", purge_step=update + 1, flush_secs=10)

    def log(self, update: int, metrics: dict[str, float], **labels: Any) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"update": update, **labels, **finite, "format": METRICS_FORMAT}) + "\n")
        self.plot("train", update, metrics)

    def plot(self, section: str, update: int, values: dict[str, float]) -> None:
        if self._board:
            for name, value in values.items():
                self._board.add_scalar(f"{section}/{name}", value, update)

    def close(self) -> None:
        if self._board:
            self._board.close()
        self._lock.release()


class StageFolder(RunFolder):
    """A stage's run folder. Metrics and evaluations also go to the whole run's, counted from its start."""

    def __init__(self, whole: RunFolder, name: str, earlier_updates: int, whole_config: str) -> None:
        super().__init__(whole.stage(name))
        self._whole, self._whole_config, self._name = whole, whole_config, name
        self._earlier_updates, self._earlier_completions = earlier_updates, 0

    def claim(self) -> None:
        self._whole.claim()
        if not self._whole.config.exists():
            self._whole.write_config(self._whole_config)
        super().claim()

    def write_config(self, text: str) -> None:
        self._whole.write_config(self._whole_config)
        super().write_config(text)

    def write_evaluation(self, update: int, result: dict[str, Any]) -> None:
        # A later stage's first evaluation has the number of the last one before it, which stays.
        if update or not self._earlier_updates:
            totals = {"stage": self._name, "completions": self._earlier_completions + result["completions"]}
            self._whole.write_evaluation(self._earlier_updates + update, {**result, **totals})
        super().write_evaluation(update, result)

    def rewind(self, update: int, tensorboard: bool) -> None:
        super().rewind(update, tensorboard)
        self._whole.rewind(self._earlier_updates + update, tensorboard=False)
        self._earlier_completions = self._whole.completions() - self.completions()

    def log(self, update: int, metrics: dict[str, float], **labels: Any) -> None:
        super().log(update, metrics, **labels)
        totals = {**metrics, "completions": self._earlier_completions + metrics["completions"]}
        self._whole.log(self._earlier_updates + update, totals, stage=self._name, stage_update=update)
