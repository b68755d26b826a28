"""Submits a job to a Beam runner, and waits for it."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Sequence

import apache_beam as beam
import grpc
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.runners.runner import PipelineResult

from graphstore.errors import HopgraphError
from graphstore.io.storage import hash_json
from graphstore.worker_errors import decode_error
from pipelines.beam.build import apply_build
from pipelines.beam.local import configure_local_runner
from pipelines.beam.runners import create_pipeline
from pipelines.beam.stalls import detect_stall
from pipelines.beam.transforms import METRICS_NAMESPACE, REUSED
from pipelines.build.job import Job, JobOutcome

DRY_RUN = "(dry run)"


def submit_job(job: Job, beam_arguments: Sequence[str]) -> PipelineResult:
    """Run the pipeline of `job` with `beam_arguments`. A local runner blocks until it has finished."""
    pipeline = create_pipeline(beam_arguments, f"hopgraph-{job.task}-{hash_json([job.key, job.out.uri])[:16]}")
    apply_build(job.task, pipeline | "Job" >> beam.Create([job]))
    return pipeline.run()


def _get_job_id(result: PipelineResult) -> str:
    # Only Dataflow's result has a public accessor.
    return result.job_id() if hasattr(result, "job_id") else getattr(result, "_job_id", DRY_RUN)


def _query_reused_counts(result: PipelineResult) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for metric in result.metrics().query(MetricsFilter().with_namespace(METRICS_NAMESPACE))["counters"]:
        prefix, _, name = metric.key.metric.name.partition("/")
        if prefix == REUSED:
            counts[name] += metric.result
    return dict(+counts)


def _summarize_runner_error(error: Exception) -> HopgraphError:
    if isinstance(error, grpc.FutureTimeoutError):
        return HopgraphError("Beam's job service does not answer; check --job_endpoint")
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return HopgraphError(f"the runner failed: {' ... '.join(dict.fromkeys([lines[0].strip(), lines[-1].strip()]))}")


def run_job(
    job: Job, worker_count: int, beam_arguments: Sequence[str], no_wait: bool, abort: Callable[[HopgraphError], None]
) -> JobOutcome:
    """Run `job`, or only submit it if `no_wait` is set or it is a dry run.

    A local job runs on `worker_count` processes, and calls `abort` from another thread if one of them dies. A
    remote job calls it if it stalls.
    """
    if not job.remote:
        beam_arguments = [*beam_arguments, *configure_local_runner(worker_count, abort)]
    try:
        result = submit_job(job, beam_arguments)
        if job.remote:
            if no_wait or (_get_job_id(result) == DRY_RUN and hasattr(result, "job")):
                return JobOutcome(_get_job_id(result), {})
            print(
                f"hopgraph: submitted job {_get_job_id(result)}; stopping this command does not cancel it",
                file=sys.stderr,
            )
        # Dataflow replaces lost workers, and may queue a job for hours.
        with detect_stall(job, abort) if job.remote and not hasattr(result, "job") else contextlib.nullcontext():
            state = result.wait_until_finish()
    except HopgraphError:
        raise
    except Exception as error:
        if cause := decode_error(error) or (job.remote and _summarize_runner_error(error)):
            # The caller handles a worker's OSError like any other failed build.
            raise cause if isinstance(cause, HopgraphError) else HopgraphError(str(cause)) from None
        raise
    if state != "DONE":
        raise HopgraphError(f"the Beam job ended in state {state}")
    return JobOutcome(None, _query_reused_counts(result) if job.reuse else {})
