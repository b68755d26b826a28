"""Runs the application on uvicorn."""

import asyncio
import signal
import socket
import sys
from types import FrameType

import uvicorn

from hopgraph.service.access import AccessPolicy
from hopgraph.service.app import create_app
from hopgraph.service.backend import Backend

_SHUTDOWN_TIMEOUT_SECONDS = 30
_RESPONSE_HEADERS = [("X-Content-Type-Options", "nosniff"), ("Cache-Control", "no-store")]


class HttpServer(uvicorn.Server):
    """Serves `backend` to the clients that `policy` admits, on the one socket that is passed to `run`."""

    def __init__(self, backend: Backend, policy: AccessPolicy, has_mcp: bool) -> None:
        self._queue, mcp_app = backend.queue, None
        if has_mcp:
            from hopgraph.service.tools import create_http_app

            mcp_app = create_http_app(backend)
        config = uvicorn.Config(
            create_app(backend, policy, mcp_app),
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=_RESPONSE_HEADERS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        super().__init__(config)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        assert sockets, "the caller opens the socket"
        await super().startup(sockets)
        host, port, *_ = sockets[0].getsockname()
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        print(f"hopgraph: listening on http://{authority} (Ctrl-C stops)", file=sys.stderr, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await asyncio.gather(self._queue.close(), super().shutdown(sockets))

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Shut down, and return from `run` without raising `sig` again. A second signal terminates the process."""
        self.should_exit = True
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)
