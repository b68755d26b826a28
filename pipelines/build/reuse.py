"""Taking the index and the shards of `job.reuse`. Whatever fails its checksum is built again."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from graphstore.errors import InputError
from graphstore.format.manifest import REJECTS, WARNINGS, OutputRecord, read_manifest
from graphstore.format.writer import ReportLine, copy_verified_file
from graphstore.io.storage import FileEntry, StoragePath
from pipelines.build.commit import REQUEST_THREAD_COUNT
from pipelines.build.job import Job
from pipelines.build.results import INDEX, OutputResult, SideTables, hash_result

_COPY_DIRECTORY = "reused"
_DAMAGE_ERRORS = (InputError, OSError, ValueError, KeyError, TypeError)
"""Raised by a missing file or invalid JSON. A `StoreError` is not among them, and fails the build."""


@dataclass(frozen=True)
class StoredOutput:
    """The index or one shard, as the manifest of the data set at `root` describes it."""

    root: StoragePath
    record: OutputRecord
    files: list[FileEntry]

    def _read_report(self, path: str, byte_range: Sequence[int]) -> list[ReportLine]:
        start, end = byte_range
        text = b"".join((self.root / path).read_blocks(start, end)) if start < end else b""
        return list(map(json.loads, text.splitlines()))

    def read_result(self, input_hash: str) -> OutputResult | None:
        """Return the result if it was built from `input_hash` and has its checksum. Its files are not verified."""
        with contextlib.suppress(*_DAMAGE_ERRORS):
            if self.record["inputs"] == input_hash:
                result = OutputResult(
                    inputs=input_hash,
                    files=self.files,
                    counts=self.record["counts"],
                    rejects=self._read_report(REJECTS, self.record["rejects"]),
                    warnings=self._read_report(WARNINGS, self.record["warnings"]),
                    is_reused=True,
                )
                return result if hash_result(result) == self.record["checksum"] else None
        return None


def list_stored_outputs(job: Job) -> dict[str, StoredOutput]:
    """Return the outputs of `job.reuse` by name. A data set of format 1 records none."""
    if not job.reuse:
        return {}
    with contextlib.suppress(*_DAMAGE_ERRORS):
        manifest = read_manifest(job.reuse)
        records, files = manifest["outputs"], {entry["path"]: entry for entry in manifest["files"]}
        side_files = [entry for path, entry in files.items() if path not in records and path not in (REJECTS, WARNINGS)]
        return {
            **{path: StoredOutput(job.reuse, records[path], [files[path]]) for path in files if path in records},
            INDEX: StoredOutput(job.reuse, {**records[INDEX], "counts": manifest["side"]}, side_files),
        }
    return {}


def _read_stored_index(job: Job) -> SideTables | None:
    stored = list_stored_outputs(job).get(INDEX) if job.source_splits else None
    if result := stored and stored.read_result(job.index_key):
        return SideTables(result["files"], result["counts"], result["rejects"], result["warnings"])
    return None


def list_index_files(job: Job) -> list[FileEntry]:
    """Return the side table files of `job.reuse` if they were built from the sources and options of `job`."""
    index = _read_stored_index(job)
    return index.files if index else []


def stage_index_file(job: Job, entry: FileEntry) -> bool:
    """Copy the file of `entry` from `job.reuse` to the staging directory. Return whether it has its checksum."""
    assert job.reuse
    return copy_verified_file(job.reuse, job.staging.root / _COPY_DIRECTORY, entry)


def attach_index(job: Job, are_intact: Sequence[bool]) -> Job:
    """Return `job` with its `reused_index`, if `are_intact`, the results of `stage_index_file`, are all true."""
    return dataclasses.replace(job, reused_index=_read_stored_index(job)) if are_intact and all(are_intact) else job


def publish_index(job: Job, index: SideTables) -> None:
    """Publish the staged files of `index` in `job.out`."""
    if not job.out.is_replacement:
        job.out.check_owned()
        job.out.directory.check_recorded(index.files_by_path)
        job.out.directory.record_checksums({entry["path"]: entry["sha256"] for entry in index.files})

    def publish_file(path: str) -> None:
        job.out.check_not_sealed()
        (job.out / path).link_from(job.staging.root / _COPY_DIRECTORY / path)

    with ThreadPoolExecutor(REQUEST_THREAD_COUNT) as executor:
        list(executor.map(publish_file, index.files_by_path))
