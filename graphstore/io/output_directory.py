"""Output directories: data sets, runs, predictions and the demo. Each records the checksums of its own files."""

import contextlib
import os
import posixpath
import re
import urllib.parse
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.io.overwrite import OverwritePolicy
from graphstore.io.storage import PARTIAL_PREFIX, StoragePath, copy_permissions, hash_json

WORK_DIRECTORY = ".hopgraph-work"
OWNER = f"{WORK_DIRECTORY}/owner"
HEARTBEAT = f"{WORK_DIRECTORY}/heartbeat"
_JOURNAL = f"{WORK_DIRECTORY}/checksums"
_PERMISSIONS = f"{WORK_DIRECTORY}/permissions"
CHECKSUMS_KEY = "checksums"
UNKNOWN_CHECKSUM = ""
"""Recorded for a file that may be replaced, but is never deleted."""


def _is_scratch(path: str) -> bool:
    return path.startswith(WORK_DIRECTORY + "/") or posixpath.basename(path).startswith(PARTIAL_PREFIX)


@dataclass(frozen=True)
class OutputDirectory:
    """A directory whose `marker` file has `"hopgraph": kind`.

    The checksum of each file is added to a journal before the file is published, and `commit_journal` moves the
    journal into the marker. Only recorded files are deleted.
    """

    root: StoragePath
    kind: str
    marker: str
    path_pattern: str
    """Matches the relative paths that the format may use. A match does not show that hopgraph wrote the file."""

    def read_marker(self) -> dict[str, Any] | None:
        if not (self.root / self.marker).is_file():
            return None
        try:
            content = (self.root / self.marker).read_json()
        except InputError:
            return None
        return content if isinstance(content, dict) and content.get("hopgraph") == self.kind else None

    def is_format_path(self, path: str) -> bool:
        return bool(re.fullmatch(self.path_pattern, path)) and ".." not in path.split("/")

    def list_format_paths(self) -> list[str]:
        return [path for path in self.root.list_files() if self.is_format_path(path)]

    def list_scratch_files(self) -> list[StoragePath]:
        return [self.root / path for path in self.root.list_files() if _is_scratch(path)]

    def get_file(self, path: str, records_checksum: bool = True) -> ManagedFile:
        return ManagedFile((self.root / path).uri, self, path, records_checksum and self.is_format_path(path))

    def check_foreign_files(self, overwrite: bool) -> None:
        """Refuse a directory of other files without `overwrite`, and always if one has a path of the format."""
        if self.root.is_file():
            raise InputError(f"{self.root} is a file; --out must be a directory")
        if self.read_marker():
            return
        paths = [path for path in self.root.list_files() if not _is_scratch(path)]
        if conflicting_path := next((path for path in paths if path == self.marker or self.is_format_path(path)), None):
            raise InputError(
                f"{self.root} is not a hopgraph {self.kind}, and its {conflicting_path} would be lost; change --out"
            )
        if paths and not overwrite:
            raise InputError(
                f"{self.root} is not empty and is not a hopgraph {self.kind}; "
                "change --out, or pass --overwrite to write beside its files"
            )

    def read_committed_checksums(self) -> Mapping[str, str] | None:
        checksums = (self.read_marker() or {}).get(CHECKSUMS_KEY)
        return checksums if isinstance(checksums, dict) else None

    def _list_journal(self) -> list[StoragePath]:
        return [self.root / _JOURNAL / name for name in (self.root / _JOURNAL).list_files() if name.endswith(".json")]

    def has_checksums(self) -> bool:
        return self.read_committed_checksums() is not None or bool(self._list_journal())

    def read_checksums(self) -> dict[str, set[str]]:
        """Return the SHA-256 of every recorded version of each file, by relative path."""
        entries = [self.read_committed_checksums() or {}]
        for file in self._list_journal():
            with contextlib.suppress(FileNotFoundError, InputError):
                entries.append(file.read_json())
        checksums = defaultdict(set)
        for entry in entries:
            for path in filter(self.is_format_path, entry):
                checksums[path].add(entry[path])
        return dict(checksums)

    def record_checksums(self, checksums: Mapping[str, str]) -> StoragePath:
        """Add an entry to the journal and return its file. Concurrent writers use separate files."""
        file = self.root / _JOURNAL / f"{hash_json(checksums)}.json"
        file.write_json(checksums)
        return file

    def commit_journal(self) -> None:
        if not self._list_journal() or not (marker := self.read_marker()):
            return
        committed = {}
        for path, versions in sorted(self.read_checksums().items()):
            if (file := self.root / path).is_file():
                is_current = len(versions) > 1 and (actual := file.compute_sha256()) in versions
                committed[path] = actual if is_current else max(versions)
        self.get_file(self.marker).write_json(marker | {CHECKSUMS_KEY: committed})

    def forget_checksums(self, paths: Collection[str]) -> None:
        """Remove `paths` from the committed checksums."""
        checksums = {
            path: value for path, value in (self.read_committed_checksums() or {}).items() if path not in paths
        }
        if marker := self.read_marker():
            self.get_file(self.marker).write_json(marker | {CHECKSUMS_KEY: checksums})

    def check_replaceable(self, paths: Iterable[str], policy: OverwritePolicy) -> None:
        """Apply `policy` to `paths`, which the command may write, and to the recorded files, which it may delete."""
        checksums = self.read_checksums()
        policy.check_not_inputs([self.root / self.marker])
        policy.check_replaceable({self.root / path: checksums.get(path, ()) for path in sorted({*paths, *checksums})})

    def start(self, marker: dict[str, Any], completion_file: str) -> None:
        """Delete `completion_file`, which makes the output look finished, and each recorded file. Write the marker."""
        checksums = self.read_checksums()
        retained = {path: UNKNOWN_CHECKSUM for path, versions in checksums.items() if versions == {UNKNOWN_CHECKSUM}}
        self.mark_unfinished(completion_file)
        for path in checksums.keys() - retained.keys():
            self.get_file(path).delete()
        new_entry = self.record_checksums(retained)
        for file in set(self._list_journal()) - {new_entry}:
            file.delete()
        self.get_file(self.marker).write_json({"hopgraph": self.kind, **marker})

    def delete_unfinished_output(self) -> None:
        """Delete the recorded files, the directories that this empties, the marker and the scratch files."""
        paths = list(self.read_checksums())
        for path in (*paths, self.marker):
            (self.root / path).delete()
        for parent in sorted({str(parent) for path in paths for parent in Path(path).parents[:-1]}, reverse=True):
            (self.root / parent).delete_if_empty()
        self.clear_scratch()

    def mark_unfinished(self, completion_file: str) -> None:
        """Delete `completion_file`. It may hold the committed checksums, so they are copied to the journal first."""
        if committed := self.read_committed_checksums():
            self.record_checksums(committed)
        self.get_file(completion_file).delete()

    def clear_scratch(self) -> None:
        """Delete the temporary files and the journal, but not the files of a lease."""
        paths = [path for path in self.root.list_files() if _is_scratch(path)]
        if OWNER not in paths:
            (self.root / WORK_DIRECTORY).delete_directory()
            paths = [path for path in paths if not path.startswith(WORK_DIRECTORY + "/")]
        work_entries = {
            "/".join(path.split("/")[:2]) if path.startswith(WORK_DIRECTORY + "/") else path for path in paths
        }
        for path in work_entries - {OWNER, HEARTBEAT}:
            if path in paths:
                (self.root / path).delete()
            else:
                (self.root / path).delete_directory()


@dataclass(frozen=True)
class ManagedFile(StoragePath):
    """A file of an output directory. It keeps its permissions when it is deleted and later written again."""

    directory: OutputDirectory = field(compare=False)
    relative_path: str
    records_checksum: bool

    @property
    def _permissions_file(self) -> str:
        return (self.directory.root / _PERMISSIONS / urllib.parse.quote(self.relative_path, safe="")).uri

    def resolve_path(self) -> str:
        """A symbolic link is replaced itself, because its target is not a file of the directory."""
        return os.path.join(os.path.realpath(os.path.dirname(self.uri)), self.name)

    def get_permissions(self) -> os.stat_result | None:
        if self.relative_path.startswith(WORK_DIRECTORY + "/"):  # A staged replacement of the file with the same name.
            return self.directory.get_file(self.name).get_permissions()
        if not self.is_local:
            return None
        return super().get_permissions() or StoragePath(self._permissions_file).get_permissions()

    def publish(self, temporary_path: str) -> None:
        if self.records_checksum:
            self.directory.record_checksums({self.relative_path: StoragePath(temporary_path).compute_sha256()})
        super().publish(temporary_path)

    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        if self.is_local or self.records_checksum:
            with self.write_atomically() as path:
                Path(path).write_bytes(data)
        else:
            super().write_bytes(data)

    def delete(self) -> None:
        if permissions := super().get_permissions():
            StoragePath(self._permissions_file).write_bytes(b"")
            copy_permissions(permissions, self._permissions_file)
        super().delete()
