"""A `multihop` context: files as `--corpus` takes them, a string of Markdown, or a list of paragraphs."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, NotRequired, TypedDict

from graphstore.corpus.index import remove_directory
from graphstore.errors import InputError
from graphstore.format.multihop import Link, Paragraph
from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix, get_last_suffix
from graphstore.io.text_files import MalformedRecordError
from hopgraph.asking.context import INLINE_SOURCE, get_context_file
from pipelines.multihop.corpus.articles import Article
from pipelines.multihop.corpus.documents import read_document, split_document
from pipelines.multihop.corpus.links import link_articles
from pipelines.multihop.corpus.sources import detect_source_format, list_source_files, read_articles
from pipelines.multihop.options import MAX_PARAGRAPHS, Options
from pipelines.readers.documents.formats import BINARY_SUFFIXES, parse_text
from pipelines.readers.fields import transpose_columns
from pipelines.readers.inputs import read_first_bytes, split_file


class EvidenceSource(TypedDict):
    """The location of a paragraph, as keys of an item of `evidence`."""

    source: str
    file: NotRequired[str]
    line: NotRequired[int]
    page: NotRequired[int]
    headings: NotRequired[list[str]]


class ContextSources(NamedTuple):
    locations: list[EvidenceSource]
    """The location of each paragraph of a context."""
    links: list[Link]
    """The links that the authors of its documents wrote. Their ends are indices into `locations`."""


type LocatedParagraph = tuple[object, EvidenceSource]
"""An `Article`, or a paragraph in the JSON of a question record, which the parser validates; and its location."""

_UNLINKED = Article(Paragraph("", "", [0]), [])
_PAIRS = re.compile(rb'\[\s*\[\s*"')
_QUESTION = re.compile(rb'(?is)\{.*?"(?:context|paragraphs)"\s*:\s*[\[{]')


def create_source(
    file: str, line: int, headings: Iterable[str] | None = None, page: int | None = None
) -> EvidenceSource:
    unit = {".parquet": "row", ".docx": "paragraph"}.get(get_last_suffix(file), "line")
    location = EvidenceSource(source=f"{file}, {unit} {line}", file=file, line=line)
    if page:
        location |= {"source": f"{file}, page {page}", "page": page}
    if nonempty_headings := list(filter(None, headings or ())):
        location["headings"] = nonempty_headings
    return location


def _convert_article(name: str, line: int, article: Article | MalformedRecordError) -> LocatedParagraph:
    if isinstance(article, MalformedRecordError):
        raise InputError(f"{name}, line {line}: {article}")
    return article, create_source(name, line, remove_directory(article.headings or ()), article.page)


def _read_list(items: object, name: str) -> Iterator[LocatedParagraph]:
    if isinstance(items, Mapping):  # Either Hugging Face's columns, or a mapping from title to text.
        items = transpose_columns(dict(items), "context") if "title" in items else list(items.items())
    if not isinstance(items, list | tuple):
        raise InputError(
            f"a context is text, a file or a list of paragraphs, and this is of type {type(items).__name__}"
        )
    for number, item in enumerate(items, 1):
        fields = {"text": item} if isinstance(item, str) else item
        is_untitled = isinstance(fields, Mapping) and "title" not in map(str.lower, map(str, fields))
        yield {"title": "", **fields} if is_untitled else fields, {"source": f"{name}, paragraph {number}"}


def _read_file(file: StoragePath) -> Iterator[LocatedParagraph]:
    """Read a corpus format, a question's context in HotpotQA's format, or text with any suffix."""
    input_format = detect_source_format(file, Options())
    head = b"" if get_format_suffix(file) in BINARY_SUFFIXES else read_first_bytes(file)
    if _PAIRS.match(head):
        yield from ((pair, create_source(file.name, line)) for line, _, pair in text_files.read_json_members(file))
    elif get_format_suffix(file) == ".json" and _QUESTION.match(head):
        members = {str(key).lower(): value for _, key, value in text_files.read_json_members(file)}
        yield from _read_list(members.get("paragraphs") or members.get("context") or [], file.name)
    elif (
        input_format.name == "lines" and "json" not in get_format_suffix(file) and not head.startswith((b"{", b"<doc"))
    ):
        yield from (_convert_article(file.name, *numbered) for numbered in read_document(file))
    else:
        for file_split in split_file(file, input_format, Options.SOURCE, 0):
            yield from itertools.starmap(_convert_article, read_articles(file_split, False, []))


def _read_context(context: object) -> Iterator[LocatedParagraph]:
    if path := get_context_file(context):
        return itertools.chain.from_iterable(map(_read_file, list_source_files(path)))
    if isinstance(context, str):
        articles = split_document(parse_text(re.sub(r"\r\n?", "\n", context)), "")
        return (_convert_article(INLINE_SOURCE, *numbered) for numbered in articles)
    return _read_list(context, INLINE_SOURCE)


def read_paragraphs(context: object) -> tuple[list[object], ContextSources]:
    """Return the paragraphs of `context`, and their locations and links."""
    try:
        paragraphs = list(itertools.islice(_read_context(context), MAX_PARAGRAPHS + 1))
    except (InputError, MalformedRecordError) as error:
        raise InputError(str(error).partition(" (--skip-bad")[0]) from None  # `ask` has no such flag.
    name = get_context_file(context) or "the context"
    if not paragraphs:
        raise InputError(f"{name} holds no paragraphs")
    if len(paragraphs) > MAX_PARAGRAPHS:
        raise InputError(f"{name} has over {MAX_PARAGRAPHS:,} paragraphs; index it with build multihop --corpus")
    articles = [item if isinstance(item, Article) else _UNLINKED for item, _ in paragraphs]
    records = [
        {"title": item.paragraph.title, "sentences": item.paragraph.sentences} if isinstance(item, Article) else item
        for item, _ in paragraphs
    ]
    return records, ContextSources([location for _, location in paragraphs], link_articles(articles))
