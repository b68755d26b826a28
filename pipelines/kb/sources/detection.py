"""Detecting the formats of the KB files of one build, which hold either triples or tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphstore.errors import InputError, get_registry_entry
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from pipelines.kb.columns import QUESTION_COLUMNS, TRIPLE_COLUMNS
from pipelines.kb.options import Options
from pipelines.kb.relational.detection import (
    RelationalFormat,
    detect_database_format,
    detect_table_format,
    list_source_files,
)
from pipelines.kb.sources import rdf
from pipelines.kb.sources.records import detect_records_format
from pipelines.readers.cells import SEPARATORS
from pipelines.readers.detection.headers import CONTAINERS, detect_container
from pipelines.readers.detection.triples import NoTriplesError, detect_kb_table
from pipelines.readers.inputs import InputFormat, read_first_bytes
from pipelines.readers.tables import TableFormat

RDF_FORMATS = (*rdf.LINE_FORMATS, *rdf.DOCUMENT_READERS)
TABLE = "table"
"""The value of `--kb-format` that declares tables, in any container."""


@dataclass(frozen=True)
class _UndecidedFormat(InputFormat):
    """A file that is a table if another file of the build is, and is otherwise refused with `error`."""

    error: str = ""


def list_kb_files(source: StoragePath) -> list[StoragePath]:
    return list_source_files(source, rdf.SUFFIXES)


def _detect_format_name(file: StoragePath) -> str | None:
    """Return the name of the RDF or container format of `file`, or None for separated values."""
    name = rdf.SUFFIXES.get(get_format_suffix(file))
    if get_format_suffix(file) == ".json" and not re.search(rb'"@(context|id|graph|type)"', read_first_bytes(file)):
        name = None
    return name or detect_container(file)


def _get_container(options: Options) -> str | None:
    return None if options.kb_format == TABLE else options.kb_format


def detect_source_format(file: StoragePath, options: Options) -> InputFormat:
    """Return the format of the KB `file`, given `--kb-format`, `--columns`, `--key` and `--schema` in `options`."""
    if options.kb_format:
        get_registry_entry("--kb-format", options.kb_format, dict.fromkeys([TABLE, *CONTAINERS, *RDF_FORMATS]))
    if database_format := detect_database_format(file):
        if options.keys:
            raise InputError(
                f"{file} is a database or a workbook, and --key reads neither; leave it out, or name keys with --schema"
            )
        return database_format
    if (format_name := _get_container(options) or _detect_format_name(file)) in RDF_FORMATS:
        return InputFormat(format_name, by_line=format_name in rdf.LINE_FORMATS, allows_nul=True)
    if options.declares_tables:
        return detect_table_format(file, format_name)
    columns = TRIPLE_COLUMNS.with_option(options.columns, QUESTION_COLUMNS)
    try:
        if format_name and format_name not in SEPARATORS:
            return detect_records_format(file, format_name, options.keys, columns)
        return detect_kb_table(file, format_name, columns, options.keys)
    except NoTriplesError as error:
        if options.keys or columns.user_columns:
            raise
        table_format = detect_table_format(file, format_name)
        if table_format.has_evident_header and not error.may_be_triples:
            return table_format
        return _UndecidedFormat(
            table_format.name, error=f"{error}; if it is a table with a header, give --kb-format {TABLE}"
        )


def reconcile_formats(
    files: Sequence[StoragePath], formats: Sequence[InputFormat], options: Options
) -> list[InputFormat]:
    """Return the `formats` of the KB `files`. If one holds tables, so does each with a header; others are refused."""
    table_file = next(
        (file for file, format in zip(files, formats, strict=True) if isinstance(format, RelationalFormat)), None
    )
    reconciled = []
    for file, input_format in zip(files, formats, strict=True):
        if isinstance(input_format, _UndecidedFormat) and not table_file:
            raise InputError(input_format.error)
        if (table_file or options.declares_tables) and not isinstance(input_format, RelationalFormat):
            table_format = input_format.name not in RDF_FORMATS and detect_table_format(file, _get_container(options))
            is_headerless = (
                isinstance(input_format, TableFormat)
                and input_format.name in SEPARATORS
                and not input_format.header_line
            )
            if not table_format or (
                is_headerless and not (table_format.has_evident_header and get_format_suffix(file) != ".txt")
            ):
                other = f"{table_file} holds tables" if table_file else "--schema describes tables"
                raise InputError(
                    f"{file} holds triples and {other}, and a build reads only one kind; build them separately, or "
                    "give --key COLUMN to read each table as triples"
                )
            input_format = table_format
        reconciled.append(input_format)
    return reconciled
