"""The clips that a process keeps, within a bound in bytes."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future

from agentgym.video.deadlines import settle
from agentgym.video.records import Clip

_ENTRY_BYTES = 1024  # so that clips with nothing in them are dropped too


class ClipCache:
    """A least-recently-used cache of clips. Threads that want the same clip share one decode."""

    def __init__(self, most_bytes: int) -> None:
        self.most_bytes = most_bytes
        self.held_bytes = 0
        self._kept: OrderedDict[Hashable, Clip] = OrderedDict()
        # A clip that is larger than the bound is still shared while an episode holds it.
        self._in_use: weakref.WeakValueDictionary[Hashable, Clip] = weakref.WeakValueDictionary()
        self._coming: dict[Hashable, Future[Clip]] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Clip]) -> Clip:
        promised: Future[Clip] = Future()
        with self._lock:
            if (clip := self._in_use.get(key)) is not None:
                self._keep(key, clip)
                return clip
            awaited = self._coming.setdefault(key, promised)
        if awaited is promised:
            settle(promised, make)
            with self._lock:
                del self._coming[key]
                self._keep(key, promised.result())  # a failure is raised here, and is not kept
        return awaited.result()

    def _keep(self, key: Hashable, clip: Clip) -> None:
        self._in_use[key] = clip
        if key in self._kept:
            self._kept.move_to_end(key)
        elif _cost(clip) <= self.most_bytes:
            self._kept[key] = clip
            self.held_bytes += _cost(clip)
            while self.held_bytes > self.most_bytes:
                self.held_bytes -= _cost(self._kept.popitem(last=False)[1])


def _cost(clip: Clip) -> int:
    return clip.nbytes + _ENTRY_BYTES


_caches: dict[tuple[int, int], ClipCache] = {}


def shared_cache(most_bytes: int) -> ClipCache:
    """This process's cache of that size. A forked child gets its own, as it has none of the threads."""
    key = os.getpid(), most_bytes
    return _caches.get(key) or _caches.setdefault(key, ClipCache(most_bytes))
