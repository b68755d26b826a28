"""Build failures: a full disk, concurrent builds into one directory, and inputs that change."""

import contextlib
import dataclasses
import resource
import shutil
import tracemalloc
from pathlib import Path

import pytest

import hopgraph
from graphstore.format.kb import TRIPLES
from graphstore.format.manifest import get_dataset_directory
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_bytes
from graphstore.io.lease import acquire_lease
from graphstore.io.storage import StoragePath
from hopgraph.api import build
from pipelines.build import commit, job
from pipelines.build.parsing import stage_file_split
from pipelines.build.preparation import prepare_job
from pipelines.build.results import SideTables
from pipelines.build.workers import run_stage
from pipelines.kb.options import Options
from pipelines.kb.sources.reading import stage_source
from pipelines.readers import inputs
from tests.helpers import read_directory, run_command, write_file
from tests.servers import object_store


def plan_kb_job(kb, out):
    return job.plan_job("kb", Options(), {"kb": [StoragePath.from_path(kb)]}, StoragePath.from_path(out), False)


def test_build_reports_full_disk_and_resumes(tmp_path):
    kb = write_file(tmp_path / "kb.txt", "".join(f"e{n % 100}|r|e{n // 100}\n" for n in range(10_000)))
    arguments = ["build", "kb", "--kb", kb, "--out", tmp_path / "out", "--workers", 1]
    # The staged triples fit, and their index does not.
    result = run_command(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000)))
    assert result.returncode == 1 and f"cannot write in {tmp_path}/out/kb: " in result.stderr.splitlines()[-1]
    assert not [
        name for name in read_directory(tmp_path / "out") if "partial" in name or name.startswith("kb/adjacency")
    ]
    with pytest.raises(hopgraph.InputError, match="unfinished"):
        hopgraph.info(tmp_path / "out")
    assert hopgraph.build("kb", kb=kb, out=tmp_path / "out", workers=1)["kb"]["triples"] == 10_000
    assert hopgraph.verify(tmp_path / "out") == []


def test_concurrent_build_into_local_directory_is_rejected(sample_files, tmp_path):
    with acquire_lease(get_dataset_directory(StoragePath.from_path(tmp_path / "out")), False):
        with pytest.raises(hopgraph.InputError, match="another command is writing"):
            hopgraph.build("kb", out=tmp_path / "out", overwrite=True, **sample_files)
        assert list(read_directory(tmp_path / "out")) == [".hopgraph-work/owner"]
    assert not (tmp_path / "out").exists()


def test_build_reports_takeover_by_remote_job(sample, sample_files, tmp_path, monkeypatch):
    def simulate_takeover(*_, **__):
        shutil.copytree(sample, tmp_path / "out", dirs_exist_ok=True)
        raise hopgraph.HopgraphError("a staged file is gone")

    monkeypatch.setattr(build, "start_child_process", lambda *_, **__: contextlib.nullcontext(simulate_takeover))
    with pytest.raises(hopgraph.HopgraphError, match="took over"):
        hopgraph.build("kb", out=tmp_path / "out", kb=sample_files["kb"])
    assert read_directory(tmp_path / "out") == read_directory(sample)
    shutil.rmtree(tmp_path / "out")
    assert hopgraph.build("kb", out=tmp_path / "out", **sample_files) == hopgraph.info(sample)  # Same build key.


def test_missing_file_prevents_commit(tmp_path):
    planned_job = plan_kb_job(write_file(tmp_path / "kb.txt", "a|r|b\n"), tmp_path / "out")
    commit.claim_directory(planned_job)
    side = SideTables([{"path": "kb/names.arrow", "bytes": 1}], {}, [], [])
    with pytest.raises(hopgraph.HopgraphError, match=r"names\.arrow was changed or removed"):
        commit.seal_build(planned_job, side, planned_job.options, [], {})
    assert not (tmp_path / "out/manifest.json").exists()


def test_input_error_of_discarded_duplicate_prevents_commit(tmp_path):
    def read_changed_input():
        raise hopgraph.InputError("the input changed")

    planned_job = prepare_job(plan_kb_job(write_file(tmp_path / "kb.txt", "a|r|b\n"), tmp_path / "out"))
    with pytest.raises(hopgraph.InputError):
        planned_job.run_step("parse", read_changed_input)
    planned_job.run_step("parse", dict)
    with pytest.raises(hopgraph.InputError, match="the input changed"):
        commit.seal_build(planned_job, SideTables([], {}, [], []), planned_job.options, [], {})
    assert not prepare_job(planned_job).staging.has_completion_marker("parse")


def seal_table(kb, out, part_count, overwrite=False):
    """Return a sealed job whose only side table has `part_count` parts."""
    sealed_job = prepare_job(dataclasses.replace(plan_kb_job(kb, out), overwrite=overwrite))
    commit.claim_directory(sealed_job)
    paths = [get_part_path(TRIPLES, index, part_count) for index in range(part_count)]
    side_tables = SideTables([write_bytes(sealed_job.out, path, kb.read_bytes()) for path in paths], {}, [], [])
    commit.seal_build(sealed_job, side_tables, sealed_job.options, [], {})
    return sealed_job


@pytest.mark.parametrize("scheme", [None, "s3", "gs"])
def test_side_table_changes_between_file_and_directory(tmp_path, scheme):
    with object_store(scheme) if scheme else contextlib.nullcontext() as store:
        out = StoragePath.from_path(store.create_directory_uri() if store else tmp_path / "out")
        for index, part_count in enumerate((1, 3, 2, 1)):
            sealed_job = seal_table(write_file(tmp_path / "kb.txt", "a|r|b\n" * (index + 1)), out, part_count, True)
            assert not index or hopgraph.verify(out.uri) == []
            commit.commit_dataset(sealed_job)
            assert hopgraph.verify(out.uri) == [] and len(out.list_files()) == 4 + part_count
            assert (out / TRIPLES).is_directory() == (part_count > 1)
            if not store:
                assert not index or {file.stat().st_mode & 0o777 for file in list_table_files(out)} == {0o600}
                list_table_files(out)[0].chmod(0o600)


def list_table_files(out):
    return [path for path in sorted(Path(out.uri, "kb").rglob("*")) if path.is_file()]


def test_foreign_file_in_replaced_directory_prevents_commit(tmp_path):
    commit.commit_dataset(seal_table(write_file(tmp_path / "kb.txt", "a|r|b\n"), out := tmp_path / "out", 2))
    notes, fingerprint = write_file(out / TRIPLES / "notes.txt", "mine"), hopgraph.info(out)["fingerprint"]
    sealed_job = seal_table(write_file(tmp_path / "kb.txt", "a|r|c\n"), out, 1, overwrite=True)
    with pytest.raises(hopgraph.InputError, match=r"notes\.txt is not a recorded file"):
        commit.commit_dataset(sealed_job)
    assert hopgraph.verify(out) == [] and hopgraph.info(out)["fingerprint"] == fingerprint
    notes.unlink()
    commit.commit_dataset(sealed_job)
    assert hopgraph.verify(out) == [] and (out / TRIPLES).is_file()


def test_job_that_was_taken_over_stops_without_writing(tmp_path):
    first = seal_table(write_file(tmp_path / "kb.txt", "a|r|b\n"), out := tmp_path / "out", 1)
    commit.commit_dataset(seal_table(write_file(tmp_path / "kb.txt", "a|r|c\n"), out, 2, overwrite=True))
    expected = read_directory(out)
    for run in (lambda: commit.commit_dataset(first), lambda: run_stage(first, pytest.fail)):
        with pytest.raises(hopgraph.HopgraphError, match="took over"):
            run()
    assert read_directory(out) == expected


def test_late_duplicate_keeps_staged_files_of_next_build(tmp_path):
    commit.commit_dataset(first := seal_table(write_file(tmp_path / "kb.txt", "a|r|b\n"), out := tmp_path / "out", 1))
    second = seal_table(write_file(tmp_path / "kb.txt", "a|r|c\n"), out, 2, overwrite=True)
    assert run_stage(first, pytest.fail) == []
    commit.commit_dataset(first)
    commit.commit_dataset(second)
    assert hopgraph.verify(out) == [] and (out / TRIPLES).is_dir()


def test_missing_staged_file_fails_only_one_attempt(tmp_path):
    kb, out = write_file(tmp_path / "kb.txt", "a|r|b\n"), tmp_path / "out"
    planned_job = plan_kb_job(kb, out)
    stage_file_split(planned_job, planned_job.source_splits[0], stage_source)
    (planned_job.staging.root / f"{planned_job.source_splits[0].key}-000000-entities.arrow").delete()
    with pytest.raises(hopgraph.InputError, match="damaged or missing"):
        hopgraph.build("kb", kb=kb, out=out, workers=1)
    assert hopgraph.build("kb", kb=kb, out=out, workers=1)["kb"]["triples"] == 1


def test_input_changed_between_attempts_is_rejected(tmp_path):
    commit.claim_directory(plan_kb_job(write_file(tmp_path / "kb.txt", "a|r|b\n"), tmp_path / "out"))
    with pytest.raises(hopgraph.InputError, match="other inputs"):
        hopgraph.build("kb", kb=write_file(tmp_path / "kb.txt", "a|r|c\n"), out=tmp_path / "out")


@pytest.mark.parametrize(("name", "text"), [("kb.txt", "a|r|b\n"), ("kb.ttl", "<a> <r> <b> .\n")])
@pytest.mark.parametrize("change", [lambda text: text.replace("b", "c"), lambda _: "oops\n", lambda _: ""])
def test_input_changed_after_hashing_is_rejected_and_restaged(tmp_path, name, text, change):
    planned_job = plan_kb_job(write_file(tmp_path / name, text), tmp_path / "out")
    [file_split] = planned_job.source_splits
    write_file(tmp_path / name, change(text))
    assert "changed while the build was reading it" in stage_file_split(planned_job, file_split, stage_source)["error"]
    write_file(tmp_path / name, text)
    assert stage_file_split(planned_job, file_split, stage_source)["triples"] == 1
    assert not any(
        name.endswith("c")
        for name in planned_job.staging.read_table(f"{file_split.key}-000000-entities")["id"].to_pylist()
    )


def test_input_modified_during_scan_is_rejected(tmp_path, monkeypatch):
    def scan_then_append(*arguments):
        scanned = inputs.scan_file(*arguments)
        write_file(tmp_path / "kb.txt", "a|r|b\nc|r|d\n")
        return scanned

    monkeypatch.setattr(job, "scan_file", scan_then_append)
    with pytest.raises(hopgraph.InputError, match="changed while"):
        plan_kb_job(write_file(tmp_path / "kb.txt", "a|r|b\n"), tmp_path / "out")


def test_scan_memory_is_independent_of_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "MIN_SPLIT_BYTES", 30_000)
    monkeypatch.setattr(inputs, "MAX_SPLIT_BYTES", 60_000)
    peaks = []
    for line_count in (20_000, 400_000):
        file = StoragePath.from_path(write_file(tmp_path / "kb.txt", "a|r|b\n" * line_count))
        tracemalloc.start()
        sha256, file_splits = inputs.scan_file(file, inputs.InputFormat("pipe"), "kb", 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert sha256 == file.compute_sha256() and file_splits[-1].end == 6 * line_count
        assert max(file_split.end - file_split.start for file_split in file_splits) < 61_000
        assert [file_split.first_line for file_split in file_splits] == [
            file_split.start // 6 + 1 for file_split in file_splits
        ]
    assert peaks[1] < 2 * peaks[0]
