"""Filling the cache with ALFWorld's game files."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """The folder that holds `json_2.1.1` once the games are installed. It may not exist yet."""
    if chosen := os.environ.get("AGENTGYM_CACHE"):
        return Path(chosen).expanduser() / "alfworld"
    shared = Path(os.environ.get("XDG_CACHE_HOME", ""))
    # The XDG specification says to ignore a relative path.
    return (shared if shared.is_absolute() else Path.home() / ".cache") / "agentgym" / "alfworld"
