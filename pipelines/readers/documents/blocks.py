"""The result of parsing a document of any format: a flat list of headings, paragraphs, table rows and code.

The text of a block holds its links inline, between control characters, so that texts can be joined as strings.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from graphstore.io.text_files import MalformedRecordError

MAX_HEADING_LENGTH = 200
"""A longer heading is treated as a paragraph."""
MAX_URL_LENGTH = 500
"""A longer URL is not a link, because each use of a reference and each text inside a link gets a copy of it."""
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0e-\x1b\xad\u200b\ufeff]")
_LINK = re.compile(r"\x01([^\x02]*)\x02([^\x03]*)\x03")

type Link = tuple[int, int, str]
"""`(start, end, url)`."""


class Block(NamedTuple):
    kind: Literal["heading", "prose", "row", "code"]
    line: int
    text: str
    """Each line break of the source is kept, so that it can be counted."""
    level: int = 0
    """The level of a heading, or else the number of enclosing lists."""
    label: str = ""
    """The labels of the enclosing tabs and admonitions, each followed by a colon and a space."""
    anchors: Sequence[str] = ()
    """The explicit ids by which links refer to the block."""
    page: int | None = None


@dataclass
class Document:
    blocks: list[Block]
    title: str = ""
    aliases: list[str] = field(default_factory=list)
    """Other names of the document, and its permalinks, which contain a slash."""
    fields: list[tuple[int, str, str]] = field(default_factory=list)
    """`(line, key, value)` for each fact in the front matter. The key is empty for a line that does not parse."""


class DocumentError(MalformedRecordError):
    """The document cannot be read, for a cause at `line`."""

    def __init__(self, message: str, line: int = 1) -> None:
        super().__init__(message)
        self.line = line


def remove_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub("", text)


def format_link(url: str, label: str) -> str:
    """Return the inline form of a link. `url` and `label` have no control characters."""
    return f"\x01{url}\x02{label}\x03"


def remove_links(text: str) -> str:
    """Replace each inline link of `text` by its label."""
    return _LINK.sub(r"\2", text)


def extract_links(text: str) -> tuple[str, list[Link]]:
    """Return the result of `remove_links`, and the links of `text` in it. Adjacent links to one URL are merged."""
    parts = _LINK.split(text)
    links: list[Link] = []
    offset = len(parts[0])
    for url, label, following in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        start = links.pop()[0] if links and links[-1][1:] == (offset, url) else offset
        links.append((start, offset + len(label), url))
        offset += len(label) + len(following)
    return remove_links(text), links
