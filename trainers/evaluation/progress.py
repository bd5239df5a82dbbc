"""The file that an evaluation is written to, and the episodes that are kept beside it until then."""

import json
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from agentgym.common.files import write_atomic
from agentgym.common.formats import check_format
from agentgym.common.locks import locked
from agentgym.common.writing import append
from agentgym.errors import InputError
from trainers.common.out_files import check_writable
from trainers.common.stored_files import Shape, appended_text, shape_fault
from trainers.config.eval_config import EvalConfig, with_later_fields
from trainers.config.same_code import Resume, check_resume, check_same_objects, warn_of_edits, without_hashes
from trainers.config.settings import differing, merge
from trainers.data.records import Task, Trajectory
from trainers.evaluation.scores import episode_row
from trainers.storage.evaluation_files import Episode, read_evaluation

PROGRESS_FORMAT = 1

_NOT_RESUMABLE = "is not an evaluation that can be resumed. Add --overwrite in place of --resume."
# These change how fast the episodes are played, and not what they are.
_FREE_ON_RESUME = (
    *("hardware", "device", "vllm", "concurrency", "versions", "grading", "success_rule", "source_hashes"),
    *("env_args.timeout", "env_args.retries"),
    *("endpoint.key_variable", "endpoint.timeout", "endpoint.retries"),
)


class _StoredEpisode(Shape):
    task_id: str
    seed: int
    category: str
    success: bool | None
    error: str | None
    ending: str | None
    steps: int
    invalid_steps: int
    cut_replies: int
    prompt_tokens: int | None
    reply_tokens: int | None
    grader_timed_out: bool
    replies: list[str]


@dataclass(frozen=True)
class Destination:
    """An evaluation's file, and what to do if it exists."""

    path: Path
    resume: Resume = False
    overwrite: bool = False

    @property
    def progress(self) -> Path:
        return self.path.with_name(f"{self.path.name}.progress")

    def check(self) -> None:
        """Raise now if the result could not be written at the end."""
        check_resume(self.resume)
        if self.resume and self.overwrite:
            raise InputError("Give --resume or --overwrite, not both.")
        may_exist, flags = bool(self.resume) or self.overwrite, "--resume or --overwrite"
        if self.progress.exists() and not may_exist:
            raise InputError(
                f"{self.progress} holds an unfinished evaluation. Add {flags}, or choose another --out."
            )
        check_writable(self.path, may_exist, flags)


class Progress:
    """The episodes that have ended, by task. Once `path` is set, each is added to that file as it ends."""

    def __init__(
        self, rows: Sequence[Episode] = (), seconds: float = 0, gradings: Sequence[int] = ()
    ) -> None:
        """The arguments are what a resumed evaluation starts from."""
        self.rows = {Task(row["task_id"], row["seed"]): row for row in rows}
        self.earlier_gradings = set(gradings if rows else ())
        self.path: Path | None = None
        self._started = time.monotonic() - seconds

    def grading(self, current: int | None) -> int | list[int]:
        """The grading version of the resumed episodes and the `current` one, as a list if they differ."""
        versions = sorted({*self.earlier_gradings, *filter(None, [current])})
        return versions[0] if len(versions) == 1 else versions

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add(self, played: Trajectory) -> None:
        row = self.rows[played.task] = episode_row(played)
        if self.path:
            append(self.path, _line({"seconds": self.seconds, "episodes": [row]}).encode())


@contextmanager
def kept_progress(out: Destination, setup: dict[str, Any]) -> Iterator[Progress]:
    """Lock `out` and keep episodes beside it. That file stays after a failure, if it has any to resume."""
    out.path.parent.mkdir(parents=True, exist_ok=True)
    with locked(out.path.with_name(f".{out.path.name}.lock"), f"evaluating into {out.path}", remove=True):
        out.check()
        source = next((path for path in (out.progress, out.path) if path.exists()), None)
        progress = _resumed(source, out, setup) if source and out.resume else Progress()
        progress.path, finished = out.progress, False
        if progress.earlier_gradings - {setup["grading"]}:
            warnings.warn(
                f"{source} has episodes from another version of the grading, which keep their scores. "
                "--overwrite in place of --resume plays them again.",
                stacklevel=2,
            )
        # Written afresh, so that no line follows one that a crash cut short.
        kept = {
            "grading": progress.grading(setup["grading"]),
            "seconds": progress.seconds,
            "episodes": list(progress.rows.values()),
        }
        write_atomic(out.progress, _line({"format": PROGRESS_FORMAT, **setup, **kept}))
        try:
            yield progress
            finished = True
        finally:
            if finished or not any(row["steps"] and not row["error"] for row in progress.rows.values()):
                out.progress.unlink(missing_ok=True)


def _resumed(path: Path, out: Destination, setup: dict[str, Any]) -> Progress:
    """The episodes that have a score, and the time spent. Those that ended in errors are played again."""
    try:
        if path == out.progress:
            parts = _whole_lines(appended_text(path))
            check_format(path, parts[0]["format"], PROGRESS_FORMAT)
        else:
            parts = [read_evaluation(path, advice=f"It {_NOT_RESUMABLE}")]
        rows = [row for part in parts for row in part["episodes"]]
        seconds = float(parts[-1]["seconds"])
        stored = with_later_fields(parts[0])
        grading = stored["grading"]
        gradings = list(map(int, grading if isinstance(grading, list) else [grading]))
        if fault := next(filter(None, (shape_fault(row, _StoredEpisode) for row in rows)), None):
            raise ValueError(fault)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"{path} {_NOT_RESUMABLE}") from error
    # Older files describe their retriever less fully. Its settings are still compared, in env_args.
    stored = merge({**asdict(EvalConfig(env="")), "retrieval": setup["retrieval"]}, stored)
    stored = {key: stored.get(key) for key in setup}
    if changed := differing(without_hashes(stored), without_hashes(setup), _FREE_ON_RESUME):
        raise InputError(
            f"A resumed evaluation keeps its settings, but these differ from {path}: {', '.join(changed)}."
        )
    check_same_objects(stored, setup, path, out.resume)
    warn_of_edits(stored.get("source_hashes"), setup.get("source_hashes", {}))
    return Progress([row for row in rows if not row["error"]], seconds, gradings)


def _whole_lines(text: str) -> list[Any]:
    *lines, last = text.strip().split("\n")
    parts = [json.loads(line) for line in lines if line.strip()]
    try:
        return [*parts, json.loads(last)]
    except (ValueError, RecursionError):
        return parts


def _line(value: dict[str, Any]) -> str:
    return json.dumps(value, default=str) + "\n"
