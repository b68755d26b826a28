"""A private Ray instance on this machine, which listens and connects on loopback only."""

import contextlib
import logging
import os
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from graphstore.machine import limit_openmp_spin_count

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback only.
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_worker_niceness": "0",  # At Ray's default of 15, any other busy process starves the workers.
    "RAY_TRAIN_METRICS_ENABLED": "0",
}
_USER_HOME_VARIABLE = "HOPGRAPH_USERS_HOME"


def restore_home_directory() -> None:
    """In a worker of a private Ray, restore the `HOME` that contains the user's credentials and caches."""
    if _USER_HOME_VARIABLE in os.environ:
        os.environ["HOME"] = os.environ[_USER_HOME_VARIABLE]


@contextlib.contextmanager
def start_local_ray(cpu_count: int) -> Iterator[None]:
    """Run Ray with `cpu_count` CPUs. Call it before importing Ray, which reads `ENVIRONMENT` on import."""
    os.environ.update(ENVIRONMENT)
    limit_openmp_spin_count()
    import ray

    with tempfile.TemporaryDirectory(prefix="hopgraph-") as home, socket.socket() as closed_port:
        # Ray Train polls the state API, even without a dashboard, at port 8265, which another program may own.
        closed_port.bind(("127.0.0.1", 0))
        os.environ["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        # Without this file Ray probes the cloud metadata addresses, even with usage statistics disabled.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        user_home = os.path.expanduser("~")
        os.environ.update({"PYTHONUSERBASE": site.getuserbase(), _USER_HOME_VARIABLE: user_home, "HOME": home})
        try:
            # Ray puts the working directory on its workers' path, where a user's own `trainers` would shadow ours.
            with contextlib.chdir(home):
                ray.init(
                    address="local",
                    num_cpus=cpu_count,
                    include_dashboard=False,
                    object_store_memory=256 << 20,  # Data goes through files.
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
        finally:
            os.environ["HOME"] = user_home
        try:
            yield
        finally:
            ray.shutdown()
