"""The exclusive lease of one command on an output directory.

The holder writes an owner file, and rewrites a heartbeat file every `HEARTBEAT_INTERVAL_SECONDS`. On the holder's host,
`flock` or the process table shows whether it is alive. Elsewhere, and on object stores, its lease expires after
`_MAX_MISSED_HEARTBEATS`. Workers can outlive their command, so they check the owner file before each write.
"""

import contextlib
import fcntl
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from graphstore.background import run_in_background
from graphstore.errors import HopgraphError, InputError
from graphstore.io.filesystems import StoreError
from graphstore.io.output_directory import HEARTBEAT, OWNER, WORK_DIRECTORY, OutputDirectory
from graphstore.io.storage import StoragePath, hash_json

HEARTBEAT_INTERVAL_SECONDS = 5.0
_MAX_MISSED_HEARTBEATS = 3
_POLLS_PER_HEARTBEAT = 20


def _read_if_exists(file: StoragePath) -> bytes | None:
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return None


def _create_busy_error(root: StoragePath) -> InputError:
    return InputError(f"another command is writing to {root}; wait for it, or change --out")


def _get_host_id() -> str:
    """Return a hash that is equal for processes that share a kernel and a process table."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):
        parts += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return hash_json(parts)


def _is_owner_alive(token: bytes) -> bool | None:
    """Return whether the process that wrote `token` is running, or None if it is not a process of this host."""
    try:
        owner = json.loads(token)
        if owner["host"] != _get_host_id():
            return None
        process = psutil.Process(owner["pid"])
        return abs(process.create_time() - owner["started_at"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except ValueError, KeyError, TypeError, psutil.AccessDenied:
        return None


@contextlib.contextmanager
def _lock_directory(root: StoragePath) -> Iterator[bool]:
    """Create a local `root` and yield whether it was locked with `flock`. If it is new and stays empty, remove it."""
    if not root.is_local:
        yield False
        return
    is_new = not root.exists()
    os.makedirs(root.uri, exist_ok=True)
    descriptor = os.open(root.uri, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_locked = True
    except BlockingIOError:
        os.close(descriptor)
        raise _create_busy_error(root) from None
    except OSError:
        is_locked = False
    try:
        yield is_locked
    finally:
        if is_new:
            root.delete_if_empty()
        os.close(descriptor)


def _wait_for_expiry(root: StoragePath, token: bytes, is_locked: bool) -> None:
    """Return when the lease of `token` has expired or was released. Raise `InputError` if its holder is alive."""
    is_alive = _is_owner_alive(token)
    if is_alive is False or (is_alive and is_locked):  # A holder on this host would have the lock.
        return
    if is_alive and root.is_local:
        raise _create_busy_error(root)
    heartbeat = _read_if_exists(root / HEARTBEAT)
    for _ in range(_POLLS_PER_HEARTBEAT * _MAX_MISSED_HEARTBEATS):
        time.sleep(HEARTBEAT_INTERVAL_SECONDS / _POLLS_PER_HEARTBEAT)
        if (current_token := _read_if_exists(root / OWNER)) is None:
            return
        if current_token != token or _read_if_exists(root / HEARTBEAT) not in (heartbeat, None):
            raise _create_busy_error(root)


@dataclass(frozen=True)
class DirectoryLease:
    directory: OutputDirectory
    token: bytes

    @property
    def root(self) -> StoragePath:
        return self.directory.root

    def is_held(self) -> bool:
        return _read_if_exists(self.root / OWNER) == self.token

    def file(self, name: str) -> StoragePath:
        """Return the file `name` for an immediate write. Raise `HopgraphError` if the lease is lost."""
        if not self.is_held():
            raise HopgraphError(f"another command has taken over {self.root}, or it was deleted; this one stops")
        return self.directory.get_file(name)

    def _acquire(self, is_locked: bool) -> None:
        owner_file = self.root / OWNER
        if (previous_token := _read_if_exists(owner_file)) is not None:
            _wait_for_expiry(self.root, previous_token, is_locked)
        elif self.root.is_local:
            os.makedirs((self.root / WORK_DIRECTORY).uri, exist_ok=True)
            try:
                with open(owner_file.uri, "xb") as file:
                    file.write(self.token)
            except FileExistsError:
                raise _create_busy_error(self.root) from None
            return
        owner_file.write_bytes(self.token)
        if not is_locked:  # Without an atomic operation, the last of the concurrent writers gets the lease.
            time.sleep(HEARTBEAT_INTERVAL_SECONDS / _POLLS_PER_HEARTBEAT)
            if not self.is_held():
                raise _create_busy_error(self.root)

    def _send_heartbeats(self, stop: threading.Event) -> None:
        while not stop.wait(HEARTBEAT_INTERVAL_SECONDS):
            with contextlib.suppress(OSError, HopgraphError):
                if self.is_held():
                    (self.root / HEARTBEAT).write_bytes(uuid.uuid4().bytes)

    def _release(self) -> None:
        with contextlib.suppress(OSError, HopgraphError):
            if not self.is_held():
                return
            work_directory = self.root / WORK_DIRECTORY
            if {f"{WORK_DIRECTORY}/{path}" for path in work_directory.list_files()} <= {OWNER, HEARTBEAT}:
                work_directory.delete_directory()
            else:
                (self.root / HEARTBEAT).delete()
                (self.root / OWNER).delete()


@contextlib.contextmanager
def acquire_lease(directory: OutputDirectory, overwrite: bool) -> Iterator[DirectoryLease]:
    """Hold the lease on `directory` during the block. Raise `InputError` if another command holds it."""
    directory.check_foreign_files(overwrite)
    owner = {"host": _get_host_id(), "pid": os.getpid(), "started_at": psutil.Process().create_time()}
    lease = DirectoryLease(directory, json.dumps(owner | {"nonce": uuid.uuid4().hex}).encode())
    with _lock_directory(directory.root) as is_locked:
        lease._acquire(is_locked)
        is_reachable = True
        try:
            with run_in_background(lease._send_heartbeats):
                yield lease
        except StoreError:  # Another request would double the timeout. The lease expires instead.
            is_reachable = False
            raise
        finally:
            if is_reachable:
                lease._release()


@contextlib.contextmanager
def open_output_directory(directory: OutputDirectory, overwrite: bool) -> Iterator[DirectoryLease]:
    """Like `acquire_lease`, and commit the journal and clear the scratch files before and after the block."""

    def clean_up() -> None:
        directory.commit_journal()
        directory.clear_scratch()

    with acquire_lease(directory, overwrite) as lease:
        clean_up()
        try:
            yield lease
        finally:
            with contextlib.suppress(OSError, HopgraphError):
                if lease.is_held():
                    clean_up()
