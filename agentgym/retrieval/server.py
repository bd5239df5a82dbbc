"""Serving a retriever by Search-R1's `/retrieve` protocol."""

import errno
import json
import socket
from typing import Any

import pydantic

from agentgym.errors import EnvError, InputError, require
from agentgym.retrieval.base import Hit, Retriever

MAX_REQUEST_BYTES = 8 * 2**20
MAX_QUERIES = 4096
MAX_HITS = 2**18  # in one reply


class _Request(pydantic.BaseModel):
    queries: list[str] = pydantic.Field(max_length=MAX_QUERIES)
    topk: int | None = pydantic.Field(None, ge=0)  # Search-R1 reads 0 as not given
    return_scores: bool = False


def make_app(retriever: Retriever, top_k: int = 3) -> Any:
    """A FastAPI application. `top_k` is for requests that give none."""
    fastapi, concurrency = require("fastapi", "search"), require("fastapi.concurrency", "search")
    retriever.search_many([], top_k)  # refuses a bad top_k now, not at the first request
    description = retriever.describe()

    def answer(body: bytearray) -> str:
        try:
            request = _Request.model_validate(json.loads(body))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"])) or "the request"
            raise fastapi.HTTPException(422, f"{field}: {first['msg']}") from None
        except (ValueError, RecursionError):
            raise fastapi.HTTPException(400, "The request is not JSON.") from None
        wanted = min(request.topk or top_k, description.get("passages", MAX_HITS))
        if wanted * len(request.queries) > MAX_HITS:
            raise fastapi.HTTPException(422, f"A request may ask for at most {MAX_HITS} hits in all.")
        try:
            found = retriever.search_many(request.queries, wanted)
        except EnvError as error:
            raise fastapi.HTTPException(500, str(error)) from None
        return json.dumps(
            {"result": [[_entry(hit, request.return_scores) for hit in hits] for hits in found]}
        )

    async def retrieve(request: Any) -> Any:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_REQUEST_BYTES:
                raise fastapi.HTTPException(413, f"A request may have at most {MAX_REQUEST_BYTES} bytes.")
        return fastapi.Response(
            await concurrency.run_in_threadpool(answer, body), media_type="application/json"
        )

    app = fastapi.FastAPI(openapi_url=None)
    app.add_route("/retrieve", retrieve, methods=["POST"])
    return app


def _entry(hit: Hit, with_score: bool) -> dict[str, Any]:
    document = {"id": hit.passage.id, "contents": hit.passage.contents}
    return {"document": document, "score": hit.score} if with_score else document


class SearchServer:
    """Takes its port at once, so that a busy one is reported before an index is loaded."""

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
        """Serve until a signal or `close`."""
        self._server = self._uvicorn.Server(self._uvicorn.Config(app, log_level="warning"))
        self._server.run([self._socket])

    def close(self) -> None:
        """Make `run` return, from another thread, and free the port."""
        if self._server is None:
            self._socket.close()
        else:
            self._server.should_exit = True
