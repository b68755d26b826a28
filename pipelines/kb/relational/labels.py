"""Choosing the columns that name the rows of a table."""

import re

import pyarrow.compute as pc

from graphstore.text.naming import split_words
from pipelines.kb.relational.model import Table
from pipelines.kb.relational.naming import (
    NAME_WORDS,
    get_stems,
    get_table_stems,
    is_id_name,
    is_named_after,
    split_identifier,
)

_FIRST_NAME = re.compile(r"\b(first|given|fore|personal|f) ?name$|^first$")
_LAST_NAME = re.compile(r"\b(last|family|sur|l) ?name$|^last$")
_OTHER_PARTY_WORDS = frozenset(
    split_words("ship shipping bill billing contact customer client recipient manager owner author file middle")
)
_DESCRIPTION_WORDS = frozenset(("description", "desc", "details", "subject", "headline"))
_MIN_DISTINCT_FRACTION = 0.6
_MAX_DESCRIPTION_LENGTH = 50


def _rank_name_column(table: Table, name: str) -> int | None:
    """Return the precedence of the text column `name` as the label of `table`, lowest first, or None."""
    words, column = split_identifier(name), table.columns[name]
    is_own = is_named_after(name, table.name) or get_stems(name) == get_table_stems(table.name)[-1:]
    is_distinct = len(column.values) >= _MIN_DISTINCT_FRACTION * table.row_count
    if "".join(words) in ("name", "fullname", "displayname") or (is_own and words[-1].endswith("name")):
        return 0
    if words[-1] in NAME_WORDS and (is_own or len(words) == 1):
        return 2
    if is_own and is_distinct and not is_id_name(name):
        return 3
    if is_distinct and (words[-1].endswith("name") or not NAME_WORDS.isdisjoint(words)):
        return 4 if _OTHER_PARTY_WORDS.isdisjoint(words) else None
    if is_distinct and words[-1] in _DESCRIPTION_WORDS:
        is_short = (pc.mean(pc.binary_length(column.values)).as_py() or 0) <= _MAX_DESCRIPTION_LENGTH
        return (
            5 if is_short and (get_stems(name)[:-1] == get_table_stems(table.name) or len(table.columns) < 4) else None
        )
    return None


def find_name_columns(table: Table) -> tuple[str, ...]:
    """Return the name column of `table`, or its first and last name, or nothing."""
    names = [
        name
        for name, column in table.columns.items()
        if column.kind == "text" and 2 * column.count_filled() >= table.row_count
    ]
    candidates: list[tuple[int, tuple[str, ...]]] = [
        (rank, (name,)) for name in names if (rank := _rank_name_column(table, name)) is not None
    ]
    first, last = (
        [name for name in names if pattern.search(" ".join(split_identifier(name)))]
        for pattern in (_FIRST_NAME, _LAST_NAME)
    )
    if last and (first := first or [name for name in names if name.lower() == "name"]):
        is_contact = not _OTHER_PARTY_WORDS.isdisjoint(split_identifier(last[0]))
        if not is_contact or get_stems(last[0])[:1] == get_table_stems(table.name)[:1]:
            candidates.insert(0, (0 if first[0].lower() == "name" else 1, (first[0], last[0])))
    return min(candidates, key=lambda candidate: candidate[0], default=(0, ()))[1]
