"""Whether a resumed run or evaluation has the user's code that it began with."""

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from agentgym.common.objects import IMPORTED, IN_MEMORY, in_memory
from agentgym.errors import InputError
from trainers.common.fingerprints import source_hash

Resume = bool | Literal["anyway"]

# The names of data and of models have a size in brackets, and so keep their hash.
_HASHED = re.compile(rf"({IN_MEMORY}\w+)@[0-9a-f]+")
_PATH = re.compile(rf"(?:{IMPORTED})?(.+\.py|\w+(?:\.\w+)*):[\w/.-]+")


def check_resume(resume: object) -> None:
    if isinstance(resume, str) and resume != "anyway":
        raise InputError(f'resume is True, False or "anyway", not {resume!r}.')


def without_hashes(settings: Any) -> Any:
    """Settings in which each function, class or other object of a Python session has its bare name."""
    text = json.dumps(settings, default=str, ensure_ascii=False)
    return json.loads(_HASHED.sub(r"\1", text).replace(IMPORTED, ""))


def check_same_objects(old: dict[str, Any], new: dict[str, Any], stored: Path, resume: Resume) -> None:
    """Refuse an object that has its old name and another hash. With `resume="anyway"`, warn of it."""
    before = dict(_texts(old))
    changed = ", ".join(
        f"{key} ({name.removeprefix(IN_MEMORY).partition('@')[0]})"
        for key, name in _texts(new)
        if in_memory(name)
        and before.get(key, name) != name
        and without_hashes(before[key]) == without_hashes(name)
    )
    if changed and resume != "anyway":
        raise InputError(
            f"These have changed since {stored} was written, in their code or in a variable that they read: "
            f'{changed}. Start afresh, or give resume="anyway" to keep the earlier results beside the new.'
        )
    if changed:
        warnings.warn(f"The earlier results in {stored.parent} are from another {changed}.", stacklevel=1)


def source_hashes(settings: dict[str, Any]) -> dict[str, str]:
    """The hash of each module of the user's that a setting names as `module:name`. Nothing is imported."""
    paths = (_PATH.fullmatch(part.strip()) for _, text in _texts(settings) for part in text.split(","))
    hashes = {path[1]: source_hash(_file_of(path[1])) for path in paths if path}
    return {module: found for module, found in hashes.items() if found}


def warn_of_edits(old: object, new: dict[str, str]) -> None:
    """A module may change, so that a fault can be mended and the work go on, but never unnoticed."""
    before = old if isinstance(old, dict) else {}
    if edited := [module for module, found in new.items() if before.get(module, found) != found]:
        warnings.warn(
            f"The code in {' and '.join(edited)} has been edited since the results that are being resumed. "
            "If that changes a task, a reward or the learning, start afresh.",
            stacklevel=1,
        )


def _file_of(module: str) -> str | None:
    if module.endswith(".py"):
        return os.path.abspath(os.path.expanduser(module))
    stems = (os.path.abspath(os.path.join(folder, *module.split("."))) for folder in (*sys.path, "."))
    files = (stem + end for stem in stems for end in (f"{os.sep}__init__.py", ".py"))
    return next(filter(os.path.isfile, files), None)


def _texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Every string in nested settings, under a name such as env_args.tools.0."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list | tuple):
        for part, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, f"{key}.{part}" if key else str(part))
