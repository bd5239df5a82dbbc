"""Gathering the searches of many threads into one call."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, NamedTuple, TypeVar

Result = TypeVar("Result")

MAX_BATCH = 256
_IDLE_SECONDS = 5.0
_LINGER_SECONDS = 0.001


class _Request(NamedTuple):
    query: str
    top_k: int
    outcome: Future


class Batcher(Generic[Result]):
    """Runs `search` on a thread of its own, on all the queries that arrived while it was busy.

    Running it on a caller's thread instead would start an OpenMP team for each caller, and would hang
    in a forked child whose parent had used OpenMP.
    """

    def __init__(self, search: Callable[[list[str], int], list[Result]]) -> None:
        self._search = search
        self._waiting: deque[_Request] = deque()
        self._arrival = threading.Condition()
        self._running = False

    def __call__(self, queries: list[str], top_k: int) -> list[Result]:
        requests = [_Request(query, top_k, Future()) for query in queries]
        with self._arrival:
            if not self._running:
                threading.Thread(target=self._work, name="retriever", daemon=True).start()
                self._running = True
            self._waiting.extend(requests)
            self._arrival.notify()
        try:
            return [request.outcome.result() for request in requests]
        except BaseException:
            for request in requests:
                request.outcome.cancel()
            raise

    def _work(self) -> None:
        crowded = False
        while self._await_request():
            if crowded:  # a lone caller is never kept waiting for company
                self._linger()
            if batch := self._take():
                self._answer(batch)
            crowded = len(batch) + len(self._waiting) > 1

    def _await_request(self) -> bool:
        with self._arrival:
            self._running = bool(self._arrival.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            return self._running

    def _linger(self) -> None:
        seen = 0
        while seen < len(self._waiting) < MAX_BATCH:
            seen = len(self._waiting)
            time.sleep(_LINGER_SECONDS)

    def _take(self) -> list[_Request]:
        """The oldest request and those with its `top_k`, on which an approximate search depends."""
        batch: list[_Request] = []
        others: list[_Request] = []
        with self._arrival:
            top_k = self._waiting[0].top_k
            while self._waiting and len(batch) < MAX_BATCH:
                request = self._waiting.popleft()
                if request.top_k != top_k:
                    others.append(request)
                elif request.outcome.set_running_or_notify_cancel():
                    batch.append(request)
            self._waiting.extendleft(reversed(others))
        return batch

    def _answer(self, batch: list[_Request]) -> None:
        distinct = list(dict.fromkeys(request.query for request in batch))  # a group often asks alike
        try:
            results = dict(zip(distinct, self._search(distinct, batch[0].top_k), strict=True))
        except BaseException as error:
            for request in batch:
                request.outcome.set_exception(error)
        else:
            for request in batch:
                request.outcome.set_result(results[request.query])
