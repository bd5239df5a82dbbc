"""Serving an environment by OpenEnv's protocol: episodes at /ws, and descriptions over HTTP."""

import asyncio
import functools
import json
import threading
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Any

import gymnasium as gym
import pydantic

import agentgym
from agentgym.common.http_server import HttpServer
from agentgym.common.tasks import whole_number
from agentgym.errors import InputError, require
from agentgym.openenv import protocol
from agentgym.openenv.guard import RequestGuard
from agentgym.openenv.protocol import Refusal, to_json
from agentgym.openenv.sessions import CallQueue, Served, Session

MAX_SESSIONS = 256
MAX_MESSAGE_BYTES = 2**20
_UNREAD_FACTOR = 4  # a message this many times too large closes its connection before it is read
_PONG_SECONDS = 120.0
_CLOSING_SECONDS = 2.0
# Only these are sent, since a user's environment may keep anything in its metadata.
_SHARED_METADATA = (
    *("description", "endless", "success_rule", "plain_text", "tools", "interchangeable"),
    *("action_help", "action_tags", "action_tokens", "keywords"),
)


class OpenEnvServer(HttpServer):
    """Binds its port at once. `run(make_app(served))` then serves at `url`, until a signal or `close`."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 8000,
        max_sessions: int = MAX_SESSIONS,
        max_message_bytes: int = MAX_MESSAGE_BYTES,
        allowed_hosts: Collection[str] = (),
    ) -> None:
        require("websockets", "openenv")
        self._max_sessions = whole_number("max_sessions", max_sessions)
        self._max_bytes = whole_number("max_message_bytes", max_message_bytes, least=256)
        self._guard = {"host": host, "allowed_hosts": allowed_hosts, "max_bytes": self._max_bytes}
        self._main_thread: CallQueue | None = None
        super().__init__(
            host,
            port,
            "openenv",
            ws_max_size=_UNREAD_FACTOR * self._max_bytes,
            ws_ping_timeout=_PONG_SECONDS,
            ws_per_message_deflate=False,  # it would compress every session's frames on the one event loop
        )

    def make_app(self, served: Served) -> Any:
        """The application for `run`. It makes the environment once, so that bad arguments fail here."""
        app = require("fastapi", "openenv").FastAPI(
            title=served.name, version="1.0.0", docs_url=None, redoc_url=None
        )
        app.add_middleware(RequestGuard, **self._guard)
        first = served.split_named(None)
        usual = _describe(served, first)
        # As in training, an instant environment is played on the main thread alone. It may need that one.
        main = self._main_thread = CallQueue() if usual["instant"] else None

        @functools.cache
        def describe(split: str | None) -> dict[str, Any]:
            if split == first:
                return usual
            work = functools.partial(_describe, served, split)
            return main.submit(work).result() if main else work()

        sessions = _Sessions(served, self._max_sessions, self._max_bytes, main)
        app.router.add_websocket_route("/ws", sessions.attend)
        _add_descriptions(app, served, describe, self._max_bytes)
        return app

    def run(self, app: Any) -> None:
        """Serve until a signal or `close`. An instant environment is played on the calling thread."""
        if not self._main_thread:
            return super().run(app)
        threading.Thread(target=self._listen, args=(app, self._main_thread), daemon=True).start()
        self._main_thread.run()

    def _listen(self, app: Any, main_thread: CallQueue) -> None:
        try:
            super().run(app)
        finally:
            main_thread.stop()


class _Sessions:
    def __init__(self, served: Served, most: int, max_bytes: int, main_thread: CallQueue | None) -> None:
        self._served, self._most, self._max_bytes, self._main_thread = served, most, max_bytes, main_thread
        self._free = threading.Semaphore(most)
        self._departures = (require("fastapi", "openenv").WebSocketDisconnect, RuntimeError)

    async def attend(self, socket: Any) -> None:
        with suppress(*self._departures):
            await socket.accept()
            if self._free.acquire(blocking=False):
                await self._converse(socket)
            else:
                message = (
                    f"All {self._most} sessions are in use. Try again, or raise the server's --max-sessions."
                )
                counts = {"active_sessions": self._most, "max_sessions": self._most}
                await socket.send_text(Refusal(protocol.CAPACITY_REACHED, message, counts).as_json())
            await socket.close()

    async def _converse(self, socket: Any) -> None:
        session, calls = Session(self._served), self._main_thread or CallQueue()
        if not self._main_thread:  # a daemon, so that a stuck environment cannot block exit
            threading.Thread(target=calls.run, name="openenv-session", daemon=True).start()

        def leave() -> None:
            try:
                session.close()
            finally:
                self._free.release()  # only now, so that stuck environments cannot pile up without bound

        try:
            while (event := await socket.receive())["type"] == "websocket.receive":
                message = event.get("bytes") or (event.get("text") or "").encode()
                if len(message) > self._max_bytes:
                    cause = (
                        f"A message may have at most {self._max_bytes} bytes, and this has {len(message)}."
                    )
                    reply: str | None = Refusal(protocol.VALIDATION_ERROR, cause).as_json()
                else:
                    reply = await asyncio.wrap_future(
                        calls.submit(functools.partial(session.answer, message))
                    )
                if reply is None:
                    break
                await socket.send_text(reply)
        finally:
            left = calls.submit(leave)
            if not self._main_thread:
                calls.stop()
            await asyncio.wait([asyncio.wrap_future(left)], timeout=_CLOSING_SECONDS)


class _TaskQuery(pydantic.BaseModel):
    split: str
    index: int = 0
    start: int | None = None
    stop: int | None = None


def _add_descriptions(
    app: Any, served: Served, describe: Callable[[str | None], dict[str, Any]], max_bytes: int
) -> None:
    fastapi = require("fastapi", "openenv")
    usual = describe(served.split_named(None))
    short_name = "".join(letter if letter.isalnum() else "_" for letter in served.name.rpartition("/")[2])

    def reply(value: Any, status: int = 200) -> Any:
        return fastapi.Response(to_json(value), status, media_type="application/json")

    def contract(split: str | None = None, tasks: bool = False) -> Any:
        described = describe(served.split_named(split)) | {"max_message_bytes": max_bytes}
        return reply(described if tasks else {**described, "task_ids": None})

    def task_api(env_name: str, route: str, query: _TaskQuery) -> Any:
        ids = describe(served.split_named(query.split))["task_ids"]
        tasks = [{"id": task_id, "index": index} for index, task_id in enumerate(ids)]
        if env_name == short_name and route == "num_tasks":
            return reply({"num_tasks": len(tasks)})
        if env_name == short_name and route in ("tasks", "task_range"):
            return reply({"tasks": tasks[query.start : query.stop], "env_name": env_name})
        if env_name == short_name and route == "task" and 0 <= query.index < len(tasks):
            return reply({"task": tasks[query.index]})
        return reply({"detail": "There is no such environment, route or task."}, 404)

    def constant(value: Any, status: int = 200) -> Any:
        return lambda: reply(value, status)

    roles = {name: role for role, name in served.splits.items()}
    about = usual["metadata"].get("description") or served.name
    for path, value in {
        "/health": {"status": "healthy"},
        "/metadata": {"name": served.name, "description": about, "version": agentgym.__version__},
        "/schema": _schemas(usual),
        "/list_environments": [short_name],
        f"/{short_name}/splits": [{"name": name, "type": role} for name, role in roles.items()],
    }.items():
        app.get(path)(constant(value))
    app.get(protocol.CONTRACT_ROUTE)(contract)
    app.post("/{env_name}/{route}")(task_api)
    no_tools = {"code": -32601, "message": "This server has no MCP tools. Play it at /ws."}
    app.post("/mcp")(constant({"jsonrpc": "2.0", "id": None, "error": no_tools}))
    for path in ("/reset", "/step", "/state"):
        use_socket = constant({"detail": "An episode needs a session. Use the WebSocket at /ws."}, 501)
        app.add_api_route(path, use_socket, methods=["GET", "POST"], include_in_schema=False)
    app.add_exception_handler(InputError, lambda request, error: reply({"detail": str(error)}, 400))


def _describe(served: Served, split: str | None) -> dict[str, Any]:
    with closing(served.make(split)) as env:
        if isinstance(env.action_space, gym.spaces.Dict | gym.spaces.Tuple | gym.spaces.Box):
            raise InputError(f"Only text actions can be served, and {served.name} takes {env.action_space}.")
        assert isinstance(env.observation_space, gym.spaces.Dict)
        return {
            "format": protocol.CONTRACT_FORMAT,
            "name": served.name,
            "splits": served.splits,
            "split": split,
            "instant": bool(env.metadata.get("instant")),
            "observation": list(env.observation_space),
            "metadata": {key: env.metadata[key] for key in _SHARED_METADATA if key in env.metadata},
            "task_ids": list(env.get_wrapper_attr("task_ids")) if env.has_wrapper_attr("task_ids") else [],
            "max_steps": env.get_wrapper_attr("max_steps") if env.has_wrapper_attr("max_steps") else None,
            "data_hash": env.get_wrapper_attr("data_hash")() if env.has_wrapper_attr("data_hash") else None,
        }


def _schemas(described: dict[str, Any]) -> dict[str, Any]:
    """Clients show the action's schema to the model, so it says how to act."""
    metadata = described["metadata"]
    advice = [metadata.get("action_help") or "One command, as text."]
    if tags := metadata.get("action_tags"):
        advice.append(f"Write {' or '.join(f'<{tag}>...</{tag}>' for tag in tags)}.")
    if tools := metadata.get("tools"):
        call = '<tool_call>{"name": ..., "arguments": {...}}</tool_call>'
        advice.append(f"Call a tool with {call}. The tools: {json.dumps(tools)}")
    text = {"type": "string"}
    return {
        "action": {
            "title": "TextAction",
            "type": "object",
            "properties": {protocol.ACTION_FIELD: {**text, "description": " ".join(advice)}},
            "required": [protocol.ACTION_FIELD],
        },
        "observation": {
            "title": "TextObservation",
            "type": "object",
            "properties": {key: text if key in ("task", "text") else {} for key in described["observation"]},
            "required": ["task", "text"],
        },
        "state": {
            "title": "State",
            "type": "object",
            "properties": {"episode_id": {}, "step_count": {"type": "integer"}, "task_id": {}, "split": {}},
        },
    }
