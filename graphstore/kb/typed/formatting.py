"""Typed values as text."""

import pyarrow as pa
import pyarrow.compute as pc


def format_values(values: pa.Array) -> pa.Array:
    """Return the values of a domain as large strings. A date at midnight has no time."""
    texts = values.cast(pa.large_string())
    return pc.replace_substring(texts, " 00:00:00", "") if pa.types.is_timestamp(values.type) else texts
