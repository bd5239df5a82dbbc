"""Importing a user's function or class by its path."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from agentgym.common.clashes import NameClash, refuse_if_hidden, renew_claim
from agentgym.common.objects import IMPORTED, Named, in_memory, stands_for_object
from agentgym.errors import InputError


def import_object(path: str) -> Any:
    """The object at `module:name` or `path/to/file.py:name`. The working folder is searched too."""
    if isinstance(path, Named):
        return path.value
    if in_memory(path):
        raise InputError(
            f"{path} was an object in a Python session, and a file cannot hold it. Give it again from "
            "Python, or move it to a module or a data file, and give that in its place."
        )
    path = path.removeprefix(IMPORTED)
    module, name = path.rsplit(":", 1) if ":" in path else (path, "")
    if module.endswith(".py") and ("/" in module or os.path.exists(module)):
        module = _module_of(Path(module).expanduser().resolve())
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    renew_claim()
    try:
        return getattr(importlib.import_module(module), name)
    except NameClash:
        raise
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        refuse_if_hidden(path)
        raise InputError(f"Cannot import {path}: {error}.") from error


def with_objects(arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with each object in place of its name, in a list or a table too."""

    def restored(value: Any) -> Any:
        if type(value) in (list, tuple) and any(map(stands_for_object, value)):
            return type(value)(map(restored, value))
        if type(value) is dict and any(map(stands_for_object, value.values())):
            return with_objects(value)
        return import_object(value) if stands_for_object(value) else value

    return {key: restored(value) for key, value in arguments.items()}


def _module_of(file: Path) -> str:
    """The name by which a file is imported. Its folder is searched from here on, as a script's is."""
    if not file.is_file() or "." in file.stem:
        raise InputError(f"Cannot import {file}: there is no such file, or its name has a second dot.")
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    found = importlib.util.find_spec(file.stem)
    if not found or Path(found.origin or "").resolve() != file:
        raise InputError(f"Cannot import {file}: another module is called {file.stem!r}. Rename the file.")
    return file.stem
