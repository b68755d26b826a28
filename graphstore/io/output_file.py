"""A single output file, such as `--predictions` or `--html`: its format, its compression and its recorded checksum."""

import bz2
import contextlib
import functools
import gzip
import hashlib
import logging
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass, field

import pyarrow as pa

from graphstore.errors import HopgraphError, InputError
from graphstore.io.filesystems import create_private_directory
from graphstore.io.overwrite import OverwritePolicy
from graphstore.io.state import get_state_directory
from graphstore.io.storage import StoragePath, hash_json
from graphstore.io.streams import get_format_suffix, get_last_suffix
from graphstore.paths import PathLike
from graphstore.text.escaping import escape_document

log = logging.getLogger("hopgraph")

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    ".gz": functools.partial(gzip.compress, mtime=0),
    ".bz2": bz2.compress,
    ".zst": zstd.compress,
}
_FORMAT_SUFFIXES = frozenset(
    """.json .jsonl .ndjson .html .htm .xhtml .xml .yaml .yml .toml .md .rst .tex .ipynb .py .sql .ttl .nt .rdf
    .csv .tsv .tab .psv .parquet .pq .arrow .feather .ipc .orc .avro .xls .xlsx .ods .db .sqlite .sqlite3 .duckdb
    .pkl .pickle .npy .npz .pt .h5 .hdf5 .safetensors .msgpack .pdf .doc .docx .svg .png .jpg .jpeg .gif .webp .dot
    .zip .tar .tgz .tbz2 .7z .rar .gz .gzip .bz2 .bzip2 .zst .zstd .xz .lzma .lz4 .br .snappy .z""".split()  # noqa: SIM905
)
"""Suffixes that name a file format. Others, such as `.txt` or `.v2`, get the default format of the output."""
_MAX_SYMLINK_DEPTH = 40


def _find_descriptor(path: str) -> int | None:
    """Return the file descriptor that `path` names, as `/dev/stdout` and `/dev/fd/3` do."""
    for _ in range(_MAX_SYMLINK_DEPTH):
        directory, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(directory) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(directory, os.readlink(path))
    return None


def _iterate_record_directories() -> Iterator[StoragePath]:
    """Yield the directory of checksum records, then a private fallback for users without a writable home."""
    yield get_state_directory() / "outputs"
    if fallback := create_private_directory("outputs"):
        yield StoragePath(fallback)


@dataclass(frozen=True)
class OutputFile(StoragePath):
    """A file whose `write_bytes` compresses by suffix, applies `policy`, and records the checksum."""

    policy: OverwritePolicy = field(compare=False)

    @property
    def is_stream(self) -> bool:
        """Whether the path is a pipe, a device or an open descriptor, which are written to and never replaced."""
        if not self.is_local or self.is_directory():
            return False
        return _find_descriptor(self.uri) is not None or (self.exists() and not self.is_file())

    def check_writable(self) -> None:
        if self.is_stream:
            if self.is_file():
                self.policy.check_not_inputs([self])
            return
        self.policy.check_replaceable({self: self._read_checksums() if self.is_file() else ()})
        if self.is_local:
            directory = os.path.dirname(self.resolve_path())
            while not os.path.exists(directory):
                directory = os.path.dirname(directory)
            if not (os.path.isdir(directory) and os.access(directory, os.W_OK)):
                raise InputError(f"cannot write {self}: {directory} is not a writable directory")

    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        self.check_writable()  # The file may have changed while the command ran.
        if compress := _COMPRESSORS.get(get_last_suffix(self.name)):
            data = compress(data)
        elif self.is_stream:
            data = escape_document(bytes(data).decode()).encode()
        if self.is_stream:
            descriptor = _find_descriptor(self.uri)
            sys.stdout.flush()
            with open(self.uri if descriptor is None else os.dup(descriptor), "wb") as stream:
                stream.write(data)
            return
        # The record lists both versions until the file is replaced, so that an interruption leaves it valid.
        checksum = hashlib.sha256(data).hexdigest()
        self._write_checksums([*self._read_checksums(), checksum])
        super().write_bytes(data)
        if not self._write_checksums([checksum]):
            log.warning(f"cannot record a checksum in {get_state_directory()}; replacing {self} will need --overwrite")

    def _iterate_records(self) -> Iterator[StoragePath]:
        name = hash_json(os.fsencode(self.resolve_path() if self.is_local else self.uri).hex())
        return (directory / name for directory in _iterate_record_directories())

    def _read_checksums(self) -> list[str]:
        checksums = []
        for record in self._iterate_records():
            with contextlib.suppress(OSError, UnicodeDecodeError):
                checksums += record.read_bytes().decode().split()
        return checksums

    def _write_checksums(self, checksums: Sequence[str]) -> bool:
        """Return whether a record was written."""
        for record in self._iterate_records():
            with contextlib.suppress(OSError, HopgraphError):
                record.write_bytes("\n".join(checksums).encode())
                return True
        return False


def prepare_output_file(path: PathLike, flag: str, suffixes: Collection[str], policy: OverwritePolicy) -> OutputFile:
    """Validate `path`, the value of `flag`, before any work. `suffixes` name the formats that the caller writes."""
    file = OutputFile(StoragePath.from_path(path).uri, policy)
    last_suffix = get_last_suffix(file.name)
    suffix = get_format_suffix(file) if last_suffix in _COMPRESSORS else last_suffix  # Others can only be read.
    if suffix in _FORMAT_SUFFIXES and suffix not in suffixes:
        policy.check_not_inputs([file])
        raise InputError(
            f"{file}: {flag} cannot write the {suffix} format; "
            f"use {' or '.join(suffixes)}, optionally followed by {' or '.join(_COMPRESSORS)}"
        )
    file.check_writable()
    return file
