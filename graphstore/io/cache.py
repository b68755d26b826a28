"""Memory-mapped tables, and the local cache of remote files."""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from graphstore.errors import HopgraphError, InputError
from graphstore.io.buffer_files import map_buffer_files, memory_map_file, write_buffer_files
from graphstore.io.filesystems import get_cache_directory
from graphstore.io.storage import (
    PARTIAL_PREFIX,
    FileEntry,
    StoragePath,
    create_temporary_path,
    hash_json,
    report_full_disk,
)

RETENTION_DAYS = 7
LARGE_ENTRY_BYTES, LARGE_ENTRY_RETENTION_HOURS = 1 << 30, 12
"""Large entries expire sooner, so that nightly builds do not keep a week of indexes."""
_MAX_MAPPED_STAGED_FILES = 64
_PREFETCHED_PART_COUNT = 4
_CACHE_ENTRY_NAME = re.compile(rf"[0-9a-f]{{64}}|{re.escape(PARTIAL_PREFIX)}\w+")


def _download_file(file: StoragePath, path: str) -> str:
    """Copy `file` to the local `path`, and return its SHA-256."""
    digest = hashlib.sha256()
    with open(path, "wb") as local_file:
        for block in file.read_blocks():
            digest.update(block)
            local_file.write(block)
    return digest.hexdigest()


def _is_expired(entry: os.DirEntry[str]) -> bool:
    idle_hours = (time.time() - entry.stat().st_mtime) / 3600
    if idle_hours > 24 * RETENTION_DAYS:
        return True
    sizes = (file.stat().st_size for file in Path(entry.path).rglob("*"))
    return idle_hours > LARGE_ENTRY_RETENTION_HOURS and sum(sizes) > LARGE_ENTRY_BYTES


def _evict_expired_entries() -> None:
    for entry in os.scandir(get_cache_directory()):
        with contextlib.suppress(OSError):
            if _CACHE_ENTRY_NAME.fullmatch(entry.name) and _is_expired(entry):
                (shutil.rmtree if entry.is_dir() else os.unlink)(entry.path)


@contextlib.contextmanager
def _lock_cache_entry(key: object) -> Iterator[str]:
    """Yield the cache directory of the JSON value `key`, while the other processes that need it wait."""
    directory = os.path.join(get_cache_directory(), hash_json(key))
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)  # The original may be private.
        os.utime(directory)
    except OSError as error:
        raise HopgraphError(
            f"cannot write in the cache {get_cache_directory()}: {error.strerror}; set HOPGRAPH_CACHE elsewhere"
        ) from None
    with open(os.path.join(directory, ".lock"), "wb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield directory


def _check_sha256(root: StoragePath, path: str, actual: str, expected: str) -> None:
    if actual != expected:
        raise InputError(f"{root} is damaged: {path} has changed; to repair it, run its build command with --overwrite")


def fetch_files(root: StoragePath, checksums: Mapping[str, str]) -> str:
    """Download files to the cache unless they are there, and return their local directory.

    The directory is named after the checksums, so it is never stale. One worker downloads while the others wait.

    Args:
        root: The remote directory.
        checksums: The expected SHA-256 of each file, by its path relative to `root`.
    """
    with _lock_cache_entry(checksums) as directory:
        for path, sha256 in checksums.items():
            if not (local_file := StoragePath(directory) / path).is_file():
                _evict_expired_entries()
                with local_file.write_atomically() as temporary_path:
                    _check_sha256(root, path, _download_file(root / path, temporary_path), sha256)
    return directory


def _read_parts(root: StoragePath, entries: Sequence[FileEntry]) -> Iterator[pa.RecordBatch]:
    """Yield the batch of each of `entries`. Local files are verified too, since the cache is keyed by checksum."""

    def read_part(entry: FileEntry) -> pa.RecordBatch:
        file = root / entry["path"]
        if root.is_local:
            buffer = memory_map_file(file.uri)
            sha256 = hashlib.sha256(buffer).hexdigest()
        else:
            with create_temporary_path(get_cache_directory()) as local_path:
                sha256, buffer = _download_file(file, local_path), memory_map_file(local_path)
        _check_sha256(root, entry["path"], sha256, entry["sha256"])
        return pa.ipc.open_file(buffer).get_batch(0)

    with ThreadPoolExecutor(_PREFETCHED_PART_COUNT) as executor:
        yield from executor.map(read_part, entries, buffersize=_PREFETCHED_PART_COUNT)


def memory_map_concatenation(root: StoragePath, entries: Sequence[FileEntry]) -> pa.RecordBatch:
    """Memory-map the concatenation of the Arrow files of `entries` below `root`, each of which holds one batch.

    A single local file is mapped in place. Anything else is copied to the cache, once per machine.
    """
    if len(entries) == 1:
        path, sha256 = entries[0]["path"], entries[0]["sha256"]
        local_root = root if root.is_local else StoragePath(fetch_files(root, {path: sha256}))
        return pa.ipc.open_file(memory_map_file((local_root / path).uri)).get_batch(0)
    with _lock_cache_entry([entry["sha256"] for entry in entries]) as directory:
        buffer_directory, partial_directory = (os.path.join(directory, name) for name in ("columns", "partial"))
        # The entry is new, or a power failure or an interrupted eviction has left missing or truncated files.
        with contextlib.suppress(FileNotFoundError, IndexError, ValueError):
            return map_buffer_files(buffer_directory)
        _evict_expired_entries()
        for leftover_directory in (buffer_directory, partial_directory):
            shutil.rmtree(leftover_directory, ignore_errors=True)
        with report_full_disk(get_cache_directory()):
            write_buffer_files(partial_directory, _read_parts(root, entries))
        os.rename(partial_directory, buffer_directory)
        return map_buffer_files(buffer_directory)


@functools.lru_cache(_MAX_MAPPED_STAGED_FILES)
def _download_and_map(file: StoragePath, _version: object) -> pa.Buffer:
    # The mapping outlives the unlinked file, whose disk space is freed when the process exits.
    with create_temporary_path(get_cache_directory()) as path:
        _download_file(file, path)
        return memory_map_file(path)


def memory_map_staged_file(file: StoragePath) -> pa.Buffer:
    """Memory-map a staged `file`. Each process caches its recent downloads, because many shards read one file."""
    return memory_map_file(file.uri) if file.is_local else _download_and_map(file, file.get_size_and_version())
