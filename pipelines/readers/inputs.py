"""Input files: their formats, their checksums, and the splits in which workers read them."""

import codecs
import contextlib
import dataclasses
import hashlib
import io
from collections.abc import Callable, Iterator
from compression import zstd
from dataclasses import dataclass
from typing import IO

import xxhash

from graphstore.errors import InputError
from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from graphstore.io.streams import DecompressionError, check_archive, get_format_suffix, open_text, supports_byte_ranges
from pipelines.readers.cells import SEPARATORS, ends_inside_cell

MIN_SPLIT_BYTES, MAX_SPLIT_BYTES = 2 << 20, 32 << 20
_SPLIT_GROWTH_DIVISOR = 16
"""Within those limits, a split has this fraction of its start offset as its size.

A small file thus has enough splits for several workers. The boundaries do not depend on the size of the text, which is
unknown for a compressed file, so they are the same with and without compression.
"""
_DETECTION_BYTES = 1 << 20

type MalformedRecordReport = dict[str, str | int]


@dataclass(frozen=True)
class InputFormat:
    name: str
    by_line: bool = True
    """Whether the file can be split at line boundaries."""
    header_line: int = 0
    """The number of the last line before the records, or 0."""
    quoted: bool = False
    """Whether a line break between quotes is part of a cell."""
    allows_nul: bool = False
    """Whether U+0000 is valid in the text."""

    def remove_header(self, first_line: int, block: bytes) -> tuple[int, bytes]:
        """Return the lines of `block`, which starts at `first_line`, below the header, with the first one's number."""
        if (header_line_count := self.header_line + 1 - first_line) <= 0:
            return first_line, block
        return self.header_line + 1, b"".join(block.splitlines(keepends=True)[header_line_count:])


@dataclass(frozen=True)
class FileSplit:
    """The whole rows from the offset `start` to `end` in the UTF-8 text of `file`, or the file if `end` is None."""

    file: StoragePath
    input_format: InputFormat
    role: str
    """The name of a data set split, such as `train`, or of the task's source option, such as `kb`."""
    file_index: int
    start: int = 0
    end: int | None = None
    first_line: int = 1
    checksum: int | None = None
    """The XXH3 hash of the range, or of the whole file's stored bytes, when the build key was computed."""
    staging_directory: StoragePath | None = None
    """The directory of `staged_file`, if `file` is compressed or re-encoded and so cannot be read from an offset."""

    @property
    def key(self) -> str:
        """A unique name that sorts the file splits of one role in input order."""
        return f"{self.role}-{self.file_index:06d}-{self.start:015d}"

    @property
    def staged_file(self) -> StoragePath | None:
        """The copy of the range, compressed with Zstandard."""
        return self.staging_directory and self.staging_directory / f"{self.key}.zst"

    def _read_range(self) -> bytes:
        if staged_file := self.staged_file:
            try:
                if xxhash.xxh3_64_intdigest(text := zstd.decompress(staged_file.read_bytes())) == self.checksum:
                    return text
            except FileNotFoundError, zstd.ZstdError:
                pass
            raise InputError(f"{staged_file} is damaged or missing; run the same command again")
        self.file.require_file()
        text = b"".join(self.file.read_blocks(self.start, self.end))
        if xxhash.xxh3_64_intdigest(text) != self.checksum:
            raise describe_changed_input(self.file)
        return text

    def read_line_blocks(self) -> Iterator[tuple[int, bytes]]:
        """Yield `(first_line_number, block)` for blocks of whole rows below the header.

        A block is valid text, in which each line ends in a line feed.
        """
        with open_text(self.file) if self.end is None else io.BytesIO(self._read_range()) as stream:
            line = self.first_line
            while block := _read_row_block(self, stream, line):
                text_files.validate_text(self.file, line, block, self.input_format.allows_nul)
                first_line, body = self.input_format.remove_header(line, text_files.normalize_line_ends(block))
                if body:
                    yield first_line, body if body.endswith(b"\n") else body + b"\n"
                line += text_files.count_lines(block)

    def _check_unchanged(self) -> None:
        if self.end is None and self.checksum is not None:  # A range is checked when it is read.
            self.file.require_file()
            if _compute_checksum(self.file) != self.checksum:
                raise describe_changed_input(self.file)

    @contextlib.contextmanager
    def verify_source(self) -> Iterator[None]:
        """Raise `InputError` after the block that reads this split if its file has changed since the scan.

        A changed file or a corrupt archive is also reported in place of the parse error that it caused.
        """
        try:
            yield
        except InputError as error:
            self._check_unchanged()
            if self.end is None and not isinstance(error, DecompressionError):
                check_archive(self.file)
            raise
        self._check_unchanged()

    def describe_location(self, line: int) -> str:
        return f"{self.file}, {'row' if get_format_suffix(self.file) == '.parquet' else 'line'} {line}"

    def report_malformed_record(self, line: int, error: object, skip_bad: bool) -> MalformedRecordReport:
        """Return the reject entry for `error` at `line` if `skip_bad` is set. Otherwise raise `InputError`."""
        if not skip_bad:
            raise InputError(f"{self.describe_location(line)}: {error} (--skip-bad leaves such records out)")
        return {"reason": "broken_record", "detail": str(error), "file": self.file.name, "line": line}


def describe_changed_input(file: StoragePath) -> InputError:
    return InputError(f"{file} changed while the build was reading it; run the build again when the file is complete")


def read_first_bytes(file: StoragePath) -> bytes:
    """Return a bounded prefix of `file` for format detection, since a single line may be the whole file."""
    with open_text(file) as stream:
        return stream.read(_DETECTION_BYTES).lstrip()


def _compute_checksum(file: StoragePath, consume_block: Callable[[bytes], object] = len) -> int:
    checksum = xxhash.xxh3_64()
    for block in file.read_blocks():
        checksum.update(block)
        consume_block(block)
    return checksum.intdigest()


def _read_row_block(file_split: FileSplit, stream: IO[bytes], first_line: int) -> bytes:
    """Read a block of `stream` that ends with a row. The parser reports a cell that is open for too long."""
    file, input_format = file_split.file, file_split.input_format
    block = text_files.read_line_block(file, stream, first_line, min(text_files.BLOCK_BYTES, MIN_SPLIT_BYTES))
    if not input_format.quoted:
        return block
    separator, remainder = SEPARATORS[input_format.name], bytearray()
    in_cell = ends_inside_cell(input_format.remove_header(first_line, block)[1], separator)
    while (
        in_cell and len(remainder) < text_files.MAX_LINE_BYTES and (line := stream.readline(text_files.MAX_LINE_BYTES))
    ):
        remainder += line
        in_cell = ends_inside_cell(line, separator, starts_inside_cell=True)
    return block + remainder


def divide_stream(
    whole_file: FileSplit, stream: io.BufferedReader, consume_block: Callable[[bytes], object]
) -> Iterator[FileSplit]:
    """Yield the splits of `whole_file`, at least one, each with its first line number and checksum.

    Args:
        whole_file: A file whose format can be split by line.
        stream: Its UTF-8 text, from `whole_file.start` on.
        consume_block: Called with each block of a split, before that split is yielded.
    """
    end, line, has_text = whole_file.start, 1, True
    while has_text:
        start, first_line, checksum = end, line, xxhash.xxh3_64()
        split_bytes = min(max(start // _SPLIT_GROWTH_DIVISOR, MIN_SPLIT_BYTES), MAX_SPLIT_BYTES)
        while has_text and end - start < split_bytes:
            block = _read_row_block(whole_file, stream, line)
            checksum.update(block)
            consume_block(block)
            end, line, has_text = end + len(block), line + text_files.count_lines(block), bool(stream.peek(1))
        yield dataclasses.replace(
            whole_file, start=start, end=end, first_line=first_line, checksum=checksum.intdigest()
        )


def scan_file(file: StoragePath, input_format: InputFormat, role: str, file_index: int) -> tuple[str, list[FileSplit]]:
    """Return the SHA-256 of `file` and its splits, computed in one pass.

    A compressed or re-encoded file is one split, which a worker divides later. `input_format`, `role` and
    `file_index` are copied to the splits.
    """
    whole_file, sha256 = FileSplit(file, input_format, role, file_index), hashlib.sha256()
    if input_format.by_line and supports_byte_ranges(file):
        with file.open_stream() as stream:
            if stream.peek().startswith(codecs.BOM_UTF8):
                sha256.update(stream.read(len(codecs.BOM_UTF8)))
            text = dataclasses.replace(whole_file, start=stream.tell())
            file_splits = list(divide_stream(text, stream, sha256.update))
    else:
        file_splits = [dataclasses.replace(whole_file, checksum=_compute_checksum(file, sha256.update))]
    return sha256.hexdigest(), file_splits


def split_file(file: StoragePath, input_format: InputFormat, role: str, file_index: int) -> list[FileSplit]:
    """Return the splits of `scan_file`, without the file's checksum."""
    return scan_file(file, input_format, role, file_index)[1]
