"""`WorkerProcess`, the one way to run Python code in a child process. worker_main.py is the child's side."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Literal

from agentgym.common import worker_main
from agentgym.errors import EnvError

_TAIL_BYTES = 1500


class WorkerError(EnvError):
    """A worker gave no result. `cause` is one clause, and `output` the end of what it printed."""

    def __init__(self, cause: str, output: str = "", timed_out: bool = False) -> None:
        super().__init__(f"{cause}.{output}")
        self.cause, self.output, self.timed_out = cause, output, timed_out


class WorkerLost(WorkerError):
    """The worker passed its deadline or died. It has been stopped."""


class WorkerRaised(WorkerError):
    """The worker's code raised an error. `types` names its class and that class's bases."""

    def __init__(self, types: list[str], message: str, traceback: str, output: str) -> None:
        cause = f"{types[0]}: {message[-_TAIL_BYTES:].rstrip('.')}"
        super().__init__(cause, f"{output}\n{traceback[-_TAIL_BYTES:].rstrip()}")
        self.types, self.message, self.traceback = types, message, traceback

    def was(self, *kinds: type[Exception]) -> bool:
        """Whether the error was an instance of any of these classes."""
        return any(kind.__name__ in self.types for kind in kinds)

    def as_one_of(self, expected: Iterable[type[Exception]]) -> Exception:
        """The error as the first expected class that it was, or else a `RuntimeError` with its traceback."""
        kind = next(filter(self.was, expected), None)
        return kind(self.message) if kind else RuntimeError(self.traceback)


class WorkerProcess:
    """A child process that runs `main(parent)` of `program`, which is a module's name or a .py file.

    It ends, with what it started, on `stop`, when this object is dropped, and when this process dies.
    Any thread may use it. To a fork of this process it counts as stopped.

    Args:
        purpose: What the process is for, in the error if it cannot start.
        python, environment: Its interpreter and variables, by default those of this process.
        pickles: Exchange any objects, and share `sys.path`. Otherwise only JSON values and bytes pass.
        log: Where it prints: a temporary file whose end is quoted in errors, our stderr, or an open file.
        grace: The seconds that it has to clean up once it is stopped. None waits until it exits.
        keeper: A program that runs it, and ends all its descendants on SIGTERM.
    """

    def __init__(
        self,
        purpose: str,
        program: str | Path,
        *,
        python: str | None = None,
        environment: Mapping[str, str] = os.environ,
        pickles: bool = False,
        log: Literal["temporary", "stderr"] | IO[bytes] = "temporary",
        grace: float | None = 0.0,
        keeper: Path | None = None,
    ) -> None:
        python = python or sys.executable
        command = [python, worker_main.__file__, str(program), json.dumps([pickles, grace])]
        if pickles:
            environment = {**environment, "PYTHONPATH": os.pathsep.join(sys.path)}
        try:
            self._log = tempfile.TemporaryFile(buffering=0) if log == "temporary" else None  # noqa: SIM115
            self.process = subprocess.Popen(
                [python, str(keeper), str(os.getpid()), *command] if keeper else command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log if isinstance(log, str) else log,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the parent, and the group can be ended as a whole
            )
        except OSError as error:
            raise EnvError(f"Cannot start a process for {purpose}: {error}.") from error
        self._channel = worker_main.Channel(self.process.stdout, self.process.stdin, pickles)
        self._lock = threading.Lock()
        self._kill = self.process.terminate if keeper else partial(_kill_group, self.process)
        self._stop = weakref.finalize(
            self, _stop, self.process, self._channel, self._lock, self._log, self._kill, grace
        )
        self._stop.atexit = grace is not None
        _started.add(self)

    @property
    def stopped(self) -> bool:
        """Whether it has been stopped. A worker that has died counts only once a request finds that out."""
        return not self._stop.alive

    def request(self, *arguments: Any, seconds: float) -> Any:
        """What the function that the worker serves returns for `arguments`. Raises a `WorkerError`."""
        return self._exchange([[seconds, arguments]], seconds)

    def send(self, value: Any) -> None:
        """Send a value to the worker's `parent.receive()`. If it has died, the next `receive` says so."""
        self._channel.send(value)

    def receive(self, seconds: float | None = None) -> Any:
        """The next value from the worker's `parent.send()`. Raises a `WorkerError`."""
        return self._exchange([], seconds)

    def ask_to_stop(self) -> None:
        """Close the worker's input, without waiting for it to end."""
        self._channel.outgoing.close()

    def stop(self) -> None:
        """Close the worker's input, wait for up to `grace` seconds, and kill what is left."""
        self._stop()

    def _exchange(self, values: list[Any], seconds: float | None) -> Any:
        if self.stopped:  # before the lock, which a fork may have copied while it was held
            raise WorkerLost("its process has been stopped")
        timed_out, kill = threading.Event(), self._kill  # the timer must not keep this object alive

        def give_up() -> None:
            timed_out.set()
            kill()

        timer = threading.Timer(seconds or 0, give_up)
        timer.daemon = True
        try:
            with self._lock:
                if seconds is not None:
                    timer.start()
                for value in values:
                    self.send(value)
                while (message := self._channel.read())[0] == "warning":
                    warnings.warn(self._channel.decode(*message), stacklevel=3)
                timer.cancel()
            reply = self._channel.decode(*message)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            cause = f"no reply in {seconds:g} s" if timed_out.is_set() else "its process ended"
            lost = WorkerLost(cause, last_output(self._log), timed_out.is_set())
            if not self.stopped:
                kill()
            self.stop()
            raise lost from None
        except BaseException:
            self.stop()  # even after Ctrl-C: the reply left unread would answer the next request
            raise
        finally:
            timer.cancel()
        if message[0] == "error":
            types, text, traceback = reply
            raise WorkerRaised(types, text, traceback, last_output(self._log))
        return reply


def usable_cores() -> int:
    """How many cores this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def last_output(log: IO[bytes] | None, most_bytes: int = _TAIL_BYTES) -> str:
    """The end of a worker's log, as the last sentence of an error message. Empty if the log is."""
    tail = ""
    with suppress(OSError, ValueError):  # another thread has stopped the worker, and closed its log
        if log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - most_bytes))
            tail = log.read().decode(errors="replace").strip()
    return f" Its last output:\n{tail}" if tail else ""


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()


def _stop(
    process: subprocess.Popen[bytes],
    channel: worker_main.Channel,
    lock: "threading.Lock",
    log: IO[bytes] | None,
    kill: Callable[[], None],
    grace: float | None,
) -> None:
    channel.outgoing.close()
    if not lock.locked():  # nobody will read, so a worker that is writing must not wait
        channel.incoming.close()
    if process.returncode is None:  # else its id may be another process's by now
        with suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        kill()
        process.wait()
    channel.close()
    if log:
        log.close()


def _disown_workers() -> None:
    """A fork that kept their pipes open would take their replies, and keep them alive after the parent."""
    for worker in list(_started):
        worker._stop.detach()
        worker._channel.close()
        worker.process.returncode = 0  # not this process's child to wait for


_started: weakref.WeakSet[WorkerProcess] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_workers)
