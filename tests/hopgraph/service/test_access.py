"""The access policy and the arguments of `serve`, without a model."""

import ipaddress
import socket

import pytest

from hopgraph.service.access import AccessPolicy, Address, read_token
from tests.helpers import run_cli, write_file
from tests.hopgraph.service.helpers import TOKEN


def get_status(headers, path="/ask", ip="127.0.0.1", allowed_hosts=(), token=None):
    policy = AccessPolicy.create(Address(ip, ipaddress.ip_address(ip), 8000), allowed_hosts, token and token.encode())
    refusal = policy.check_request(path, {"host": "localhost:8000"} | headers)
    return refusal.status_code if refusal else 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000"])
def test_loopback_server_accepts_loopback_hosts(host):
    assert get_status({"host": host}) == 200


@pytest.mark.parametrize(
    "host", ["", "a.example", "localhost.a.example", "127.0.0.1.a.example", "a@localhost", "localhost/a", "192.0.2.1"]
)
def test_loopback_server_refuses_other_hosts(host):
    assert get_status({"host": host}, "/health") == 400


@pytest.mark.parametrize(("host", "expected"), [("192.0.2.1:8000", 200), ("qa.example", 200), ("b.example", 400)])
def test_public_server_accepts_addresses_and_listed_names(host, expected):
    assert get_status({"host": host}, "/health", "0.0.0.0", ["QA.example:443"], TOKEN) == expected


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        ("/ask", {"origin": "http://localhost:8000", "sec-fetch-site": "same-origin"}, 200),
        ("/ask", {"origin": "http://localhost:9000"}, 403),
        ("/ask", {"origin": "null"}, 403),
        ("/health", {"sec-fetch-site": "cross-site"}, 403),
        ("/", {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"}, 403),
        ("/", {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
    ],
)
def test_cross_origin_requests_are_refused_except_links_to_page(path, headers, expected):
    assert get_status(headers, path) == expected


@pytest.mark.parametrize("authorization", ["", "Bearer", f"Bearer {TOKEN}0", f"Basic {TOKEN}", TOKEN, "Bearer \xe9"])
def test_wrong_authorization_is_refused(authorization):
    assert get_status({"authorization": authorization}, token=TOKEN) == 401
    assert get_status({"authorization": f"bearer {TOKEN}"}, token=TOKEN) == 200


def test_token_file_overrides_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPGRAPH_TOKEN", TOKEN[::-1])
    assert read_token(None) == TOKEN[::-1].encode()
    assert read_token(write_file(tmp_path / "token", f"\ufeff{TOKEN}\r\n")) == TOKEN.encode()


@pytest.mark.parametrize(
    ("arguments", "token", "expected"),
    [
        (["--host", "0.0.0.0"], None, "needs a token"),
        (["--allow-host", "qa.example"], None, "needs a token"),
        (["--allow-host", "https://qa.example"], TOKEN, "takes a host name"),
        (["--host", "0.0.0.0"], "", "HOPGRAPH_TOKEN must contain a token"),
        (["--token-file", "missing"], None, "cannot read --token-file missing"),
        (["--mcp", "--token-file", "missing"], None, "add --port"),
        (["--port", "70000"], None, "--port must be"),
        (["--max-queue", "0"], None, "--max-queue must be"),
    ],
)
def test_invalid_arguments_are_reported_before_loading(capsys, monkeypatch, arguments, token, expected):
    monkeypatch.delenv("HOPGRAPH_TOKEN", raising=False)
    if token is not None:
        monkeypatch.setenv("HOPGRAPH_TOKEN", token)
    status, _, error = run_cli(capsys, "serve", "missing-run", *arguments)
    assert status == 2 and expected in error and error.count("\n") == 1


def test_port_in_use_is_reported_in_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        status, _, error = run_cli(capsys, "serve", "missing-run", "--port", port)
    assert status == 1 and f"port {port}: Address already in use" in error and error.count("\n") == 1
