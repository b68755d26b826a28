"""Files and directories on any file system that `pyarrow.fs` supports."""

import contextlib
import errno
import hashlib
import io
import json
import os
import posixpath
import re
import stat
import uuid
from collections.abc import Buffer, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypedDict

import pyarrow as pa
from pyarrow import fs

from graphstore.errors import HopgraphError, InputError
from graphstore.io.filesystems import get_cache_directory, get_filesystem, translate_storage_errors, write_chunks
from graphstore.paths import PathLike

PARTIAL_PREFIX = ".hopgraph-partial-"
_URI = re.compile(r"([a-z][a-z0-9+]*://[^/]*)(.*)", re.DOTALL)
_READ_AHEAD_BYTES = 4 << 20
_MAX_SERVER_COPY_BYTES = 256 << 20
"""A server may not answer until it has copied the object, which must take less than the request timeout."""


class FileEntry(TypedDict):
    """The manifest entry of one file. `sha256` hashes its bytes, and `content` its logical content."""

    path: str
    rows: int
    bytes: int
    sha256: str
    content: str


def hash_json(value: object) -> str:
    """Return the SHA-256 of the JSON text of `value`, with sorted keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def format_json(value: object) -> str:
    """Serialize `value` as one line of JSON, without escaping non-ASCII characters."""
    return json.dumps(value, ensure_ascii=False)


def encode_json_document(value: object) -> bytes:
    """Serialize `value` as indented UTF-8 JSON with a final line feed."""
    return (json.dumps(value, ensure_ascii=False, indent=2) + "\n").encode()


def copy_permissions(source: os.stat_result, path: str, extra_mode: int = 0) -> None:
    """Give `path` the group and the mode of `source`, as far as the user and the file system permit."""
    mode = stat.S_IMODE(source.st_mode) | extra_mode
    try:
        if os.stat(path).st_gid != source.st_gid:
            os.chown(path, -1, source.st_gid)
    except OSError:  # Another group must not gain access that it did not have.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):
        os.chmod(path, mode)


@contextlib.contextmanager
def report_full_disk(directory: str) -> Iterator[None]:
    """Convert the `OSError` of a full disk or an exceeded quota to a `HopgraphError` that names `directory`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise HopgraphError(
            f"cannot write in {directory}: {os.strerror(error.errno)}; free disk space and run the same command again"
        ) from None


@contextlib.contextmanager
def create_temporary_path(directory: str, permissions: os.stat_result | None = None) -> Iterator[str]:
    """Yield the path of a temporary file in the local `directory`, and delete it unless the block has moved it.

    With `permissions`, the file is created empty, and is never more accessible to other users than these allow.
    """
    path = os.path.join(directory, PARTIAL_PREFIX + uuid.uuid4().hex)
    try:
        with report_full_disk(directory):
            os.makedirs(directory, exist_ok=True)
            if permissions:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
                copy_permissions(permissions, path, extra_mode=0o600)
            yield path
    finally:
        with contextlib.suppress(OSError):
            os.unlink(path)


class _RemoteFileReader(io.RawIOBase):
    """A remote file that raises `StoreError` on a failed read, whichever parser reads it."""

    def __init__(self, file: StoragePath) -> None:
        self._uri, self._file = file.uri, file.open()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        with translate_storage_errors(self._uri):
            return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = 0) -> int:
        with translate_storage_errors(self._uri):
            return self._file.tell() if (offset, whence) == (0, io.SEEK_CUR) else self._file.seek(offset, whence)

    def close(self) -> None:
        super().close()
        self._file = None


@dataclass(frozen=True)
class StoragePath:
    """An absolute path or a URI, which is independent of the working directory."""

    uri: str
    encoding: str = field(default="utf-8", kw_only=True, compare=False)
    """The text encoding of an input file, or of the files below an input directory."""

    @classmethod
    def from_path(cls, path: PathLike | StoragePath) -> StoragePath:
        """Convert `path`, a URI or a local path that may be relative or start with `~`."""
        if isinstance(path, StoragePath):
            return path
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected a path, not a {type(path).__name__}; write the data to a file first")
        text = os.fspath(path)
        if text.startswith("file://"):
            text = fs.FileSystem.from_uri(text)[1]
        if not text:
            raise InputError("a path is empty")
        return cls(text.rstrip("/") if _URI.match(text) else os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> StoragePath:
        return StoragePath(posixpath.join(self.uri, name), encoding=self.encoding)

    def __str__(self) -> str:
        return self.uri

    @property
    def name(self) -> str:
        return posixpath.basename(self.uri)

    @property
    def is_local(self) -> bool:
        return not _URI.match(self.uri)

    @contextlib.contextmanager
    def _open_filesystem(self, upload_bytes: int = 0) -> Iterator[tuple[fs.FileSystem, str]]:
        if match := _URI.match(self.uri):
            with translate_storage_errors(self.uri):
                filesystem, bucket = get_filesystem(match[1], upload_bytes)
                yield filesystem, bucket + match[2]
        else:
            yield fs.LocalFileSystem(), self.uri

    def _get_file_info(self) -> fs.FileInfo:
        with self._open_filesystem() as (filesystem, path):
            return filesystem.get_file_info(path)

    def is_file(self) -> bool:
        return self._get_file_info().type == fs.FileType.File

    def is_directory(self) -> bool:
        return self._get_file_info().type == fs.FileType.Directory

    def exists(self) -> bool:
        return self._get_file_info().type != fs.FileType.NotFound

    def get_size(self) -> int | None:
        return self._get_file_info().size

    def get_size_and_version(self) -> tuple[int | None, object]:
        """Return the size in bytes, and a version that changes when the file is rewritten."""
        if self.uri.startswith("s3://"):  # S3 modification times have a resolution of one second.
            with self._open_filesystem(), self.open() as file:
                return file.size(), file.metadata().get("ETag")
        info = self._get_file_info()
        return info.size, info.mtime_ns

    def require_file(self) -> None:
        """Raise `InputError` unless this is a regular file."""
        reasons = {
            fs.FileType.NotFound: "no such file",
            fs.FileType.Directory: "this is a directory, not a file",
            fs.FileType.Unknown: "this is a pipe or a device; save it to a file first",
        }
        if reason := reasons.get(self._get_file_info().type):
            raise InputError(f"{self}: {reason}")

    def list_file_sizes(self) -> dict[str, int | None]:
        """Return the size of each file below this directory, by relative path."""
        with self._open_filesystem() as (filesystem, path):
            entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=True))
        return {
            posixpath.relpath(entry.path, path): entry.size for entry in entries if entry.type != fs.FileType.Directory
        }

    def list_files(self) -> list[str]:
        """Return the sorted relative paths of the files below this directory."""
        return sorted(self.list_file_sizes())

    def open(self) -> pa.NativeFile:
        """Open the stored bytes for random access. On S3, each read is a request."""
        with self._open_filesystem() as (filesystem, path):
            return filesystem.open_input_file(path)

    def open_stream(self, start: int = 0) -> io.BufferedReader:
        """Open the stored bytes for sequential reading from the offset `start`."""
        stream = (
            io.BufferedReader(self.open())
            if self.is_local
            else io.BufferedReader(_RemoteFileReader(self), _READ_AHEAD_BYTES)
        )
        if start:
            stream.seek(start)
        return stream

    def read_blocks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """Yield the bytes from the offset `start` up to `end`, by default the end of the file, in blocks."""
        with self._open_filesystem(), self.open() as file:
            end = file.size() if end is None else min(end, file.size())
            if 0 < start < end:
                file.seek(start)
            while start < end and (block := file.read(min(_READ_AHEAD_BYTES, end - start))):
                start += len(block)
                yield block

    def read_bytes(self) -> bytes:
        with self._open_filesystem(), self.open() as file:
            return file.read()

    def read_json(self) -> Any:
        try:
            return json.loads(self.read_bytes())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self} is damaged: {error}") from None

    def compute_sha256(self, start: int = 0, end: int | None = None) -> str:
        """Return the SHA-256 of the bytes from the offset `start` up to `end`, by default the end of the file."""
        digest = hashlib.sha256()
        for block in self.read_blocks(start, end):
            digest.update(block)
        return digest.hexdigest()

    def _upload(self, data: bytes | pa.Buffer) -> None:
        # pyarrow cannot abort an upload: closing it publishes the partial content. So `data` is complete before
        # the upload starts, and is written on a thread that Ctrl-C does not interrupt.
        def upload() -> None:
            with self._open_filesystem(len(data)) as (filesystem, path):
                write_chunks(filesystem, path, pa.py_buffer(data))

        with ThreadPoolExecutor(1) as executor:
            executor.submit(upload).result()

    def resolve_path(self) -> str:
        """Return the local path that a write replaces."""
        return os.path.realpath(self.uri)

    def get_permissions(self) -> os.stat_result | None:
        """Return the status whose mode and group a write must keep, or None for a new or remote file."""
        return os.stat(self.uri) if self.is_local and os.path.isfile(self.uri) else None

    def create_temporary_path(self) -> contextlib.AbstractContextManager[str]:
        """Return a context manager for a local path at which to write this file before `publish`."""
        return create_temporary_path(
            os.path.dirname(self.resolve_path()) if self.is_local else get_cache_directory(), self.get_permissions()
        )

    def publish(self, temporary_path: str) -> None:
        """Atomically replace this file by the local `temporary_path`: with a rename, or with a single upload."""
        if self.is_local:
            if permissions := self.get_permissions():
                copy_permissions(permissions, temporary_path)
            os.replace(temporary_path, self.resolve_path())
        else:
            with pa.memory_map(temporary_path) as file:
                self._upload(file.read_buffer())

    def publish_file(self, path: str, temporary_path: str, sha256: str) -> None:
        """Publish `temporary_path` as `path` in this directory. Subclasses record its checksum `sha256`."""
        (self / path).publish(temporary_path)

    @contextlib.contextmanager
    def write_atomically(self) -> Iterator[str]:
        """Yield a local temporary path, and publish it as this file unless the block raises."""
        with self.create_temporary_path() as temporary_path:
            yield temporary_path
            self.publish(temporary_path)

    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        if not self.is_local:
            self._upload(data)
            return
        with self.write_atomically() as path, open(path, "wb") as file:
            file.write(data)

    def copy_from(self, source: StoragePath) -> None:
        """Atomically replace this file by a copy of `source`."""
        with self.write_atomically() as path, open(path, "wb") as file:
            file.writelines(source.read_blocks())

    def link_from(self, source: StoragePath) -> None:
        """Like `copy_from`, with a hard link or a server-side copy if possible.

        `source` must be on the same file system or in the same bucket, and must never be modified in place.
        """
        if self.is_local:
            with contextlib.suppress(OSError), create_temporary_path(os.path.dirname(source.uri)) as path:
                os.link(source.uri, path)
                os.makedirs(os.path.dirname(self.uri), exist_ok=True)
                self.publish(path)
                return
        elif (source.get_size() or 0) <= _MAX_SERVER_COPY_BYTES:
            with source._open_filesystem() as (filesystem, source_path), self._open_filesystem() as (_, path):
                filesystem.copy_file(source_path, path)
            return
        self.copy_from(source)

    def write_json(self, value: object) -> None:
        self.write_bytes(encode_json_document(value))

    def delete(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._open_filesystem() as (filesystem, path):
            filesystem.delete_file(path)

    def delete_directory(self) -> None:
        if self.is_directory():
            with contextlib.suppress(FileNotFoundError), self._open_filesystem() as (filesystem, path):
                filesystem.delete_dir(path)

    def delete_if_empty(self) -> None:
        """Delete this local directory if it is empty."""
        if self.is_local:
            with contextlib.suppress(OSError):
                os.rmdir(self.uri)


@dataclass(frozen=True)
class NamedPath(StoragePath):
    """A file whose `name` is `path` instead of its base name, such as its path relative to a corpus directory."""

    path: str

    @property
    def name(self) -> str:
        return self.path
