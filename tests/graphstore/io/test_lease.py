import errno
import json
import os

import pytest

import hopgraph
from graphstore.errors import HopgraphError, InputError
from graphstore.format.manifest import get_dataset_directory
from graphstore.io import lease
from graphstore.io.lease import open_output_directory
from graphstore.io.output_directory import OWNER, OutputDirectory
from graphstore.io.storage import StoragePath
from tests.helpers import train_in_process, write_file
from trainers.inference.predictions import get_predictions_directory
from trainers.training.run import get_run_directory


def create_directory(path):
    return OutputDirectory(StoragePath.from_path(path), "run", "run.json", "best")


@pytest.fixture(params=["flock", "no flock", "host-local flock"])
def file_system(request, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    if request.param == "no flock":
        monkeypatch.setattr(lease.fcntl, "flock", fail)
    elif request.param == "host-local flock":  # As on NFS, with each command on another host.
        monkeypatch.setattr(lease.fcntl, "flock", lambda *_: None)
        monkeypatch.setattr(lease, "_get_host_id", lambda: os.urandom(8).hex())
        monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.5)


def test_second_lease_is_refused_and_release_leaves_no_files(tmp_path, file_system):
    directory = create_directory(tmp_path / "run")
    with open_output_directory(directory, False) as first:
        with pytest.raises(InputError, match="another command"), open_output_directory(directory, True):
            pass
        assert first.is_held()
    assert not (tmp_path / "run").exists()


def test_second_command_is_refused(sample, sample_files, walker_run, tmp_path, file_system):
    commands = {
        get_run_directory: lambda: train_in_process(sample, tmp_path, overwrite=True),
        get_dataset_directory: lambda: hopgraph.build("kb", out=tmp_path, overwrite=True, **sample_files),
        get_predictions_directory: lambda: hopgraph.predict(
            walker_run, sample, out=tmp_path, no_ray=True, overwrite=True
        ),
    }
    for get_directory, run_command in commands.items():
        with lease.acquire_lease(get_directory(StoragePath.from_path(tmp_path)), False) as first:
            with pytest.raises(InputError, match="another command"):
                run_command()
            assert first.is_held()


def test_worker_cannot_write_after_lease_is_lost(tmp_path):
    with open_output_directory(create_directory(tmp_path), False) as old:
        pass
    with open_output_directory(create_directory(tmp_path), False), pytest.raises(HopgraphError, match="taken over"):
        old.file("best")


@pytest.mark.parametrize("change", [{"started_at": 0}, {"host": "another"}])
def test_lease_of_dead_owner_expires(tmp_path, file_system, change, monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    with open_output_directory(create_directory(tmp_path), False) as first:
        pass
    write_file(tmp_path / OWNER, json.dumps(json.loads(first.token) | change))
    with open_output_directory(create_directory(tmp_path), False) as second:
        assert second.is_held()
