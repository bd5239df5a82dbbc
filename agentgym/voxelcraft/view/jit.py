"""How the renderer's loops are compiled.

numba's cache notices changes to a function's own file only, so no compiled function calls one in another.
After a change to `lanes.py`, which writes part of `raster.py`'s code, delete `__pycache__`.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from agentgym.errors import require

numba = require("numba", "minecraft")
events = require("numba.core.event", "minecraft")

log = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHED = "Later runs will load the result."
_UNCACHED = "Every run will, until NUMBA_CACHE_DIR names a folder that can be written."


class _Notice(events.Listener):  # type: ignore[name-defined]
    """Explains the wait, once a process. numba sends the event only for what its cache lacks."""

    def __init__(self) -> None:
        self.outlooks: dict[object, str] = {}  # of our functions, since the event comes for everyone's
        self._given = False

    def on_start(self, event: Any) -> None:
        if not self._given and (outlook := self.outlooks.get(event.data["dispatcher"])):
            self._given = True
            log.warning("VoxelCraft is compiling its code, which can take a minute. %s", outlook)

    def on_end(self, event: Any) -> None:
        pass


_notice = _Notice()
events.register("numba:compile", _notice)


def compiled(function: Function) -> Function:
    options = {"nogil": True, "error_model": "numpy"}
    try:
        dispatcher, outlook = numba.njit(cache=True, **options)(function), _CACHED
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        dispatcher, outlook = numba.njit(**options)(function), _UNCACHED
    _notice.outlooks[dispatcher] = outlook
    return dispatcher


def inlined(function: Function) -> Function:
    """A helper of compiled functions. Called from Python, it stays Python."""
    return numba.extending.register_jitable(forceinline=True, error_model="numpy")(function)
