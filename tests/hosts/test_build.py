"""A build whose launcher and job service run on `client`, with one Beam worker on each of two other hosts."""

import random
import re

import pytest

import hopgraph
from pipelines.beam.stalls import TIMEOUT_VARIABLE
from tests.helpers import read_directory, wait_until, write_file
from tests.hosts import beam_services
from tests.hosts.storage import download_directory, upload_directory
from tests.random_graphs import sample_triples

WORKER_HOSTS = ("first", "second")


@pytest.fixture
def beam_options(hosts, bucket):
    client = hosts["client"]
    client.start("python", "-m", beam_services.__name__, "jobs", *WORKER_HOSTS, log_name="jobs.log")
    for name in WORKER_HOSTS:
        hosts[name].start("python", "-m", beam_services.__name__, "pool", log_name="pool.log")
    client.wait_for_port("client", beam_services.JOB_PORT)
    for name in WORKER_HOSTS:
        client.wait_for_port(name, beam_services.POOL_PORT)
    return [
        *("--runner=PortableRunner", f"--job_endpoint=client:{beam_services.JOB_PORT}", "--direct_num_workers=2"),
        *("--environment_type=EXTERNAL", f"--environment_config=first:{beam_services.POOL_PORT}"),
        "--sdk_location=container",
    ]


def has_cached_index(host):
    return any(host.directory.glob("cache/*/.lock"))


def test_build_fails_after_link_loss_and_rerun_gives_the_local_bytes(hosts, bucket, beam_options, tmp_path):
    client, rng = hosts["client"], random.Random(0)
    triples = sample_triples(rng, 3000, 5, 12_000)
    kb = write_file(tmp_path / "inputs/kb.txt", "".join("e{}|r{}|e{}\n".format(*triple) for triple in triples))
    questions = "".join(f"what of [e{head}]\te{tail}\n" for head, _, tail in rng.choices(triples, k=24_000))
    train = write_file(tmp_path / "inputs/questions.txt", questions)
    hopgraph.build("kb", kb=kb, train=train, hops=2, out=tmp_path / "local", workers=1, progress=False)
    upload_directory(client, tmp_path / "inputs", f"{bucket}/inputs")
    command = ["hopgraph", "build", "kb", f"--kb={bucket}/inputs/kb.txt", f"--train={bucket}/inputs/questions.txt"]
    command += ["--hops=2", f"--out={bucket}/data", "--", *beam_options]

    build = client.start(*command, **{TIMEOUT_VARIABLE: "0.75"})
    wait_until(lambda: all(has_cached_index(hosts[name]) for name in WORKER_HOSTS) or build.poll() is not None, 300)
    assert build.poll() is None, build.communicate()
    with hosts["second"].cut_link():
        _, errors = build.communicate(timeout=300)
        assert build.returncode == 1, errors
        # Depending on the moment of the cut, the runner fails or stalls. Its log precedes the error.
        assert re.match(r"hopgraph: (the runner failed|.*a worker is probably lost)", errors.splitlines()[-1]), errors
        assert not (download_directory(client, f"{bucket}/data") / "manifest.json").exists()

    # A stalled job is not cancelled, so it may compete with the rerun once the link is restored.
    client.run(*command)
    assert read_directory(download_directory(client, f"{bucket}/data")) == read_directory(tmp_path / "local")
