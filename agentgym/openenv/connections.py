"""The client's sessions. A server has few, so an environment holds one only while it plays an episode."""

import json
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import httpx

from agentgym.common.http_replies import is_loopback
from agentgym.errors import EnvError, require
from agentgym.openenv import protocol
from agentgym.openenv.protocol import Refusal

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_REPLY_BYTES = 2**28
_CLOSING_SECONDS = 2.0
_IDLE_SECONDS = 2.0  # an unused session is then closed, so that other processes can have it
_RETRY_SECONDS = 0.2
_SLOWEST_AGENT_SECONDS = 600.0  # how long this process's own episodes may stand still while others wait
_FEWER_SESSIONS = (
    "Play fewer episodes at once (--hardware.live-episodes, --concurrency, or a vector environment's lanes), "
    "or give the server more sessions."
)


class ConnectionLost(EnvError):
    """The server closed a session, or went away."""


def shown(url: httpx.URL) -> str:
    """`url` without any password, for messages."""
    return str(url.copy_with(userinfo=b"", query=None)).rstrip("/")


def route(url: httpx.URL, path: str) -> httpx.URL:
    return url.copy_with(path=url.path.rstrip("/") + path)


class Connection:
    """One session's WebSocket."""

    def __init__(self, url: httpx.URL, timeout: float) -> None:
        connect = require("websockets.sync.client", "openenv").connect
        self._failures = (require("websockets", "openenv").WebSocketException, OSError)
        self._where, self._stack = f"The server at {shown(url)}", ExitStack()
        self._answering = True
        self.last_used = time.monotonic()
        try:
            opening = connect(
                str(route(url, "/ws").copy_with(scheme=url.scheme.replace("http", "ws"))),
                proxy=None if is_loopback(url.host) else True,
                compression=None,
                max_size=MAX_REPLY_BYTES,
                open_timeout=timeout,
                close_timeout=_CLOSING_SECONDS,
                ping_interval=None,  # a busy server may miss a ping, and each request has its own timeout
            )
            self._socket = self._stack.enter_context(opening)
        except self._failures as error:
            raise EnvError(f"{self._where} gave no session: {error}") from None

    def ask(self, kind: str, data: dict[str, Any], timeout: float) -> dict[str, Any]:
        """The data of the observation that answers a message. Raises `Refusal` if an error answers it."""
        self._answering = False
        try:
            with suppress(*self._failures):  # a full server says so and hangs up before it is asked
                self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = protocol.from_json(self._socket.recv(timeout))
        except TimeoutError:
            raise EnvError(f"{self._where} did not answer a {kind} in {timeout:g} s (timeout).") from None
        except self._failures as error:
            raise ConnectionLost(f"{self._where} closed the connection during a {kind}: {error}") from None
        except ValueError:
            raise EnvError(f"{self._where} answered a {kind} with something other than JSON.") from None
        self._answering, self.last_used = True, time.monotonic()
        match reply:
            case {"type": "error", "data": dict(details)}:
                raise Refusal(str(details.get("code")), str(details.get("message")), details)
            case {"type": "observation", "data": {"observation": _} as result}:
                return dict(result)
        raise EnvError(f"{self._where} answered a {kind} with neither an observation nor an error.")

    def close(self) -> None:
        with self._stack, suppress(*self._failures):
            if self._answering:
                self._socket.send('{"type": "close"}')
                self._socket.recv(_CLOSING_SECONDS)  # the server hangs up once the session is free


class SessionPool:
    """This process's sessions on one server. Episodes take turns when there are too few."""

    def __init__(self, url: httpx.URL) -> None:
        self._url = url
        self._changed = threading.Condition()
        self._idle: dict[Connection, threading.Timer] = {}
        self._held: dict[Connection, bool] = {}  # whether the main thread took it
        self._next_try = self._last_release = 0.0
        self._warned = False

    def take(
        self, begin: Callable[[Connection], T], timeout: float, wait: float, cancelled: threading.Event
    ) -> tuple[Connection, T]:
        """A session, and the result of `begin`, which sends its first messages."""
        asked = time.monotonic()
        refusal: Refusal | None = None
        while True:
            reused = self._idle_or_turn(asked, wait, refusal, cancelled)
            connection = reused or Connection(self._url, timeout)
            try:
                result = begin(connection)
            except BaseException as error:
                connection.close()
                if isinstance(error, Refusal) and error.code == protocol.CAPACITY_REACHED:
                    refusal = error
                    self._note_full(refusal)
                elif not (reused and isinstance(error, ConnectionLost)):  # else it was dropped while idle
                    raise
            else:
                with self._changed:
                    self._held[connection] = _on_main_thread()
                return connection, result

    def release(self, connection: Connection, reusable: bool) -> None:
        with self._changed:
            self._held.pop(connection, None)
            self._last_release = time.monotonic()
            if reusable:
                timer = self._idle[connection] = threading.Timer(_IDLE_SECONDS, self._expire, [connection])
                timer.daemon = True
                timer.start()
                self._changed.notify()
                return
        connection.close()

    def close_idle(self) -> None:
        for connection in list(self._idle):
            self._expire(connection)

    def _expire(self, connection: Connection) -> None:
        with self._changed:
            timer = self._idle.pop(connection, None)
        if timer:
            timer.cancel()
            connection.close()

    def _idle_or_turn(
        self, asked: float, wait: float, refusal: Refusal | None, cancelled: threading.Event
    ) -> Connection | None:
        """An idle session, or None when it is time to ask for a new one. One waiter asks at a time."""
        with self._changed:
            while not self._idle:
                now = time.monotonic()
                progress = max(asked, self._last_release, *(held.last_used for held in self._held))
                others_play = len(self._held) > self._held_by_caller()
                patience = max(wait, _SLOWEST_AGENT_SECONDS) if others_play else wait
                if cancelled.is_set():
                    raise EnvError("The environment was closed while it waited for a session.")
                if refusal and now > progress + patience:
                    raise self._full(refusal, f"None came free in {patience:g} s (wait).")
                if not refusal or now >= self._next_try:
                    self._next_try = now + _RETRY_SECONDS
                    return None
                self._changed.wait(_RETRY_SECONDS)
            connection, timer = self._idle.popitem()
            timer.cancel()
            self._last_release = time.monotonic()
            return connection

    def _note_full(self, refusal: Refusal) -> None:
        with self._changed:
            own = self._held_by_caller()
            warned, self._warned = self._warned, True
        if own and own == refusal.details.get("max_sessions"):
            raise self._full(refusal, "This thread's other environments hold them all.")
        if not warned:
            log.warning("The server at %s is full, so episodes wait for a free session.", shown(self._url))

    def _held_by_caller(self) -> int:
        """The sessions that cannot come free while the caller waits. Other threads may share episodes."""
        return sum(self._held.values()) if _on_main_thread() else 0

    def _full(self, refusal: Refusal, cause: str) -> EnvError:
        most = refusal.details.get("max_sessions", "an unknown number")
        return EnvError(
            f"The server at {shown(self._url)} is full (sessions: {most}). {cause} {_FEWER_SESSIONS}"
        )


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


_POOLS: dict[tuple[int, httpx.URL], SessionPool] = {}


def pool_for(url: httpx.URL) -> SessionPool:
    """The pool of this process: a forked child must not use its parent's sockets."""
    return _POOLS.setdefault((os.getpid(), url), SessionPool(url))
