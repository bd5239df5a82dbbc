"""State that a forked child must not inherit."""

import os
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value made anew in each process: after a fork, threads are gone and locks may stay held."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._by_process: dict[int, T] = {}

    def get(self) -> T:
        process = os.getpid()
        if process not in self._by_process:
            self._by_process.setdefault(process, self._make())  # of two racing threads, the first wins
        return self._by_process[process]
