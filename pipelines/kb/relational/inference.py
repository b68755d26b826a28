"""Resolving the schema of typed tables from the user's file, the database's declarations and the data."""

import itertools
from collections.abc import Iterable, Mapping

import pyarrow as pa

from graphstore.errors import InputError
from pipelines.kb.relational.joins import DANGLING, find_key_violation, join_rows
from pipelines.kb.relational.labels import find_name_columns
from pipelines.kb.relational.model import ForeignKey, Table, TableSchema, describe_row, require_names
from pipelines.kb.relational.naming import get_stems, is_flag_name, is_id_name, is_measure_name, is_named_after
from pipelines.kb.relational.references import Keys, infer_composite_references, infer_reference, list_targets

_MAX_KEY_CANDIDATES = 4
_MIN_ROWS_FOR_UNNAMED_FLAG = 8


def _find_violation(table: Table, key: Iterable[str]) -> int | None:
    return find_key_violation([table.columns[name] for name in key])


def _infer_key(table: Table, table_names: Iterable[str]) -> tuple[str, ...]:
    ranks = {}
    for index, (name, column) in enumerate(table.columns.items()):
        if not column.is_unique or column.kind == "boolean" or column.values.type == pa.float64():
            continue
        is_own = is_named_after(name, table.name) or not get_stems(name)
        if is_id_name(name) and is_own:
            ranks[name] = 0
        elif is_id_name(name) and index == 0:
            ranks[name] = 3 if any(is_named_after(name, other) for other in table_names) else 1
        elif table.name_columns == (name,):
            ranks[name] = 2
        elif index == 0 and (column.kind != "number" or (is_own and not is_measure_name(name))):
            ranks[name] = 4
    if ranks and table.row_count:
        return (min(ranks, key=ranks.__getitem__),)
    return ()


def _resolve_key(table: Table, specified: TableSchema, table_names: Iterable[str], notes: list[str]) -> tuple[str, ...]:
    if specified.key is not None:
        if specified.key and (row := _find_violation(table, specified.key)) is not None:
            raise InputError(
                f"{describe_row(table, row)}: the key {', '.join(specified.key)} that --schema gives for "
                f"{table.name!r} is empty or repeats here; choose another key, or [] for the row number"
            )
        return specified.key
    if (key := table.declared.key) and table.columns.keys() >= set(key):
        if (row := _find_violation(table, key)) is None:
            return key
        notes.append(
            f"{describe_row(table, row)}: the declared key {', '.join(key)} is empty or repeats, and is unused"
        )
    return _infer_key(table, table_names)


def _infer_composite_key(table: Table, foreign_keys: list[ForeignKey]) -> tuple[str, ...]:
    """Return the first pair of the leading columns that is unique, and consists of references and ids."""
    referring = {name for foreign_key in foreign_keys for name in foreign_key.columns}
    leading = itertools.islice(table.columns, _MAX_KEY_CANDIDATES)
    pairs = itertools.combinations([name for name in leading if name in referring or is_id_name(name)], 2)
    return next((pair for pair in pairs if table.row_count and _find_violation(table, pair) is None), ())


def _find_name(name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that the SQL identifier `name` refers to."""
    return name if name in names else next((other for other in names if other.lower() == name.lower()), None)


def _check_foreign_key(
    table: Table, foreign_key: ForeignKey, tables: Mapping[str, Table], keys: Keys, is_specified: bool
) -> ForeignKey | str:
    """Return `foreign_key` with its names as the tables spell them, or the reason why it cannot be used."""
    if not (target_name := _find_name(foreign_key.table, tables)):
        return f"there is no table {foreign_key.table!r}"
    target = tables[target_name]
    columns, references = (
        tuple(_find_name(name, source.columns) or "" for name in names)
        for source, names in ((table, foreign_key.columns), (target, foreign_key.references or keys[target_name]))
    )
    if not columns or len(columns) != len(references) or not all((*columns, *references)):
        return f"its columns do not match those of {target_name!r}"
    if target is table and columns == references:
        return "it refers to itself"
    rows = join_rows([table.columns[name] for name in columns], [target.columns[name] for name in references])
    if rows is None:
        return f"{', '.join(references)} repeats in {target_name!r}"
    if not is_specified and (rows == DANGLING).sum() > (rows >= 0).sum():
        return f"most of its values are not in {target_name!r}"
    return ForeignKey(columns, target_name, references)


def _check_foreign_keys(
    table: Table, specified: TableSchema, tables: Mapping[str, Table], keys: Keys, notes: list[str]
) -> tuple[list[ForeignKey], set[str]]:
    """Return the usable foreign keys that are specified or else declared, and the columns that need no inference."""
    is_specified = specified.foreign_keys is not None
    usable: dict[tuple[str, ...], ForeignKey] = {}
    decided = set(table.columns) if is_specified else set()
    for foreign_key in (specified if is_specified else table.declared).foreign_keys or ():
        result = _check_foreign_key(table, foreign_key, tables, keys, is_specified)
        description = f"foreign key {table.name}.{', '.join(foreign_key.columns)}"
        if isinstance(result, ForeignKey):
            if usable.setdefault(result.columns, result) != result:
                notes.append(f"the second {description}, to {result.table!r}, is unused")
            decided.update(result.columns[: len(result.columns) == 1])
        elif is_specified:
            raise InputError(f"--schema gives the {description}, but {result}")
        else:
            notes.append(f"the declared {description} is unused, since {result}")
    return list(usable.values()), decided


def _is_flag(table: Table, name: str) -> bool:
    """Whether the column `name` holds 0 and 1 as false and true."""
    values = table.columns[name].values
    if values.type != pa.int64() or len(values) not in (1, 2) or not set(values.to_pylist()) <= {0, 1}:
        return False
    if is_id_name(name) or name in table.unparsed:
        return False
    has_evidence = len(values) == 2 and table.row_count >= _MIN_ROWS_FOR_UNNAMED_FLAG and not is_measure_name(name)
    return has_evidence or is_flag_name(name)


def _choose_label(table: Table, key: tuple[str, ...], foreign_keys: list[ForeignKey]) -> tuple[str, ...]:
    referring = [foreign_key.columns[0] for foreign_key in foreign_keys if len(foreign_key.columns) == 1]
    if table.name_columns and set(table.name_columns).isdisjoint(referring):
        return table.name_columns
    return key or tuple(referring[:2] if len(referring) > 1 else ())


def resolve_schemas(
    tables: Mapping[str, Table], specified: Mapping[str, TableSchema], notes: list[str]
) -> dict[str, TableSchema]:
    """Return the complete schema of each of `tables`.

    Args:
        tables: The typed tables by name.
        specified: The user's schemas by table name, which take precedence over declarations and inference.
        notes: Receives a line for each decision that the user should check.
    """
    tables = {name: table._replace(name_columns=find_name_columns(table)) for name, table in tables.items()}
    specified = {name: specified.get(name, TableSchema()) for name in tables}
    for name, schema in specified.items():
        names = [
            *(schema.key or ()),
            *(schema.label or ()),
            *(column for key in schema.foreign_keys or () for column in key.columns),
        ]
        require_names(f"used column of {name!r}", names, tables[name].columns)
    keys = {name: _resolve_key(table, specified[name], tables, notes) for name, table in tables.items()}
    targets, foreign_keys = list_targets(tables, keys), {}
    for name, table in tables.items():
        foreign_keys[name], decided = _check_foreign_keys(table, specified[name], tables, keys, notes)
        inferred = (
            infer_reference(table, column, keys, targets, notes) for column in table.columns if column not in decided
        )
        foreign_keys[name] += filter(None, inferred)
    for name, table in tables.items():
        # The first column of a junction table may be unique by chance.
        is_junction = len(keys[name]) == 1 and not table.declared.key and len(foreign_keys[name]) > 1
        is_junction = is_junction and any(foreign_key.columns == keys[name] for foreign_key in foreign_keys[name])
        is_junction = is_junction and not any(
            other.table == name for others in foreign_keys.values() for other in others
        )
        if specified[name].key is None and (not keys[name] or is_junction):
            keys[name] = _infer_composite_key(table, foreign_keys[name]) or keys[name]
    schemas = {}
    for name, table in tables.items():
        references, label = list(foreign_keys[name]), specified[name].label
        if specified[name].foreign_keys is None:
            references += infer_composite_references(table, tables, keys, foreign_keys)
        references.sort(key=lambda foreign_key: [list(table.columns).index(column) for column in foreign_key.columns])
        fixed = {*keys[name], *specified[name].types, *(column for other in references for column in other.columns)}
        flags = {column: "boolean" for column in table.columns if column not in fixed and _is_flag(table, column)}
        label = _choose_label(table, keys[name], references) if label is None else label
        schemas[name] = TableSchema(keys[name], label, tuple(references), {**table.types, **flags})
    return schemas
