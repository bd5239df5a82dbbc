"""Reading back the JSON that agentgym stores. A damaged file gives one error that names it."""

import json
import warnings
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from agentgym.common.files import TEXT_SIZE, file_status, read_text
from agentgym.common.formats import check_format
from agentgym.errors import InputError


class Shape(BaseModel, strict=True):
    """The fields that a reader relies on. A file may have others."""


class DamagedFile(InputError):
    """A stored file is not as it was written."""


def stored_text(path: Path) -> str:
    # These files are written in ASCII, so a warning about an encoding would only misname damage.
    with warnings.catch_warnings(action="ignore"):
        return read_text(path)


def appended_text(path: Path) -> str:
    """The text of a file that grows by lines. A loss of power may have left any bytes at its end."""
    if file_status(path).st_size > TEXT_SIZE:
        raise DamagedFile(f"{path} is damaged: it is over {TEXT_SIZE // 2**20:,} MiB.")
    return path.read_text("utf-8-sig", "replace")


def read_json(path: Path, shape: type[Shape] | None, newest: int, advice: str = "") -> dict[str, Any]:
    """The object in a file whose format is at most `newest`. `advice` ends the message if it is damaged."""
    try:
        stored = json.loads(stored_text(path))
    except InputError as error:
        raise DamagedFile(f"{error} {advice}".rstrip()) from error
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: it is not valid JSON ({error}). {advice}".rstrip()) from error
    if isinstance(stored, dict) and "format" in stored:
        check_format(path, stored["format"], newest)
    if shape and (fault := shape_fault(stored, shape)):
        raise DamagedFile(f"{path} is damaged: {fault}. {advice}".rstrip())
    return stored


def shape_fault(value: object, shape: type[Shape]) -> str:
    """The first way in which `value` lacks the shape, or "" if it has it."""
    try:
        shape.model_validate(value)
    except ValidationError as error:
        first = error.errors()[0]
        if not (field := ".".join(map(str, first["loc"]))):
            return "it holds no JSON object"
        return f"it has no {field}" if first["type"] == "missing" else f"{field} has the wrong kind of value"
    return ""
