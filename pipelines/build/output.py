"""The output directory as the workers of one build see it.

A build into a directory without another build writes its files in place. A replacement writes them to its staging
directory, and the commit publishes them. A build is in one of three states, and never returns to an earlier one:

1. Running: the launcher has written `_RUNNING_MARKER` to the staging directory.
2. Sealed: the staging directory holds the manifest, so only the commit has work left.
3. Committed: the data set holds the manifest. The staging directory is then deleted.
"""

import contextlib
import os
import posixpath
import re
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from graphstore.errors import HopgraphError
from graphstore.format.manifest import MANIFEST, DatasetDirectory, get_dataset_directory
from graphstore.format.parts import get_part_path
from graphstore.io.output_directory import WORK_DIRECTORY
from graphstore.io.storage import StoragePath

_RUNNING_MARKER = "running"
_REPLACEMENT_DIRECTORY = "files"
_KEY_PREFIX_LENGTH = 16


@dataclass(frozen=True)
class _StagedPath(StoragePath):
    """A path in the staging directory. It refuses writes once the build is sealed, which stops a late duplicate."""

    output: BuildOutput = field(compare=False)

    def __truediv__(self, name: str) -> StoragePath:
        return _StagedPath(posixpath.join(self.uri, name), self.output)

    def create_temporary_path(self) -> contextlib.AbstractContextManager[str]:
        if self.is_local:
            self.output.check_not_sealed()
        return super().create_temporary_path()

    def _upload(self, data: bytes | pa.Buffer) -> None:
        self.output.check_not_sealed()
        super()._upload(data)


@dataclass(frozen=True)
class _ReplacementFile(_StagedPath):
    """A staged data set file, with the permissions of the file that it will replace."""

    relative_path: str

    def get_permissions(self) -> os.stat_result | None:
        # A side table may change between one file and a directory of parts.
        path, parent = self.relative_path, posixpath.dirname(self.relative_path)
        paths = path, parent, get_part_path(path, 0, 2), get_part_path(parent, 0, 2)
        return next(filter(None, (self.output.directory.get_file(path).get_permissions() for path in paths)), None)


@dataclass(frozen=True)
class BuildOutput(StoragePath):
    """The directory of the data set with the build `key`. `output / path` is where the build writes the file `path`."""

    directory: DatasetDirectory
    key: str
    is_replacement: bool = False
    """Whether the files are staged until the commit, because the directory holds another build."""

    @classmethod
    def from_root(cls, root: StoragePath, key: str) -> Self:
        """Return the output of the build with `key` in the directory `root`."""
        return cls(root.uri, get_dataset_directory(root), key)

    def __truediv__(self, name: str) -> StoragePath:
        if not self.directory.is_format_path(name):
            return super().__truediv__(name)
        if self.is_replacement:
            return _ReplacementFile((self.replacement_root / name).uri, self, name)
        return self.directory.get_file(name, records_checksum=False)  # `publish_file` records it.

    @property
    def staging_root(self) -> StoragePath:
        return _StagedPath(posixpath.join(self.uri, WORK_DIRECTORY, self.key[:_KEY_PREFIX_LENGTH]), self)

    @property
    def replacement_root(self) -> StoragePath:
        return self.staging_root / _REPLACEMENT_DIRECTORY

    @property
    def running_marker(self) -> StoragePath:
        """A file whose existence shows with one request that the build is neither sealed nor taken over."""
        return self.staging_root / _RUNNING_MARKER

    def is_owned(self) -> bool:
        """Return whether the recipe in the directory has the build key `key`."""
        return self.directory.read_recipe_key() == self.key

    def is_committed(self) -> bool:
        """Return whether the directory holds the manifest of this build. Its files are not verified."""
        return self.directory.read_manifest_key() == self.key and self.is_owned()

    def is_sealed(self) -> bool:
        """Return whether the build is sealed or committed."""
        return (self.staging_root / MANIFEST).is_file() or self.is_committed()  # In the order of the states.

    def check_not_sealed(self) -> None:
        if not self.running_marker.is_file() and self.is_sealed():
            raise HopgraphError(f"the build in {self} has already written its manifest")

    def create_takeover_error(self) -> HopgraphError:
        return HopgraphError(f"another command took over {self}; wait for it, or change --out")

    def check_owned(self) -> None:
        """Raise `HopgraphError` if the directory belongs to another build."""
        if not self.is_owned():
            raise self.create_takeover_error()

    def publish_file(self, path: str, temporary_path: str, sha256: str) -> None:
        file = self / path
        if self.is_replacement:
            file.publish(temporary_path)
            return
        # A remote job can outlive the lease of the command that submitted it.
        self.check_owned()
        self.check_not_sealed()
        self.directory.check_recorded([path])
        self.directory.record_checksums({path: sha256})
        file.publish(temporary_path)
        if not self.is_owned():
            # The owner changed during the upload, which may have replaced a file of the new owner.
            if file.is_file() and file.compute_sha256() == sha256:
                self.directory.mark_unfinished(MANIFEST)
                file.delete()
            raise self.create_takeover_error()

    def list_other_staging_roots(self) -> list[StoragePath]:
        """Return the staging directories of the builds with other keys."""
        names = {path.partition("/")[0] for path in (self / WORK_DIRECTORY).list_files()} - {self.staging_root.name}
        pattern = f"[0-9a-f]{{{_KEY_PREFIX_LENGTH}}}"
        return [self / WORK_DIRECTORY / name for name in sorted(names) if re.fullmatch(pattern, name)]

    def clear_scratch(self) -> None:
        """Delete the scratch files of this committed build, but not those of a later build."""
        with contextlib.suppress(OSError):  # A duplicate that writes meanwhile calls this method afterwards.
            self.staging_root.delete_directory()
            if not self.list_other_staging_roots():
                self.directory.clear_scratch()
