"""A run's config.toml, read without torch or its algorithm's class, and what it says of a checkpoint."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field

from agentgym.errors import InputError
from trainers.common.stored_files import DamagedFile, Shape, shape_fault
from trainers.config.presets import load_settings


class RunSettings(Shape):
    """What readers take from a run's config.toml without resolving it. A run in stages leaves some out."""

    env: str = ""
    model: str = ""
    seed: int = 0
    env_args: dict[str, Any] = Field(default_factory=dict)
    chat: dict[str, Any] = Field(default_factory=dict)
    stages: list["RunSettings"] = Field(default_factory=list)


def read_run_settings(path: Path, required: Iterable[str] = ()) -> dict[str, Any]:
    """The file's tables, which must include those that are `required`."""
    tables = load_settings(path)
    missing = next((f"it has no {name}" for name in required if name not in tables), "")
    if fault := missing or shape_fault(tables, RunSettings):
        raise damaged_settings(path, fault)
    return tables


def damaged_settings(path: Path, fault: str) -> DamagedFile:
    return DamagedFile(f"{path} is damaged, or is not the whole configuration of a run: {fault}.")


def is_checkpoint(folder: Path) -> bool:
    """Either of two files will do, so that a checkpoint that has lost one is reported as damaged."""
    own_files = (folder / "state.json", folder / "learner.safetensors")
    return any(map(Path.is_file, own_files)) and not (folder / "config.json").exists()


def run_settings(checkpoint: Path) -> dict[str, Any]:
    """The tables of the config.toml that the checkpoint was trained under."""
    path = checkpoint.absolute().parent.parent / "config.toml"
    if not path.is_file():
        raise InputError(f"The checkpoint {checkpoint} cannot be opened without its run's {path}.")
    return read_run_settings(path, required=("model", "chat", "sampling", "lora"))


def starting_model(checkpoint: Path) -> str:
    """The folder or name of the model that the checkpoint's run started from."""
    run = checkpoint.absolute().parent.parent
    if (run / "start").is_dir():
        return str(run / "start")
    model = str(run_settings(checkpoint)["model"])
    return str(run / "scratch") if model == "scratch" else model
