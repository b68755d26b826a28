"""Read corpus files: documents, tables, JSON or WikiExtractor's <doc> elements, also in a directory or a tar."""

import dataclasses
import io
import itertools
import logging
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, cast

from graphstore.errors import InputError
from graphstore.io import text_files
from graphstore.io.storage import NamedPath, StoragePath
from graphstore.io.streams import (
    decompress_stream,
    get_format_suffix,
    get_last_suffix,
    is_compressed,
    open_binary,
    set_encoding,
    transcode_stream,
)
from graphstore.io.text_files import MalformedRecordError
from graphstore.text.words import unescape_html
from pipelines.multihop import questions
from pipelines.multihop.corpus import documents
from pipelines.multihop.corpus.articles import COLUMNS, Article, parse_article
from pipelines.multihop.options import Options
from pipelines.readers.cells import SEPARATORS, parse_nested_cell
from pipelines.readers.columns import Columns
from pipelines.readers.detection.headers import describe_missing_header, detect_table
from pipelines.readers.detection.sample import TextSample, refuse_workbook
from pipelines.readers.documents.formats import BINARY_SUFFIXES, SUFFIXES
from pipelines.readers.inputs import FileSplit, InputFormat, MalformedRecordReport, read_first_bytes
from pipelines.readers.records import read_array_items, read_lines, read_parquet_rows
from pipelines.readers.tables import TableFormat, read_table_rows

log = logging.getLogger("hopgraph")

_TABLE_SUFFIXES = (".csv", ".tsv")
_DATA_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".tar", ".tgz", *_TABLE_SUFFIXES)
_WIKIPEDIA_PART = re.compile(r"(?:.*/)?wiki_\d+(?:\.bz2|\.gz)?")
"""A Wikipedia dump has thousands of these files, too many to sample during planning."""
_RECORD_START = re.compile(rb'\s*(?:(?:\[\s*)?\{\s*"|<doc\b)')
_INDENTED_OBJECT = re.compile(rb"\{[ \t]*[\r\n]")
_SAMPLE_RECORD_COUNT = 20
_MIN_HEAD_BYTES = 20
_MAX_LISTED_FILES = 20
_KEYED_BY_TITLE = "keyed-by-title"
_DOC = re.compile(r'\s*<doc\b.*?\btitle="(.*)">\s*')


def _is_hidden(path: str) -> bool:
    return any(part.startswith((".", "~$", "__MACOSX", "node_modules")) and part != "." for part in path.split("/"))


def _is_document(file: StoragePath, head: bytes) -> bool:
    """Whether `file`, which starts with `head`, is a document. A `.txt` file may contain records instead."""
    return get_format_suffix(file) in SUFFIXES and not (get_format_suffix(file) == ".txt" and _RECORD_START.match(head))


def _is_record_file(file: StoragePath, head: bytes) -> bool:
    """Classify a tar member, which can be read only once, by `head`. An indented JSON object is configuration."""
    is_likely = (
        _RECORD_START.match(head) or _WIKIPEDIA_PART.fullmatch(file.name) or get_format_suffix(file) in _DATA_SUFFIXES
    )
    return bool(is_likely) and not _INDENTED_OBJECT.match(head)


def _is_keyed_by_title(file: StoragePath, head: bytes, columns: Columns) -> bool:
    """Whether `file`, from `head` on, is one JSON object that maps titles to texts, as GFM-RAG's corpora are."""
    try:
        members = list(itertools.islice(text_files.read_json_members(file), _SAMPLE_RECORD_COUNT))
    except InputError:  # If it cannot be JSON Lines, the reader of members reports the syntax error.
        return bool(_INDENTED_OBJECT.match(head))
    keys = [str(key) for _, key, _ in members]
    is_record = columns.count_matching_columns(keys) or columns.find_indices(list(filter(str.islower, keys)))
    return not is_record and all(not isinstance(value, dict) for *_, value in members)


def _read_titled_texts(file_split: FileSplit) -> Iterator[tuple[int, object]]:
    for line, title, text in text_files.read_json_members(file_split.file):
        yield line, {"title": title, "text": text}


def _warn_of_excluded_files(source: StoragePath, names: Sequence[str]) -> None:
    """Count and list `names`, the files of the directory or tar `source` that are not read, by suffix."""
    names_by_suffix = defaultdict(list)
    for name in sorted(names):
        names_by_suffix[get_last_suffix(name) or "no suffix"].append(repr(name))
    groups = [
        f"{suffix} ({len(group):,}): {', '.join(group[:_MAX_LISTED_FILES])}{', ...' * (len(group) > _MAX_LISTED_FILES)}"
        for suffix, group in sorted(names_by_suffix.items())
    ]
    if groups:
        log.warning(f"{source}: left out {len(names):,} of its files, of no supported format: {'; '.join(groups)}")


def _contains_paragraphs(file: StoragePath) -> bool:
    try:
        input_format = detect_source_format(file, Options())
        items = _parse_file_split(FileSplit(file, input_format, Options.SOURCE, 0))
        # Most configuration files are also objects of strings.
        return input_format.name != _KEYED_BY_TITLE and any(
            isinstance(item, Article) for _, _, item in itertools.islice(items, _SAMPLE_RECORD_COUNT)
        )
    except InputError:
        return False


def list_source_files(source: StoragePath) -> list[StoragePath]:
    """Return the corpus files of `source`, a file or a directory.

    A directory of documents may also contain images, code and configuration, which a warning lists. In a directory
    without documents, every data file is included, so a malformed one is an error.
    """
    if not source.is_directory():
        return [source]
    files = [
        set_encoding(NamedPath((source / name).uri, name), source.encoding)
        for name in source.list_files()
        if not _is_hidden(name)
    ]
    has_documents = any(get_format_suffix(file) in SUFFIXES for file in files)
    accepted_suffixes = SUFFIXES if has_documents else _DATA_SUFFIXES
    included: list[StoragePath] = []
    excluded: list[StoragePath] = []
    for file in files:
        is_included = (
            get_format_suffix(file) in accepted_suffixes
            or _WIKIPEDIA_PART.fullmatch(file.name)
            or _contains_paragraphs(file)
        )
        (included if is_included else excluded).append(file)
    if not included:
        raise InputError(
            f"{source} holds no files of paragraphs: .md, .txt, .html, .pdf, .docx, or records of title and text"
        )
    _warn_of_excluded_files(source, [file.name for file in excluded])
    return included


def detect_source_format(file: StoragePath, options: Options) -> InputFormat:
    """Detect the format of `file` from its suffix and first bytes, with the column names of `options`."""
    refuse_workbook(file)
    suffix, columns = get_format_suffix(file), COLUMNS.with_option(options.columns, questions.COLUMNS)
    if suffix in (".tar", ".tgz", ".parquet"):
        return TableFormat("parquet" if suffix == ".parquet" else "tar", by_line=False, fields=columns)
    skips_sample = suffix in BINARY_SUFFIXES or (_WIKIPEDIA_PART.fullmatch(file.name) and is_compressed(file))
    head = b"" if skips_sample else read_first_bytes(file)
    if _is_document(file, head):
        return InputFormat("document", by_line=False)
    if suffix in _TABLE_SUFFIXES and head:
        if input_format := detect_table(sample := TextSample(file), columns):
            return input_format
        raise describe_missing_header(sample, columns)
    if suffix == ".json" and head.startswith(b"{") and _is_keyed_by_title(file, head, columns):
        return TableFormat(_KEYED_BY_TITLE, by_line=False, fields=COLUMNS)
    return TableFormat("json" if head.startswith(b"[") else "lines", by_line=head.startswith(b"{"), fields=columns)


def _join_docs(numbered_lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, object]]:
    """Yield each <doc> element of `numbered_lines` as a record, and other lines unchanged."""
    remaining = iter(numbered_lines)
    for line_number, line in remaining:
        if not (opening := _DOC.fullmatch(line[:4000])):
            yield line_number, line
            continue
        title = unescape_html(opening[1])
        body: list[str] = []
        for _, body_line in remaining:
            if body_line.strip() == "</doc>":
                yield line_number, {"title": title, "text": "\n\n".join(body)}
                break
            body.append(title if not body and unescape_html(body_line.strip()) == title else body_line)
        else:
            yield line_number, MalformedRecordError("this <doc> is never closed")


def _open_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    stream = cast(io.BufferedReader, archive.extractfile(member))
    # In a streamed archive this method raises AttributeError, and the decoder of `--encoding` calls it.
    stream.raw.seekable = lambda: False  # type: ignore[method-assign]
    return stream


def _read_tar_members(file_split: FileSplit) -> Iterator[tuple[FileSplit, Iterable[tuple[int, object]]]]:
    excluded = []
    with open_binary(file_split.file) as stream:
        try:
            with tarfile.open(fileobj=stream, mode="r|*") as archive:
                for member in archive:
                    # The path is used only in messages and citations; nothing is extracted to disk.
                    path = posixpath.normpath(member.name).lstrip("/")
                    tar = file_split.file
                    file = NamedPath((tar / path).uri, f"{tar.name}/{path}", encoding=tar.encoding)
                    if member.isdir() or _is_hidden(path):
                        continue
                    if not member.isfile() or path.lower().endswith(".zip"):
                        excluded.append(path)
                        continue
                    with decompress_stream(file, _open_member(archive, member)) as stored:
                        is_binary = get_format_suffix(file) in BINARY_SUFFIXES
                        content = stored if is_binary else transcode_stream(file, stored)
                        head = content.peek(_MIN_HEAD_BYTES)
                        member_split = dataclasses.replace(file_split, file=file)
                        if _is_document(file, head):
                            yield member_split, documents.parse_document(file, content, path)
                        elif _is_record_file(file, head):
                            yield member_split, _join_docs(list(text_files.read_stream_lines(file, content)))
                        else:
                            excluded.append(path)
        except tarfile.TarError as error:
            raise InputError(f"{file_split.file}: cannot read it as a tar: {error}") from None
    _warn_of_excluded_files(file_split.file, excluded)


def _parse_item(item: object, input_format: InputFormat) -> Article | MalformedRecordError:
    if isinstance(item, Article | MalformedRecordError):
        return item
    assert isinstance(input_format, TableFormat) and input_format.fields
    try:
        record = (
            text_files.parse_json_object(item)
            if isinstance(item, str)
            else text_files.validate_json_object(item, "a paragraph")
        )
        fields = input_format.fields.extract_fields(record)
        if input_format.name in SEPARATORS:  # A cell may be empty, or contain a serialized list of sentences.
            cell = str(fields.get("text", ""))
            is_list = cell.startswith(("['", '["'))
            fields = {"title": fields.get("title", ""), "text": parse_nested_cell(cell) if is_list else cell}
        return parse_article(fields)
    except MalformedRecordError as error:
        return error


def _parse_file_split(file_split: FileSplit) -> Iterator[tuple[FileSplit, int, Article | MalformedRecordError]]:
    readers: dict[str, Callable[[FileSplit], Iterable[tuple[int, object]]]] = {
        "json": read_array_items,
        _KEYED_BY_TITLE: _read_titled_texts,
        "parquet": read_parquet_rows,
        "lines": lambda file_split: _join_docs(read_lines(file_split)),
        "document": lambda file_split: documents.read_document(file_split.file),
        **dict.fromkeys(SEPARATORS, read_table_rows),
    }
    name = file_split.input_format.name
    members = _read_tar_members(file_split) if name == "tar" else [(file_split, readers[name](file_split))]
    return (
        (member, line, _parse_item(item, file_split.input_format)) for member, items in members for line, item in items
    )


def read_articles(
    file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]
) -> Iterator[tuple[str, int, Article]]:
    """Yield `(file_name, line, article)` from `file_split`. With `skip_bad`, append malformed records to `skipped`."""
    for member_split, line, item in _parse_file_split(file_split):
        if isinstance(item, MalformedRecordError):
            skipped.append(member_split.report_malformed_record(line, item, skip_bad))
        else:
            yield member_split.file.name, line, item
