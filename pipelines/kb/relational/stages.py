"""The build stages of relational input: parse each split, type each table, resolve the schema, write each table."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, cast

import numpy as np
import pyarrow as pa

from graphstore.arrays import wrap_in_list
from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_bytes, write_mappable
from graphstore.io.storage import FileEntry, format_json, hash_json
from graphstore.kb.typed.stored import encode_link, encode_schema
from graphstore.text.windows import batch_by_length
from pipelines.build.job import Job
from pipelines.build.parsing import Summary, read_summary
from pipelines.build.results import SideTables
from pipelines.build.staging import BatchReference, Staging
from pipelines.kb.index.runs import stage_run
from pipelines.kb.options import Options
from pipelines.kb.relational.assembly import assemble_schema, create_ids, create_labels, iterate_links
from pipelines.kb.relational.detection import RelationalFormat
from pipelines.kb.relational.inference import resolve_schemas
from pipelines.kb.relational.model import IGNORED, Column, Origin, Table, require_names
from pipelines.kb.relational.reading import Part, merge_parts, read_parts
from pipelines.kb.relational.schema_file import (
    SchemaDocument,
    format_document,
    format_table_schema,
    parse_table_schema,
)
from pipelines.kb.relational.tables import get_column_key, type_table
from pipelines.kb.relational.triples import iterate_runs
from pipelines.readers.inputs import FileSplit, MalformedRecordReport

MAX_LINKS = 50_000
"""Each link is a file of the data set."""
_STAGED_PART_BYTES = 32 << 20
_SCHEMA_STEP = "tables-schema"
_MAX_SUMMARY_NOTES = 20


class StagedPart(TypedDict):
    name: str
    table: str
    file: str
    layout: str
    declared: dict[str, Any]
    row_count: int


class StagedTable(TypedDict):
    name: str
    types: list[tuple[str, str]]
    unparsed: list[str]
    origins: list[Origin]
    declared: dict[str, Any]
    notes: list[str]


class SchemaResult(TypedDict):
    files: list[FileEntry]
    schemas: list[dict[str, Any]]
    """The entry in the schema file of each table."""
    link_counts: list[int]
    notes: list[str]


class WrittenTable(TypedDict):
    files: list[FileEntry]
    run_names: list[str]


def is_relational(job: Job) -> bool:
    return any(isinstance(file_split.input_format, RelationalFormat) for file_split in job.source_splits[:1])


def stage_cells(file_split: FileSplit, job: Job, skipped: list[MalformedRecordReport]) -> Summary:
    """Stage the cells of each table of `file_split` as text. Malformed records are reported in `skipped`."""
    parts: list[StagedPart] = []
    notes: list[str] = []
    for part, batches in read_parts(file_split, job.options.skip_bad, skipped, notes):
        declared = format_table_schema(part.declared)
        for group in batch_by_length(batches, lambda batch: batch.nbytes, _STAGED_PART_BYTES):
            name, cells = f"{file_split.key}-cells-{len(parts):06d}", pa.concat_tables(group, promote_options="default")
            job.staging.write_table(name, cells)
            parts.append(
                StagedPart(
                    name=name,
                    table=part.table,
                    file=part.file,
                    layout=part.layout,
                    declared=declared,
                    row_count=len(cells),
                )
            )
    return {"parts": parts, "notes": notes, "rows": sum(part["row_count"] for part in parts)}


def _get_document(job: Job[Options]) -> SchemaDocument:
    return cast(SchemaDocument, job.options.schema or {})


def group_parts(job: Job[Options], _: object = None) -> list[tuple[int, list[StagedPart]]]:
    """Return the index and the staged parts of each table that is not ignored. A KB of triples has none."""
    groups: dict[str, list[StagedPart]] = {}
    for file_split in job.source_splits if is_relational(job) else ():
        for part in read_summary(job, file_split)["parts"]:
            groups.setdefault(part["table"], []).append(part)
    require_names("table", document := _get_document(job), groups)
    used = [parts for name, parts in groups.items() if document.get(name) != IGNORED]
    if is_relational(job) and not any(part["row_count"] for parts in used for part in parts):
        raise InputError(
            f"{', '.join(dict.fromkeys(split.file.name for split in job.source_splits))}: no table has a row"
        )
    return list(enumerate(used))


def _get_table_step(index: int) -> str:
    return f"tables-{index:05d}"


def _read_column(staging: Staging, name: str) -> Column:
    batch = staging.read_batch(BatchReference(name, 0))
    return Column(batch["values"].values, batch["codes"].values.to_numpy())


def stage_typed_table(job: Job[Options], group: tuple[int, list[StagedPart]]) -> int:
    """Stage the typed columns of one table, given its index and parts. Return the index."""
    (index, parts), staging = group, job.staging
    step = _get_table_step(index)

    def store_column(key: str, column: Column) -> Column:
        batch = pa.record_batch({"values": wrap_in_list(column.values), "codes": wrap_in_list(pa.array(column.codes))})
        staging.write_table(f"{step}-{key}", batch)
        return _read_column(staging, f"{step}-{key}")

    def stage_columns() -> StagedTable:
        declared, notes = parts[0]["declared"], list[str]()
        [raw] = merge_parts(
            (
                Part(part["table"], part["file"], part["layout"], parse_table_schema(declared)),
                staging.read_table(part["name"]),
            )
            for part in parts
        )
        table = type_table(raw, parse_table_schema(_get_document(job).get(raw.name, {})), notes, store_column)
        staging.write_table(f"{step}-lines", pa.record_batch({"line": table.lines}))
        return StagedTable(
            name=table.name,
            types=list(table.types.items()),
            unparsed=list(table.unparsed),
            origins=list(table.origins),
            declared=declared,
            notes=notes,
        )

    job.run_step(step, stage_columns)
    return index


def _read_marker(staging: Staging, index: int) -> StagedTable:
    return cast(StagedTable, staging.read_completion_marker(_get_table_step(index)))


def _open_table(staging: Staging, index: int) -> Table:
    """Memory-map the typed table with `index`."""
    marker, step = _read_marker(staging, index), _get_table_step(index)
    keys = {
        name: f"{step}-{get_column_key(position, column_type)}"
        for position, (name, column_type) in enumerate(marker["types"])
        if column_type != IGNORED
    }
    return Table(
        marker["name"],
        {name: _read_column(staging, key) for name, key in keys.items()},
        {name: _read_column(staging, f"{keys[name]}-unparsed") for name in marker["unparsed"]},
        dict(marker["types"]),
        staging.read_table(f"{step}-lines")["line"].to_numpy(),
        tuple(Origin(*origin) for origin in marker["origins"]),
        parse_table_schema(marker["declared"]),
    )


def _write_text(job: Job, path: str, text: str) -> FileEntry:
    return write_bytes(job.out, path, text.encode(), content_hash=hash_json(text))


def write_schema(job: Job[Options], _: object, indices: Sequence[int]) -> list[int]:
    """Resolve and write the schema of the typed tables with `indices`, and return those."""

    def write_files() -> SchemaResult:
        tables = {table.name: table for table in map(functools.partial(_open_table, job.staging), sorted(indices))}
        document = _get_document(job)
        notes = [note for file_split in job.source_splits for note in read_summary(job, file_split)["notes"]]
        notes += [note for index in sorted(indices) for note in _read_marker(job.staging, index)["notes"]]
        schemas = resolve_schemas(tables, {name: parse_table_schema(document.get(name, {})) for name in tables}, notes)
        links = {
            name: [link.description for link in iterate_links(tables, table, schemas[name], notes)]
            for name, table in tables.items()
        }
        if (link_count := sum(map(len, links.values()))) > MAX_LINKS:
            raise InputError(f"the tables have {link_count:,} columns, and the limit is {MAX_LINKS:,}")
        schema = assemble_schema(schemas, {name: table.row_count for name, table in tables.items()}, links)
        files: list[Sequence[tuple[str, int]]] = [
            [(file, count) for file, _, count in table.origins] for table in tables.values()
        ]
        entries = {name: format_table_schema(table_schema) for name, table_schema in schemas.items()}
        ignored = {name: entry for name, entry in sorted(document.items()) if entry == IGNORED}
        return SchemaResult(
            files=[
                _write_text(job, kb.SCHEMA_FILE, format_document(entries | ignored)),
                _write_text(job, kb.TYPED_SCHEMA, format_json(encode_schema(schema, files))),
            ],
            schemas=[entry | {"name": name, "rows": tables[name].row_count} for name, entry in entries.items()],
            link_counts=list(map(len, links.values())),
            notes=notes,
        )

    if indices:
        job.run_step(_SCHEMA_STEP, write_files)
    return sorted(indices)


def _read_schema_result(job: Job) -> SchemaResult:
    return cast(SchemaResult, job.staging.read_completion_marker(_SCHEMA_STEP))


class _LazyTables(dict[str, Table]):
    """Maps a table when it is first used."""

    def __init__(self, staging: Staging, names: list[str]) -> None:
        self._staging, self._names = staging, names

    def __missing__(self, name: str) -> Table:
        return self.setdefault(name, _open_table(self._staging, self._names.index(name)))


def write_table(job: Job, index: int) -> None:
    """Write the class and the links of the table with `index`, and stage its triples."""
    step = f"{_get_table_step(index)}-written"

    def write_parts() -> WrittenTable:
        result = _read_schema_result(job)
        schemas, counts = (
            {entry["name"]: parse_table_schema(entry) for entry in result["schemas"]},
            result["link_counts"],
        )
        tables = _LazyTables(job.staging, list(schemas))
        table = tables[list(schemas)[index]]
        ids = create_ids(table, schemas[table.name], np.arange(table.row_count))
        entities = pa.record_batch({"id": ids, "label": create_labels(tables, schemas, table), "line": table.lines})
        files = [write_mappable(job.out, get_part_path(kb.CLASSES, index, len(schemas)), entities)]
        links = list(iterate_links(tables, table, schemas[table.name], []))
        for link_index, (_, tails, values) in enumerate(links, sum(counts[:index])):
            files.append(
                write_mappable(job.out, get_part_path(kb.LINKS, link_index, sum(counts)), encode_link(tails, values))
            )
        run_names: list[str] = []
        for run in iterate_runs(tables, schemas, table, entities, links):
            run_names.append(f"{step}-{len(run_names):06d}")
            stage_run(job.staging, run_names[-1], *run)
        return WrittenTable(files=files, run_names=run_names)

    job.run_step(step, write_parts)


def _iterate_written_tables(job: Job) -> Iterator[WrittenTable]:
    for index in range(len(_read_schema_result(job)["schemas"])):
        yield cast(WrittenTable, job.staging.read_completion_marker(f"{_get_table_step(index)}-written"))


def list_run_names(job: Job) -> list[str]:
    return [name for table in _iterate_written_tables(job) for name in table["run_names"]]


def add_typed_tables(job: Job, side_tables: SideTables) -> SideTables:
    """Return `side_tables` with the files, the schema and the notes of the tables of `job`, if it has any."""
    if not is_relational(job):
        return side_tables
    result = _read_schema_result(job)
    files = [*result["files"], *(entry for table in _iterate_written_tables(job) for entry in table["files"])]
    notes = result["notes"]
    summary = {"tables": result["schemas"], "notes": notes[:_MAX_SUMMARY_NOTES], "note_count": len(notes)}
    warnings = [{"split": None, "reason": "schema", "file": None, "line": None, "detail": note} for note in notes]
    return dataclasses.replace(
        side_tables,
        files=[*side_tables.files, *sorted(files, key=lambda entry: entry["path"])],
        summary={**side_tables.summary, "schema": summary},
        warnings=[*warnings, *side_tables.warnings],
    )
