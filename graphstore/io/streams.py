"""Opening users' input files as byte streams: decompressed and, for text, transcoded to UTF-8."""

import bz2
import codecs
import contextlib
import dataclasses
import gzip
import io
import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from typing import IO, cast

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath

DEFAULT_ENCODING = "utf-8"
_SELF_DESCRIBING_SUFFIXES = (".parquet", ".rdf", ".owl", ".xml")
_BUFFER_BYTES = 1 << 16

# A lone surrogate is invalid in UTF-8 too, so the line reader reports an undecodable byte with its line number.
_MARK_UNDECODABLE = "hopgraph.mark"
codecs.register_error(_MARK_UNDECODABLE, lambda error: ("\udc80", cast(UnicodeDecodeError, error).end))


class DecompressionError(InputError):
    """A compressed file is truncated or corrupt."""


def _get_only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not posixpath.basename(member.filename).startswith(".")
    ]
    if len(members) != 1:
        names = format_excerpt(", ".join(member.filename for member in members))
        raise zipfile.BadZipFile(f"expected 1 file in the archive, found {len(members)} ({names}); unpack it")
    return members[0]


def _open_zip(stored: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(stored)
    try:
        return archive.open(_get_only_member(archive).filename)
    except RuntimeError as error:  # The member is encrypted, or its compression method is unsupported.
        raise zipfile.BadZipFile(error) from None


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], object]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip,
}
_DECOMPRESSION_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class _Utf8Transcoder(io.RawIOBase):
    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, _MARK_UNDECODABLE, newline="")
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        target = memoryview(buffer)
        content = self._pending or self._text.read(_BUFFER_BYTES).encode(errors="surrogatepass")
        content, self._pending = content[: len(target)], content[len(target) :]
        target[: len(content)] = content
        return len(content)


def _normalize_encoding(name: str | None) -> str:
    """Return Python's canonical name of the text encoding `name`, which is the value of `--encoding`."""
    try:
        "a".encode(name or DEFAULT_ENCODING)  # Unlike `codecs.lookup`, this refuses codecs such as base64.
    except LookupError, TypeError, ValueError:
        raise InputError(f"unknown --encoding {name!r}; usual ones are utf-8, cp1252 and utf-16") from None
    return codecs.lookup(name or DEFAULT_ENCODING).name.removesuffix("-sig")


def set_encoding(file: StoragePath, name: str | None) -> StoragePath:
    """Return `file` with the encoding `name`, unless its format is binary or declares its own encoding."""
    encoding = _normalize_encoding(name)
    if encoding == file.encoding or get_format_suffix(file) in _SELF_DESCRIBING_SUFFIXES:
        return file
    return dataclasses.replace(file, encoding=encoding)


def get_last_suffix(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def is_compressed(file: StoragePath) -> bool:
    return get_last_suffix(file.name) in _DECOMPRESSORS


def supports_byte_ranges(file: StoragePath) -> bool:
    """Return whether the stored bytes of `file` are its UTF-8 text, so that a reader can start at an offset."""
    return not is_compressed(file) and file.encoding == DEFAULT_ENCODING


def get_format_suffix(file: StoragePath) -> str:
    """Return the suffix that names the format: `.ttl` for `KB.TTL.gz`, and for a zip archive that of its one file."""
    if get_last_suffix(file.name) == ".zip":
        with contextlib.suppress(*_DECOMPRESSION_ERRORS), file.open_stream() as stored:
            return get_last_suffix(_get_only_member(zipfile.ZipFile(stored)).filename)
        return ".zip"
    return get_last_suffix(posixpath.splitext(file.name)[0] if is_compressed(file) else file.name)


@contextlib.contextmanager
def decompress_stream(file: StoragePath, stored: IO[bytes]) -> Iterator[io.BufferedReader]:
    """Decompress `stored` as the suffix of `file` requires. `file` may be the name of an archive's member."""
    decompress = _DECOMPRESSORS.get(get_last_suffix(file.name))
    try:
        yield io.BufferedReader(cast(io.RawIOBase, decompress(stored) if decompress else stored), _BUFFER_BYTES)
    except _DECOMPRESSION_ERRORS as error:
        if not decompress:
            raise
        raise DecompressionError(f"{file}: cannot decompress it: {error}") from None


def _refuse_utf8(file: StoragePath, head: bytes) -> None:
    """Encodings such as cp1252 accept any UTF-8 text, and would garble a file that `--encoding` was not meant for."""
    with contextlib.suppress(UnicodeDecodeError):
        if not codecs.getincrementaldecoder(DEFAULT_ENCODING)().decode(head).isascii():
            raise InputError(
                f"{file} is UTF-8 text, and --encoding {file.encoding} applies to every text file of the command; "
                "save all of them in one encoding"
            )


def transcode_stream(file: StoragePath, stream: io.BufferedReader) -> io.BufferedReader:
    """Convert `stream` from `file.encoding` to UTF-8, and skip a byte-order mark."""
    if file.encoding != DEFAULT_ENCODING:
        _refuse_utf8(file, stream.peek(_BUFFER_BYTES))
        stream = io.BufferedReader(_Utf8Transcoder(stream, file.encoding), _BUFFER_BYTES)
    try:
        mark = stream.peek(len(codecs.BOM_UTF8))
    except UnicodeError as error:  # UTF-16 and UTF-32 require a byte-order mark.
        raise InputError(f"{file}, line 1: this is not {file.encoding} text ({error}); correct --encoding") from None
    if mark.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    return stream


@contextlib.contextmanager
def open_binary(file: StoragePath) -> Iterator[io.BufferedReader]:
    """Open the decompressed bytes of `file`."""
    file.require_file()
    with file.open_stream() as stored, decompress_stream(file, stored) as stream:
        yield stream


@contextlib.contextmanager
def open_text(file: StoragePath) -> Iterator[io.BufferedReader]:
    """Open the text of `file` as UTF-8 bytes."""
    with open_binary(file) as stream:
        yield transcode_stream(file, stream)


def check_archive(file: StoragePath) -> None:
    """Raise `DecompressionError` if `file` is a damaged archive. Most formats have their checksum at the end."""
    if is_compressed(file):
        with open_binary(file) as stream:
            while stream.read(_BUFFER_BYTES):
                pass
