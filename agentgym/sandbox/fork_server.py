"""The worker that forks each sandboxed process, which saves starting Python every time.

No code, input or result passes through it, so a fork finds nothing of an earlier one in its memory.
"""

import gc
import importlib
import os
import resource
import shutil
import signal
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from agentgym.sandbox import guest
from agentgym.sandbox.isolation import Isolation
from agentgym.sandbox.session import FILE_BYTES, STREAMS

_OPEN_FILES = 32


class ForkServer:
    """Its methods are the requests that a `Session` makes.

    It has no files between sessions, since it outlives an environment's `close` and may be killed while idle.
    """

    def __init__(self, isolation: Isolation | None) -> None:
        self._isolation = isolation
        self._running: set[int] = set()
        self._folders: set[str] = set()

    def prepare(self) -> str:
        """A new folder for a process: its pipes, its standard streams, and `home`, where it works."""
        folder = Path(tempfile.mkdtemp(prefix="agentgym-sandbox-"))
        self._folders.add(str(folder))
        (folder / "home").mkdir()
        for name in ("requests", "replies"):
            os.mkfifo(folder / name)
        for name in STREAMS:
            (folder / name).touch()
        return str(folder)

    def fork(self, folder: str, memory_mb: int) -> int:
        requests = os.open(f"{folder}/requests", os.O_RDONLY)
        replies = os.open(f"{folder}/replies", os.O_WRONLY)
        if not (pid := os.fork()):
            self._become_guest(folder, memory_mb, requests, replies)
        os.close(requests)
        os.close(replies)
        self._running.add(pid)
        return pid

    def status(self, pid: int) -> int | None:
        """The exit status, or None while it runs."""
        ended, status = os.waitpid(pid, os.WNOHANG)
        self._running.discard(ended)
        return os.waitstatus_to_exitcode(status) if ended else None

    def end(self, pid: int | None, folder: str) -> None:
        if pid in self._running:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            self._running.remove(pid)
        shutil.rmtree(folder, ignore_errors=True)
        self._folders.discard(folder)

    def close(self) -> None:
        for pid in self._running:
            os.kill(pid, signal.SIGKILL)
        for folder in list(self._folders):
            self.end(None, folder)

    def _become_guest(self, folder: str, memory_mb: int, requests: int, replies: int) -> NoReturn:
        try:
            streams = [f"{folder}/{name}" for name in STREAMS]
            for number, path in enumerate(streams):
                os.dup2(os.open(path, os.O_WRONLY if number else os.O_RDONLY), number)
            pipes = os.dup2(requests, _OPEN_FILES - 2), os.dup2(replies, _OPEN_FILES - 1)
            os.closerange(3, pipes[0])
            os.closerange(_OPEN_FILES, 1024)
            tempfile.tempdir = f"{folder}/home"
            os.chdir(tempfile.tempdir)
            _limit_resources(memory_mb)
            if self._isolation:
                self._isolation.apply(tempfile.tempdir, streams)
            guest.serve(*pipes)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _limit_resources(memory_mb: int) -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: FILE_BYTES, resource.RLIMIT_NOFILE: _OPEN_FILES}
    with suppress(FileNotFoundError):  # macOS, which enforces neither
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        limits |= {resource.RLIMIT_AS: in_use + (memory_mb << 20), resource.RLIMIT_STACK: memory_mb << 20}
    for kind, wanted in limits.items():
        most = resource.getrlimit(kind)[1]
        limit = wanted if most == resource.RLIM_INFINITY else min(wanted, most)
        resource.setrlimit(kind, (limit, limit))


def main(parent: Any) -> None:
    imports, all_packages = parent.receive()
    for name in imports:
        importlib.import_module(name)
    parent.send("imported")
    isolation = Isolation(all_packages) if parent.receive() else None
    server = ForkServer(isolation)
    gc.freeze()  # or a fork's first collection would copy every page
    try:
        parent.send("ready")
        parent.serve(lambda method, *arguments: getattr(server, method)(*arguments))
    finally:
        server.close()
