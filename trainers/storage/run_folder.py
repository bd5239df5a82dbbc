"""The files of one training run."""

import json
import math
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from agentgym.common.files import PARTIAL_SUFFIX, write_atomic
from agentgym.common.formats import check_format
from agentgym.common.locks import LOCK_FILE, locked
from agentgym.common.writing import append
from agentgym.errors import InputError
from trainers.common.stored_files import Shape, appended_text, stored_text
from trainers.storage.evaluation_files import read_evaluation, write_evaluation

if TYPE_CHECKING:
    from trainers.storage.tensorboard import Board

METRICS_FORMAT = 1

_EPISODE_METRICS = (
    *("success_rate", "episode_steps", "reply_tokens"),
    *("cut_share", "invalid_share", "flat_groups"),
)


class _Score(Shape):
    n: int
    errors: int
    success_rate: float
    ci95: Annotated[list[float], Field(min_length=2, max_length=2)]


class _Episode(Shape):
    task_id: str
    error: str | None


class _Evaluation(_Score):
    by_category: dict[str, _Score]
    episodes: list[_Episode]


def check_free(marker: Path, what: str, resume: bool) -> None:
    """Refuse a folder that holds anything, unless it has the file `marker` and is being resumed."""
    folder = marker.parent
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder.")
    if marker.is_file():
        if not resume:
            raise InputError(f"{folder} already holds a {what}. Add --resume, or choose another --out.")
    elif any(path.name != LOCK_FILE and path.suffix != PARTIAL_SUFFIX for path in folder.glob("*")):
        raise InputError(f"{folder} is not empty and holds no {what}. Choose another --out.")


class RunFolder:
    """The paths in a run's folder, and what training writes there. `StoredRun` reads a whole run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.checkpoints = path / "checkpoints"
        self.scratch = path / "scratch"
        self.start = path / "start"  # the starting model, if it was an object or the run added tokens
        self.model = path / "model"
        self.best = path / "best"
        self.adapter = path / "adapter"
        self.metrics = path / "metrics.jsonl"
        self._lock: ExitStack | None = None
        self._unfinished = path / "unfinished"
        self._board: Board | None = None

    def trajectories(self, update: int) -> Path:
        return self.path / "trajectories" / f"{update:06d}.jsonl.gz"

    def evaluation(self, update: int) -> Path:
        return self.path / "evals" / f"{update:06d}.json"

    def checkpoint(self, update: int) -> Path:
        return self.checkpoints / f"{update:06d}"

    def trajectory_files(self) -> dict[int, Path]:
        return numbered_files(self.path / "trajectories", ".jsonl.gz")

    def evaluation_files(self) -> dict[int, Path]:
        """The evaluations made during training, by update."""
        return numbered_files(self.path / "evals", ".json")

    def final_evaluation_files(self) -> dict[str, Path]:
        """The evaluations that a sweep made of the finished model, by name."""
        return {path.stem: path for path in sorted((self.path / "final").glob("[!.]*.json"))}

    def best_update(self) -> int | None:
        """The update of the checkpoint that was evaluated best. Of equals, the earliest."""
        saved = [update for update in self.evaluation_files() if self.checkpoint(update).is_dir()]
        return max(saved, key=lambda update: self._evaluation_at(update)["success_rate"], default=None)

    def read_evaluation(self, update: int) -> dict[str, Any] | None:
        return self._evaluation_at(update) if self.evaluation(update).exists() else None

    def is_finished(self) -> bool:
        """Whether `model/` is of the last update. A run that is being extended still has its old one."""
        return self.model.is_dir() and not self._unfinished.exists()

    def mark_unfinished(self) -> None:
        write_atomic(self._unfinished, "This run has not ended. Any model here is from an earlier end.\n")

    def mark_finished(self) -> None:
        self._unfinished.unlink(missing_ok=True)

    def stage(self, name: str) -> Path:
        return self.path / "stages" / name

    def claim(self) -> None:
        """Lock the folder until `close`, and remove the partial files that a crash left."""
        if self._lock:
            return
        lock = ExitStack()
        lock.enter_context(locked(self.path / LOCK_FILE, f"training in {self.path}"))
        self._lock = lock
        for leftover in list(self.path.rglob(f".*{PARTIAL_SUFFIX}")):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)

    def write_config(self, text: str) -> None:
        write_atomic(self.config, text)

    def write_evaluation(self, update: int, result: dict[str, Any]) -> None:
        write_evaluation({**result, "update": update}, self.evaluation(update))

    def read_metrics(self) -> list[dict[str, Any]]:
        return [row for _, row in self._metric_lines(stored_text)]

    def completions(self) -> int:
        """How many replies the policy had written by the last logged update."""
        rows = self.read_metrics()
        return int(rows[-1].get("completions") or 0) if rows else 0

    def rewind(self, update: int, tensorboard: bool) -> None:
        """Remove the metrics, trajectories and evaluations after `update`, to resume from its checkpoint."""
        kept = []
        for line, row in self._metric_lines(appended_text) if update else ():
            if row["update"] <= update:
                kept.append(f"{line}\n")
            if row["update"] >= update:  # a crash may have left anything after it
                break
        write_atomic(self.metrics, "".join(kept))
        for number, path in (*self.trajectory_files().items(), *self.evaluation_files().items()):
            if number > update:
                path.unlink()
        if tensorboard:
            from trainers.storage.tensorboard import Board

            self._board = Board(self.path / "tensorboard", update + 1)

    def log(self, update: int, metrics: dict[str, float], **labels: Any) -> None:
        """Add a row to metrics.jsonl, and plot it in TensorBoard."""
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        row = {"update": update, **labels, **finite, "format": METRICS_FORMAT}
        append(self.metrics, f"{json.dumps(row)}\n".encode())
        if metrics.get("demonstrated"):
            played = {name: value for name, value in metrics.items() if describes_episodes(name)}
            self.plot("demonstrator", update, played)
            metrics = {name: value for name, value in metrics.items() if name not in played}
        self.plot("train", update, metrics)

    def plot(self, section: str, update: int, values: Mapping[str, float]) -> None:
        if self._board:
            self._board.plot(update, {f"{section}/{name}": value for name, value in values.items()})

    def close(self) -> None:
        if self._lock:
            self._lock.close()
        self._lock = None

    def _evaluation_at(self, update: int) -> dict[str, Any]:
        return read_evaluation(self.evaluation(update), _Evaluation, "Remove it to go on without it.")

    def _metric_lines(self, read: Callable[[Path], str]) -> Iterator[tuple[str, dict[str, Any]]]:
        path = self.metrics
        lines = read(path).split("\n") if path.exists() else []
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                if number == len(lines) and '{"update'.startswith(line[:8]):  # it is still being written
                    break
                raise InputError(f"{path}, line {number}: it is not valid JSON ({error}).") from error
            if not (isinstance(row, dict) and isinstance(row.get("update"), int)):
                raise InputError(f"{path}, line {number}: it has no update number.")
            check_format(path, row.pop("format", METRICS_FORMAT), METRICS_FORMAT)
            for name, value in row.items():
                if name != "stage" and not isinstance(value, int | float | None):
                    raise InputError(f"{path}, line {number}: {name} is not a number.")
            yield line, row


def numbered_files(folder: Path, suffix: str = "") -> dict[int, Path]:
    """What `folder` holds under a number and `suffix`, by that number and in order."""
    stems = {path.name.removesuffix(suffix): path for path in folder.glob(f"*{suffix}")}
    return dict(sorted((int(stem), path) for stem, path in stems.items() if stem.isdecimal()))


def describes_episodes(metric: str) -> bool:
    """Whether the metric is about the episodes, which in supervised training a demonstrator plays."""
    metric = re.sub("^mix/[^/]+/", "", metric)  # the same, of one member
    return metric.startswith(("reward", "env/")) or metric in _EPISODE_METRICS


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

    def mark_unfinished(self) -> None:
        self._whole.mark_unfinished()
        super().mark_unfinished()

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
