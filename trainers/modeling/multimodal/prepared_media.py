"""The processor's tensors for recent images and clips, so that each is prepared once and not in each pass."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue
from weakref import WeakValueDictionary

from torch import Tensor

from trainers.data.records import Media

Prepared = dict[str, Tensor]
Prepare = Callable[[Media], Prepared]

CACHE_BYTES = 2**30

_caches: WeakValueDictionary[str, "PreparedMedia"] = WeakValueDictionary()


class PreparedMedia:
    """An LRU cache of at most `CACHE_BYTES`, on the host. Leave its tensors unchanged."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready: OrderedDict[str, Prepared] = OrderedDict()
        self._pending: dict[str, Future[Prepared]] = {}
        self._bytes = 0
        self._threads: ThreadPoolExecutor | None = None
        self._idle: SimpleQueue[Prepare] = SimpleQueue()

    @classmethod
    def shared(cls, settings: str) -> "PreparedMedia":
        """The one cache for processors with these settings, such as the sampler's and the learner's."""
        return _caches.setdefault(settings, cls())

    def get(self, media: Media, prepare: Prepare) -> Prepared:
        with self._lock:
            if media.key in self._ready:
                self._ready.move_to_end(media.key)
                return self._ready[media.key]
            pending = self._pending.get(media.key)
        return pending.result() if pending else self._keep(media, prepare(media))

    def start(self, media: Iterable[Media], threads: int, new_prepare: Callable[[], Prepare]) -> None:
        """Prepare these in the background. Each thread has its own processor, as they are not thread-safe."""
        with self._lock:
            if not self._threads:
                for _ in range(threads):
                    self._idle.put(new_prepare())
                self._threads = ThreadPoolExecutor(threads)
            for medium in media:
                if medium.key in self._ready:
                    self._ready.move_to_end(medium.key)
                elif medium.key not in self._pending:
                    self._pending[medium.key] = self._threads.submit(self._in_background, medium)

    def _in_background(self, media: Media) -> Prepared:
        prepare = self._idle.get()
        try:
            return self._keep(media, prepare(media))
        finally:
            self._idle.put(prepare)
            with self._lock:
                del self._pending[media.key]

    def _keep(self, media: Media, prepared: Prepared) -> Prepared:
        with self._lock:
            self._bytes += _size(prepared) - _size(self._ready.get(media.key, {}))
            self._ready[media.key] = prepared
            while self._bytes > CACHE_BYTES:
                self._bytes -= _size(self._ready.popitem(last=False)[1])
        return prepared


def _size(prepared: Prepared) -> int:
    return sum(tensor.nbytes for tensor in prepared.values())
