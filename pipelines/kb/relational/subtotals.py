"""Finding the rows of a sheet that are labelled as totals, and that add up the rows above them."""

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.kb.relational.columns import AMBIGUOUS_NULLS, NULLS, type_column
from pipelines.kb.relational.numbers import mark_matches

_TOTAL_WORD = r"(?i)\b(?:(?:sub)?totals?|sum|(?:zwischen|gesamt)?summe|gesamt|(?:gesamt)?ergebnis)\b"
_MAX_LABEL_COLUMNS = 5
_MAX_SHEET_ROWS = 1 << 20
"""No spreadsheet program saves a longer table."""


def are_close(aggregates: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return whether each of `aggregates` equals its element of `numbers`, which may be rounded."""
    return np.isclose(aggregates, numbers, 1e-4, 0.0051)


def _find_candidates(cells: pa.Table) -> tuple[np.ndarray, list[str]]:
    """Return the rows that have the label of a total and no other new text, and their labels."""
    label_columns = np.full(len(cells), -1)
    for index, column in enumerate(cells.columns[:_MAX_LABEL_COLUMNS]):
        label_columns[mark_matches(column.fill_null(""), _TOTAL_WORD)] = index
    rows = np.flatnonzero(label_columns[1:] >= 0) + 1
    for index, column in enumerate(cells.columns):
        if not len(rows):
            break
        texts, above = (column.take(indices).fill_null("") for indices in (rows, rows - 1))
        is_null = pc.is_in(texts, pa.array((*NULLS, *AMBIGUOUS_NULLS), texts.type))
        is_text = ~np.asarray(pc.or_(is_null, pc.equal(texts, above))) & ~mark_matches(texts, r"\d")
        rows = rows[~is_text | (label_columns[rows] == index)]
    return rows, [cells.column(int(label_columns[row]))[row].as_py() for row in rows.tolist()]


def _read_numbers(cells: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Return the number in each of `rows`, the one above it, and the sum of all above, as [3, len(rows), columns]."""
    arrays = []
    for name in cells.column_names:
        if (column := type_column(name, cells[name]).column).kind == "number":
            numbers = np.append(column.values.to_numpy(), np.nan)[column.codes]
            arrays.append([numbers[rows], numbers[rows - 1], np.nancumsum(numbers)[rows - 1]])
    return np.reshape(arrays, (len(arrays), 3, len(rows))).transpose(1, 2, 0)


def find_subtotals(cells: pa.Table) -> np.ndarray:
    """Return the indices of the total rows among the text `cells` of one sheet.

    At least half of the numbers of such a row are the sums of the rows since the previous total or, directly below
    another total, since any earlier one. A number that repeats the one above may be a group's label instead.
    """
    if len(cells) > _MAX_SHEET_ROWS:
        return np.arange(0)
    rows, labels = _find_candidates(cells)
    if not labels:
        return rows
    numbers, numbers_above, sums_above = _read_numbers(cells, rows)
    boundaries = np.zeros((len(rows) + 1, numbers.shape[1]))  # The sums of the data rows above each total.
    totals, total_sums = list[int](), np.zeros(numbers.shape[1])
    previous_row, has_long_group = -1, False
    for index, row in enumerate(rows.tolist()):
        data_sums, count = sums_above[index] - total_sums, len(totals)
        starts = boundaries[:count] if row == previous_row + 1 else boundaries[count : count + 1]
        is_sum = are_close(data_sums - starts, numbers[index]) & (numbers[index] != 0)
        is_other = ~is_sum & (np.nan_to_num(numbers[index]) != 0) & (numbers[index] != numbers_above[index])
        if (is_sum.sum(1) >= is_other.sum(1).clip(1)).any():
            totals.append(index)
            boundaries[count + 1] = data_sums
            total_sums += np.nan_to_num(numbers[index])
            previous_row, has_long_group = row, has_long_group or row > previous_row + 2
    # A product named "Total" equals such a sum only in a few of its rows.
    label_counts, total_counts = collections.Counter(labels), collections.Counter(labels[index] for index in totals)
    return rows[[i for i in totals if has_long_group and 2 * total_counts[labels[i]] > label_counts[labels[i]]]]
