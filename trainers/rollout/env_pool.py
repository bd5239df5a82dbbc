"""The threads on which environments reset and step, while the sampler goes on."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_QUICK_SECONDS = 0.02


class EnvPool:
    """Waits for quick environments and never for slow ones.

    A quick one's next request thus joins the same batch in every run, and is rounded in the same way.
    """

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._quick: list[Future[None]] = []
        self._was_slow: dict[str, bool] = {}

    def submit(self, work: Callable[[], None], kind: str) -> Future[None]:
        """Start `work`. It is taken to be quick if the last of its `kind` was."""

        def timed() -> None:
            started = time.monotonic()
            work()
            self._was_slow[kind] = time.monotonic() - started > _QUICK_SECONDS

        expect_slow = self._was_slow.get(kind)
        future = self._threads.submit(timed)
        if not expect_slow:
            self._quick.append(future)
        return future

    def wait_for_quick_work(self) -> None:
        if self._quick:
            wait(self._quick, _QUICK_SECONDS)
            self._quick = []

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
