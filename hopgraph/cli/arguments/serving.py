"""The arguments of `serve`."""

from hopgraph.cli.arguments.parser import Subparsers, add_command, add_settings
from hopgraph.service import DEFAULT_HOST, DEFAULT_MAX_QUEUE, DEFAULT_PORT


def add_commands(commands: Subparsers) -> None:
    serve = add_command(commands, "serve", "answer questions over HTTP, on a web page or through MCP", json=False)
    serve.add_argument("run", metavar="RUN|DATASET", help="a run, or a data set that ask accepts")
    serve.add_argument("--host", metavar="H", help=f"any address but loopback needs a token (default: {DEFAULT_HOST})")
    serve.add_argument("--port", type=int, metavar="N", help=f"0 selects a free port (default: {DEFAULT_PORT})")
    serve.add_argument(
        "--mcp",
        action="store_true",
        help="serve MCP on standard input and output; with --host or --port, at /mcp of the HTTP server",
    )
    serve.add_argument("--token-file", metavar="FILE", help="the bearer token to require (default: $HOPGRAPH_TOKEN)")
    serve.add_argument(
        "--allow-host",
        dest="allowed_hosts",
        action="append",
        metavar="NAME",
        help="also accept this name in the Host header; needs a token; may repeat",
    )
    serve.add_argument(
        "--max-queue", type=int, metavar="N", help=f"running and waiting requests (default: {DEFAULT_MAX_QUEUE})"
    )
    serve.add_argument("--dataset", metavar="DATASET", help="take the KB or the corpus from here (default: the run's)")
    add_settings(serve, "with no run, a setting of the untrained model")
