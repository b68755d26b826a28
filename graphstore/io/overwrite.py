"""The overwrite policy of every command.

An input is never replaced or deleted. Any other file is replaced only if a recorded checksum proves that it is
unmodified output of hopgraph, or if the user passed `--overwrite`. Output directories store these checksums themselves
(`graphstore.io.output_directory`); those of single files are in the user's state directory
(`graphstore.io.output_file`).
"""

import os
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath


def get_file_identity(file: StoragePath) -> Hashable:
    """Return a key that is equal for all paths of one file, including symbolic links and hard links."""
    if not file.is_local:
        return file.uri.replace("gcs://", "gs://", 1)
    try:
        status = os.stat(file.uri)
    except OSError:
        return os.path.realpath(file.uri)
    return status.st_dev, status.st_ino


@dataclass(frozen=True)
class OverwritePolicy:
    overwrite: bool = False
    inputs: Collection[StoragePath] = ()
    """The files that the command reads."""

    def check_not_inputs(self, files: Iterable[StoragePath]) -> None:
        """Raise `InputError` if one of `files` is an input, regardless of `overwrite`."""
        inputs = {get_file_identity(file): file for file in self.inputs}
        for file in files:
            if input_file := inputs.get(get_file_identity(file)):
                alias = "" if input_file.uri == file.uri else f" (the same file as {input_file})"
                raise InputError(
                    f"{file}{alias} is an input of this command and is never replaced; choose another output path"
                )

    def check_replaceable(self, checksums: Mapping[StoragePath, Collection[str]]) -> None:
        """Raise `InputError` unless each file may be replaced or deleted. The values are its recorded SHA-256s."""
        self.check_not_inputs(checksums)
        for file, recorded in checksums.items():
            if file.is_directory():
                raise InputError(f"{file} is a directory; expected a file path")
            # An empty file, as `mktemp` creates, has no content to lose.
            if self.overwrite or not file.get_size() or (recorded and file.compute_sha256() in recorded):
                continue
            cause = "was modified after hopgraph wrote it" if recorded else "exists and is not a recorded output"
            raise InputError(f"{file} {cause}; move it, choose another output path, or pass --overwrite to replace it")
