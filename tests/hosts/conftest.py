"""Fixtures for hosts that share only a SeaweedFS S3 server. `make test-hosts` runs these tests."""

import contextlib
import json
import os
import shutil

import pytest

from tests.helpers import write_file
from tests.hosts.network import NamespaceError, create_hosts
from tests.servers import BUCKET, get_client_environment

_S3_PORT = 8333


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        try:
            hosts = stack.enter_context(create_hosts())
        except NamespaceError as error:
            pytest.skip(f"cannot create network namespaces: {error}")
        yield hosts


@pytest.fixture
def bucket(hosts):
    """Start SeaweedFS on the host `storage`, direct all hosts to it, and return the URI of an empty bucket."""
    if not (weed := shutil.which(os.environ.get("WEED") or "weed")):
        pytest.skip("SeaweedFS's `weed` is not on PATH or in $WEED; install the package seaweedfs from conda-forge")
    storage = hosts["storage"]
    environment = get_client_environment("s3", f"http://{storage.address}:{_S3_PORT}")
    credentials = {"accessKey": environment["AWS_ACCESS_KEY_ID"], "secretKey": environment["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "test", "credentials": [credentials], "actions": ["Admin", "Read", "Write", "List"]}
    write_file(storage.directory / "s3.json", json.dumps({"identities": [identity]}))
    storage.start(
        *(os.path.abspath(weed), "server", "-dir=.", f"-ip={storage.address}", "-master.telemetry=false"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-master.peers=none", "-filer.localSocket=filer.socket"),
        *("-s3", f"-s3.port={_S3_PORT}", "-s3.config=s3.json", "-s3.localSocket=s3.socket", "-s3.port.iceberg=0"),
        log_name="weed.log",
    )
    for host in hosts.values():
        host.environment |= environment
    storage.wait_for_port(storage.address, _S3_PORT)
    storage.run("python", "-m", "tests.hosts.storage", "create-bucket", BUCKET)
    return f"s3://{BUCKET}"
