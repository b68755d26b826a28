"""Converting the typed cells of databases, workbooks, JSON and Parquet to trimmed text, which one parser then types."""

import json
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from graphstore.text.naming import make_name_unique, normalize_name
from pipelines.readers.records import format_typed_column

BATCH_CELLS = 1 << 19
_ARROW_TYPES: dict[tuple[type, ...], pa.DataType] = {
    (int,): pa.int64(),
    (float,): pa.float64(),
    (str,): pa.large_string(),
}
BLOB = "\ufffc"
"""The text of a binary cell: the object replacement character."""


def name_columns(names: Iterable[str]) -> list[str]:
    """Return `names` with a name for each unnamed column, and a number after each repeated name."""
    unique: dict[str, None] = {}
    for index, name in enumerate(names):
        base = normalize_name(" ".join(name.split())) or f"column {index + 1}"
        unique[make_name_unique(base, unique)] = None
    return list(unique)


def _format_cell(value: object) -> str | None:
    if isinstance(value, list | dict | bool):
        value = json.dumps(value, ensure_ascii=False, default=str)
    elif isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        value = int(value)
    return None if value is None else BLOB if isinstance(value, bytes) else str(value).encode(errors="replace").decode()


def format_arrow_cells(column: pa.Array) -> pa.Array:
    """Return the cells of `column` as trimmed large strings."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if "binary" in str(column.type) and not pa.types.is_nested(column.type):
        return pc.if_else(column.is_valid(), pa.scalar(BLOB, pa.large_string()), None)
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        column = pa.array(map(_format_cell, column.to_pylist()), pa.large_string())
    return pc.utf8_trim_whitespace(format_typed_column(column).cast(pa.large_string()))


def format_python_cells(values: Sequence[object]) -> pa.Array:
    """Return `values`, which may have any mix of types, as trimmed large strings."""
    types = set(map(type, values)) - {type(None)}
    if data_type := _ARROW_TYPES.get(tuple(types)):
        try:
            return format_arrow_cells(pa.array(values, data_type))
        except UnicodeEncodeError, OverflowError:  # JSON can spell half of a surrogate pair, and any integer.
            pass
    return format_arrow_cells(pa.array(map(_format_cell, values), pa.large_string()))
