import http.server
import threading

import pytest


@pytest.fixture(scope="module")
def server():
    """A loopback HTTP server that records the path of each request in `requested_paths`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requested_paths.append(self.path)
            self.send_error(404)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.requested_paths, http_server.url = [], f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever).start()
        yield http_server
        http_server.shutdown()


@pytest.fixture
def visit(browser):
    """Yields a function that opens a file with all details expanded. `events` lists requests and console messages."""
    tab = browser.new_page(viewport={"width": 1200, "height": 800})
    tab.set_default_timeout(120_000)
    tab.events = []
    tab.on("request", lambda request: request.is_navigation_request() or tab.events.append(request.url))
    tab.on("console", lambda message: tab.events.append(message.text))

    def open_file(file):
        tab.goto(file.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        return tab

    yield open_file
    tab.close()
