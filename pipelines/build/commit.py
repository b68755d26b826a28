"""The stages that claim the output directory, seal the build and commit it.

Duplicates of a stage may run at any time. So each operation here either writes the same bytes in every duplicate, or
deletes a file that is no part of the new data set. In particular, the old manifest is replaced and never deleted: the
new recipe invalidates it before the first data set file changes.
"""

import contextlib
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import cast

from graphstore.errors import HopgraphError, InputError
from graphstore.format.manifest import (
    MANIFEST,
    RECIPE,
    REJECTS,
    WARNINGS,
    Description,
    OutputRecord,
    parse_manifest,
    summarize_split,
    write_manifest,
)
from graphstore.format.schema import SPLITS
from graphstore.format.writer import open_report
from graphstore.io.output_directory import UNKNOWN_CHECKSUM
from graphstore.io.storage import FileEntry, StoragePath
from pipelines.build.job import Job
from pipelines.build.plan import Shard
from pipelines.build.results import INDEX, OutputResult, SideTables, hash_result
from pipelines.options import TaskOptions

REQUEST_THREAD_COUNT = 16
"""The latency of an object store dominates a stage that makes one request for each file."""


def claim_directory(job: Job) -> None:
    """Write the recipe of `job`, unless it is a replacement, and stop any other job that writes to `job.out`.

    Call it after the inputs are parsed, so that invalid input leaves no trace.
    """
    if not job.out.is_replacement:
        if job.out.directory.read_marker() is None:
            _write_recipe(job)
        job.out.check_owned()
    for staging_root in job.out.list_other_staging_roots():
        with contextlib.suppress(OSError):  # Its job may still be writing.
            staging_root.delete_directory()


def _write_recipe(job: Job) -> None:
    job.out.directory.get_file(RECIPE).write_json({"hopgraph": job.out.directory.kind, **job.recipe})


def _check_files(job: Job, files: Sequence[FileEntry]) -> None:
    sizes = (job.out.replacement_root if job.out.is_replacement else job.out).list_file_sizes()
    if changed_path := next((entry["path"] for entry in files if sizes.get(entry["path"]) != entry["bytes"]), None):
        error = HopgraphError(
            f"{job.out / changed_path} was changed or removed during the build; run the same command again"
        )
        if job.out.running_marker.is_file():
            job.staging.write_input_error(error)  # A completion marker lists the file, so the rerun discards them.
        raise error


def _read_results(job: Job, side_tables: SideTables, shards: Sequence[Shard]) -> Iterator[tuple[str, OutputResult]]:
    yield INDEX, side_tables.to_result(job.index_key)
    with ThreadPoolExecutor(REQUEST_THREAD_COUNT) as executor:
        names = (shard.name for shard in shards)
        markers = executor.map(job.staging.read_completion_marker, names, buffersize=REQUEST_THREAD_COUNT)
        yield from zip((shard.path for shard in shards), cast(Iterator[OutputResult], markers), strict=True)


def seal_build(
    job: Job,
    side_tables: SideTables,
    options: TaskOptions,
    shards: Sequence[Shard],
    counts: Mapping[str, Mapping[str, int]],
) -> None:
    """Write the rejects and the warnings, one shard at a time, and stage the manifest.

    Args:
        job: The build.
        side_tables: The side tables.
        options: The resolved options, which the manifest records.
        shards: All shards, in order. Each must have a completion marker.
        counts: The counters of each split, summed over its shards.
    """
    if message := job.staging.read_input_error():
        raise InputError(message)
    records: dict[str, OutputRecord] = {}
    files: list[FileEntry] = []
    with open_report(job.out, REJECTS) as rejects, open_report(job.out, WARNINGS) as warnings:
        for name, result in _read_results(job, side_tables, shards):
            files += result["files"] if name != INDEX else []
            records[name] = OutputRecord(
                inputs=result["inputs"],
                checksum=hash_result(result),
                rejects=rejects.write(result["rejects"]),
                warnings=warnings.write(result["warnings"]),
            )
            if name != INDEX:
                records[name]["counts"] = result["counts"]
        files += [*side_tables.files, rejects.publish(), warnings.publish()]
    _check_files(job, files)
    description: Description = {
        **job.recipe,
        "options": options.to_recorded_dict(),
        "splits": {split: summarize_split(job.task, counts[split]) for split in SPLITS if split in counts},
        "side": side_tables.summary,
        "outputs": records,
    }
    write_manifest(job.staging.root, description, files)
    job.out.running_marker.delete()


def _list_parents(paths: Collection[str]) -> set[str]:
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents[:-1]}


def _list_obsolete_paths(job: Job, new_paths: set[str]) -> set[str]:
    """Return the files of earlier builds that are not in `new_paths`. Refuse any other file that obstructs those."""
    # In this order, because a duplicate records its files before it publishes them.
    existing_paths, checksums = job.out.list_files(), job.out.directory.read_checksums()
    obsolete_paths = {path for path, versions in checksums.items() if versions != {UNKNOWN_CHECKSUM}} - new_paths
    new_directories = _list_parents(new_paths)
    for path in existing_paths:
        is_obstacle = path in new_directories or posixpath.dirname(path) in new_paths
        if (path in new_paths and path not in checksums) or (is_obstacle and path not in obsolete_paths):
            raise job.out.directory.create_unrecorded_error(path)
    return obsolete_paths


def _delete_obsolete_file(file: StoragePath) -> None:
    try:
        file.delete()
    except OSError, HopgraphError:
        if file.is_file():  # Otherwise a duplicate has changed a side table between a file and a directory.
            raise


def _delete_obsolete_directory(directory: StoragePath) -> None:
    if directory.is_local:
        directory.delete_if_empty()
    elif directory.is_directory() and not directory.list_files():  # pyarrow creates a marker object on deletion.
        directory.delete_directory()


def _publish_files(job: Job, files: Sequence[FileEntry]) -> None:
    out, root, new_paths = job.out, job.out.directory.root, {entry["path"] for entry in files}
    obsolete_paths = _list_obsolete_paths(job, new_paths)
    if out.is_replacement:
        _check_files(job, files)
        out.directory.record_checksums({entry["path"]: entry["sha256"] for entry in files})
        _write_recipe(job)

    def publish_file(path: str) -> None:
        if not out.is_local:  # Copies take long enough for another build to take over.
            out.check_owned()
        out.directory.get_file(path, records_checksum=False).link_from(out / path)

    out.check_owned()
    with ThreadPoolExecutor(REQUEST_THREAD_COUNT) as executor:
        list(executor.map(_delete_obsolete_file, (root / path for path in sorted(obsolete_paths))))
        for path in sorted(_list_parents(obsolete_paths) - _list_parents(new_paths), reverse=True):
            _delete_obsolete_directory(root / path)
        if out.is_replacement:
            list(executor.map(publish_file, sorted(new_paths)))


def commit_dataset(job: Job) -> None:
    """Publish the files and the manifest of the sealed build `job`, and delete its staged files."""
    try:
        if not job.out.is_committed():
            if not job.out.is_sealed():
                raise job.out.create_takeover_error()
            manifest = parse_manifest(job.staging.root)
            if job.pin:
                job.pin.check(manifest["fingerprint"])
            _publish_files(job, manifest["files"])
            job.out.check_owned()
            job.out.directory.get_file(MANIFEST, records_checksum=False).link_from(job.staging.root / MANIFEST)
    except OSError, HopgraphError:
        if not job.out.is_committed():  # Otherwise a duplicate has finished, and deleted the staged files.
            raise
    job.out.clear_scratch()
