"""A Hugging Face Hub on loopback that serves files and records each request."""

import contextlib
import hashlib
import http.server
import os
import re
import threading
from unittest import mock

from huggingface_hub import constants

_FILE_URL = re.compile(r"/(?P<repository>.+)/resolve/(?P<revision>[^/]+)/(?P<filename>.+)")


class MockHub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.revisions = {}
        self.requests = []
        self.error_status = None
        self.sends_error_headers = True

    def publish(self, repository, files, ref="main"):
        """Commit `files`, a dict of contents by name, and point `ref` at the commit. Return the commit hash."""
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.revisions[repository, ref] = self.revisions[repository, commit] = commit, files
        return commit

    def list_downloads(self):
        return [
            match["filename"] for method, path in self.requests if method == "GET" and (match := _FILE_URL.match(path))
        ]

    def disconnect(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.command, self.path))
        match = _FILE_URL.fullmatch(self.path)
        commit, files = self.server.revisions.get(match and (match["repository"], match["revision"]), (None, {}))
        if self.server.error_status:
            self.send_content(self.server.error_status, {})
        elif commit and (content := files.get(match["filename"])) is not None:
            self.send_content(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}, content)
        elif not self.server.sends_error_headers:
            self.send_content(404, {})
        elif commit:
            self.send_content(404, {"X-Repo-Commit": commit, "X-Error-Code": "EntryNotFound"})
        else:
            self.send_content(404, {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def send_content(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve_hub(home_directory):
    """Point this process and its children at a new MockHub, with an empty cache in `home_directory`."""
    hub = MockHub()
    threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
    endpoint, cache_directory = f"http://127.0.0.1:{hub.server_port}", str(home_directory / "hub")
    environment = {"HF_ENDPOINT": endpoint, "HF_HOME": str(home_directory), "HF_HUB_CACHE": cache_directory}
    environment |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    environment |= {"HF_HUB_ETAG_TIMEOUT": str(constants.DEFAULT_ETAG_TIMEOUT)}
    # The client has already read the environment of this process.
    settings = {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": cache_directory,
        "HF_HUB_OFFLINE": False,
        "HF_HUB_ETAG_TIMEOUT": constants.DEFAULT_ETAG_TIMEOUT,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    try:
        with mock.patch.dict(os.environ, environment), mock.patch.multiple(constants, **settings):
            yield hub
    finally:
        hub.disconnect()
