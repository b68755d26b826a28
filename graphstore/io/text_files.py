"""Reading text input files as numbered lines or JSON values."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath
from graphstore.io.streams import open_text

MAX_LINE_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 2 << 30
BLOCK_BYTES = 1 << 20
"""Small enough that the arrays derived from a block fit the CPU cache."""
_JSON_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_JSON_TOKEN_START = re.compile(r"[^ \t\r\n]")
_JSON_LOOKAHEAD = 16
"""A value or an error within this many characters of the end of a window may be caused by that end."""

type JsonValue = str | bool | list[JsonValue] | JsonObject | None
"""Parsed JSON, in which numbers are strings."""
type JsonObject = dict[str, JsonValue]


class MalformedRecordError(Exception):
    """One record cannot be parsed. The handler adds the file and the line number.

    The message is stored as the detail of a reject under `--skip-bad`.
    """


def count_lines(block: bytes | bytearray) -> int:
    """Count the line breaks in `block`, as `bytes.splitlines` defines them."""
    line_feed_count = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))  # Much faster than `count`.
    return line_feed_count + (block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else 0)


def read_line_block(file: StoragePath, stream: IO[bytes], first_line: int, size: int) -> bytes:
    """Read `size` bytes of `stream` and the rest of their last line. The parameters are those of `read_line_blocks`."""
    block, line_remainder = stream.read(size), stream.readline(MAX_LINE_BYTES)
    if len(line_remainder) == MAX_LINE_BYTES:
        raise InputError(f"{file}, line {first_line + count_lines(block)}: no line feed in {MAX_LINE_BYTES >> 20} MB")
    return block + line_remainder


def read_line_blocks(
    file: StoragePath, stream: IO[bytes], first_line: int = 1, size: int = BLOCK_BYTES
) -> Iterator[tuple[int, bytes]]:
    """Yield `(line_number, block)` for blocks of whole lines of `stream`.

    Args:
        file: The path for error messages.
        stream: The UTF-8 text of `file`.
        first_line: The line number at the current position of `stream`.
        size: The size of a block in bytes, before it is extended to the end of a line.
    """
    while block := read_line_block(file, stream, first_line, size):
        yield first_line, block
        first_line += count_lines(block)


def decode_block(file: StoragePath, first_line: int, block: bytes | bytearray, allows_nul: bool = False) -> str:
    """Decode a `block` of `open_text(file)`. Unless `allows_nul`, U+0000 is an error: it indicates UTF-16 or binary."""
    try:
        text = block.decode()
        if allows_nul or (offset := block.find(b"\0")) < 0:
            return text
    except UnicodeDecodeError as error:
        offset = error.start
    raise InputError(
        f"{file}, line {first_line + count_lines(block[:offset])}: this is not {file.encoding.upper()} text; "
        "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
    )


def validate_text(file: StoragePath, first_line: int, block: bytes, allows_nul: bool = False) -> None:
    """Raise the error of `decode_block`, if any."""
    if not block.isascii() or b"\0" in block:
        decode_block(file, first_line, block, allows_nul)


def normalize_line_ends(block: bytes) -> bytes:
    """Convert the line breaks of `block` to line feeds, and remove the byte-order marks that start a line."""
    block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
    if codecs.BOM_UTF8[0] in block:  # Files joined with `cat` keep their byte-order marks.
        block = block.replace(b"\n" + codecs.BOM_UTF8, b"\n").removeprefix(codecs.BOM_UTF8)
    return block


def split_lines(file: StoragePath, first_line: int, block: bytes) -> list[str]:
    """Decode `block`, which starts at line `first_line` of `file`, and split it into lines."""
    # Not str.splitlines, which also breaks at characters that names may hold, such as U+2028.
    validate_text(file, first_line, block)
    return normalize_line_ends(block).decode().split("\n")


def read_stream_lines(file: StoragePath, stream: IO[bytes]) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, line)` for each non-blank line of `stream`, the UTF-8 text of `file`."""
    for first_line, block in read_line_blocks(file, stream, size=1 << 16):
        lines = enumerate(split_lines(file, first_line, block), first_line)
        yield from ((line_number, line) for line_number, line in lines if line.strip())


def read_numbered_lines(file: StoragePath) -> Iterator[tuple[int, str]]:
    """Yield `(line_number, line)` for each non-blank line of `file`."""
    with open_text(file) as stream:
        yield from read_stream_lines(file, stream)


def read_document_text(file: StoragePath, stream: IO[bytes]) -> str:
    """Decode all of `stream`, the UTF-8 text of `file`. Raise `InputError` if it exceeds `MAX_DOCUMENT_BYTES`."""
    content = bytearray()
    while block := stream.read(BLOCK_BYTES):
        content += block
        if len(content) > MAX_DOCUMENT_BYTES:
            raise _describe_oversized_value(file, 1)
    return decode_block(file, 1, content)


def read_whole_text(file: StoragePath) -> str:
    with open_text(file) as stream:
        return read_document_text(file, stream)


def _describe_oversized_value(file: StoragePath, line: int) -> InputError:
    return InputError(
        f"{file}, line {line}: one JSON value has over {MAX_DOCUMENT_BYTES >> 30} GB; use a line-based format"
    )


class _JsonCursor:
    """A position in the JSON text of `file`, of which only a window around the current value is in memory."""

    def __init__(self, file: StoragePath, stream: io.BufferedReader) -> None:
        self._file, self._stream = file, stream
        self._text, self._offset = "", 0
        self._line, self._counted_offset = 1, 0
        self._dropped_columns = 0
        """The number of characters on the window's first line that precede the window."""

    def get_line(self) -> int:
        self._line += self._text.count("\n", self._counted_offset, self._offset)
        self._counted_offset = self._offset
        return self._line

    def _extend_window(self) -> bool:
        """Drop the consumed text, and at least double the rest. Return False at the end of the file."""
        line, remainder = self.get_line(), self._text[self._offset :]
        if len(remainder) > MAX_DOCUMENT_BYTES:
            raise _describe_oversized_value(self._file, line)
        if not (block := self._stream.read(max(BLOCK_BYTES, len(remainder)))):
            return False
        for _ in range(3):  # Complete the last UTF-8 character.
            if b"\x80" <= self._stream.peek(1)[:1] < b"\xc0":
                block += self._stream.read(1)
        self._dropped_columns = self._count_columns(self._offset)
        self._text = remainder + decode_block(self._file, line + remainder.count("\n"), block)
        self._offset = self._counted_offset = 0
        return True

    def _count_columns(self, offset: int) -> int:
        line_start = self._text.rfind("\n", 0, offset) + 1
        return offset - line_start + (0 if line_start else self._dropped_columns)

    def describe_syntax_error(self, message: str) -> InputError:
        column = self._count_columns(self._offset) + 1
        return InputError(f"{self._file}, line {self.get_line()}: not valid JSON ({message}, column {column})")

    def peek_character(self) -> str:
        """Skip white space, and return the next character, which is empty at the end of the file."""
        while not (match := _JSON_TOKEN_START.search(self._text, self._offset)):
            self._offset = len(self._text)
            if not self._extend_window():
                return ""
        self._offset = match.start()
        return match[0]

    def read_delimiter(self, delimiters: str) -> str:
        if not (delimiter := self.peek_character()) or delimiter not in delimiters:
            raise self.describe_syntax_error("Expecting " + " or ".join(map(repr, delimiters)))
        self._offset += 1
        self.peek_character()
        return delimiter

    def read_value(self) -> JsonValue:
        while True:
            try:
                value, end = _JSON_DECODER.raw_decode(self._text, self._offset)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos + _JSON_LOOKAHEAD > len(self._text) or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._extend_window()):
                    self._offset = error.pos
                    raise self.describe_syntax_error(error.msg) from None
            except RecursionError:
                raise InputError(f"{self._file}, line {self.get_line()}: its JSON is nested too deeply") from None
            else:
                if end + _JSON_LOOKAHEAD <= len(self._text) or not self._extend_window():
                    self._offset = end
                    return value


def _read_members(cursor: _JsonCursor, nested_key: str | None) -> Iterator[tuple[int, str | None, JsonValue]]:
    closing = "}" if cursor.read_delimiter("{[") == "{" else "]"
    delimiter = cursor.read_delimiter(closing) if cursor.peek_character() == closing else ""
    while delimiter != closing:
        line, key = cursor.get_line(), None
        if closing == "}":
            key = str(cursor.read_value())
            cursor.read_delimiter(":")
        if nested_key and key == nested_key:
            yield from _read_members(cursor, None)
        else:
            yield line, key, cursor.read_value()
        delimiter = cursor.read_delimiter("," + closing)


def read_json_members(file: StoragePath, nested_key: str | None = None) -> Iterator[tuple[int, str | None, JsonValue]]:
    """Yield `(line_number, key, value)` for each member of the JSON object or array in `file`.

    The key of an array item is None. Unlike `json.load`, this reports line numbers, keeps duplicate keys, and holds one
    member in memory at a time. The member named `nested_key` is replaced by its own members.
    """
    with open_text(file) as stream:
        cursor = _JsonCursor(file, stream)
        yield from _read_members(cursor, nested_key)
        if cursor.peek_character():
            raise cursor.describe_syntax_error("Extra data")


def validate_json_object(value: object, description: str) -> JsonObject:
    """Return the JSON object `value` with stripped, lowercase keys. `description` names it in the error."""
    if not isinstance(value, dict):
        raise MalformedRecordError(f"{description} must be a JSON object, found {format_excerpt(json.dumps(value))}")
    return {key.strip().lower(): item for key, item in value.items()}


def validate_json_list(value: object, key: str) -> list[JsonValue]:
    """Return `value`, the field `key` of a record. Raise `MalformedRecordError` unless it is a list."""
    if not isinstance(value, list):
        raise MalformedRecordError(f"{key!r} is missing" if value is None else f"{key!r} must be a list")
    return value


def parse_json_value(line: str) -> JsonValue:
    """Parse one `line` of JSON Lines. Numbers are returned as strings, exactly as written."""
    try:
        return _JSON_DECODER.decode(line)
    except RecursionError:
        raise MalformedRecordError("its JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        raise MalformedRecordError(f"not one JSON object on a line ({error.msg}, column {error.colno})") from None


def parse_json_object(line: str) -> JsonObject:
    """Parse `line` as `parse_json_value` does, require an object, and lowercase its keys."""
    if not isinstance(value := parse_json_value(line), dict):
        raise MalformedRecordError(f"expected a JSON object, found {format_excerpt(line)}")
    return validate_json_object(value, "a record")


def validate_json_string(value: object, key: str) -> str:
    """Return `value`, the field `key` of a record, stripped. Raise `MalformedRecordError` unless it is valid text."""
    if not isinstance(value, str):
        raise MalformedRecordError(f"{key!r} is missing" if value is None else f"{key!r} must be text")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise MalformedRecordError(f"{key!r} holds half of a surrogate pair") from None
    return value.strip()


def validate_json_strings(value: object, key: str) -> list[str]:
    """Return the distinct non-blank strings of `value`, the field `key`: a list, one string or None."""
    items = [] if value is None else value if isinstance(value, list) else [value]
    return list(dict.fromkeys(filter(None, (validate_json_string(item, key) for item in items))))
