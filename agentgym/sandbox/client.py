"""`Sandbox`, and the fork servers that all the sandboxes of a process share."""

import math
import os
import re
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from agentgym.common.processes import WorkerError, WorkerProcess, usable_cores
from agentgym.common.tasks import whole_number
from agentgym.errors import EnvError, InputError
from agentgym.sandbox.session import SERVER_SECONDS, CodeFailed, Session, open_session

_TOOL_CHARACTERS = 2000
_FENCES = re.compile(r"\A\s*+```\w*+\n|```\s*+\Z")
_INHERITED = ("HOME", "LD_LIBRARY_PATH", "TMPDIR", "PYTHONHOME", "PYTHONDONTWRITEBYTECODE")
_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",  # or each thread would reserve 64 MB of the memory limit
}


@dataclass
class _Pool:
    servers: dict[tuple[Any, ...], WorkerProcess] = field(default_factory=dict)
    starting: threading.Lock = field(default_factory=threading.Lock)
    slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(usable_cores()))


_pools: dict[int, _Pool] = {}  # by process: a fork has neither its parent's servers nor its threads


@dataclass(frozen=True)
class Sandbox:
    """Runs Python in processes that can reach no file, socket or other process. Any thread may use it.

    Args:
        imports: Modules to import once, before any isolation, so that a call starts with them loaded.
        all_packages: Let the code import any installed package, and not only numpy and a few others.
        seconds: The time limit of a call. Waiting for a free core does not count.
        memory_mb: The address space that the code may add to Python's own.
        isolate: False keeps the limits on time, memory and output, and nothing else.
    """

    imports: tuple[str, ...] = ()
    all_packages: bool = False
    seconds: float = 10.0
    memory_mb: int = 2048
    isolate: bool = True

    def __post_init__(self) -> None:
        whole_number("memory_mb", self.memory_mb, 128)
        if type(self.seconds) not in (int, float) or not 0 < self.seconds < math.inf:
            raise InputError(f"seconds must be a positive number, not {self.seconds!r}.")
        if not isinstance(self.isolate, bool):
            raise InputError(f"sandbox must be true or false, not {self.isolate!r}.")

    def probe(self) -> None:
        """Raise `EnvError` unless this machine can run the sandbox. Only the first probe takes long."""
        with self.session():
            pass

    def call(self, function: str, *arguments: Any) -> Any:
        """What `function`, written `module:name`, returns for `arguments` in a new process.

        The arguments may be anything that pickles. The result comes back as JSON, so a tuple is a list.
        Raises `CodeFailed` if the code raises, exits or passes a limit, and `EnvError` if the sandbox fails.
        """
        with self.session() as session:
            return session.call(function, *arguments)

    def run(self, source: str, stdin: str = "", prelude: str = "") -> tuple[str, CodeFailed | None]:
        """Run a script, after `prelude`. Returns what it printed, and how it failed if it did."""
        with self.session(stdin) as session:
            failure = None
            try:
                session.call("agentgym.sandbox.guest:run_program", source, prelude)
            except CodeFailed as error:
                failure = None if error.status == 0 else error
            try:
                return session.output(), failure
            except CodeFailed as error:
                return "", error

    def python(self, code: str) -> str:
        """Run a Python program and see what it prints. numpy and sympy are there. No state is kept.

        Args:
            code: The program.
        """
        printed, failure = self.run(textwrap.dedent(_FENCES.sub("", code)))
        if len(printed) > _TOOL_CHARACTERS:
            printed = f"{printed[: _TOOL_CHARACTERS // 2]}\n...\n{printed[-_TOOL_CHARACTERS // 2 :]}"
        text = f"{printed.rstrip()}\n{str(failure or '')[:_TOOL_CHARACTERS]}".strip("\n")
        return text.encode(errors="replace").decode() or "Nothing was printed."

    @contextmanager
    def session(self, stdin: str = "", beside: bool = False) -> Iterator[Session]:
        """A new process for several calls. It waits for a free core, unless it is `beside` another."""
        pool = _pools.setdefault(os.getpid(), _Pool())
        with nullcontext() if beside else pool.slots:
            key = (tuple(self.imports), self.all_packages, self.isolate)
            with pool.starting:
                if key not in pool.servers or pool.servers[key].process.poll() is not None:
                    pool.servers[key] = _start_server(*key)
            with open_session(pool.servers[key], self.memory_mb, stdin) as session:
                session.allow(self.seconds)
                yield session


def python_tool(python: bool, sandbox: bool) -> Sandbox | None:
    """The sandbox that an environment's arguments `python` and `sandbox` ask for, once it is seen to work."""
    if not isinstance(python, bool):
        raise InputError(f"python must be true or false, not {python!r}.")
    if not python:
        return None
    box = Sandbox(isolate=sandbox)
    box.probe()
    return box


def _start_server(imports: tuple[str, ...], all_packages: bool, isolate: bool) -> WorkerProcess:
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _VARIABLES
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    server = WorkerProcess("the sandbox", "agentgym.sandbox.fork_server", environment=environment, grace=10.0)
    try:
        server.send([imports, all_packages])
        server.receive(SERVER_SECONDS)
    except WorkerError as error:
        server.stop()
        raise EnvError(f"Cannot start the sandbox: {error}") from None
    try:
        server.send(isolate)
        server.receive(SERVER_SECONDS)
        with open_session(server, 128, ""):
            return server
    except EnvError as error:
        server.stop()
        raise EnvError(
            f"This machine has no sandbox: {getattr(error, 'cause', error)}. It needs Linux 5.13 or later "
            "with Landlock, and libseccomp (apt install libseccomp2). To run a model's code with no "
            "isolation, with all your rights, pass --env-arg sandbox=false."
        ) from None
