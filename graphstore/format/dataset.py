"""Read access to a finished data set."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format.manifest import MANIFEST, RECIPE, REJECTS, read_manifest
from graphstore.format.parts import list_parts, memory_map_table, read_parquet_parts
from graphstore.format.registry import get_task_format
from graphstore.format.writer import is_intact
from graphstore.io.storage import FileEntry, StoragePath
from graphstore.paths import PathLike


def create_stale_error(root: StoragePath) -> InputError:
    """Return the error for a data set at `root` that changed after it was opened."""
    return InputError(
        f"{root} has been rebuilt, changed or removed since it was loaded; "
        "load it again with hopgraph.load or hopgraph.open, or restart the command"
    )


class Dataset:
    """The data set that one manifest describes. A read returns that manifest's content, or raises `InputError`."""

    def __init__(self, path: PathLike | StoragePath) -> None:
        self.root = StoragePath.from_path(path)
        self.manifest = read_manifest(self.root)
        self.task: str = self.manifest["task"]
        self.format = get_task_format(self.task)
        self.fingerprint: str = self.manifest["fingerprint"]
        self.splits: dict[str, dict[str, Any]] = self.manifest["splits"]
        self.files: dict[str, FileEntry] = {entry["path"]: entry for entry in self.manifest["files"]}
        self._mapped_file_stats: dict[str, os.stat_result] = {}

    def list_shards(self, split: str) -> list[FileEntry]:
        """Return the manifest entries of the shards of `split`, in input order."""
        if split not in self.splits:
            raise InputError(f"{self.root} has no {split!r} split; it has {', '.join(self.splits) or 'no questions'}")
        return [entry for path, entry in self.files.items() if path.startswith(split + "/")]

    def list_files(self) -> list[StoragePath]:
        return [self.root / path for path in (RECIPE, MANIFEST, *self.files)]

    def _get_integrity_error(self, entry: FileEntry) -> str | None:
        if is_intact(self.root, entry):
            return None
        return f"{entry['path']} " + ("has changed" if (self.root / entry["path"]).is_file() else "is missing")

    def list_stray_paths(self) -> list[str]:
        """Return the unlisted Parquet files of the splits and side tables, which other tools read by directory."""
        prefixes = tuple(f"{directory}/" for directory in (*self.splits, *self.format.side_tables))
        return [
            path
            for path in self.root.list_files()
            if path.endswith(".parquet") and path.startswith(prefixes) and path not in self.files
        ]

    def list_integrity_errors(self) -> list[str]:
        """Return a message for each missing or changed file, and for each shard that the manifest does not list."""
        errors = [error for entry in self.files.values() if (error := self._get_integrity_error(entry))]
        return errors + [f"{path} is not in the manifest" for path in self.list_stray_paths()]

    def _require_same_manifest(self) -> None:
        try:
            is_current = read_manifest(self.root)["files"] == self.manifest["files"]
        except InputError, FileNotFoundError:
            is_current = False
        if not is_current:
            raise create_stale_error(self.root) from None

    @contextlib.contextmanager
    def guard_reads(self) -> Iterator[None]:
        """Wrap code that opens files by path. If a rebuild has begun by its end, its result or error is discarded."""
        try:
            yield
        finally:
            self._require_same_manifest()

    def require_intact_mappings(self) -> None:
        """Raise if a memory-mapped file was overwritten in place, as by `cp`. A mapping survives a build's rename."""
        for path, mapped_stat in self._mapped_file_stats.items():
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                current_stat = os.stat(path)
                if os.path.samestat(mapped_stat, current_stat) and (mapped_stat.st_size, mapped_stat.st_mtime_ns) != (
                    current_stat.st_size,
                    current_stat.st_mtime_ns,
                ):
                    raise create_stale_error(self.root)

    def verify_file(self, entry: FileEntry) -> StoragePath:
        """Return the path of the file of `entry`. Raise `InputError` if its size or checksum differs."""
        if error := self._get_integrity_error(entry):
            self._require_same_manifest()
            raise InputError(f"{self.root} is damaged: {error}; to repair it, run its build command with --overwrite")
        file = self.root / entry["path"]
        if file.is_local and file.name.endswith(".arrow"):
            self._mapped_file_stats[file.uri] = os.stat(file.uri)
        return file

    def verify_file_sizes(self) -> None:
        """Raise `InputError` if a file is missing or has another size. This takes one listing, and reads no file."""
        sizes = self.root.list_file_sizes()
        for path, entry in self.files.items():
            if sizes.get(path) != entry["bytes"]:
                self.verify_file(entry)

    def verify_side_table(self, path: str) -> None:
        """Raise `InputError` if the size or checksum of a part of the side table `path` differs."""
        for entry in list_parts(self.files, path):
            self.verify_file(entry)

    def side_table(self, path: str) -> pa.Table:
        """Load the side table at the relative `path`. Parquet is read into memory, and Arrow is memory-mapped."""
        with self.guard_reads():
            self.verify_side_table(path)
            if path.endswith(".parquet"):
                return pa.concat_tables(read_parquet_parts(self.root, self.files, path))
            return pa.table(memory_map_table(self.root, self.files, path))

    def rejects(self, split: str) -> Iterator[dict[str, Any]]:
        """Yield the rejects of `split`, which are the questions without a row, in input order."""
        with self.guard_reads(), self.verify_file(self.files[REJECTS]).open_stream() as lines:
            yield from (reject for reject in map(json.loads, lines) if reject["split"] == split)
