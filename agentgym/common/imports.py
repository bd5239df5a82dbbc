"""Importing a user's function or class by its path."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from agentgym.errors import InputError


def import_object(path: str) -> Any:
    """The object at `module:name` or `path/to/file.py:name`. The working folder is searched too."""
    module, name = path.rsplit(":", 1) if ":" in path else (path, "")
    if module.endswith(".py") and ("/" in module or os.path.exists(module)):
        module = _module_of(Path(module).expanduser().resolve())
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path}: {error}.") from error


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
