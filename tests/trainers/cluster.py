"""A loopback Ray cluster with one CPU per node. As a script, this module hosts the cluster for its parent process."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil

from trainers.ray.local import ENVIRONMENT


def kill_process_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for descendant in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                descendant.kill()
    process.wait()


@dataclass(frozen=True)
class Cluster:
    process: psutil.Popen
    address: str

    def replace_second_node(self):
        """Kill the second node without draining it, and add a new one."""
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline()


@contextlib.contextmanager
def ray_cluster():
    """Start two nodes. Within the context, subprocesses inherit the authentication token and bind to loopback."""
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home, socket.socket() as closed_port:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        closed_port.bind(("127.0.0.1", 0))
        node_environment = {
            "HOME": home,
            "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{closed_port.getsockname()[1]}",  # Ray Train polls it.
            "RAY_health_check_period_ms": "500",
            # Such a cluster reports once, even with usage statistics off.
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{closed_port.getsockname()[1]}",
        }
        shared_environment = {"RAY_TMPDIR": home, "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        with mock.patch.dict(os.environ, ENVIRONMENT | shared_environment):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = psutil.Popen(
                [sys.executable, "-P", __file__], cwd=home, env=os.environ | node_environment, **pipes
            )
            try:
                yield Cluster(process, process.stdout.readline().strip())
            finally:
                kill_process_tree(process)


if __name__ == "__main__":
    import ray.cluster_utils

    cluster = ray.cluster_utils.Cluster(initialize_head=True, head_node_args={"include_dashboard": False})
    while True:
        second_node = cluster.add_node()
        print(cluster.address, flush=True)
        if not sys.stdin.readline():
            break
        cluster.remove_node(second_node, allow_graceful=False)
