import contextlib
import threading

import httpx2

from hopgraph.service import access
from hopgraph.service.backend import Backend
from hopgraph.service.server import HttpServer
from tests.formats.store import STORED
from tests.helpers import wait_until

TOKEN = "token-for-tests-0123456789"
AUTHORIZATION = {"Authorization": f"Bearer {TOKEN}"}
KB_QUESTION = "what did [Ada Fenwick] make"
CORPUS_QUESTION = "Where was the maker of Mill Pond born?"
NUMERIC_QUESTION = "How many more goats than hens?"
RUNS = STORED / "1"


@contextlib.contextmanager
def run_server(answerer, token=None, max_queue=64, has_mcp=False):
    """Serve `answerer` on loopback from a thread. Yield a client that has the attributes `url` and `server`."""
    address = access.resolve_address("127.0.0.1", 0)
    policy = access.AccessPolicy.create(address, [], token and token.encode())
    server = HttpServer(Backend(answerer, max_queue), policy, has_mcp)
    with access.open_listener(address) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            wait_until(lambda: server.started or not thread.is_alive())
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.url, client.server = url, server
                yield client
        finally:
            server.should_exit = True
            thread.join()
