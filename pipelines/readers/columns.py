"""Mapping table columns and JSON keys to record fields."""

import functools
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from graphstore.errors import InputError, get_registry_entry
from graphstore.text.naming import normalize_name

ID_NAMES = ("id", "query_id", "question_id", "qid", "_id", "uid")
QUESTION_NAMES = ("question", "questions", "query", "question_text", "q")
ANSWER_NAMES = ("answers", "answer", "answer(s)", "gold_answers", "gold_answer", "gold", "expected_answer", "a")


@functools.lru_cache(1 << 14)
def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", normalize_name(name).strip().lower())


def parse_columns_option(option: str | None) -> dict[str, str]:
    """Parse the value of `--columns FIELD=COLUMN,...` into a column name by field. Column names may contain commas."""
    pairs = [pair.partition("=") for pair in re.split(r",(?=\s*\w+\s*=)", option)] if option else []
    if not all(field.strip() and column.strip() for field, _, column in pairs):
        raise InputError(f"--columns takes FIELD=COLUMN pairs, as in question=Frage,answers=Antwort, not {option!r}")
    user_columns = {normalize_column_name(field): column.strip() for field, _, column in pairs}
    if duplicates := [
        field.strip() for field, _, column in pairs if user_columns[normalize_column_name(field)] != column.strip()
    ]:
        raise InputError(f"--columns gives {duplicates[0]!r} several columns, and it takes one")
    return user_columns


@dataclass(frozen=True)
class Columns:
    """The fields of a record type, and the column names under which each may appear."""

    aliases: Mapping[str, Sequence[str]]
    """The conventional column names of each field, in order of precedence."""
    required: Sequence[str]
    lists: Collection[str] = ()
    """Fields whose cell may contain several values."""
    nested: Collection[str] = ()
    """Fields whose cell may contain JSON."""
    user_columns: tuple[tuple[str, str], ...] = ()
    """The `(field, normalized column name)` pairs from `--columns`."""

    def with_option(self, option: str | None, others: Columns | None = None) -> Columns:
        """Return a copy with the pairs of `option`, the value of `--columns`. Fields of `others` are ignored."""
        field_by_name = {name: field for field, names in self.aliases.items() for name in (field, *names)}
        other_names = {name for field, names in others.aliases.items() for name in (field, *names)} if others else set()
        user_columns = parse_columns_option(option)
        for name in user_columns.keys() - field_by_name.keys() - other_names:
            get_registry_entry("field of --columns", name, {**self.aliases, **(others.aliases if others else {})})
        pairs = tuple(
            (field_by_name[name], normalize_column_name(column))
            for name, column in user_columns.items()
            if name in field_by_name
        )
        for (field, column), (other_field, other_column) in itertools.combinations(pairs, 2):
            if column == other_column and field != other_field:
                raise InputError(f"--columns gives the column {column!r} for both {field} and {other_field}")
        return Columns(self.aliases, self.required, self.lists, self.nested, pairs)

    def find_indices(self, names: Sequence[str]) -> dict[str, int]:
        """Return the index in the column `names` of each field that is present."""
        normalized_names = list(map(normalize_column_name, names))
        indices = {
            field: normalized_names.index(column) for field, column in self.user_columns if column in normalized_names
        }
        reserved = set(indices.values())
        for field, aliases in self.aliases.items():
            candidates = (normalized_names.index(name) for name in aliases if name in normalized_names)
            if field not in indices and (index := next((i for i in candidates if i not in reserved), None)) is not None:
                indices[field] = index
        return indices

    def count_matching_columns(self, names: Sequence[str]) -> int:
        """Count the fields among the column `names`. Return 0 if a required field is missing."""
        indices = self.find_indices(names)
        return len(indices) if all(field in indices for field in self.required) else 0

    def validate_header(self, names: Sequence[str]) -> str | None:
        """Return an error message if the column `names` are ambiguous or lack a column of `--columns`, else None."""
        indices, normalized_names = self.find_indices(names), list(map(normalize_column_name, names))
        for index in indices.values():
            if normalized_names.count(normalized_names[index]) > 1:
                return f"two columns are called {names[index]!r}"
        for field, column in self.user_columns:
            if field not in indices and len(indices) < sum(map(bool, names)):
                return f"--columns names {column!r}, and the columns are {', '.join(filter(None, names))}"
        return None

    def extract_fields[Value](self, record: Mapping[str, Value]) -> dict[str, Value]:
        """Return `record` with normalized keys, and each field under its canonical name. Empty aliases are skipped."""
        fields = {normalize_column_name(key): value for key, value in record.items()}
        user_columns = {field: fields.pop(column) for field, column in self.user_columns if column in fields}
        for field, aliases in self.aliases.items():
            if field in user_columns:
                fields = {key: value for key, value in fields.items() if key not in aliases} | {
                    field: user_columns[field]
                }
                continue
            for name in aliases:
                if name in fields and fields[name] not in (None, []):
                    fields[field] = fields[name]
                    break
        return fields
