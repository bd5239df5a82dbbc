"""Importing a user's function or class by its path."""

import importlib
import os
import sys
from typing import Any

from agentgym.errors import InputError


def import_object(path: str) -> Any:
    """The object at `module:name`. The working folder is searched too."""
    module, _, name = path.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path}: {error}.") from error
