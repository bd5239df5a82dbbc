"""A limit on the time that one decode may take."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TypeVar

T = TypeVar("T")

_this_thread = threading.local()


def within(seconds: float, work: Callable[[], T]) -> T:
    """The result of `work`, or `TimeoutError`.

    It runs in a thread, which can be left behind even when a read from a network disk never returns.
    """
    outcome: Future[T] = Future()
    abandoned = threading.Event()

    def run() -> None:
        _this_thread.abandoned = abandoned
        settle(outcome, work)

    threading.Thread(target=run, daemon=True).start()
    try:
        return outcome.result(min(seconds, threading.TIMEOUT_MAX))
    finally:
        abandoned.set()


def settle(outcome: Future[T], work: Callable[[], T]) -> None:
    try:
        outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def stop_if_abandoned() -> None:
    """Called between packets, so that a decode that nobody waits for gives up its core."""
    if (abandoned := getattr(_this_thread, "abandoned", None)) and abandoned.is_set():
        raise CancelledError
