"""Loopback servers, each in a separate process: moto's S3, a Cloud Storage emulator, and Beam's services.

Inside `with object_store("s3") as store`, environment variables direct clients to the server, so subprocesses and
workers use it too.
"""

import contextlib
import functools
import http.server
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

BUCKET = "bucket"
REPEATED = "repeated"
"""The job service creates this file when it repeats a bundle."""


@dataclass(frozen=True)
class Store:
    root: str
    environment: dict[str, str]
    directory: Path

    def create_directory_uri(self):
        """Return the URI of a new unique directory."""
        return f"{self.root}/{uuid.uuid4().hex[:8]}"

    @contextlib.contextmanager
    def inject_fault(self, fault, pattern):
        """Apply `fault` to the requests whose request line or headers match `pattern`.

        `drop` closes their connections, `drop-once` closes only the first, and `delay` blocks them until the context
        exits. Yield a function that returns whether a request has matched.
        """
        match_file = self.directory / f"{fault}.matched"
        match_file.unlink(missing_ok=True)
        (self.directory / "next").write_text(pattern)
        (self.directory / "next").rename(self.directory / fault)
        try:
            yield match_file.exists
        finally:
            (self.directory / fault).unlink(missing_ok=True)

    def dropping(self, pattern=""):
        return self.inject_fault("drop", pattern)


class _FaultInjectionMixin:
    disable_nagle_algorithm = True

    def parse_request(self):
        if not super().parse_request():
            return False
        while self.matches_fault("delay"):
            time.sleep(0.01)
        if self.matches_fault("drop-once"):
            Path("drop-once").unlink()
        elif not self.matches_fault("drop"):
            return True
        self.close_connection = True
        return False

    def matches_fault(self, fault):
        with contextlib.suppress(FileNotFoundError):
            if re.search(Path(fault).read_text(), f"{self.requestline}\n{self.headers}"):
                Path(f"{fault}.matched").touch()
                return True
        return False


def _create_s3_server():
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.moto_server.werkzeug_app import MotoRequestHandler, create_backend_app
    from moto.s3.models import s3_backends
    from werkzeug.serving import make_server

    s3_backends[DEFAULT_ACCOUNT_ID]["aws"].create_bucket(BUCKET, "us-east-1")
    handler = type("Handler", (_FaultInjectionMixin, MotoRequestHandler), {})
    return make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True, request_handler=handler)


def _create_gcs_server():
    from gcp_storage_emulator.handlers.buckets import create_bucket
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    storage = Storage(use_memory_fs=True)
    create_bucket(BUCKET, storage)
    handler = type("Handler", (_FaultInjectionMixin, RequestHandler), {"protocol_version": "HTTP/1.1"})
    return http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, storage))


def get_client_environment(scheme, address):
    if scheme == "gs":
        return {"STORAGE_EMULATOR_HOST": address}
    return {
        "AWS_ENDPOINT_URL_S3": address,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextlib.contextmanager
def _run_server(command, directory, **keywords):
    with subprocess.Popen(
        command, cwd=directory, start_new_session=True, stderr=subprocess.DEVNULL, **keywords
    ) as server:
        try:
            yield server
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@contextlib.contextmanager
def object_store(scheme):
    """Run a server for `scheme`, `s3` or `gs`, with one empty bucket and a temporary local cache."""
    offline_environment = os.environ | get_client_environment("s3", "http://127.0.0.1:1")
    with (
        tempfile.TemporaryDirectory() as directory,
        _run_server(
            [sys.executable, "-P", __file__, scheme], directory, stdout=subprocess.PIPE, env=offline_environment
        ) as server,
    ):
        environment = get_client_environment(scheme, f"http://127.0.0.1:{int(server.stdout.readline())}")
        environment["HOPGRAPH_CACHE"] = os.path.join(directory, "cache")
        with mock.patch.dict(os.environ, environment):
            yield Store(f"{scheme}://{BUCKET}", environment, Path(directory))


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def apply_direct_options():
    """Patch this process's job service to apply the worker count and bundle repetition, which it would ignore."""
    from apache_beam.options.pipeline_options import DirectOptions
    from apache_beam.runners.portability.fn_api_runner import fn_runner

    run, process = fn_runner.FnApiRunner.run_via_runner_api, fn_runner.BundleManager.process_bundle

    def run_with_repeats(self, pipeline, options):
        self._num_workers = int(options.view_as(DirectOptions).direct_num_workers)
        self._bundle_repeat = int(options.view_as(DirectOptions).direct_runner_bundle_repeat)
        return run(self, pipeline, options)

    def process_and_record_repeat(*arguments, **keywords):
        if keywords.get("dry_run"):
            Path(REPEATED).touch()
        return process(*arguments, **keywords)

    fn_runner.FnApiRunner.run_via_runner_api = run_with_repeats
    fn_runner.BundleManager.process_bundle = process_and_record_repeat


def _serve_beam(service, port):
    from apache_beam.runners.portability.local_job_service import LocalJobServicer
    from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

    from pipelines.beam.local import bind_grpc_servers_to_loopback

    apply_direct_options()
    bind_grpc_servers_to_loopback()
    socket.getfqdn = lambda *_: "localhost"
    if service == "jobs":
        job_service = LocalJobServicer()
        job_service.start_grpc_server(port)
        signal.pause()
    else:  # The workers are threads, so all jobs share one import of Beam. tests/hosts uses processes.
        BeamFnExternalWorkerPoolServicer.start(port=port)[1].wait_for_termination()


@contextlib.contextmanager
def _run_beam_service(directory, service, port):
    (directory := directory / service).mkdir()
    environment = os.environ | {"HOPGRAPH_CACHE": str(directory / "cache"), "TMPDIR": str(directory)}
    command = [sys.executable, "-P", __file__, service, str(port)]
    with _run_server(command, directory, env=environment, stdout=subprocess.DEVNULL):
        yield


@contextlib.contextmanager
def portable_runner(directory):
    """Run Beam's job service and an external worker pool in subdirectories of `directory`. Yield Beam's options."""
    from tests.helpers import wait_until

    job_port, pool_port = _find_free_port(), _find_free_port()
    with _run_beam_service(directory, "jobs", job_port), _run_beam_service(directory, "pool", pool_port):
        wait_until(lambda: _is_listening(job_port) and _is_listening(pool_port))
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint=localhost:{job_port}",
            "--environment_type=EXTERNAL",
            f"--environment_config=localhost:{pool_port}",
            "--sdk_location=container",
        ]


if __name__ == "__main__":
    if (name := sys.argv.pop(1)) in ("jobs", "pool"):
        _serve_beam(name, int(sys.argv[1]))
    else:
        store = {"s3": _create_s3_server, "gs": _create_gcs_server}[name]()
        print(store.server_address[1], flush=True)
        store.serve_forever()
