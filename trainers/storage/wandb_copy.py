"""A copy of a run's settings, metrics and evaluations in Weights & Biases.

All of it is read from the run's folder, so whatever wandb lacks can be sent later. An update and its
evaluation are one step, which is sent once both are stored.
"""

import json
import os
import shutil
import tomllib
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agentgym.common.files import write_atomic
from agentgym.errors import require
from trainers.common.redaction import without_secrets
from trainers.config.settings import SaveSettings
from trainers.storage.run_folder import RunFolder, StageFolder, describes_episodes
from trainers.storage.sweep_folder import SweepFolder

_CLIENT_SETTINGS = {
    # The command line, the console and a git remote may hold keys, so nothing is gathered from the machine.
    **dict.fromkeys(("x_disable_meta", "x_disable_machine_info", "x_disable_stats", "disable_git"), True),
    **dict.fromkeys(("save_code", "x_save_requirements", "sync_tensorboard", "symlink"), False),
    "console": "off",
    "silent": True,
    "finish_timeout": 60,
    "finish_timeout_raises": True,
}
_SCORES = ("success_rate", "mean_return", "n", "errors", "mean_steps")


def check_wandb(settings: SaveSettings) -> None:
    if settings.wandb:
        require("wandb", "wandb")


@contextmanager
def wandb_copy(
    settings: SaveSettings, folder: RunFolder, say: Callable[[str], None], leads: bool = True
) -> Iterator[Callable[[], None]]:
    """Gives a function that sends what the folder has gained. A failure of wandb is only a warning."""
    if not (settings.wandb and leads):
        yield lambda: None
        return
    copy, failed = _Copy(folder), False

    def attempt(action: Callable[[], None]) -> None:
        nonlocal failed
        try:
            action()
        except Exception as error:  # the client's failures share no base class
            if not failed:
                cause = without_secrets(str(error).strip().partition("\n")[0] or type(error).__name__)
                # A stage that is over is not opened again.
                advice = "" if isinstance(folder, StageFolder) else " --resume sends the rest."
                say(f"Warning: wandb failed ({cause}). Training is not affected.{advice}")
            failed = True

    attempt(lambda: say(copy.open(settings.wandb_project)))
    exit_code = 1
    try:
        yield lambda: None if failed else attempt(copy.send)
        exit_code = 0
    finally:
        attempt(lambda: copy.finish(exit_code))


class _Copy:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._run: Any = None
        self._next_step = self._bytes_read = 0

    def open(self, project: str) -> str:
        """Start or continue the folder's wandb run. Returns where it is, in words."""
        wandb, home = require("wandb", "wandb"), self._folder.path / "wandb"
        if not (id_file := home / "id").exists():
            write_atomic(id_file, uuid.uuid4().hex[:12])
        settings = without_secrets(tomllib.loads(self._folder.config.read_text("utf-8")))
        run = self._run = wandb.init(
            project=project or os.environ.get("WANDB_PROJECT") or "agentgym",
            id=id_file.read_text().strip(),
            **_names(self._folder),
            config=settings,
            dir=self._folder.path,
            resume="allow",
            reinit="create_new",  # the caller may have a run of their own
            settings=wandb.Settings(**_CLIENT_SETTINGS),
        )
        if run.disabled:
            return "wandb is disabled by its own settings."
        # An offline run cannot be continued. It starts at step 0, and so replaces the earlier copy.
        # `run.step` would not do: in a resumed run it is 0 until something is logged.
        self._next_step, own = run.summary.get("update", -1) + 1, Path(run.dir).parent
        for earlier in home.glob(f"offline-run-*-{run.id}*"):
            if earlier.name != own.name:
                shutil.rmtree(earlier)
        return f"wandb is offline. To upload: wandb sync {own}" if run.offline else f"wandb: {run.url}"

    def send(self) -> None:
        with self._folder.metrics.open("rb") as file:
            file.seek(self._bytes_read)
            rows = [json.loads(line) for line in file if line.strip()]
            self._bytes_read = file.tell()
        for row in [{"update": 0}, *rows]:
            if (update := row["update"]) >= self._next_step:
                values = _training(row) | _evaluation(self._folder.read_evaluation(update))
                if values:
                    self._run.log({"update": update, **values}, step=update, commit=True)
                self._next_step = update + 1

    def finish(self, exit_code: int) -> None:
        if self._run:
            self._run.finish(exit_code)


def _names(folder: RunFolder) -> dict[str, Any]:
    """A group holds the seeds of a sweep's method, or a run's stages. A stage's name is its job type."""
    path = Path(os.path.abspath(folder.path))
    run, stage = (path.parent.parent, path.name) if isinstance(folder, StageFolder) else (path, "")
    sweep = run.parent.parent
    method = f"{sweep.name}/{run.parent.name}" if SweepFolder(sweep).index.is_file() else ""
    name = "/".join(filter(None, (method, run.name, stage)))
    group = method or (run.name if stage else "")
    return {"name": name, "group": group[-128:] or None, "job_type": stage or "train"}


def _training(row: dict[str, Any]) -> dict[str, float]:
    """By TensorBoard's names. In imitation, figures on the episodes are the demonstrator's."""
    return {
        f"{'demonstrator' if row.get('demonstrated') and describes_episodes(name) else 'train'}/{name}": value
        for name, value in row.items()
        if name not in ("update", "format") and value is not None
    }


def _evaluation(result: dict[str, Any] | None) -> dict[str, float]:
    if not result:
        return {}
    values = {
        **{name: result[name] for name in _SCORES if name in result},
        **dict(zip(("success_low", "success_high"), result["ci95"], strict=True)),
        **{f"category/{name}": own["success_rate"] for name, own in result["by_category"].items() if name},
        **{
            f"mix/{member}/{name}": own[name]
            for member, own in result.get("by_env", {}).items()
            for name in _SCORES
        },
        **result.get("metrics", {}),
    }
    return {f"eval/{name}": value for name, value in values.items()}
