"""Static checks of the image and the RayJob. deploy/rehearse.py executes the Dockerfile's steps."""

import configparser
import os
import re
import shlex
import subprocess

import pytest
import yaml

from deploy.rehearse import read_instructions
from hopgraph.cli.arguments import create_parser
from tests.helpers import REPOSITORY, write_file

DOCKERFILE = (REPOSITORY / "Dockerfile").read_text()
PINS = dict(re.findall(r"^(\S+)==(\S+)", (REPOSITORY / "constraints.txt").read_text(), re.MULTILINE))


def test_image_uses_pinned_versions():
    assert re.search(r"FROM apache/beam_python(3\.\d+)_sdk:(\S+)", DOCKERFILE).groups() == (
        re.search(r"FROM python:(3\.\d+)", DOCKERFILE)[1],
        PINS["apache-beam"],
    )
    image_versions = dict(re.findall(r"([\w-]+)(?:\[\w+\])?==([\d.]+)", DOCKERFILE))
    assert image_versions == {name: PINS[name] for name in ("torch", "apache-beam", "ray")}


def test_image_finds_the_gpu_driver_that_gke_mounts():
    variables = dict(
        word.split("=", 1) for name, text in read_instructions() if name == "ENV" for word in shlex.split(text)
    )
    assert "/usr/local/nvidia/lib64" in variables["LD_LIBRARY_PATH"].split(":")


def test_image_copies_every_package_and_only_existing_files():
    sources = {
        source
        for name, text in read_instructions()
        if name == "COPY" and not text.startswith("--from")
        for source in shlex.split(text)[:-1]
    }
    configuration = configparser.ConfigParser()
    configuration.read(REPOSITORY / "setup.cfg")
    assert set(configuration["options.packages.find"]["include"].replace("*", "").split()) <= sources
    assert [source for source in sources if not (REPOSITORY / source).exists()] == []


def test_rayjob_command_matches_cluster_spec():
    spec = yaml.safe_load((REPOSITORY / "deploy/rayjob.yaml").read_text())["spec"]
    command = create_parser().parse_args(shlex.split(spec["entrypoint"])[1:])
    assert command.workers == spec["rayClusterSpec"]["workerGroupSpecs"][0]["replicas"]
    assert spec["rayClusterSpec"]["rayVersion"] == PINS["ray"]


@pytest.mark.parametrize(
    ("arguments", "expected_command"),
    [
        ([], "hopgraph --help"),
        (["info", "my data"], "hopgraph info my data"),
        (["--id=1", "--logging_endpoint=localhost:1"], "boot --id=1 --logging_endpoint=localhost:1"),
        (["ray", "start", "--head"], "ray start --head"),
    ],
)
def test_entry_point_selects_program(tmp_path, arguments, expected_command):
    for name in ("hopgraph", "boot", "ray"):
        write_file(tmp_path / name, f"#!/bin/sh\nprintf '%s\\n' {name} \"$@\"").chmod(0o755)
    script = (REPOSITORY / "deploy/entrypoint.sh").read_text().replace("/opt/apache/beam", str(tmp_path))
    command = ["/bin/sh", "-c", script, "-", *arguments]
    lines = subprocess.check_output(command, env=os.environ | {"PATH": str(tmp_path)}, text=True).splitlines()
    assert " ".join(lines) == expected_command and lines[1:] in (arguments, arguments[1:], ["--help"])
