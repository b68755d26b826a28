"""Merging the spellings of a name that display alike."""

import pyarrow as pa
import pyarrow.compute as pc

from graphstore.text.naming import normalize_name


def normalize_names(names: pa.Array) -> pa.Array:
    """Apply `normalize_name` to each element of a string array without nulls."""
    mask = pc.or_(pc.invert(pc.string_is_ascii(names)), pc.match_substring(names, "  "))
    normalized = pa.array(map(normalize_name, names.filter(mask).to_pylist()), names.type)
    return pc.replace_with_mask(names, mask, normalized) if len(normalized) else names
