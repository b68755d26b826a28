"""Deriving the links and labels of a class from its table and the resolved schemas."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.typed.formatting import format_values
from graphstore.kb.typed.schema import Domain, Kind, Link, Schema, create_schema
from graphstore.text.naming import make_name_unique
from pipelines.kb.relational.joins import DANGLING, join_rows
from pipelines.kb.relational.model import ForeignKey, Table, TableSchema, describe_row
from pipelines.kb.relational.naming import remove_id_suffix

_MAX_LABEL_DEPTH = 2
_ID_DELIMITERS = '%:/#"'


class LinkDescription(NamedTuple):
    name: str
    columns: tuple[str, ...]
    """The source columns. It is empty for a link that only preserves dangling or unparsed cells."""
    kind: Kind
    size: int
    """The number of distinct values, unless `kind` is `class`."""
    table: str | None = None
    """The table that a relation refers to."""


class LinkData(NamedTuple):
    description: LinkDescription
    tails: np.ndarray
    """For each row, the int32 index of its target, or a negative number if it has none."""
    values: pa.Array | None = None


def _join(tables: Mapping[str, Table], table: Table, foreign_key: ForeignKey) -> np.ndarray:
    targets = [tables[foreign_key.table].columns[name] for name in foreign_key.references]
    rows = join_rows([table.columns[name] for name in foreign_key.columns], targets)
    assert rows is not None
    return rows


def _get_simple_references(schema: TableSchema) -> dict[str, ForeignKey]:
    return {key.columns[0]: key for key in schema.foreign_keys or () if len(key.columns) == 1}


def iterate_links(
    tables: Mapping[str, Table], table: Table, schema: TableSchema, notes: list[str]
) -> Iterator[LinkData]:
    """Yield the links of the class of `table`, one at a time. Dangling references are reported in `notes`."""
    used_names, references = set(table.columns), _get_simple_references(schema)

    def reserve_name(*names: str) -> str:
        """Reserve the first of `names` that is unused and not empty, or else the last one with a number."""
        name = next(
            (name for name in names if name and name not in used_names), make_name_unique(names[-1], used_names)
        )
        used_names.add(name)
        return name

    for name, column in table.columns.items():
        link_name = name
        source_columns: tuple[str, ...] = (name,)
        if foreign_key := references.get(name):
            rows = _join(tables, table, foreign_key)
            used_names.remove(name)
            link_name = reserve_name(remove_id_suffix(name), name)
            yield LinkData(LinkDescription(link_name, (name,), "class", 0, foreign_key.table), rows)
            link_name, source_columns = "", ()
            if len(dangling := np.flatnonzero(rows == DANGLING)):
                link_name = reserve_name(f"{name} value")
                notes.append(
                    f"{table.name}.{name}: {len(dangling):,} values are not in {foreign_key.table}, first in "
                    f"{describe_row(table, int(dangling[0]))}; the column {link_name!r} keeps all values"
                )
        if link_name:
            if schema.types[name] == "boolean":
                column = column._replace(values=column.values.cast(pa.bool_()))
            description = LinkDescription(link_name, source_columns, column.kind, len(column.values))
            yield LinkData(description, column.codes, column.values)
        if unparsed := table.unparsed.get(name):
            description = LinkDescription(reserve_name(f"{name} text"), (), "text", len(unparsed.values))
            yield LinkData(description, unparsed.codes, unparsed.values)
    for foreign_key in schema.foreign_keys or ():
        if len(foreign_key.columns) > 1:
            role = f"{remove_id_suffix(foreign_key.columns[0])} {foreign_key.table}"
            is_role = foreign_key.columns[0].lower() != foreign_key.references[0].lower()
            link_name = reserve_name("" if is_role else foreign_key.table, role)
            description = LinkDescription(link_name, foreign_key.columns, "class", 0, foreign_key.table)
            yield LinkData(description, _join(tables, table, foreign_key))


def take_codes(values: pa.Array, codes: np.ndarray) -> pa.Array:
    """Return `values[codes]`, with null for a negative code."""
    return values.take(pa.array(codes, mask=codes < 0))


def join_texts(*parts: pa.Array | str, separator: str = "") -> pa.Array:
    """Concatenate `parts` in each row. Nulls are skipped, and a row of nulls stays null."""
    texts = [pa.scalar(part, pa.large_string()) if isinstance(part, str) else part for part in (*parts, separator)]
    joined = texts[0]
    for text in texts[1:-1]:
        pairs = pc.binary_join_element_wise(joined, text, texts[-1])
        joined = pc.coalesce(pairs, joined, text) if pairs.null_count else pairs
    return joined


def create_labels(
    tables: Mapping[str, Table], schemas: Mapping[str, TableSchema], table: Table, depth: int = 0
) -> pa.Array:
    """Return the label of each row of `table`. A foreign key among its label columns contributes its target's label."""
    schema, parts = schemas[table.name], []
    references = _get_simple_references(schema)
    for name in (names := schema.label or ()):
        texts = take_codes(format_values(table.columns[name].values), table.columns[name].codes)
        if name in references and depth < _MAX_LABEL_DEPTH:
            target_labels = create_labels(tables, schemas, tables[references[name].table], depth + 1)
            texts = pc.coalesce(take_codes(target_labels, _join(tables, table, references[name])), texts)
        parts.append(texts)
    is_name = all(table.columns[name].kind == "text" and name not in references for name in names)
    labels = join_texts(*parts, separator=" " if is_name else " / ") if parts else None
    if labels is not None and len(names) == 1 and names[0] in references:
        labels = join_texts(labels, f"({table.name})", separator=" ")
    if labels is not None and not labels.null_count:
        return labels
    keys = _format_keys(table, schema, np.arange(table.row_count))
    fallback = join_texts(table.name, join_texts(*keys, separator=" / "), separator=" ")
    return fallback if labels is None else pc.coalesce(labels, fallback)


def _format_keys(table: Table, schema: TableSchema, rows: np.ndarray) -> list[pa.Array]:
    """Return the text of each key column in `rows`, or else the row numbers."""
    columns = [table.columns[name] for name in schema.key or ()]
    return list(
        map(format_values, [column.values.take(column.codes[rows]) for column in columns] or [pa.array(rows + 1)])
    )


def escape_id_part(texts: pa.Array) -> pa.Array:
    """Percent-encode the characters of `texts` that delimit the parts of an id or of an RDF term."""
    if pc.match_substring_regex(texts, f"[{_ID_DELIMITERS}]|^_$").true_count:
        for character in _ID_DELIMITERS:
            texts = pc.replace_substring(texts, character, f"%{ord(character):02X}")
        texts = pc.replace_substring_regex(texts, "^_$", "%5F")
    return texts


def create_ids(table: Table, schema: TableSchema, rows: np.ndarray) -> pa.Array:
    """Return the entity id of each of `rows`: the name of `table` and the parts of the key, joined by colons."""
    name = escape_id_part(pa.array([table.name], pa.large_string()))[0].as_py()
    return join_texts(name, *map(escape_id_part, _format_keys(table, schema, rows)), separator=":")


def assemble_schema(
    schemas: Mapping[str, TableSchema], sizes: Mapping[str, int], links: Mapping[str, Sequence[LinkDescription]]
) -> Schema:
    """Return the typed schema, given each table's row count and links. The links keep their order."""
    class_indices = {name: index for index, name in enumerate(schemas)}
    classes, value_domains, all_links = [], list[Domain](), list[Link]()
    for name, schema in schemas.items():
        label_links: dict[str, int] = {}
        for link in links[name]:
            target = class_indices[link.table] if link.table else len(schemas) + len(value_domains)
            if not link.table:
                value_domains.append(Domain(link.name, link.kind, link.size))
                label_links |= dict.fromkeys(link.columns, len(all_links))
            is_key = bool(link.columns) and set(link.columns) <= set(schema.key or ())
            all_links.append(Link(link.name, class_indices[name], target, is_key=is_key))
        label = schema.label or ()
        indices = tuple(label_links[column] for column in label) if label_links.keys() >= set(label) else ()
        classes.append(Domain(name, "class", sizes[name], indices))
    return create_schema([*classes, *value_domains], all_links)
