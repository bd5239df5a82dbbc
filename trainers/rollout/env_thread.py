"""An environment on a thread of its own, as a database connection or a browser needs."""

import copy
import sys
import threading
import time
import warnings
import weakref
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from types import FrameType
from typing import Any

import gymnasium as gym

from agentgym.common.threads import WRONG_THREAD, is_thread_error
from agentgym.errors import EnvError
from trainers.common.errors import ContractError

_GRACE_SECONDS = 2.0  # for a running call to end, when the environment is closed
# Tracing slows Python code, so it stops after both this many calls and this much CPU time.
_TRACED_CALLS, _TRACED_SECONDS = 10, 0.2

_Call = tuple[Future[Any], Callable[[], Any]]


def _needs_main_thread(error: BaseException) -> ContractError:
    return ContractError(
        f"The environment does not work on a thread of its own: {str(error).rstrip('.')}. "
        'Open connections in __init__ or reset, or set metadata["instant"] = True to keep it on the main '
        "thread, without rollout.overlap. With --hardware.env-processes it has a main thread to itself."
    )


class ThreadWatch:
    """Explains thread errors. Those that an environment catches would pass for an agent's mistakes."""

    def __init__(self) -> None:
        self._calls, self._seconds = 0, 0.0

    def run(self, call: Callable[[], Any]) -> Any:
        self._calls += 1
        seen_enough = self._calls > _TRACED_CALLS and self._seconds > _TRACED_SECONDS
        try:
            if seen_enough or sys.gettrace() or threading.current_thread() is threading.main_thread():
                return call()
            return self._traced(call)
        except Exception as error:
            if is_thread_error(error) and not isinstance(error, ContractError):
                raise _needs_main_thread(error) from error
            raise

    def _traced(self, call: Callable[[], Any]) -> Any:
        seen: dict[BaseException, tuple[str, ...]] = {}

        def trace(frame: FrameType, event: str, details: Any) -> Any:
            frame.f_trace_lines = False
            if event == "exception":
                message = next(iter(details[1].args), "")
                if isinstance(message, str) and WRONG_THREAD.search(message):
                    seen[details[1]] = frame.f_code.co_names
            return trace

        started = time.thread_time()
        sys.settrace(trace)
        try:
            result = call()
        finally:
            sys.settrace(None)
            self._seconds += time.thread_time() - started
        # The last frame that an error reaches is the one that catches it.
        for error, names_in_handler in seen.items():
            if "event loop" in str(error) and "RuntimeError" in names_in_handler:
                continue  # the usual way to learn that a loop must be made
            if not {"signal", "ValueError"} <= set(names_in_handler):
                raise _needs_main_thread(error) from error
            # It seems to expect this error, and may well have another way.
            warnings.warn(f"If it relies on signals: {_needs_main_thread(error)}", stacklevel=1)
        return result


class EnvThread:
    """Runs calls in turn. It is a daemon, so that a stuck environment cannot keep the program from ending."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[_Call | None] = SimpleQueue()
        self._thread = threading.Thread(target=_serve, args=(self._calls,), name="environment", daemon=True)
        self._thread.start()
        self.stop = weakref.finalize(self, self._calls.put, None)
        self._latest: Future[Any] | None = None
        self._latest_start = 0.0

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self.stop.alive or threading.current_thread() is self._thread:
            return function(*args, **kwargs)
        future: Future[Any] = Future()
        self._latest, self._latest_start = future, time.monotonic()
        self._calls.put((future, partial(function, *args, **kwargs)))
        return future.result()

    def abandon_if_stuck(self) -> bool:
        """Give a running call a moment to end. If it does not, release its caller and return True."""
        if self._latest is None:
            return False
        with suppress(TimeoutError):
            self._latest.exception(max(0, self._latest_start + _GRACE_SECONDS - time.monotonic()))
        with suppress(InvalidStateError):
            self._latest.set_exception(EnvError("The environment has been closed."))
            self.stop()
            return True
        return False


class OwnThread(gym.Wrapper[Any, Any, Any, Any]):
    """Sends every call to `thread`. A copy is made on that thread, so it stays there too."""

    def __init__(self, env: gym.Env[Any, Any], thread: EnvThread) -> None:
        super().__init__(env)
        self._thread = thread
        self._sharers = weakref.WeakSet([self])  # this and its open copies
        self._watch = ThreadWatch()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._thread.run(self.env.reset, seed=seed, options=options)

    def step(self, action: Any) -> Any:
        return self._thread.run(self.env.step, action)

    def render(self) -> Any:
        return self._thread.run(self.env.render)

    def has_wrapper_attr(self, name: str) -> bool:
        return bool(self._thread.run(self.env.has_wrapper_attr, name))

    def get_wrapper_attr(self, name: str) -> Any:
        value = self._thread.run(self.env.get_wrapper_attr, name)
        return partial(self._call, value) if callable(value) else value

    def close(self) -> None:
        if self not in self._sharers:
            return
        self._sharers.discard(self)
        if self._thread.abandon_if_stuck():
            with suppress(Exception):  # the wrong thread, but the only chance to end what it has started
                self.env.close()
            return
        try:
            self._thread.run(self.env.close)
        finally:
            if not self._sharers:
                self._thread.stop()

    def __deepcopy__(self, memo: dict[int, Any]) -> "OwnThread":
        twin = copy.copy(self)
        twin.env = self._thread.run(copy.deepcopy, self.env, memo)
        self._sharers.add(twin)
        return twin

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._thread.run(self._watch.run, partial(function, *args, **kwargs))


def _serve(calls: "SimpleQueue[_Call | None]") -> None:
    while call := calls.get():
        _answer(*call)
        del call  # it holds the environment, and so would keep this thread alive


def _answer(future: Future[Any], function: Callable[[], Any]) -> None:
    with suppress(InvalidStateError):  # the call was abandoned
        try:
            result = function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)
