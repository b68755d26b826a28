"""Parse one corpus record: a title, its text and any hyperlinks."""

import bisect
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from graphstore.format.multihop import Paragraph
from graphstore.io.text_files import (
    MalformedRecordError,
    validate_json_list,
    validate_json_object,
    validate_json_string,
)
from graphstore.text.words import unescape_html
from pipelines.multihop.paragraphs import make_paragraph, parse_index, validate_paragraph_text
from pipelines.readers.columns import Columns

# WikiExtractor 3 escapes the tags along with the text.
_TAG = re.compile(r'(?:<|&lt;)(?:a href="([^"\n]{0,2000})"|/a)(?:>|&gt;)')
_IS_NOT_SPACE = ~np.strings.isspace(np.arange(0x3002, dtype=np.uint32).view("U1"))
"""By code point. The last white space character is U+3000."""

COLUMNS = Columns(
    {
        "title": ("title", "heading", "name"),
        "text": ("text_with_links", "sentences", "text", "paragraph_text", "content", "body", "passage", "paragraph"),
    },
    required=("title", "text"),
)
HYPERLINK = pa.struct({"sentence": pa.int32(), "start": pa.int32(), "end": pa.int32(), "title": pa.large_string()})
REFERENCE = pa.struct([*list(HYPERLINK)[:3], pa.field("addresses", pa.large_list(pa.uint64()))])
_Anchor = tuple[int, int, str]
"""`(start, end, url)`, with offsets in the concatenated input sentences."""


class Article(NamedTuple):
    paragraph: Paragraph
    hyperlinks: list[tuple[int, int, int, str]]
    """`(sentence, start, end, title)`."""
    headings: list[str] | None = None
    """For a paragraph of a document, its directory, if any, and the headings above its title, outermost first."""
    page: int | None = None
    addresses: Sequence[str] = ()
    """The addresses by which documents link to this paragraph."""
    references: Sequence[tuple[int, int, int, Sequence[str]]] = ()
    """`(sentence, start, end, candidate_addresses)` for each link of a document."""


def _strip_tags(parts: list[str]) -> tuple[list[str], list[_Anchor]]:
    """Return `parts` without anchor tags, and the anchors. An anchor may span several parts."""
    if "a href" not in (text := "".join(parts)) and "/a" not in text:
        return parts, []
    stripped, anchors, length, open_anchor = [], [], 0, None
    for part in parts:
        segments = _TAG.split(part)
        length += len(segments[0])
        for url, following in zip(segments[1::2], segments[2::2], strict=True):
            if url is None and open_anchor:
                anchors.append((open_anchor[0], length, open_anchor[1]))
            open_anchor = None if url is None else (length, url)
            length += len(following)
        stripped.append("".join(segments[::2]))
    return stripped, anchors


def _parse_mention_anchors(mentions: object, sentences: list[str]) -> list[_Anchor]:
    """Parse the `mentions` field, in which 2WikiMultihopQA's corpus lists its hyperlinks."""
    starts, anchors = [0, *itertools.accumulate(map(len, sentences))], []
    for mention in validate_json_list(mentions, "mentions"):
        fields = validate_json_object(mention, "a mention")
        sentence, start, end = (parse_index(fields.get(key), repr(key)) for key in ("sent_idx", "start", "end"))
        if not 0 <= sentence < len(sentences):
            raise MalformedRecordError(f"a mention is in sentence {sentence}, and there are {len(sentences)}")
        url = validate_json_string(fields.get("ref_url"), "ref_url")
        anchors.append((starts[sentence] + start, starts[sentence] + end, url))
    return anchors


def _find_non_space_offsets(text: str) -> np.ndarray:
    return _IS_NOT_SPACE.take(np.frombuffer(text.encode("utf-32-le"), np.uint32), mode="clip").nonzero()[0]


def _parse_title(url: str) -> str:
    # `unquote` is slow unless the text has no escapes, and most URLs have only escaped spaces.
    return unescape_html(unquote(url.replace("%20", " "))).partition("#")[0].replace("_", " ").strip()


def _align_anchors(anchors: list[_Anchor], source_text: str, paragraph: Paragraph) -> list[tuple[int, int, int, str]]:
    """Map `anchors` from offsets in `source_text` to offsets in `paragraph`, which differs only in whitespace."""
    source_starts, source_ends, urls = zip(*anchors, strict=True)
    ranks = _find_non_space_offsets(source_text).searchsorted(source_starts + source_ends).tolist()
    offsets, sentence_offsets, hyperlinks = _find_non_space_offsets(paragraph.text), paragraph.sentence_offsets, []
    for start_rank, end_rank, url in zip(ranks, ranks[len(urls) :], urls, strict=False):
        if start_rank < end_rank:
            start = offsets.item(start_rank)
            sentence = bisect.bisect_right(sentence_offsets, start) - 1
            end = min(offsets.item(end_rank - 1) + 1, sentence_offsets[sentence + 1])
            hyperlinks.append((sentence, start, end, _parse_title(url)))
    return hyperlinks


def parse_article(fields: Mapping[str, object]) -> Article:
    """Parse a record whose `fields` have the canonical names of `COLUMNS`."""
    title = fields.get("title")
    # `text` may be an empty list, so it is compared with None.
    text = validate_paragraph_text(fields.get("sentences") if fields.get("text") is None else fields["text"])
    if isinstance(text, str):
        heading, blank_line, body = text.partition("\n\n")
        parts, anchors = _strip_tags([body if blank_line and heading == title else text])
    else:
        parts, anchors = _strip_tags(text)
    if fields.get("mentions") is not None and not anchors:
        anchors = _parse_mention_anchors(fields["mentions"], parts)
    paragraph = make_paragraph(title, parts[0] if isinstance(text, str) else parts)
    return Article(paragraph, _align_anchors(anchors, "".join(parts), paragraph) if anchors else [])
