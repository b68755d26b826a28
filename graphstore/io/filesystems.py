"""Object store clients: their endpoints, timeouts and retry limits."""

import contextlib
import datetime
import errno
import functools
import os
import stat
import tempfile
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import fs

from graphstore.errors import HopgraphError, InputError

S3_ATTEMPTS = 4
S3_TIMEOUT_SECONDS = 10
"""The AWS default is 3 seconds, which a busy server exceeds."""
GCS_RETRY_SECONDS = 20
"""For each request. The Google Cloud default is 15 minutes."""
S3_PART_BYTES = 10 << 20
"""The part size of pyarrow's multipart uploads, which is not configurable."""
S3_CONCURRENT_PARTS = 8
GCS_CHUNK_BYTES = 8 << 20


class StoreError(HopgraphError):
    """A storage server rejected a request or was unreachable."""


def _create_s3_filesystem(bucket: str, endpoint: str | None, is_multipart: bool) -> fs.FileSystem:
    if endpoint:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    else:
        region = fs.resolve_s3_region(bucket)
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region,
        connect_timeout=S3_TIMEOUT_SECONDS,
        request_timeout=S3_TIMEOUT_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(S3_ATTEMPTS),
        # With it, a small file takes one request, not three. But if the delayed start of a multipart upload fails,
        # closing the stream publishes an empty object.
        allow_delayed_open=not is_multipart,
        background_writes=True,  # Without it, closing after a failed part would publish the parts before it.
    )


def _create_gcs_filesystem(emulator: str | None) -> fs.FileSystem:
    retry_time_limit = datetime.timedelta(seconds=GCS_RETRY_SECONDS)
    if not emulator:
        return fs.GcsFileSystem(retry_time_limit=retry_time_limit)
    scheme, _, address = emulator.rstrip("/").rpartition("://")
    return fs.GcsFileSystem(
        anonymous=True, scheme=scheme or "http", endpoint_override=address, retry_time_limit=retry_time_limit
    )


@functools.cache
def _create_filesystem(
    root: str, s3_endpoint: str | None, gcs_emulator: str | None, is_multipart: bool
) -> tuple[fs.FileSystem, str]:
    scheme, _, bucket = root.partition("://")
    try:
        if scheme == "s3" and bucket:
            return _create_s3_filesystem(bucket, s3_endpoint, is_multipart), bucket
        if scheme in ("gs", "gcs") and bucket:
            return _create_gcs_filesystem(gcs_emulator), bucket
        if scheme not in ("s3", "gs", "gcs"):
            return fs.FileSystem.from_uri(root)
    except pa.ArrowInvalid:
        pass
    raise InputError(f"cannot use {root}: give a local path, or a gs://BUCKET or s3://BUCKET address")


def get_filesystem(root: str, upload_bytes: int = 0) -> tuple[fs.FileSystem, str]:
    """Return the file system of `root`, which is `scheme://bucket`, and the bucket's path in it.

    `upload_bytes` is the size of the object that the caller will write, if any.
    """
    is_multipart = root.startswith("s3://") and upload_bytes >= S3_PART_BYTES
    s3_endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    return _create_filesystem(root, s3_endpoint, os.environ.get("STORAGE_EMULATOR_HOST"), is_multipart)


def write_chunks(filesystem: fs.FileSystem, path: str, data: pa.Buffer) -> None:
    """Upload `data` to `path`, and wait for the server after each chunk. A failed chunk publishes nothing.

    The S3 client copies all that is written until it has been sent. The Cloud Storage client sends each write as one
    request, whose retry time limit starts with its first byte.
    """
    chunk_bytes = S3_PART_BYTES * S3_CONCURRENT_PARTS if filesystem.type_name == "s3" else GCS_CHUNK_BYTES
    with filesystem.open_output_stream(path, compression=None) as stream:
        for offset in range(0, data.size, chunk_bytes):
            stream.write(data[offset : offset + chunk_bytes])
            stream.flush()


@contextlib.contextmanager
def translate_storage_errors(uri: str) -> Iterator[None]:
    """Convert a client's error to a `StoreError` that names `uri`, so that no caller mistakes it for bad content.

    Only a missing file remains an `OSError`.
    """
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "No such file or bucket", uri) from None
    except (OSError, ValueError, pa.ArrowException) as error:  # A GCS download that fails at once is "closed".
        if isinstance(error, MemoryError):
            raise
        reason = " ".join(str(error).partition(" error_info=")[0].removeprefix("google::cloud::Status(").split())
        raise StoreError(f"the storage server failed on {uri}: {reason}") from None


def create_private_directory(purpose: str) -> str | None:
    """Return this user's directory for `purpose` in `$TMPDIR`, or None if it is unusable or open to other users."""
    with contextlib.suppress(OSError):
        directory = os.path.join(tempfile.gettempdir(), f"hopgraph-{purpose}-{os.getuid()}")
        with contextlib.suppress(FileExistsError):
            os.mkdir(directory, 0o700)
        status = os.lstat(directory)
        if stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o077:
            return directory
    return None


def get_cache_directory() -> str:
    """Return the directory of the local cache or, if that is not writable, a private one in `$TMPDIR`."""
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = os.path.abspath(os.environ.get("HOPGRAPH_CACHE") or os.path.join(cache_home, "hopgraph"))
    with contextlib.suppress(OSError):
        os.makedirs(directory, exist_ok=True)
        if os.access(directory, os.W_OK):
            return directory
    return create_private_directory("cache") or directory
