"""Inferring the type of a column, and converting its cells. All work is on the distinct cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.normalization import normalize_names
from pipelines.kb.relational.dates import parse_dates
from pipelines.kb.relational.model import DATE_TYPES, IGNORED, NUMBER_TYPES, Column
from pipelines.kb.relational.naming import is_birth_name, is_code_name, is_date_name, is_dotted_code_name, is_id_name
from pipelines.kb.relational.numbers import are_plain_numbers, list_units, mark_matches, parse_numbers
from pipelines.readers.batches import BLOB

NULLS = (
    *("", "NULL", "null", "(null)", "<null>", "\\N", "N/A", "n/a", "N/a", "<NA>", "NaN", "nan", "NaT", "--"),
    *("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "0000-00-00", "0000-00-00 00:00:00"),
)
_DASHES = ("-", "\u2013", "\u2014")
AMBIGUOUS_NULLS = ("NA", "None", *_DASHES, "na", "n.a.", "none", "NONE", "Null", "nil", "?", ".")
"""Null among numbers, dates, booleans and references, but possibly a value among text."""
_BOOLEAN_TYPES = ("boolean",)
_BOOLEAN_WORDS = (("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"))
_BINARY = rf"^(?:{BLOB}|(?:0x|\\x)[0-9A-Fa-f]+)$"
_MAX_HEX_TEXT_LENGTH = 130
"""Longer hexadecimal text is binary data. Hashes and addresses are shorter."""
_DIGIT_CODE = r"^(?:0\d+|\+\d{8,}|\d{20,})$"
_MIN_PARSED_FRACTION = 0.9
_MIN_PARSED_FOR_ONE_FAILURE = 4
_SAMPLE_SIZE = 200


class TypedColumn(NamedTuple):
    type: str
    column: Column
    unparsed: Column | None = None
    """The text of the cells that are not of `type`."""
    note: str | None = None
    other_type: str | None = None
    """A type that fits as many cells, and gives other values."""
    ambiguous_cell: tuple[int, str] | None = None
    """The row and the text of the first cell that `other_type` reads differently."""


def encode_column(values: pa.Array, indices: np.ndarray) -> Column:
    """Return the column whose rows are `values[indices]`. `values` may repeat and be null, and index -1 is null."""
    encoded = values.dictionary_encode()
    order = pc.sort_indices(encoded.dictionary).to_numpy()
    ranks = np.full(len(order) + 1, -1, np.int32)
    ranks[order] = np.arange(len(order))
    return Column(encoded.dictionary.take(order), ranks[np.append(encoded.indices.fill_null(-1), -1)][indices])


def _mark_members(texts: pa.Array, members: tuple[str, ...]) -> np.ndarray:
    return np.asarray(pc.is_in(texts, pa.array(members, texts.type)))


def _parse_booleans(texts: pa.Array, accepts_digits: bool) -> pa.Array:
    true_words, false_words = zip(*_BOOLEAN_WORDS, *[("1", "0"), ("1.0", "0.0")] * accepts_digits, strict=True)
    is_true, is_false = (_mark_members(pc.ascii_lower(texts), words) for words in (true_words, false_words))
    return pa.array(is_true, mask=~(is_true | is_false))


def _parse_cells(name: str, texts: pa.Array, column_type: str, is_specified: bool = False) -> pa.Array:
    if column_type in NUMBER_TYPES:
        return parse_numbers(texts, column_type != "number", is_specified)
    if column_type in DATE_TYPES:
        return parse_dates(texts, column_type, is_specified or is_date_name(name), is_birth_name(name))
    return _parse_booleans(texts, is_specified)


def _is_mostly_parsed(parsed: pa.Array, counts: np.ndarray) -> bool:
    """Whether the distinct cells `parsed`, which occur `counts` times, have few enough failures for their type."""
    parsed_count, total = counts[np.asarray(parsed.is_valid())].sum(), counts.sum()
    if parsed.null_count == 1 and len(parsed) > _MIN_PARSED_FOR_ONE_FAILURE and 3 * parsed_count >= 2 * total:
        return True
    return parsed_count >= _MIN_PARSED_FRACTION * total and 2 * parsed.null_count <= len(parsed)


def _infer_types(
    name: str,
    texts: pa.Array,
    counts: np.ndarray,
    groups: Sequence[tuple[str, ...]] = (_BOOLEAN_TYPES, DATE_TYPES, NUMBER_TYPES),
) -> dict[str, pa.Array]:
    """Return the types of one of `groups` that fit most of the distinct `texts`, with their values. Text has none."""
    if not len(texts) or is_code_name(name):
        return {}
    if (
        _BOOLEAN_TYPES in groups
        and len(texts) < _SAMPLE_SIZE
        and _is_mostly_parsed(parsed := _parse_booleans(texts, False), counts)
    ):
        words = set(pc.ascii_lower(texts.filter(parsed.is_valid())).to_pylist())
        has_long_word = any(word[1:] for word in words) and words != {"no"}  # `NO` is also the code of Norway.
        is_boolean = has_long_word or words in ({"y"}, {"y", "n"}, {"t", "f"})
        return {"boolean": parsed} if is_boolean else {}
    sample = texts.take(np.arange(0, len(texts), 1 + len(texts) // _SAMPLE_SIZE))
    if 2 * mark_matches(sample, r"\d").sum() < len(sample):
        return {}
    may_be_date = is_date_name(name) or mark_matches(sample, r"\d\D+\d+\D+\d|[A-Za-z]{3}").any()
    for column_types in filter(groups.__contains__, (DATE_TYPES, NUMBER_TYPES)[not may_be_date :]):
        readings: dict[str, pa.Array] = {}
        for column_type in column_types:
            if len(sample) == len(texts) or 2 * _parse_cells(name, sample, column_type).null_count <= len(sample):
                readings[column_type] = parsed = _parse_cells(name, texts, column_type)
                # Only a separator before exactly three digits can be either a decimal mark or a thousands separator.
                is_ambiguous = column_type == "number" and mark_matches(sample, r"[.,]\d{3}(\D|$)").any()
                if column_type == column_types[0] and not parsed.null_count and not is_ambiguous:
                    break
        failure_count = min((parsed.null_count for parsed in readings.values()), default=0)
        readings = {
            column_type: parsed
            for column_type, parsed in readings.items()
            if parsed.null_count == failure_count and _is_mostly_parsed(parsed, counts)
        }
        if readings and column_types == NUMBER_TYPES:
            is_code = mark_matches(texts, _DIGIT_CODE).any() or (failure_count and is_id_name(name))
            if is_dotted_code_name(name):
                # pandas writes the integers of a column with nulls as `7.0`, so ids may end in that.
                is_code = is_code or mark_matches(texts, r"\.\d*[1-9]|\d[eE]" if is_id_name(name) else r"\.").any()
            return {} if is_code else readings
        if readings:
            return readings
    return {}


def _mark_text_nulls(texts: pa.Array, counts: np.ndarray, is_ambiguous: np.ndarray) -> np.ndarray:
    """Return a mask of the distinct `texts` that `is_ambiguous` marks and that are unlike the other ones."""
    if not is_ambiguous.any() or not len(others := texts.filter(~is_ambiguous)):
        return np.zeros(len(texts), bool)
    nulls: tuple[str, ...] = ()
    if mark_matches(others, r"^[A-Z]{1,5}$").mean() <= 0.5:
        nulls += ("NA", "n.a.")
    if mark_matches(others, r"^\W{1,2}$").mean() <= 0.5:
        nulls += _DASHES
    if len(others) > 5 and 2 * len(others) > counts[~is_ambiguous].sum():  # The column is no category.
        nulls += ("None",)
    return _mark_members(texts, nulls)


def _select_cells(values: pa.Array, is_selected: np.ndarray, indices: np.ndarray) -> Column:
    """Return the column of the rows `indices`, given the `values` of the distinct cells that `is_selected` marks."""
    return encode_column(values, np.where(is_selected, np.cumsum(is_selected) - 1, -1)[indices])


def type_column(name: str, cells: pa.ChunkedArray, column_type: str | None = None) -> TypedColumn:
    """Convert the text `cells` of the column `name` to `column_type`, which is inferred if it is None."""
    encoded = cells.fill_null("").dictionary_encode().combine_chunks()
    texts, indices = encoded.dictionary, encoded.indices.to_numpy()
    counts = np.bincount(indices, minlength=len(texts))
    is_binary = np.asarray(pc.or_(pc.equal(texts, BLOB), pc.greater(pc.binary_length(texts), _MAX_HEX_TEXT_LENGTH)))
    if is_binary.any():
        is_binary[is_binary] = mark_matches(texts.filter(is_binary), _BINARY)
    is_filled = ~_mark_members(texts, NULLS) & ~is_binary
    note = f"{counts[is_binary].sum():,} binary cells are skipped" if is_binary.any() else None
    if note and not is_filled.any():
        return TypedColumn(IGNORED, _select_cells(texts[:0], is_filled, indices), note=note)
    is_ambiguous = _mark_members(texts, AMBIGUOUS_NULLS)
    is_value = is_filled & ~is_ambiguous
    values = texts.filter(is_value)
    if column_type is None:
        readings = _infer_types(name, values, counts[is_value])
        if readings.keys() & NUMBER_TYPES and not are_plain_numbers(values) and len(units := list_units(values)) > 1:
            readings, note = {}, f"it mixes the units {' and '.join(units)}, so it is text"
    elif column_type != "date" or not (readings := _infer_types(name, values, counts[is_value], [DATE_TYPES])):
        readings = {} if column_type == "text" else {column_type: _parse_cells(name, values, column_type, True)}
    if not readings:
        is_filled[is_filled] = ~_mark_text_nulls(texts.filter(is_filled), counts[is_filled], is_ambiguous[is_filled])
        if damaged_count := counts[np.asarray(pc.match_substring(texts, "\ufffd"))].sum():
            note = f"{damaged_count:,} cells have U+FFFD in place of invalid bytes; --encoding names another encoding"
        column = _select_cells(normalize_names(texts.filter(is_filled)), is_filled, indices)
        return TypedColumn("text", column, note=note)

    (column_type, parsed), *others = readings.items()
    result = TypedColumn(column_type, _select_cells(parsed, is_value, indices), note=note)
    if parsed.null_count:
        unparsed = _select_cells(pc.if_else(parsed.is_null(), normalize_names(values), None), is_value, indices)
        result = result._replace(unparsed=unparsed)
    for other_type, other in others:
        differs = pc.not_equal(parsed.cast(other.type, safe=False), other).fill_null(False)
        if len(differences := np.flatnonzero(is_value)[np.asarray(differs)]):
            cell = int(np.argmax(indices == differences[0])), texts[differences[0]].as_py()
            return result._replace(other_type=other_type, ambiguous_cell=cell)
    return result
