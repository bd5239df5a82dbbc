"""A folder's list of SHA-256 checksums, by which damage is found before the files are trusted."""

import json
from collections.abc import Iterable
from pathlib import Path

from agentgym.common.files import file_sha256
from trainers.common.stored_files import DamagedFile, Shape, read_json

FILE_NAME = "checksums.json"
CHECKSUMS_FORMAT = 1


class _Listing(Shape):
    format: int
    sha256: dict[str, str]


def of_files(paths: Iterable[Path]) -> dict[str, str]:
    return {path.name: file_sha256(path) for path in paths}


def write(folder: Path, sha256: dict[str, str]) -> None:
    listing = {"format": CHECKSUMS_FORMAT, "sha256": sha256}
    (folder / FILE_NAME).write_text(json.dumps(listing, indent=1, sort_keys=True) + "\n", encoding="utf-8")


def verify(folder: Path, paths: Iterable[Path]) -> None:
    """Raise `DamagedFile` unless the folder's list has these files and no other, and all are unchanged."""
    listed = read_json(folder / FILE_NAME, _Listing, CHECKSUMS_FORMAT)["sha256"]
    present = {path.name: path for path in paths if path.is_file()}
    if missing := listed.keys() - present.keys():
        raise DamagedFile(f"{folder / min(missing)} is missing.")
    for name, path in present.items():
        if listed.get(name) != file_sha256(path):
            raise DamagedFile(f"{path} does not match its checksum.")


def write_for_model(folder: Path) -> None:
    """Only the weights are listed, as users edit a model's settings and templates."""
    write(folder, of_files(folder.glob("*.safetensors")))


def model_fault(folder: Path) -> str:
    """Why a model folder that a run wrote is missing or damaged, or "". One with no list is trusted."""
    if not folder.is_dir():
        return f"{folder} is missing."
    try:
        if (folder / FILE_NAME).exists():
            verify(folder, folder.glob("*.safetensors"))
    except DamagedFile as error:
        return str(error)
    return ""
