"""One sandboxed process, seen from outside: calling it, and holding it to its limits."""

import json
import os
import pickle
import select
import shutil
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from agentgym.common.processes import WorkerLost, WorkerProcess
from agentgym.errors import EnvError

STREAMS = ("stdin", "stdout", "stderr")
FILE_BYTES = 2**25  # for its output, for a value that it returns, and for all its files together
MOST_FILES = 256
MOST_THREADS = 64
SERVER_SECONDS = 120.0

_TICK_SECONDS = 0.05
_MOST_NESTING = 100
_SCALARS = (str, int, float, type(None))


class CodeFailed(Exception):
    """The code in the sandbox raised an error, exited or passed a limit. That is the code's own fault.

    `kind` is "error", "exit", "time" or "limit". After "exit", `status` is the exit status.
    """

    def __init__(self, message: str, kind: str = "error", status: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.status = kind, status


class Session:
    """A sandboxed process, which keeps its state from call to call. `Sandbox.session` makes one."""

    def __init__(self, server: WorkerProcess, pid: int, folder: Path, requests: int, replies: int) -> None:
        self._server, self._pid, self._folder = server, pid, folder
        self._requests, self._replies = requests, replies
        self._unread = bytearray()
        self._seconds, self._spent, self._checked = SERVER_SECONDS, 0.0, time.monotonic()

    def allow(self, seconds: float) -> None:
        """Give the calls that follow this much time in all. Waiting for a free core does not count."""
        self._seconds, self._spent = seconds, -_usage(self._pid)[0]

    def call(self, function: str, *arguments: Any, answer: Callable[[Any], Any] | None = None) -> Any:
        """What `module:name` returns, as JSON carries it. `answer` replies to its `guest.ask`.

        Raises `CodeFailed`, after which only a failure of the kind "error" leaves the session usable.
        """
        kind, value = self._exchange(pickle.dumps((function, arguments)))
        while kind == "ask" and answer:
            kind, value = self._exchange(pickle.dumps(answer(value)))
        if kind != "value":
            raise CodeFailed(str(value))
        return value

    def output(self, stream: str = "stdout") -> str:
        """What it has printed."""
        printed = (self._folder / stream).read_bytes()
        if len(printed) >= FILE_BYTES:
            raise CodeFailed("Output limit exceeded.", "limit")
        return printed.decode(errors="replace")

    def _exchange(self, request: bytes) -> tuple[Any, Any]:
        unsent, complete = memoryview(request), b"\n" in self._unread
        self._checked = time.monotonic()
        pipes = select.poll()
        pipes.register(self._replies, select.POLLIN)
        while not complete:
            if unsent:
                with suppress(BlockingIOError, BrokenPipeError):
                    unsent = unsent[os.write(self._requests, unsent) :]
            if pipes.poll(1 if unsent else 1000 * _TICK_SECONDS):
                if not (chunk := os.read(self._replies, 2**16)):
                    raise self._exit()
                self._unread += chunk
                complete = b"\n" in chunk
            if len(self._unread) > FILE_BYTES:
                raise CodeFailed("Output limit exceeded.", "limit")
            self._check_limits(complete)
        line, _, self._unread = self._unread.partition(b"\n")
        try:
            kind, value = json.loads(line)
            _check_depth(value)
        except (ValueError, TypeError, RecursionError):
            raise CodeFailed("The result is not JSON, or is nested too deeply.", "limit") from None
        return kind, value

    def _exit(self) -> Exception:
        """Why it closed its pipe, which it may do long before it ends."""
        while (status := self._server.request("status", self._pid, seconds=SERVER_SECONDS)) is None:
            self._check_limits()
            time.sleep(_TICK_SECONDS / 10)
        if status == -signal.SIGKILL:  # it can send no signal itself
            return EnvError("A process of the sandbox was killed from outside, perhaps for lack of memory.")
        how = f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
        return CodeFailed(f"The program {how}.", "exit", status)

    def _check_limits(self, replied: bool = False) -> None:
        waited = time.monotonic() - self._checked
        if waited < _TICK_SECONDS and not replied:
            return
        self._checked += waited
        cpu_seconds, threads, running = _usage(self._pid)
        if not (running or replied):
            self._spent += min(waited, 4 * _TICK_SECONDS)  # any more, and it was we who were held up
        if self._spent + cpu_seconds > self._seconds:
            raise CodeFailed(f"Time limit exceeded: {self._seconds:g} s.", "time")
        if threads > MOST_THREADS:
            raise CodeFailed(f"Thread limit exceeded: {MOST_THREADS}.", "limit")
        files, size = _folder_usage(self._folder / "home")
        if files > MOST_FILES or size > FILE_BYTES:
            raise CodeFailed(f"File limit exceeded: {MOST_FILES} files, {FILE_BYTES >> 20} MB.", "limit")


@contextmanager
def open_session(server: WorkerProcess, memory_mb: int, stdin: str) -> Iterator[Session]:
    """A new process from the fork server. It is killed, and its folder removed, on leaving."""
    pid, folder = None, Path(server.request("prepare", seconds=SERVER_SECONDS))
    with ExitStack() as stack:
        stack.callback(lambda: _end(server, pid, folder))
        try:
            (folder / "stdin").write_bytes(stdin.encode(errors="replace"))
            pipes = []
            for name, mode in (("requests", os.O_RDWR), ("replies", os.O_RDONLY)):  # neither open waits
                pipes.append(os.open(folder / name, mode | os.O_NONBLOCK))
                stack.callback(os.close, pipes[-1])
        except OSError as error:
            raise EnvError(f"Cannot set up the sandbox's folder: {error}.") from error
        pid = server.request("fork", str(folder), memory_mb, seconds=SERVER_SECONDS)
        session = Session(server, pid, folder, *pipes)
        try:
            session._exchange(b"")  # it says when it is confined
        except CodeFailed as error:
            raise EnvError(f"The sandbox did not start. {error} {session.output('stderr')[-1000:]}") from None
        yield session


def _end(server: WorkerProcess, pid: int | None, folder: Path) -> None:
    try:
        server.request("end", pid, str(folder), seconds=SERVER_SECONDS)
    except WorkerLost as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise EnvError(f"The sandbox failed: {error}") from None


def _check_depth(value: Any) -> None:
    """Refuse a value that would overflow the stack of whoever compares or prints it."""
    level = [value]
    for _ in range(_MOST_NESTING):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        if not (level := [part for parts in inner if not isinstance(parts, _SCALARS) for part in parts]):
            return
    raise ValueError


def _folder_usage(folder: Path) -> tuple[int, int]:
    """How many files it has, and their bytes."""
    files, size = list(folder.glob("*")), 0
    for file in files:
        with suppress(FileNotFoundError):
            size += file.lstat().st_size
    return len(files), size


def _usage(pid: int) -> tuple[float, int, bool]:
    """A process's CPU seconds, its threads, and whether any of them wants a core. Off Linux it seems idle."""
    try:
        fields = _stat(f"/proc/{pid}/stat")
        running = fields[0] == "R"
        if not running and int(fields[17]) > 1:
            for thread in os.listdir(f"/proc/{pid}/task"):
                with suppress(OSError):
                    running = running or _stat(f"/proc/{pid}/task/{thread}/stat")[0] == "R"
    except OSError:
        return 0.0, 1, False
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK"), int(fields[17]), running


def _stat(path: str) -> list[str]:
    with open(path, "rb", buffering=0) as file:
        return file.read(1024).rpartition(b")")[2].decode().split()
