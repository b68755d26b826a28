"""Dataflow, as far as it goes with no network: the checks of its options, and the job graph that would be sent."""

import dataclasses
import hashlib
import itertools
import random

import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from pipelines.beam.launch import submit_job
from pipelines.beam.runners import check_runner
from pipelines.build.job import plan_job
from pipelines.readers.inputs import MAX_SPLIT_BYTES
from pipelines.registry import TASKS, get_options_class
from tests.builds import create_sample_build

IMAGE = "localhost/hopgraph:test"
OFFLINE = ["--runner=DataflowRunner", "--dry_run=True", "--no_auth"]
REQUIRED_OPTIONS = ["--project=some-project", "--region=europe-west4", "--temp_location=gs://bucket/tmp"]
DATAFLOW = [*OFFLINE, *REQUIRED_OPTIONS, f"--sdk_container_image={IMAGE}"]
BUCKET = [StoragePath("gs://bucket/out")]
FAN_OUT_LABELS = {"kb": [], "numeric": ["TextSources", "TextChunks"], "multihop": ["RunGroups", "Chunks"]}
MAX_GRAPH_BYTES = 10 << 20


def omit_option(flag):
    return [option for option in DATAFLOW if not option.startswith(flag)]


@pytest.mark.parametrize(
    ("options", "keywords", "message"),
    [
        (omit_option("--project"), {}, "needs --project"),
        (omit_option("--region"), {}, "needs --region"),
        (omit_option("--temp_location"), {}, "needs --temp_location"),
        (omit_option("--sdk_container_image"), {}, "has no hopgraph"),
        ([*DATAFLOW, "--job_name=Not_Valid"], {}, "Invalid job_name"),
        ([*DATAFLOW, "--num_workers=many"], {}, "does not accept"),
        ([*DATAFLOW, "--streaming"], {}, "batch job"),
        ([*DATAFLOW, "--template_location=gs://bucket/t"], {}, "no Dataflow template"),
        (DATAFLOW, {"paths": [*BUCKET, StoragePath("/data/kb.txt")]}, "cannot reach /data/kb.txt"),
        (DATAFLOW, {"has_workers_flag": True}, "--num_workers"),
        (REQUIRED_OPTIONS, {}, "add --runner"),
        (["--runner=Nonesuch"], {}, "Unexpected pipeline runner"),
        (["--runner=PortableRunner"], {}, "needs --job_endpoint"),
        ([], {"no_wait": True}, "outlives"),
        (["--runner=PortableRunner", "--job_endpoint=embed"], {"no_wait": True}, "outlives"),
    ],
)
def test_invalid_runner_options_are_rejected(options, keywords, message):
    with pytest.raises(hopgraph.InputError, match=message):
        check_runner(options, **{"paths": BUCKET, "has_workers_flag": False, "no_wait": False} | keywords)


def test_the_options_are_checked_before_an_input_is_opened(tmp_path):
    with pytest.raises(hopgraph.InputError, match="cannot reach"):
        hopgraph.build("kb", kb=tmp_path / "missing.txt", out=tmp_path / "out", beam_options=DATAFLOW)
    assert not any(tmp_path.iterdir())


def plan_remote_job(task, directory):
    keywords, cls = create_sample_build(task, directory), get_options_class(task)
    files = {role: [StoragePath.from_path(keywords.pop(role))] for role in (cls.SOURCE, "train") if role}
    return dataclasses.replace(plan_job(task, cls.create(keywords, {}), files, BUCKET[0], False), remote=True)


@pytest.mark.parametrize("task", TASKS)
def test_job_graph_reshuffles_work_and_uses_container_image(task, tmp_path):
    assert check_runner(DATAFLOW, BUCKET, has_workers_flag=False, no_wait=True)
    job = submit_job(plan_remote_job(task, tmp_path), DATAFLOW).job
    components = job.proto_pipeline.components
    names = {transform.unique_name for transform in components.transforms.values()}
    assert job.proto.name.startswith(f"hopgraph-{task}-") and job.proto.type_.name == "JOB_TYPE_BATCH"
    assert all(IMAGE.encode() in environment.payload for environment in components.environments.values())
    for label in ("FileSplits", "Shards", *FAN_OUT_LABELS[task]):
        assert any(name.endswith(f"{label}/Shuffle") for name in names)
    assert "Commit" in names


def test_job_graph_for_16000_files_is_within_size_limit(tmp_path):
    job = plan_remote_job("multihop", tmp_path)
    pieces, inputs = [], []
    for index in range(16_000):
        sha256, file = hashlib.sha256(str(index).encode()).hexdigest(), BUCKET[0] / f"wiki_{index}.bz2"
        pieces.append(
            dataclasses.replace(job.source_splits[0], file=file, file_index=index, checksum=int(sha256[:16], 16))
        )
        inputs.append({"role": "corpus", "name": file.name, "layout": "lines", "sha256": sha256})
    large = dataclasses.replace(job, source_splits=pieces, recipe=job.recipe | {"inputs": inputs})
    assert submit_job(large, DATAFLOW).job.proto_pipeline.ByteSize() < MAX_GRAPH_BYTES / 4


def test_job_graph_for_one_terabyte_of_text_is_within_size_limit(tmp_path):
    job, rng = plan_remote_job("kb", tmp_path), random.Random(0)
    offsets = list(itertools.accumulate(MAX_SPLIT_BYTES + rng.randrange(4096) for _ in range(2**40 // MAX_SPLIT_BYTES)))
    file_splits = [
        dataclasses.replace(
            job.source_splits[0], start=start, end=end, first_line=start // 99, checksum=rng.getrandbits(64)
        )
        for start, end in itertools.pairwise(offsets)
    ]
    large = dataclasses.replace(job, source_splits=file_splits)
    assert submit_job(large, DATAFLOW).job.proto_pipeline.ByteSize() < MAX_GRAPH_BYTES / 4
