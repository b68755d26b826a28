"""Finding the rows of a table that are headers: of a concatenated file, or of a second table on one sheet."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import concatenate_ranges
from pipelines.readers.columns import Columns, normalize_column_name
from pipelines.readers.detection.shapes import NUMBER, get_case_shape
from pipelines.readers.rows import ParsedRows


def mark_names(cells: pa.Array, names: Collection[str]) -> np.ndarray:
    """Return a mask of the `cells` that are among the normalized column `names`."""
    distinct = cells.unique()
    normalized = pc.replace_substring_regex(pc.utf8_lower(distinct), r"[\s-]+", "_")
    matches = distinct.filter(pc.is_in(normalized, pa.array(names, normalized.type)))
    return np.asarray(pc.is_in(cells, matches)) if len(matches) else np.zeros(len(cells), bool)


def list_known_names(names: Sequence[str], fields: Columns) -> set[str]:
    """Return the normalized names that a later header may have, given the first header's `names` and its `fields`."""
    return {*map(normalize_column_name, names), *(name for aliases in fields.aliases.values() for name in aliases)} - {
        ""
    }


def _count_names(rows: ParsedRows, columns: slice, names: Collection[str]) -> np.ndarray:
    """Count in each row the cells of `columns` that are among the normalized `names`."""
    counts = np.clip(rows.widths, columns.start, columns.stop) - columns.start
    is_name = mark_names(rows.cells.take(concatenate_ranges(rows.starts + columns.start, counts)), names)
    return np.bincount(np.repeat(np.arange(len(counts)), counts)[is_name], minlength=len(counts))


def _find_field_headers(rows: ParsedRows, names: Sequence[str], fields: Columns) -> Iterator[int]:
    """Find the rows that repeat the header, or name the required fields in any order."""
    # The relation of a triple has the fewest distinct values, so its column is the fastest to search.
    column = fields.find_indices(names)[fields.required[len(fields.required) // 2]]
    known_names = list_known_names(names, fields)
    indices = np.flatnonzero(_count_names(rows, slice(column, column + 1), known_names))
    candidates = rows._replace(starts=rows.starts[indices], widths=rows.widths[indices])
    name_counts = _count_names(candidates, slice(0, candidates.widths.max(initial=0)), known_names)
    for index in indices[name_counts >= len(fields.required)].tolist():
        cells = rows.get_row(index)
        has_same_name = normalize_column_name(cells[column]) == normalize_column_name(names[column])
        if (has_same_name and len(fields.required) == 1) or fields.count_matching_columns(cells) > 1:
            yield index


def _find_section_starts(filled_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that follow an empty row, directly or below a title, unless most rows do."""
    table_rows = np.flatnonzero(filled_counts > 1)
    follows_gap = np.diff(np.cumsum(filled_counts == 0)[table_rows]) > 0
    mask = np.zeros(len(filled_counts), bool)
    if len(follows_gap) < 3 or not follows_gap.all():
        mask[table_rows[1:]] = follows_gap
    return mask


def _find_wide_headers(
    rows: ParsedRows, filled_counts: np.ndarray, names: Sequence[str], keys: Sequence[str]
) -> Iterator[int]:
    normalized_names = list(map(normalize_column_name, names))
    key_index = normalized_names.index(keys[0])
    header_shapes = {get_case_shape(name) for name in names if name} - {NUMBER}
    starts_section, table_rows = _find_section_starts(filled_counts), np.flatnonzero(filled_counts > 1)

    def list_shapes(position: int) -> list[str | None]:
        """Return the shape of each column of the row `table_rows[position]`, or None where it has no value."""
        cells = rows.get_row(table_rows[position]) if 0 <= position < len(table_rows) else []
        return [get_case_shape(cell) if cell else None for cell in [*cells, *[""] * len(names)][: len(names)]]

    def is_like_header(shapes: Sequence[str | None]) -> bool:
        return header_shapes.issuperset(filter(None, shapes))

    has_name = _count_names(rows, slice(key_index, key_index + 1), {*normalized_names, *keys} - {""}) > 0
    has_key = _count_names(rows, slice(0, len(names)), keys) > 0
    for position in np.flatnonzero((has_name | has_key | starts_section)[table_rows]).tolist():
        index = int(table_rows[position])
        above, shapes, below = map(list_shapes, (position - 1, position, position + 1))
        if has_name[index] and normalize_column_name(rows.get_row(index)[key_index]) in keys:
            is_header = starts_section[index] or NUMBER not in shapes or NUMBER in map(get_case_shape, names)
        elif has_name[index] or has_key[index]:
            is_header = is_like_header(shapes) and (starts_section[index] or not is_like_header(above))
        else:
            header_columns = [column for column, shape in enumerate(shapes) if shape and below[column] == NUMBER]
            if is_like_header(shapes):
                is_header = bool(header_columns) or (any(below) and header_shapes.isdisjoint(below))
            else:
                is_header = NUMBER not in shapes and any(
                    above[column] not in (NUMBER, None) for column in header_columns
                )
        if is_header:
            yield index


def find_later_headers(
    rows: ParsedRows, filled_counts: np.ndarray, names: Sequence[str], fields: Columns | None, keys: Sequence[str]
) -> Iterator[int]:
    """Yield the indices of the `rows` that are headers.

    In a wide table, which has `keys`, that is a row with a key's name in the key column. It is also a row whose cells
    have the shapes of the header's, unlike its neighbours, and that follows an empty row or repeats a column name; and
    a row of text that follows an empty row and turns a column of text into one of numbers.
    `filled_counts` is the number of filled cells in each row.
    """
    if keys:
        yield from _find_wide_headers(rows, filled_counts, names, keys)
    elif fields:
        yield from _find_field_headers(rows, names, fields)
