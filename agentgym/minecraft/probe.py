"""The worker that says which modules an interpreter has, and where. It imports none of them."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import sys
from typing import Any


def _describe(*names: str) -> tuple[str, dict[str, Any]]:
    modules = {}
    for name in names:
        if (spec := importlib.util.find_spec(name)) and spec.origin:
            versions = (installed.version for installed in importlib.metadata.distributions(name=name))
            modules[name] = {"folder": os.path.dirname(spec.origin), "version": next(versions, "")}
    return sys.version.split()[0], modules


def main(parent: Any) -> None:
    parent.serve(_describe)
