"""`hopgraph serve`. The web libraries and the model are imported only after the arguments are validated."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping

from graphstore.errors import InputError, validate_integer
from graphstore.paths import PathLike

DEFAULT_HOST, DEFAULT_PORT, DEFAULT_MAX_QUEUE = "127.0.0.1", 8000, 64


@contextlib.contextmanager
def _return_on_signal() -> Iterator[None]:
    """Leave the context without an exception on SIGINT or SIGTERM. The transports install their own handlers."""
    with contextlib.ExitStack() as stack, contextlib.suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield


def serve(
    run: PathLike,
    *,
    host: str | None = None,
    port: int | None = None,
    mcp: bool = False,
    token_file: PathLike | None = None,
    allowed_hosts: str | Iterable[str] = (),
    max_queue: int = DEFAULT_MAX_QUEUE,
    dataset: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> None:
    """Serve `load(run, dataset=dataset, settings=settings)` over HTTP until SIGINT or SIGTERM.

    `host` defaults to 127.0.0.1, and `port` to 8000; port 0 selects a free one. `mcp` adds the MCP endpoint `/mcp` if
    either is given, and otherwise serves MCP on standard input and output instead of HTTP.
    `token_file` contains the bearer token, which defaults to `$HOPGRAPH_TOKEN`. `allowed_hosts` are further names that
    the `Host` header may have. `max_queue` is the maximum number of running and waiting requests.
    """
    from hopgraph.service import access

    validate_integer("--max-queue", max_queue, 1)
    host_names = [allowed_hosts] if isinstance(allowed_hosts, str) else list(allowed_hosts)
    with _return_on_signal(), contextlib.ExitStack() as stack:
        listener = None
        if not mcp or host is not None or port is not None:
            address = access.resolve_address(
                DEFAULT_HOST if host is None else host, DEFAULT_PORT if port is None else port
            )
            policy = access.AccessPolicy.create(address, host_names, access.read_token(token_file))
            listener = stack.enter_context(access.open_listener(address))  # Fails before the model is loaded.
        elif token_file is not None or host_names:
            raise InputError("--token-file and --allow-host apply to HTTP; add --port to serve MCP over HTTP")

        from hopgraph.asking import load
        from hopgraph.service.backend import Backend

        with contextlib.redirect_stdout(sys.stderr):  # Standard output may be the MCP transport.
            backend = Backend(load(run, dataset=dataset, settings=settings), max_queue)
        if listener:
            from hopgraph.service.server import HttpServer

            HttpServer(backend, policy, mcp).run([listener])
        else:
            from hopgraph.service.tools import serve_stdio

            serve_stdio(backend)
