"""Runs Beam's job service or a worker pool on a host: `jobs WORKER_HOST...` or `pool`."""

import itertools
import socket
import sys

JOB_PORT, POOL_PORT = 8099, 50000


def start_job_service(worker_hosts):
    from apache_beam.runners.portability.fn_api_runner.worker_handlers import ExternalWorkerHandler
    from apache_beam.runners.portability.local_job_service import LocalJobServicer

    from tests.servers import apply_direct_options

    start_worker, next_hosts = ExternalWorkerHandler.start_worker, itertools.cycle(worker_hosts)

    def start_worker_on_next_host(handler):
        """A job has one pool endpoint. This replaces a load balancer in front of the pools."""
        handler._external_payload.endpoint.url = f"{next(next_hosts)}:{POOL_PORT}"
        start_worker(handler)

    ExternalWorkerHandler.start_worker = start_worker_on_next_host
    apply_direct_options()
    service = LocalJobServicer()
    service.get_service_address = socket.gethostname
    service.start_grpc_server(JOB_PORT)
    return service._server


def start_worker_pool():
    from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

    return BeamFnExternalWorkerPoolServicer.start(use_process=True, port=POOL_PORT, host=socket.gethostname())[1]


if __name__ == "__main__":
    server = start_job_service(sys.argv[2:]) if sys.argv[1] == "jobs" else start_worker_pool()
    server.wait_for_termination()
