"""Builds on Beam's job service, whose workers share nothing with the launcher but an S3 server."""

import dataclasses
import json
import os

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc
from apache_beam.runners.portability.portable_runner import PipelineResult

import hopgraph
from graphstore.io.storage import StoragePath
from pipelines.build.job import plan_job
from pipelines.build.preparation import prepare_job
from pipelines.build.workers import run_stage
from pipelines.registry import get_options_class
from tests.builds import create_sample_build, format_flags, read_stored_files, upload_inputs
from tests.helpers import run_command, write_file
from tests.pipelines.annotation.conftest import stanza_directory  # noqa: F401
from tests.servers import REPEATED, object_store, portable_runner

REPEAT_EVERY_BUNDLE = "--direct_runner_bundle_repeat=1"


@pytest.fixture(scope="module")
def store():
    with object_store("s3") as started:
        yield started


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return tmp_path_factory.mktemp("services")


@pytest.fixture(scope="module")
def runner(store, services):
    with portable_runner(services) as options:
        yield options


def wait_for_counters(runner, job_id):
    endpoint = next(option.partition("=")[2] for option in runner if option.startswith("--job_endpoint"))
    with grpc.insecure_channel(endpoint) as channel:
        service = beam_job_api_pb2_grpc.JobServiceStub(channel)
        states = service.GetStateStream(beam_job_api_pb2.GetJobStateRequest(job_id=job_id), timeout=240)
        result = PipelineResult(service, job_id, [], states)
        assert result.wait_until_finish() == "DONE"
        return {metric.key.metric.name: metric.result for metric in result.metrics().query()["counters"]}


def test_a_submitted_job_commits_its_own_manifest_and_reports_its_counts(store, runner, sample, sample_files, tmp_path):
    out = store.create_directory_uri()
    arguments = format_flags(upload_inputs(sample_files, store.create_directory_uri()))
    environment = os.environ | {"PYTHONHASHSEED": "3"}
    command = ["build", "kb", *arguments, "--out", out, "--no-wait", "--json", "--", *runner]
    result = run_command(*command, cwd=tmp_path, env=environment)
    assert result.returncode == 0, result.stderr
    counts = wait_for_counters(runner, json.loads(result.stdout)["submitted"])
    assert read_stored_files(out) == read_stored_files(sample)
    info = hopgraph.info(out)
    assert {split: counts[f"{split}/rows"] for split in info["splits"]} == {
        split: summary["rows"] for split, summary in info["splits"].items()
    }
    assert counts["read/kb/triples"] == info["kb"]["triples"] + info["kb"]["repeated_triples"]


@pytest.mark.parametrize("task", ["multihop", "numeric"])
def test_repeated_bundles_on_remote_workers_give_the_local_bytes(task, store, runner, services, tmp_path, request):
    keywords = create_sample_build(task, tmp_path)
    if task == "numeric":
        write_file(keywords["train"], "".join(keywords["train"].read_text().splitlines(keepends=True)[:30]))
        keywords |= {"ner": "stanza", "ner_model": request.getfixturevalue("stanza_directory")}
    hopgraph.build(task, out=tmp_path / "local", workers=1, **keywords)
    out, remote = store.create_directory_uri(), upload_inputs(keywords, store.create_directory_uri())
    (services / "jobs" / REPEATED).unlink(missing_ok=True)
    hopgraph.build(task, out=out, beam_options=[*runner, REPEAT_EVERY_BUNDLE], **remote)
    assert read_stored_files(out) == read_stored_files(tmp_path / "local")
    assert (services / "jobs" / REPEATED).exists()
    if task == "numeric":
        assert list(services.glob("pool/cache/*/*/en/ner/tiny.pt"))


def test_remote_worker_error_is_reported_in_one_line(store, runner, tmp_path):
    out, files = (
        store.create_directory_uri(),
        upload_inputs({"kb": write_file(tmp_path / "bad.txt", "a|r|b\noops\n")}, store.create_directory_uri()),
    )
    with pytest.raises(hopgraph.InputError, match=r"^s3://\S+/bad\.txt, line 2: [^\n]*out\)$"):
        hopgraph.build("kb", out=out, beam_options=runner, **files)
    assert read_stored_files(out) == {}


def test_worker_rejects_version_mismatch_and_unreachable_output_directory(sample_files, tmp_path):
    files = {"kb": [StoragePath.from_path(sample_files["kb"])]}
    job = dataclasses.replace(
        plan_job("kb", get_options_class("kb")(), files, StoragePath.from_path(tmp_path), False), remote=True
    )
    with pytest.raises(hopgraph.InputError, match="a worker does not see"):
        run_stage(job, list)
    assert run_stage(prepare_job(job), list) == [[]]
    job.recipe["versions"]["pyarrow"] = "1.0"
    with pytest.raises(hopgraph.InputError, match=r"a worker has pyarrow \S+, not 1\.0"):
        run_stage(job, list)
