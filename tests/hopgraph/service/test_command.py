"""The lifecycle of a `hopgraph serve` process."""

import os
import re
import signal

import httpx2
import pytest

from tests.helpers import list_socket_addresses, start_command
from tests.hopgraph.service.helpers import AUTHORIZATION, KB_QUESTION, RUNS, TOKEN


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_command_listens_on_loopback_and_stops_on_signal(signal_number):
    with start_command("serve", RUNS / "walker", "--port", 0, env=os.environ | {"HOPGRAPH_TOKEN": TOKEN}) as process:
        try:
            url = next(match[1] for line in process.stderr if (match := re.search(r"listening on (\S+)", line)))
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert client.post("/ask", json={"question": KB_QUESTION}).status_code == 401
                assert client.post("/ask", json={"question": KB_QUESTION}, headers=AUTHORIZATION).status_code == 200
                assert list_socket_addresses([process]) == {"127.0.0.1"}
                process.send_signal(signal_number)
                assert (process.wait(120), process.stderr.read()) == (0, "")
        finally:
            if process.is_running():
                process.kill()
