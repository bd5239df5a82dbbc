"""Serving a retriever by Search-R1's `/retrieve` protocol, in bounded memory whatever the clients do.

Small requests run side by side, up to a limit. Large ones take turns, from the first byte past the small
size to the last byte of the reply. A client that stalls is dropped, so it cannot keep its turn.
"""

import asyncio
import errno
import json
import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pydantic

from agentgym.errors import EnvError, InputError, require
from agentgym.retrieval.base import Hit, Retriever
from agentgym.retrieval.batching import MAX_BATCH

log = logging.getLogger(__name__)

MAX_OPEN_REQUESTS = 512
MAX_REQUEST_BYTES = 8 * 2**20
MAX_QUERIES = 4096
MAX_HITS = 2**18  # in one reply
STALL_SECONDS = 15.0
_SMALL_REQUEST_BYTES = 2**17
_SMALL_REPLY_HITS = 1024
_CHUNK_BYTES = 2**18
_SHUTDOWN_SECONDS = 3

_AsgiMessage = dict[str, Any]
_Receive = Callable[[], Awaitable[_AsgiMessage]]
_Send = Callable[[_AsgiMessage], Awaitable[None]]


@dataclass
class _HttpError(Exception):
    status: int
    detail: str  # the message for the client


class _Exchange:
    """One request and its reply. `turn` is the lock that large requests and replies hold."""

    def __init__(self, receive: _Receive, send: _Send, turn: asyncio.Lock) -> None:
        self._receive, self._send, self._turn = receive, send, turn
        self._has_turn = False

    async def read(self, max_bytes: int) -> bytearray:
        body, more = bytearray(), True
        while more:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                log.warning("A client stalled while sending its request, and was dropped.")
                raise _HttpError(408, f"The request stalled for {STALL_SECONDS:g} s.") from None
            if message["type"] == "http.disconnect":
                raise ConnectionError("A client left while sending its request.")
            body += message.get("body", b"")
            if len(body) > max_bytes:
                raise _HttpError(413, f"A request may have at most {max_bytes} bytes.")
            if len(body) > _SMALL_REQUEST_BYTES and not self._has_turn:
                self._has_turn = await self._turn.acquire()
            more = message.get("more_body", False)
        return body

    async def wait_for_turn(self) -> None:
        """Call this after `read`, before making a large reply."""
        if not self._has_turn:
            self._has_turn = await self._turn.acquire()
        # A client that gave up has perhaps asked again, and its first request is no longer wanted.
        with suppress(TimeoutError):
            async with asyncio.timeout(0):
                if (await self._receive())["type"] == "http.disconnect":
                    raise ConnectionError("A client left while waiting for its turn.")

    async def reply(self, status: int, body: bytes | bytearray) -> None:
        """Sends in chunks, as the server would otherwise copy all of `body` to a buffer with no bound."""
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if status == 408:
            headers.append((b"connection", b"close"))
        await self._send_in_time({"type": "http.response.start", "status": status, "headers": headers})
        for start in range(0, len(body), _CHUNK_BYTES):
            chunk, more = bytes(body[start : start + _CHUNK_BYTES]), start + _CHUNK_BYTES < len(body)
            await self._send_in_time({"type": "http.response.body", "body": chunk, "more_body": more})

    def close(self) -> None:
        if self._has_turn:
            self._turn.release()

    async def _send_in_time(self, message: _AsgiMessage) -> None:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                await self._send(message)
        except TimeoutError:
            raise ConnectionError("A client stalled while reading its reply, and was dropped.") from None


class _RetrieveRequest(pydantic.BaseModel):
    queries: list[str] = pydantic.Field(max_length=MAX_QUERIES)
    topk: int | None = pydantic.Field(None, ge=0)  # Search-R1 reads 0 as not given
    return_scores: bool = False


class _RetrieveRoute:
    """The ASGI application at `/retrieve`."""

    def __init__(self, retriever: Retriever, top_k: int) -> None:
        self._retriever, self._top_k = retriever, top_k
        self._passages = retriever.describe().get("passages", MAX_HITS)
        self._in_thread = require("fastapi.concurrency", "search").run_in_threadpool
        self._turn = asyncio.Lock()
        self._open = 0

    async def __call__(self, scope: _AsgiMessage, receive: _Receive, send: _Send) -> None:
        exchange = _Exchange(receive, send, self._turn)
        self._open += 1
        try:
            try:
                await exchange.reply(200, await self._answer(exchange))
            except _HttpError as error:
                await exchange.reply(error.status, json.dumps({"detail": error.detail}).encode())
        except ConnectionError as error:
            log.warning("%s", error)
        finally:
            self._open -= 1
            exchange.close()

    async def _answer(self, exchange: _Exchange) -> bytearray:
        if self._open > MAX_OPEN_REQUESTS:
            raise _HttpError(503, f"The server is busy with {MAX_OPEN_REQUESTS} requests. Try again.")
        request = _parse(await exchange.read(MAX_REQUEST_BYTES))
        wanted = min(request.topk or self._top_k, self._passages)
        if wanted * len(request.queries) > MAX_HITS:
            raise _HttpError(422, f"A request may ask for at most {MAX_HITS} hits in all.")
        if wanted * len(request.queries) > _SMALL_REPLY_HITS:
            await exchange.wait_for_turn()
        # A batch at a time: only the reply is held whole, and other requests or a shutdown can come between.
        reply = bytearray(b'{"result": [')
        for first in range(0, len(request.queries), MAX_BATCH):
            queries = request.queries[first : first + MAX_BATCH]
            await self._in_thread(self._search_into, reply, queries, wanted, request.return_scores)
        reply += b"]}"
        return reply

    def _search_into(self, reply: bytearray, queries: list[str], wanted: int, with_scores: bool) -> None:
        try:
            found = self._retriever.search_many(queries, wanted)
        except EnvError as error:
            raise _HttpError(500, str(error)) from None
        for hits in found:
            reply += b"" if reply.endswith(b"[") else b", "
            reply += json.dumps([_entry(hit, with_scores) for hit in hits]).encode()


def make_app(retriever: Retriever, top_k: int = 3) -> Any:
    """A FastAPI application that serves `retriever` at `/retrieve`. `top_k` is the default of a request."""
    app = require("fastapi", "search").FastAPI(openapi_url=None)
    retriever.search_many([], top_k)  # refuses a bad top_k now, not at the first request
    app.add_route("/retrieve", _RetrieveRoute(retriever, top_k), methods=["POST"])
    return app


def _parse(body: bytearray) -> _RetrieveRequest:
    try:
        return _RetrieveRequest.model_validate(json.loads(body))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"])) or "the request"
        raise _HttpError(422, f"{field}: {first['msg']}") from None
    except (ValueError, RecursionError):
        raise _HttpError(400, "The request is not JSON.") from None


def _entry(hit: Hit, with_score: bool) -> dict[str, Any]:
    document = {"id": hit.passage.id, "contents": hit.passage.contents}
    return {"document": document, "score": hit.score} if with_score else document


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """At shutdown uvicorn counts the requests that it cancels, and would add a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class SearchServer:
    """An HTTP server. It binds its port at once, so a busy port is reported before an index loads."""

    def __init__(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        self._uvicorn = require("uvicorn", "search")
        self._server: Any = None
        if not host:
            raise InputError("The host is empty. Use 127.0.0.1, or 0.0.0.0 to serve other machines.")
        if not 0 <= port < 2**16:
            raise InputError(f"The port must be from 0 to 65535, not {port}.")
        family, shown = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
        try:
            self._socket = socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise InputError(f"Port {port} on {host} is in use. Choose another with --port.") from error
            raise InputError(f"Cannot listen on {shown}:{port}: {error.strerror}.") from error
        # Connections inherit this. Without it each reply waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}/retrieve"

    def run(self, app: Any) -> None:
        """Serve until a signal or `close`. Requests then have a few seconds to finish."""
        config = self._uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS)
        logging.getLogger("uvicorn.error").addFilter(_is_not_a_cancellation)
        self._server = self._uvicorn.Server(config)
        self._server.run([self._socket])

    def close(self) -> None:
        """Make `run` return, from another thread, and free the port."""
        if self._server is None:
            self._socket.close()
        else:
            self._server.should_exit = True
