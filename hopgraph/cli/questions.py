"""Questions on standard input, one per line."""

import codecs
import contextlib
import sys
from collections.abc import Iterator, Mapping

from graphstore.io.text_files import MalformedRecordError, parse_json_object


def _read_lines() -> Iterator[bytes]:
    if not sys.stdin.isatty():
        yield from sys.stdin.buffer
        return
    print("Ask a question on each line. Ctrl-D ends.", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt):
        while print("> ", end="", file=sys.stderr, flush=True) or (line := sys.stdin.buffer.readline()):
            yield line
    print(file=sys.stderr)


def read_question_lines() -> Iterator[bytes]:
    """Yield each non-blank line before reading the next."""
    return filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in _read_lines()))


def parse_question_line(line: bytes) -> str | Mapping[str, object]:
    """Return the question or the JSON record in `line`, or raise `MalformedRecordError`."""
    try:
        text = line.decode()
    except UnicodeDecodeError:
        raise MalformedRecordError("this is not UTF-8") from None
    return parse_json_object(text) if text.startswith("{") else text
