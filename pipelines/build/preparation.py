"""The launcher's checks of the output directory, and its preparation for the workers."""

import dataclasses
from collections.abc import Collection

import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import MANIFEST, RECIPE, REJECTS, WARNINGS, get_shard_path, parse_manifest
from graphstore.format.registry import get_task_format
from graphstore.format.schema import SPLITS
from graphstore.format.writer import is_intact
from graphstore.io.output_directory import UNKNOWN_CHECKSUM
from graphstore.io.overwrite import OverwritePolicy
from graphstore.io.storage import PARTIAL_PREFIX, StoragePath
from pipelines.build.job import Job
from pipelines.build.workers import stage_local_model


def check_output_directory(job: Job) -> bool:
    """Raise `InputError` if `job` may not write to `job.out`. Return whether it holds an attempt with the same key."""
    job.out.directory.check_foreign_files(job.overwrite)
    previous_recipe = job.out.directory.read_marker()
    if previous_recipe is None:
        return False
    if previous_recipe.get("key") != job.key and not job.overwrite:
        raise InputError(
            f"{job.out} holds a build with other {job.describe_differences(previous_recipe) or 'settings'}; "
            "change --out, or pass --overwrite to replace it"
        )
    return previous_recipe.get("key") == job.key


def is_finished(job: Job) -> bool:
    """Return whether `job.out` holds a manifest with the key of `job`, and all its files are intact."""
    try:
        dataset = Dataset(job.out.directory.root)
    except InputError:
        return False
    return dataset.manifest["key"] == job.key and all(
        is_intact(dataset.root, entry) for entry in dataset.files.values()
    )


def _list_expected_paths(job: Job) -> list[str]:
    """Return the paths that the build writes whatever its number of shards."""
    splits = {file_split.role for file_split in job.question_splits}
    if job.options.split:
        splits.update(split for split, ratio in zip(SPLITS, job.options.split_ratios, strict=False) if ratio)
    has_side_tables = job.source_splits or not job.options.SOURCE
    side_tables = get_task_format(job.task).side_tables if has_side_tables else ()
    return [REJECTS, WARNINGS, *side_tables, *(get_shard_path(split, 0) for split in sorted(splits))]


def _may_be_edited(file: StoragePath, checksums: Collection[str]) -> bool:
    """Return whether `file` lacks its recorded `checksums` and is still readable. A rerun repairs unreadable files."""
    if UNKNOWN_CHECKSUM in checksums or not file.is_file() or file.compute_sha256() in checksums:
        return False
    if not file.name.endswith(".parquet"):
        return file.name.endswith((".jsonl", ".yaml"))
    try:
        with file.open() as stream:
            return all(batch.validate() is None for batch in pq.ParquetFile(stream).iter_batches())
    except pa.ArrowException, OSError:
        return False


def _check_replaced_files(job: Job, is_rerun: bool) -> None:
    """Refuse a build that would replace or delete an input, or a file that hopgraph did not write."""
    directory, root, expected_paths = job.out.directory, job.out.directory.root, _list_expected_paths(job)
    # If the manifest is lost, nothing lists the files. The same build, or --overwrite, replaces those that it writes.
    is_unlisted = directory.read_marker() is not None and not directory.has_checksums()
    paths = directory.list_format_paths() if is_unlisted else list(directory.read_checksums())
    policy = OverwritePolicy(
        job.overwrite, {file_split.file for file_split in (*job.source_splits, *job.question_splits)}
    )
    policy.check_not_inputs(root / path for path in (*paths, *expected_paths, MANIFEST, *[RECIPE] * (not is_rerun)))
    if is_unlisted:
        directory.record_checksums(dict.fromkeys(paths, UNKNOWN_CHECKSUM))
    elif is_rerun:
        checksums = {root / path: versions for path, versions in directory.read_checksums().items()}
        policy.check_replaceable(
            {file: versions for file, versions in checksums.items() if _may_be_edited(file, versions)}
        )
    directory.check_recorded(expected_paths)


def _delete_unpublished_parts(job: Job) -> None:
    """Delete the temporary files and empty directories of an interrupted build. They obstruct a table of one file."""
    for table_path in get_task_format(job.task).side_tables:
        if (directory := job.out.directory.root / table_path).is_local and directory.is_directory():
            for name in directory.list_files():
                if name.startswith(PARTIAL_PREFIX):
                    (directory / name).delete()
            directory.delete_if_empty()


def _unseal_if_damaged(job: Job) -> None:
    if (file := job.staging.root / MANIFEST).is_file():
        try:
            is_complete = all(is_intact(job.out, entry) for entry in parse_manifest(job.staging.root)["files"])
        except InputError:
            is_complete = False
        if not is_complete:
            file.delete()


def _find_replaced_dataset(job: Job) -> StoragePath | None:
    try:
        dataset = Dataset(job.out.directory.root)
    except InputError:
        return None
    return dataset.root if dataset.task == job.task else None


def prepare_job(job: Job) -> Job:
    """Validate `job.out`, prepare it for the workers, and return the job that they run.

    A finished build with the key of `job` is left unchanged, and a damaged one is marked as unfinished.
    """
    directory = job.out.directory
    is_rerun, has_manifest = check_output_directory(job), directory.read_manifest_key() == job.key
    if has_manifest and is_finished(job):
        return job
    _check_replaced_files(job, is_rerun)
    if not is_rerun:
        _delete_unpublished_parts(job)
    if has_manifest:
        directory.mark_unfinished(MANIFEST)
    if job.staging.read_input_error():
        job.staging.root.delete_directory()
    has_other_build = bool(directory.read_manifest_key() or (not is_rerun and directory.read_marker()))
    is_replacement = has_other_build or job.out.replacement_root.is_directory()  # The latter after a partial commit.
    job = dataclasses.replace(
        job,
        out=dataclasses.replace(job.out, is_replacement=is_replacement),
        reuse=job.reuse or _find_replaced_dataset(job),
    )
    _unseal_if_damaged(job)
    if not job.out.is_sealed():
        job.out.running_marker.write_bytes(b"")
        stage_local_model(job)
    return job
