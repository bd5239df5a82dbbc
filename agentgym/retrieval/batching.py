"""Batching the searches of many threads into one call."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Generic, NamedTuple, TypeVar

Result = TypeVar("Result")
Search = Callable[[list[str], int], list[Result]]  # from queries and top_k to each query's result

MAX_BATCH = 256
_IDLE_SECONDS = 5.0
_LINGER_SECONDS = 0.001
_PROBE_QUERY = "history"


class _Pending(NamedTuple):
    query: str
    top_k: int
    future: Future


class Batcher(Generic[Result]):
    """Runs `search` on a thread of its own, on all the queries that arrived while it was busy.

    Running it on a caller's thread instead would start an OpenMP team for each caller, and would hang
    in a forked child whose parent had used OpenMP.

    A batch that fails is halved until the queries at fault are alone, and only they fail. That takes many
    calls, so it uses `search_once` if there is one: the same search without its retries.
    """

    def __init__(self, search: Search[Result], search_once: Search[Result] | None = None) -> None:
        self._search, self._search_once = search, search_once or search
        self._waiting: deque[_Pending] = deque()
        self._arrival = threading.Condition()
        self._running = False

    def __call__(self, queries: list[str], top_k: int) -> list[Result]:
        requests = [_Pending(query, top_k, Future()) for query in queries]
        with self._arrival:
            if not self._running:
                threading.Thread(target=self._work, name="retriever", daemon=True).start()
                self._running = True
            self._waiting.extend(requests)
            self._arrival.notify()
        try:
            return [request.future.result() for request in requests]
        finally:
            for request in requests:  # after an error, those not yet begun are no longer wanted
                request.future.cancel()

    def _work(self) -> None:
        crowded = False
        while self._await_request():
            seen = 0
            # While several threads are searching, wait as long as more requests keep coming.
            while crowded and seen < len(self._waiting) < MAX_BATCH:
                seen = len(self._waiting)
                time.sleep(_LINGER_SECONDS)
            if batch := self._take():
                self._answer(batch)
            crowded = len(batch) + len(self._waiting) > 1

    def _await_request(self) -> bool:
        with self._arrival:
            self._running = bool(self._arrival.wait_for(lambda: self._waiting, _IDLE_SECONDS))
            return self._running

    def _take(self) -> list[_Pending]:
        """The oldest request and those with the same `top_k`, as approximate results depend on it."""
        batch: list[_Pending] = []
        others: list[_Pending] = []
        with self._arrival:
            top_k = self._waiting[0].top_k
            while self._waiting and len(batch) < MAX_BATCH:
                request = self._waiting.popleft()
                if request.top_k != top_k:
                    others.append(request)
                elif request.future.set_running_or_notify_cancel():
                    batch.append(request)
            self._waiting.extendleft(reversed(others))
        return batch

    def _answer(self, batch: list[_Pending]) -> None:
        queries, top_k = list(dict.fromkeys(request.query for request in batch)), batch[0].top_k
        parts = deque([queries])  # each query once: the rollouts of a group often ask the same
        while parts:
            part = parts.popleft()
            error = _settle(batch, part, self._search if part is queries else self._search_once)
            if error is not None and part is not queries and len(part) == 1:
                error = _settle(batch, part, self._search_once)  # the failure may have been transient
            if error is None:
                continue
            # During an outage, halving would wait out the time limit twice for every query.
            if len(part) > 1 and self._is_working(part, top_k):
                parts += (part[: len(part) // 2], part[len(part) // 2 :])
            else:
                for request in batch:
                    if request.query in part:
                        request.future.set_exception(error)

    def _is_working(self, queries: list[str], top_k: int) -> bool:
        """Whether any single search still succeeds, after `queries` failed together."""
        for query in (_PROBE_QUERY, min(queries, key=len)):
            with suppress(Exception):
                self._search_once([query], top_k)
                return True
        return False


def _settle(batch: list[_Pending], queries: list[str], search: Search[Result]) -> BaseException | None:
    """Answer the requests for `queries`, or return the error that prevents it."""
    try:
        results = dict(zip(queries, search(queries, batch[0].top_k), strict=True))
    except BaseException as error:
        return error
    for request in batch:
        if request.query in results:
            request.future.set_result(results[request.query])
    return None
