"""The schema file that a build writes, and that `--schema` reads after the user has corrected it."""

from collections.abc import Mapping
from typing import Any, Literal

import pydantic
import yaml

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import read_whole_text
from graphstore.paths import PathLike
from pipelines.kb.relational.model import COLUMN_TYPES, IGNORED, ForeignKey, TableSchema

type SchemaDocument = dict[str, Any]
"""The JSON form of a schema file: the fields of `_TableEntry`, or `IGNORED`, by table name."""

_SHAPE_ERRORS = ("extra_forbidden", "model_type")
_PREAMBLE = f"""\
# Correct a copy of this file, and pass it to --schema. Whatever it leaves out is inferred.
# Column types: {", ".join(COLUMN_TYPES)}.
# `key: []` keys a table by row number, and `TABLE: {IGNORED}` leaves a table out.
"""


class _ForeignKeyEntry(pydantic.BaseModel, extra="forbid"):
    columns: str | list[str]
    table: str
    references: str | list[str] = []


class _TableEntry(pydantic.BaseModel, extra="forbid"):
    key: str | list[str] | None = None
    label: str | list[str] | None = None
    columns: dict[str, Literal[*COLUMN_TYPES]] = {}  # type: ignore[valid-type]
    foreign_keys: list[_ForeignKeyEntry] | None = None


class _UniqueKeyLoader(yaml.BaseLoader):
    """Reads each scalar as a string, so that `no` and `2024` are column names, and refuses a repeated key."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def _validate_document(document: object, source: object) -> SchemaDocument:
    """Return `document` without its unset fields. Raise `InputError`, which names `source`, if it is no schema."""
    if not isinstance(document, Mapping):
        raise InputError(f"{source}: expected the name of each table, followed by a colon and its settings")
    validated: SchemaDocument = {}
    for name, entry in document.items():
        try:
            validated[name] = (
                entry if entry == IGNORED else _TableEntry.model_validate(entry or {}).model_dump(exclude_defaults=True)
            )
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            fields = ", ".join((_ForeignKeyEntry if "foreign_keys" in first["loc"] else _TableEntry).model_fields)
            message = f"expected one of the settings {fields}" if first["type"] in _SHAPE_ERRORS else first["msg"]
            raise InputError(": ".join(map(str, (source, name, *first["loc"][:3], message)))) from None
    return validated


def load_document(source: PathLike | Mapping[str, object]) -> SchemaDocument:
    """Return the validated content of the schema file `source`, which may also be that content."""
    if isinstance(source, Mapping):
        return _validate_document(source, "--schema")
    (file := StoragePath.from_path(source)).require_file()
    try:
        return _validate_document(yaml.load(read_whole_text(file), _UniqueKeyLoader) or {}, file)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{file}, line {mark.line + 1}" if mark else file
        raise InputError(f"{location}: not a valid schema file: {getattr(error, 'problem', error)}") from None


def _to_names(names: str | list[str]) -> tuple[str, ...]:
    return tuple(filter(None, [names] if isinstance(names, str) else names))


def parse_table_schema(entry: Mapping[str, Any]) -> TableSchema:
    key, label = (_to_names(entry[field]) if field in entry else None for field in ("key", "label"))
    foreign_keys = tuple(
        ForeignKey(_to_names(item["columns"]), item["table"], _to_names(item.get("references", [])))
        for item in entry.get("foreign_keys", ())
    )
    return TableSchema(key, label, foreign_keys if "foreign_keys" in entry else None, entry.get("columns", {}))


def format_table_schema(schema: TableSchema) -> dict[str, Any]:
    """Return the entry of `schema` in a `SchemaDocument`."""
    foreign_keys = schema.foreign_keys and [
        {"columns": list(columns), "table": table, "references": list(references)}
        for columns, table, references in schema.foreign_keys
    ]
    entry = {"key": schema.key, "label": schema.label, "columns": dict(schema.types), "foreign_keys": foreign_keys}
    return {
        name: list(value) if isinstance(value, tuple) else value for name, value in entry.items() if value is not None
    }


class _Dumper(yaml.SafeDumper):
    """Writes mappings as blocks, and lists of names on one line."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, all(isinstance(item, str) for item in data))


_Dumper.add_representer(list, _Dumper.represent_list)


def format_document(document: SchemaDocument) -> str:
    return _PREAMBLE + yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
