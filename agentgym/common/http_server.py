"""Running an ASGI application on a port, with plain errors for a bad address."""

import asyncio
import errno
import logging
import socket
from typing import Any

from agentgym.errors import InputError, require

_SHUTDOWN_SECONDS = 3


class HttpServer:
    """An HTTP server. It binds its port at once, so a busy port is reported before any data loads.

    `extra` is the one that installs uvicorn, and `options` are uvicorn's.
    """

    def __init__(self, host: str, port: int, extra: str, **options: Any) -> None:
        self._uvicorn = require("uvicorn", extra)
        self._options = {"log_level": "warning", "timeout_graceful_shutdown": _SHUTDOWN_SECONDS, **options}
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
        self.url = f"http://{shown}:{self._socket.getsockname()[1]}"

    def run(self, app: Any) -> None:
        """Serve until a signal or `close`. Requests then have a few seconds to finish."""
        config = self._uvicorn.Config(app, **self._options)
        logging.getLogger("uvicorn.error").addFilter(_is_not_a_cancellation)
        self._server = self._uvicorn.Server(config)
        self._server.run([self._socket])

    def close(self) -> None:
        """Make `run` return, from another thread, and free the port."""
        if self._server is None:
            self._socket.close()
        else:
            self._server.should_exit = True


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """At shutdown uvicorn counts the requests that it cancels, and would add a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
