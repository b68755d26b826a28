"""Convert a document into articles: paragraphs with their headings, their addresses and their links."""

import itertools
import logging
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from typing import IO, NamedTuple
from urllib.parse import unquote

from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, is_compressed, open_binary, open_text
from graphstore.io.text_files import MalformedRecordError
from pipelines.multihop.corpus.addresses import INDEX_NAMES, list_candidates, list_document_names, normalize_name
from pipelines.multihop.corpus.articles import Article
from pipelines.multihop.corpus.chunking import Sentence, is_lead_in, split_section
from pipelines.multihop.paragraphs import make_paragraph
from pipelines.readers.documents import formats
from pipelines.readers.documents.blocks import (
    MAX_HEADING_LENGTH,
    Block,
    Document,
    DocumentError,
    extract_links,
    remove_links,
)

log = logging.getLogger("hopgraph")

MAX_ALIASES = 32
_CONTENTS_HEADING = re.compile(r"(?i)(?:(?:table of )?contents|on this page):?")
_TOP_LINK = re.compile(r"(?i)\W*+(?:\w+ to (?:the )?(?:top|(?:main )?content)(?: of (?:the )?page)?|top)?\W*")


class _Section(NamedTuple):
    headings: list[str]
    """The document's title, and the headings of the enclosing sections and of this one."""
    anchors: list[str]
    """The anchors of those headings. The empty one is that of the document."""
    blocks: list[Block]
    heading_urls: Sequence[str] = ()


def _format_heading(block: Block) -> str:
    return " ".join(remove_links(block.text).split())


def _is_page_navigation(block: Block, heading_names: Set[str]) -> bool:
    """Whether `block` is only a link within its page whose label or anchor is in `heading_names`, or to its top.

    Other such links are prose: for example, the question that expands an answer.
    """
    text, links = extract_links(block.text)
    if block.kind != "prose" or len(links) != 1 or not links[0][2].startswith("#"):
        return False
    start, end, url = links[0]
    names = map(normalize_name, (text[start:end].lstrip("0123456789. "), unquote(url)))
    is_navigation = not heading_names.isdisjoint(names) or _TOP_LINK.fullmatch(text[start:end])
    return bool(is_navigation) and not any(map(str.isalpha, text[:start] + text[end:]))


def _choose_title(document: Document, default_title: str) -> tuple[str, Block | None]:
    """Return the title of `document`, and the first-level heading that it comes from, if any."""
    title = (document.title or default_title)[:MAX_HEADING_LENGTH]
    headings = [block for block in document.blocks if block.kind == "heading" and block.level == 1]
    if headings:
        short, long = sorted(map(normalize_name, (title, _format_heading(headings[0]))), key=len)
        is_similar = short in long if document.title else headings[0] is document.blocks[0]
        if short == long or (is_similar and len(headings) == 1):
            return _format_heading(headings[0]), headings[0]
    return title, None


def _list_sections(document: Document, title: str, title_block: Block | None) -> list[_Section]:
    """Return the sections that have text. The heading of an empty section joins the text that follows it."""
    sections = [_Section([title], [""], [])]
    outer_sections, slug_counts = {0: sections[0]}, Counter[str]()
    heading_names = {
        normalize_name(name)
        for block in document.blocks
        if block.kind == "heading"
        for name in (_format_heading(block), *block.anchors)
    }
    blocks = [block for block in document.blocks if not _is_page_navigation(block, heading_names)]
    pending: list[Block] = []
    for block, following in itertools.pairwise([*blocks, Block("heading", 0, "", 1)]):
        is_before_subsection = following.kind == "heading" and following.level > max(outer_sections) and following.line
        if block.kind == "prose" and is_before_subsection and not sections[-1].blocks and is_lead_in(block):
            pending.append(block)
            continue
        if block.kind != "heading":
            sections[-1].blocks.extend([*pending, block])
            pending = []
            continue
        heading, is_empty = _format_heading(block), following.kind == "heading" and following.level <= block.level
        if is_empty and _CONTENTS_HEADING.fullmatch(heading):
            continue
        if is_empty and not (block is title_block and following.line):
            text = block.text if re.search(r"[.?!:]$", heading) else f"{block.text}."
            pending.append(block._replace(kind="prose", text=text, level=0))
            continue
        outer_sections = {level: section for level, section in outer_sections.items() if level < block.level}
        headings, anchors, *_ = outer_sections[max(outer_sections)]
        slug = normalize_name(heading)
        slug_counts[slug] += 1  # Generators number the repeats of a heading, from 1.
        own_anchors = [f"{slug}{slug_counts[slug] - 1 or ''}", *map(normalize_name, block.anchors)]
        urls = [url for _, _, url in extract_links(block.text)[1]]
        is_repeated = block is title_block or heading == headings[-1]
        sections.append(_Section(headings if is_repeated else [*headings, heading], anchors + own_anchors, [], urls))
        outer_sections[block.level] = sections[-1]
    sections[-1].blocks.extend(pending)
    return [section for section in sections if section.blocks]


def _list_field_blocks(fields: Sequence[tuple[int, str, str]], title: str) -> list[Block]:
    """Format each of `fields`, from the front matter, as a sentence about `title`."""
    blocks = []
    for line, key, value in fields:
        if key.lower() in ("alias", "aliases") and title:
            value = f"{title} is also called {value}."
        elif key:
            value = f"The {key}{f' of {title}' if title else ''} is {value.rstrip('.')}."
        blocks.append(Block("row", line, value))
    return blocks


def _create_article(sentences: Sequence[Sentence], section: _Section, path: str) -> Article:
    paragraph = make_paragraph(section.headings[-1], [sentence.text for sentence in sentences])
    references = [
        (index, offset + start, offset + end, candidates)
        for index, (sentence, offset) in enumerate(zip(sentences, paragraph.sentence_offsets, strict=False))
        for start, end, url in sentence.links
        if (candidates := list_candidates(path, url))
    ]
    directory = [f"{' '.join(posixpath.dirname(path).split())}/"] if "/" in path else []
    return Article(paragraph, [], directory + section.headings[:-1], sentences[0].block.page, references=references)


def split_document(document: Document, path: str) -> Iterator[tuple[int, Article]]:
    """Yield `(line, article)` for each paragraph of `document`, which is at `path` in its corpus.

    The outermost heading is the document's title. It defaults to the file's stem, or for a README to its directory.
    """
    path = unicodedata.normalize("NFC", path)  # macOS decomposes accented characters in file names.
    directory, stem = posixpath.split(posixpath.splitext(path)[0])
    default_title = posixpath.basename(directory) if directory and stem.lower() in INDEX_NAMES else stem
    title, title_block = _choose_title(document, default_title)
    names = list_document_names(path, [title, document.title, *document.aliases[:MAX_ALIASES]])
    field_blocks = _list_field_blocks([field for field in document.fields if field[2] != title], title)
    anchor_counts: Counter[str] = Counter()
    for section in [_Section([title], [""], field_blocks), *_list_sections(document, title, title_block)]:
        for index, sentences in enumerate(split_section(section.blocks)):
            if not index:  # A link in the heading starts from the first sentence.
                heading_links = [(0, len(sentences[0].text), url) for url in section.heading_urls]
                sentences[0] = sentences[0]._replace(links=heading_links + sentences[0].links)
            block_anchors = {id(sentence.block): sentence.block.anchors for sentence in sentences}.values()
            anchors = dict.fromkeys([*section.anchors, *map(normalize_name, itertools.chain(*block_anchors))])
            anchor_counts.update(anchors.keys())
            addresses = [
                f"{name}#{anchor}"
                for anchor in anchors
                if anchor_counts[anchor] <= MAX_PARAGRAPHS_PER_NAME
                for name in names
            ]
            yield sentences[0].line, _create_article(sentences, section, path)._replace(addresses=addresses)


def parse_document(file: StoragePath, stream: IO[bytes], path: str) -> list[tuple[int, Article | MalformedRecordError]]:
    """Return `(line, article)` for each paragraph of `stream`, the content of `file`, or the one error in it.

    `path` is that of `file` in its corpus.
    """
    suffix, stem = get_format_suffix(file), posixpath.splitext(path)[0] if is_compressed(file) else path
    try:
        document = formats.parse_document(file, stream)
    except DocumentError as error:
        return [(error.line, error)]
    if not document.blocks and suffix in (*formats.HTML_SUFFIXES, *formats.BINARY_SUFFIXES):
        log.warning(f"{file} has no text outside its images, scripts and navigation")
    return list(split_document(document, stem if stem.lower().endswith(suffix) else stem + suffix))


def read_document(file: StoragePath) -> list[tuple[int, Article | MalformedRecordError]]:
    with (open_binary if get_format_suffix(file) in formats.BINARY_SUFFIXES else open_text)(file) as stream:
        return parse_document(file, stream, file.name)
