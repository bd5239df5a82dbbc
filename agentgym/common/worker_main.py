"""The child's side of a `WorkerProcess`, and the messages that the two sides exchange.

Every worker starts by running this file, which calls `main(parent)` in the worker's own program.
It uses only the standard library of Python 3.8, because Minecraft's interpreter has no agentgym.
"""

from __future__ import annotations

import faulthandler
import importlib.util
import json
import os
import pickle
import queue
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_HEADER = re.compile(rb"agentgym:(\w+) (\d+)\n$")


class Channel:
    """Messages over two unbuffered pipes. A buffer has a lock, which a fork could copy while it is held.

    A message is a header line with its kind and size, and then that many bytes.
    """

    def __init__(self, incoming: Any, outgoing: Any, pickles: bool) -> None:
        self.incoming, self.outgoing, self._pickles = incoming, outgoing, pickles

    def send(self, value: Any) -> None:
        """Send bytes or a JSON value, or with `pickles` any object."""
        if isinstance(value, bytes):
            self._write("bytes", value)
        else:
            self._write("value", pickle.dumps(value) if self._pickles else json.dumps(value).encode())

    def read(self) -> tuple[str, bytearray]:
        """The next message's kind and body. Raises `EOFError` once the other side has closed its pipe."""
        # Other lines are skipped: a script that wraps the interpreter may print before it starts.
        header = next(filter(None, map(_HEADER.search, self.incoming)), None)
        if not header:
            raise EOFError
        body = bytearray(int(header[2]))
        unread = memoryview(body)
        while unread:
            if not (count := self.incoming.readinto(unread)):
                raise EOFError
            unread = unread[count:]
        return header[1].decode(), body

    def decode(self, kind: str, body: bytearray) -> Any:
        if kind == "bytes":
            return bytes(body)
        return pickle.loads(body) if self._pickles and kind == "value" else json.loads(body)

    def close(self) -> None:
        self.incoming.close()
        self.outgoing.close()

    def _write(self, kind: str, body: bytes) -> None:
        unsent = memoryview(f"agentgym:{kind} {len(body)}\n".encode() + body)
        with suppress(OSError, ValueError):  # the other side has gone, which the next read reports
            while unsent:
                unsent = unsent[self.outgoing.write(unsent) :]


class Parent(Channel):
    """A worker's channel to its parent. The worker ends `grace` seconds after the parent closes it."""

    def __init__(self, pickles: bool, grace: float | None) -> None:
        # Libraries print and prompt, so the messages get descriptors of their own.
        super().__init__(os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0), pickles)
        self._nowhere = os.open(os.devnull, os.O_RDWR)
        os.dup2(self._nowhere, 0)
        os.dup2(2, 1)
        if hasattr(os, "register_at_fork"):  # a fork that held the pipes open would hide this process's end
            os.register_at_fork(after_in_child=self.close)
        self._grace = grace
        self._inbox: queue.SimpleQueue[tuple[str, bytearray] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        """The next value from the parent. Raises `EOFError` once the parent has closed the channel."""
        if not (message := self._inbox.get()):
            self._inbox.put(None)
            raise EOFError
        return self.decode(*message)

    def serve(self, answer: Callable[..., Any]) -> None:
        """Reply to each request with `answer(*arguments)`, or its error, until the channel is closed."""
        with suppress(EOFError):
            while True:
                seconds, arguments = self.receive()
                # The parent's deadline comes first. This timer ends even an orphan that is stuck in C.
                limit = seconds + (self._grace or 1.0)
                faulthandler.dump_traceback_later(limit, exit=True, file=self._nowhere)
                try:
                    self.send(answer(*arguments))
                except Exception as error:
                    self.send_error(error)
                faulthandler.cancel_dump_traceback_later()

    def send_error(self, error: Exception) -> None:
        """Report the error that is being handled. The parent gets it as a `WorkerRaised`."""
        types = [kind.__name__ for kind in type(error).__mro__]
        self._write("error", json.dumps([types, str(error), traceback.format_exc()]).encode())

    def send_warning(self, text: str) -> None:
        """Have the parent warn, so that a warning is shown once for all its workers."""
        self._write("warning", json.dumps(text).encode())

    def _listen(self) -> None:
        with suppress(EOFError):
            while True:
                self._inbox.put(self.read())
        self._inbox.put(None)
        if self._grace is not None:
            time.sleep(self._grace)
            _exit_with_children()


def _exit_with_children() -> None:
    """Exit at once. Unloading torch, for one, would keep the parent waiting."""
    with suppress(OSError):
        sys.stdout.flush()
    if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(0)


def _load(program: str) -> Any:
    if program.startswith("trainers."):  # the user's project may have a `trainers` too
        program = "agentgym." + program
    if not program.endswith(".py"):
        return importlib.import_module(program)
    spec: Any = importlib.util.spec_from_file_location("agentgym_worker", program)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _run(program: str, pickles: bool, grace: float | None) -> None:
    with suppress(ValueError):  # the modules beside this file would hide any others of the same names
        sys.path.remove(os.path.dirname(os.path.realpath(__file__)))
    parent = Parent(pickles, grace)
    try:
        _load(program).main(parent)
    except Exception as error:
        parent.send_error(error)
        raise
    except SystemExit:
        sys.excepthook(*sys.exc_info())
    finally:
        if grace is not None:
            _exit_with_children()


if __name__ == "__main__":
    _run(sys.argv[1], *json.loads(sys.argv[2]))
