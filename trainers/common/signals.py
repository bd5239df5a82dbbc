"""Turning Ctrl-C and SIGTERM into a request that the loop honours at a safe point."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trainers.common.errors import Interrupted

Poll = Callable[[], None]  # raises `Interrupted` if the run is to stop


def no_poll() -> None:
    """The `Poll` of code that nothing interrupts."""


@contextmanager
def deferred_signals() -> Iterator[Poll]:
    """Yield a function that raises `Interrupted` once a signal has come. A second signal acts at once."""
    received: list[int] = []
    handlers = ExitStack()  # closing it puts the previous ones back

    def note(number: int, frame: Any) -> None:
        received.append(number)
        handlers.close()

    def poll() -> None:
        if received:
            raise Interrupted(received[0])

    with handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                handlers.callback(signal.signal, number, signal.signal(number, note))
        yield poll
