"""Escaping of the characters that a terminal interprets instead of displaying."""

import logging
import re

# C0 except tab and line feed, DEL, C1, bidirectional controls, line and paragraph separators, deprecated format
# controls, surrogates (undecodable bytes of a path) and interlinear annotation controls.
_CONTROL_CHARACTERS = (
    r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f\ud800-\udfff\ufff9-\ufffb"
)
_LINE_CONTROLS = re.compile(rf"[\t\n{_CONTROL_CHARACTERS}]")
_DOCUMENT_CONTROLS = re.compile(rf"[{_CONTROL_CHARACTERS}]")


def escape_line(text: str) -> str:
    """Return `text` as one line, with each control character replaced by its Python escape sequence."""
    return _LINE_CONTROLS.sub(lambda match: repr(match[0])[1:-1], text)


def escape_document(text: str) -> str:
    r"""Replace each control character except tab and line feed by `\uXXXX`. JSON text keeps its decoded value."""
    return _DOCUMENT_CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def escape_log_record(record: logging.LogRecord) -> bool:
    """A logging filter that applies `escape_line` to the message of `record`."""
    record.msg, record.args = escape_line(record.getMessage()), None
    return True
