"""Refusing the requests that a web page could make of a server on its reader's machine."""

import ipaddress
from collections.abc import Collection
from typing import Any
from urllib.parse import urlsplit

from agentgym.common.http_replies import is_loopback
from agentgym.errors import require


class RequestGuard:
    """ASGI middleware that checks Host, Origin and the size of a body.

    A page can point a name of its own at this machine, so a name must be among `allowed_hosts`.
    """

    def __init__(self, app: Any, host: str, allowed_hosts: Collection[str], max_bytes: int) -> None:
        self._app, self._max_bytes = app, max_bytes
        self._names = {name.lower() for name in (host, *allowed_hosts)}
        self._public = not is_loopback(host)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        headers = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope.get("headers", ())
        }
        answer = self._app
        if scope["type"] != "lifespan" and (refusal := self._refusal(headers)):
            answer = require("fastapi.responses", "openenv").JSONResponse({"detail": refusal[1]}, refusal[0])
        await answer(scope, receive, send)

    def _refusal(self, headers: dict[str, str]) -> tuple[int, str] | None:
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            return (
                403,
                "This Host is not the server's. To allow it, start the server with --allowed-hosts NAME.",
            )
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            return 403, "Requests from another site's page are refused."
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > self._max_bytes:
            return 413, f"A request must state its length, which may be at most {self._max_bytes} bytes."
        return None

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return (
                name in self._names
                or is_loopback(name)
                or (self._public and bool(ipaddress.ip_address(name)))
            )
        except ValueError:
            return False
