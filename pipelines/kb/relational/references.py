"""Inferring foreign keys from the names of columns and the containment of their values."""

import itertools
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.text.naming import split_words
from pipelines.kb.relational.joins import DANGLING, NULL, join_rows, match_values
from pipelines.kb.relational.model import Column, ForeignKey, Table
from pipelines.kb.relational.naming import (
    get_stems,
    get_table_stems,
    is_count_name,
    is_id_name,
    is_measure_name,
    is_named_after,
    split_identifier,
)

_ROLE_WORDS = frozenset(
    split_words(
        "advisor agent approver assignee author boss buyer by captain chief coach creator head lead leader manager "
        "mentor mgr owner recipient rep reports reportsto reviewer seller sender supervisor"
    )
)
_PERSON_STEMS = frozenset(get_table_stems("emp employee faculty member person personnel staff user worker"))
_HIERARCHY_WORDS = frozenset(("parent", "previous", "next", "predecessor", "successor"))
_PREPOSITIONS = frozenset(("via", "by", "to", "from", "with", "at", "in", "of", "for"))
_SAMPLE_SIZE = 1000
_MIN_DISTINCTIVE_ID = 100

type Keys = Mapping[str, tuple[str, ...]]


class Evidence(IntEnum):
    """How strongly a column's name suggests a target."""

    NONE = 0
    ROLE = 1
    """It names a role, as `manager` does, or abbreviates the table."""
    SAME_COLUMN = 2
    CONTAINS_TABLE = 3
    TABLE = 4


class Target(NamedTuple):
    table: Table
    column: str
    is_key: bool


def _get_evidence(table: Table, name: str, target: Target) -> Evidence:
    stems, table_stems = get_stems(name), get_table_stems(target.table.name)
    words, target_words = split_identifier(name), split_identifier(target.column)
    is_self = target.table is table
    if is_named_after(name, target.table.name):
        return Evidence.NONE if is_self else Evidence.TABLE
    if stems[-len(table_stems) :] == table_stems:
        return Evidence.CONTAINS_TABLE
    is_same = "".join(words) == "".join(target_words) or (is_id_name(name) and stems == get_stems(target.column))
    is_qualified = len(words) > len(target_words) > 1 and words[-len(target_words) :] == target_words
    if get_stems(target.column) and ((is_same and not is_self) or is_qualified):
        return Evidence.SAME_COLUMN
    has_people = not _PERSON_STEMS.isdisjoint(table_stems) or len(target.table.name_columns) > 1
    if table.columns[name].kind == "number" and not is_id_name(name):  # Only the head noun counts: not `lead time`.
        words = tuple(word for word in itertools.takewhile("of".__ne__, words) if word != "to" and word.isalpha())[-1:]
    if (has_people and not _ROLE_WORDS.isdisjoint(words)) or (is_self and not _HIERARCHY_WORDS.isdisjoint(words)):
        return Evidence.ROLE
    content = [stem for stem in stems if stem not in _PREPOSITIONS]
    is_abbreviation = len(content) == 1 and len(content[0]) > 2 and table_stems[-1].startswith(content[0])
    is_reference = is_id_name(name) or len(content) < len(stems)
    return Evidence.ROLE if is_abbreviation and is_reference and not is_self else Evidence.NONE


def _starts_with_small_integer(column: Column) -> bool:
    """Most ranges of ids contain the small integers, also as `007`, so only other ids are evidence without a name."""
    first = column.values[0].as_py()
    return (column.kind == "number" or first.isdecimal()) and float(first) <= _MIN_DISTINCTIVE_ID


def _get_required_containment(table: Table, name: str, target: Target, evidence: Evidence) -> float | None:
    """Return the fraction of the values of the column `name` that `target` must contain, or None if none suffices."""
    column, target_column = table.columns[name], target.table.columns[target.column]
    if evidence >= Evidence.SAME_COLUMN and is_id_name(name):
        return 0.5
    if column.kind == target_column.kind == "text":
        if evidence:
            return 0.5 if evidence == Evidence.TABLE else 0.75
        if _starts_with_small_integer(target_column):
            return None
        has_words = any(len(value) > 2 and not value.isdecimal() for value in column.values[-3:].to_pylist())
        return 0.9 if target.is_key and (len(column.values) > 4 or (has_words and len(column.values) > 1)) else None
    if not target.is_key or is_count_name(name) or (is_measure_name(name) and evidence < Evidence.TABLE):
        return None
    if evidence:
        return 0.9
    is_distinctive = column.kind == target_column.kind and not _starts_with_small_integer(target_column)
    return 1.0 if is_distinctive and is_id_name(name) and len(column.values) > 2 else None


def _measure_containment(column: Column, target: Column) -> float:
    """Return the fraction of the distinct values of `column` that are in `target`, from a sample."""
    sample = column.values.take(np.arange(0, len(column.values), 1 + len(column.values) // _SAMPLE_SIZE))
    indices = match_values(sample, target.values)
    if column.kind == "number":
        indices = indices[(indices >= 0) | (sample.to_numpy() > 0)]  # Exports write 0 or -1 for no reference.
    return (indices >= 0).sum() / max((indices >= 0).sum() + (indices == DANGLING).sum(), 1)


def _may_identify(column: Column) -> bool:
    return len(column.values) > 0 and (column.kind == "text" or column.values.type == pa.int64())


def list_targets(tables: Mapping[str, Table], keys: Keys) -> list[Target]:
    """Return the columns that a foreign key may refer to: keys, and unique names and codes."""
    return [
        Target(table, name, keys[table.name] == (name,))
        for table in tables.values()
        for name, column in table.columns.items()
        if column.is_unique
        and _may_identify(column)
        and (
            keys[table.name] == (name,)
            or table.name_columns == (name,)
            or (is_id_name(name) and (not get_stems(name) or is_named_after(name, table.name)))
        )
    ]


def _may_extend(table: Table, name: str, target: Target, evidence: Evidence) -> bool:
    """Whether the key `name` of `table` may refer to `target`, so that `table` adds columns to the target's rows."""
    if target.table is table or is_named_after(name, table.name):
        return False
    if evidence >= Evidence.CONTAINS_TABLE:
        return True
    is_larger = (target.table.row_count, len(target.table.columns), table.name) > (
        table.row_count,
        len(table.columns),
        target.table.name,
    )
    return is_larger and (evidence == Evidence.SAME_COLUMN or table.columns[name].kind == "text")


def infer_reference(table: Table, name: str, keys: Keys, targets: list[Target], notes: list[str]) -> ForeignKey | None:
    """Return the foreign key of the column `name` of `table` among `targets`. Undecided cases go to `notes`."""
    column, candidates, dangling_target = table.columns[name], [], None
    for target in targets if _may_identify(column) else ():
        if target.table is table and target.column == name:
            continue
        evidence = _get_evidence(table, name, target)
        if keys[table.name] == (name,) and not _may_extend(table, name, target, evidence):
            continue
        if evidence < Evidence.TABLE and table.name_columns == (name,) and keys[table.name] != (name,):
            continue
        if not (required := _get_required_containment(table, name, target, evidence)):
            continue
        if (containment := _measure_containment(column, target.table.columns[target.column])) >= required:
            is_owner = is_named_after(target.column, target.table.name) or not get_stems(target.column)
            candidates.append(((evidence, containment, is_owner, target.is_key, target.table is table), target))
        elif evidence == Evidence.TABLE and target.is_key and is_id_name(name):
            dangling_target = target.table.name
    best_score = max((score for score, _ in candidates), default=None)
    best = [target for score, target in candidates if score == best_score]
    if len(best) == 1:
        return ForeignKey((name,), best[0].table.name, (best[0].column,))
    if best:
        names = " or ".join(f"{target.table.name}.{target.column}" for target in best)
        notes.append(f"{table.name}.{name} stays a plain column, since it may refer to {names}")
    elif dangling_target:
        notes.append(f"{table.name}.{name} stays a plain column, since most of its values are not in {dangling_target}")
    return None


def _is_mostly_joined(table: Table, foreign_key: ForeignKey, target: Table, fraction: float) -> bool:
    columns, references = foreign_key.columns, foreign_key.references
    rows = join_rows([table.columns[name] for name in columns], [target.columns[name] for name in references])
    return rows is not None and bool((rows >= 0).sum() >= max(fraction * (rows != NULL).sum(), 2))


def infer_composite_references(
    table: Table, tables: Mapping[str, Table], keys: Keys, foreign_keys: Mapping[str, list[ForeignKey]]
) -> Iterator[ForeignKey]:
    """Yield the foreign keys of several columns, given the `foreign_keys` that are known for each table.

    One kind repeats the columns of a composite key. In the other, a column names one of the rows that refer to this
    row, such as a state's capital among its cities.
    """
    referring = {name for foreign_key in foreign_keys[table.name] for name in foreign_key.columns}
    for target in tables.values():
        key = keys[target.name]
        if target is table or any(foreign_key.table == target.name for foreign_key in foreign_keys[table.name]):
            continue
        has_key = len(key) > 1 and table.columns.keys() >= set(key) != set(keys[table.name])
        foreign_key = ForeignKey(key, target.name, key)
        if has_key and all(map(is_id_name, key)) and _is_mostly_joined(table, foreign_key, target, 1.0):
            yield foreign_key
        back_references = [foreign_key for foreign_key in foreign_keys[target.name] if foreign_key.table == table.name]
        if len(back_references) != 1 or len(label := target.name_columns) != 1:
            continue
        references = (*label, *back_references[0].columns)
        for name, column in table.columns.items():
            if column.kind != "text" or name in (*referring, *table.name_columns, *back_references[0].references):
                continue
            foreign_key = ForeignKey((name, *back_references[0].references), target.name, references)
            if (
                len(column.values)
                and _measure_containment(column, target.columns[label[0]]) >= 0.5
                and _is_mostly_joined(table, foreign_key, target, 0.5)
            ):
                yield foreign_key
