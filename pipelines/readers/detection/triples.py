"""Detecting the format of a KB of separated values: a wide table, or triples with or without a header."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Sequence

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from pipelines.readers.cells import SEPARATORS, split_cells
from pipelines.readers.columns import Columns, normalize_column_name
from pipelines.readers.detection.headers import (
    Header,
    describe_missing_header,
    detect_table,
    find_header,
    order_keys,
    refuse_data_above_header,
)
from pipelines.readers.detection.sample import MAX_HEAD_LINES, SampleRow, TextSample
from pipelines.readers.detection.shapes import NAME, NUMBER, get_case_shape, get_shape
from pipelines.readers.tables import TableFormat

_RDF = re.compile(r"@prefix\s|PREFIX\s+\w*:|<\?xml\s|<[^<>]*>\s+<[^<>]*>\s.*\.\s*$")
_KEY_COLUMN_NAME = re.compile(r"(\w+_)?(name|id|title|key)")
_EDGE_DIRECTIONS = {"directed", "undirected", "mutual", "mixed"}
"""The values of the column `Type` in Gephi's edge lists."""
_MAX_UNRELATED_TRIPLES = 10
_MAX_SHAPE_ROWS = 1000
_SUBJECT, _RELATION, _OBJECT = range(3)
_BY_NAME = "--columns subject=COLUMN,relation=COLUMN,object=COLUMN"
_BY_NUMBER = "--columns subject=1,relation=2,object=3"

type Rows = Sequence[Sequence[str]]


class NoTriplesError(InputError):
    """A file shows no sign of triples or, if `may_be_triples`, does not show which column is the relation."""

    may_be_triples = False


class AmbiguousTriplesError(NoTriplesError):
    may_be_triples = True


def describe_unknown_columns(source: StoragePath | str, names: Sequence[str], keys: Sequence[str]) -> NoTriplesError:
    actual = f"its columns are {format_excerpt(', '.join(names), 200)}"
    if expected := " or ".join(map(repr, keys)):
        return NoTriplesError(f"{source} has no column {expected}, which --key names, nor those of triples; {actual}")
    return NoTriplesError(
        f"{source}: {actual}; if a row describes one thing, give the column that names it as --key COLUMN; "
        f"for triples, give {_BY_NAME}"
    )


def refuse_ambiguous_relation(
    source: StoragePath | str, names: Sequence[str], columns: Columns, rows: Rows = ()
) -> None:
    """Refuse to take the column `type` for the relation where the header or the `rows` suggest another meaning."""
    indices = columns.find_indices(names)
    if "relation" in dict(columns.user_columns) or normalize_column_name(names[index := indices["relation"]]) != "type":
        return
    unused = {normalize_column_name(name) for column, name in enumerate(names) if column not in indices.values()}
    values = {row[index].lower() for row in rows if len(row) > index}
    if unused & {"label", "name", *itertools.chain(*columns.aliases.values())} or (
        values and values <= _EDGE_DIRECTIONS
    ):
        raise AmbiguousTriplesError(str(describe_unknown_columns(source, names, ())))


def _is_triple_with_key_as_relation(sample: TextSample, header: Header, key: str) -> bool:
    if len(header.names) != 3 or normalize_column_name(header.names[_RELATION]) != key:
        return False
    rows = itertools.islice(sample.iterate_rows(header.format_name), MAX_HEAD_LINES)
    return any(
        row.first_line < header.line or row.cells[_RELATION] == header.names[_RELATION]
        for row in rows
        if len(row.cells) == 3 and all(row.cells) and row.first_line != header.line and tuple(row.cells) != header.names
    )


def _detect_wide_table(sample: TextSample, format_name: str | None, keys: Sequence[str]) -> TableFormat | None:
    header = find_header(sample, lambda names: len(names) > 1 and bool(order_keys(names, keys)), format_name)
    if not header or _is_triple_with_key_as_relation(sample, header, (keys := order_keys(header.names, keys))[0]):
        return None
    refuse_data_above_header(sample, header)
    name, count = Counter(normalize_column_name(name) for name in header.names if name).most_common(1)[0]
    if count > 1:
        raise InputError(f"{sample.file}, line {header.line}: two columns are called {name!r}; rename one")
    return TableFormat(
        header.format_name, header_line=header.last_line, quoted=True, names=header.names, keys=tuple(keys)
    )


def _detect_separator(sample: TextSample, width: int) -> str:
    widths = {
        name: [len(split_cells(line, separator)) for _, line in sample.head] for name, separator in SEPARATORS.items()
    }
    common = [name for name in SEPARATORS if 2 * sum(count > 1 for count in widths[name]) >= len(sample.head)]
    # Names rarely contain tabs or bars, so where those are common, commas are no evidence.
    candidates = [name for name in common if name in ("tsv", "pipe")] or list(SEPARATORS)
    best = max(candidates, key=lambda name: (widths[name].count(width), name in common))
    if best not in common and width not in widths[best]:
        raise NoTriplesError(
            f"{sample.file}, line {sample.head[0][0]}: expected subject, relation and object separated by | or by "
            f"tabs, found {format_excerpt(sample.head[0][1])}; for RDF, use its suffix or --kb-format"
        )
    return best


def _has_relation_shape(row: Sequence[str], column: int) -> bool:
    """Return whether the cell is neither a name nor a number, and has another shape than the row's other cells."""
    shapes = list(map(get_shape, row))
    return shapes[column] not in (NAME, NUMBER) and shapes.count(shapes[column]) == 1


def _is_majority(flags: Sequence[bool]) -> bool:
    return 2 * sum(flags) > len(flags)


def _is_first_row_a_triple(rows: Rows, columns: Columns, is_triple_format: bool) -> bool:
    """Return whether there is evidence that `rows[0]` is no header. A header's cells do not recur as values."""
    first = rows[0]
    others = [row for row in rows if row != first]  # Concatenated files repeat their header.
    if is_triple_format and not others:
        return True
    if any(row[_RELATION] == first[_RELATION] for row in others):
        return True
    if (
        _KEY_COLUMN_NAME.fullmatch(normalize_column_name(first[_SUBJECT]))
        or len(columns.find_indices([cell for cell in first if cell[1:]])) > 1
    ):
        return False
    shapes = [list(map(get_case_shape, row)) for row in [first, *others[:_MAX_SHAPE_ROWS]]]
    if any(row[_RELATION] == NUMBER for row in shapes):
        return False
    if shapes[0][_SUBJECT] == shapes[0][_RELATION] == NAME:  # A column name, such as `Manager`, may be a value too.
        return any(row[_SUBJECT] == first[_SUBJECT] for row in others)
    if not {first[_SUBJECT], first[_OBJECT]}.isdisjoint(cell for row in others for cell in row[::2]):
        return True
    # A plain word that never recurs, above relations that do, is a column name. An identifier may be a rare relation.
    if get_shape(first[_RELATION]) == "lower" and 0 < 2 * len({row[_RELATION] for row in others}) <= len(others):
        return False
    if len(shapes) > 2 and shapes[0][_OBJECT] != NUMBER and all(row[_OBJECT] == NUMBER for row in shapes[1:]):
        return False
    if not _is_majority([row[_RELATION] == shapes[0][_RELATION] for row in shapes]):
        return False
    # A header's cells share a shape, whereas a triple's relation and subject differ in shape.
    if shapes[0][_SUBJECT] != shapes[0][_RELATION] != NAME:
        return len(shapes) == 1 or any(row[_SUBJECT] == shapes[0][_SUBJECT] for row in shapes[1:])
    relations = {row[_RELATION] for row in rows}
    is_short_list = len(rows) <= _MAX_UNRELATED_TRIPLES and relations.isdisjoint(row[_SUBJECT] for row in rows)
    return is_triple_format and is_short_list and shapes[0][_RELATION] != NAME


def _list_relation_evidence(rows: Rows, column: int) -> list[bool]:
    """Return whether most cells of `column` occur in no other column, have a relation's shape, and are no numbers."""
    other_values = {cell for row in rows for index, cell in enumerate(row) if index != column}
    leading_rows = rows[:_MAX_SHAPE_ROWS]
    return [
        not _is_majority([row[column] in other_values for row in leading_rows]),
        _is_majority([_has_relation_shape(row, column) for row in leading_rows]),
        not _is_majority([get_case_shape(row[column]) == NUMBER for row in leading_rows]),
    ]


def _find_other_relation_column(rows: Rows, is_triple_format: bool) -> int | None:
    """Return the first or the last column if more evidence makes it the relation than the middle one."""
    distinct_counts = [len(set(column)) for column in zip(*rows, strict=True)]
    is_short_list = is_triple_format and len(rows) <= _MAX_UNRELATED_TRIPLES
    # A file that is sorted by subject has few distinct subjects, so the first column needs one more vote.
    for column, required_votes in ((_OBJECT, 1), (_SUBJECT, 2)):
        votes = sum(_list_relation_evidence(rows, column)) - sum(_list_relation_evidence(rows, _RELATION))
        distinct_ratio = distinct_counts[column] / distinct_counts[_RELATION]
        if distinct_ratio > 1:
            votes -= 1
        elif distinct_ratio < 1 and (votes > 0 or (distinct_ratio <= 0.5 and not is_short_list)):
            votes += 1
        if votes >= required_votes:
            return column
    return None


def _check_headerless_triples(sample: TextSample, format_name: str, columns: Columns, keys: Sequence[str]) -> None:
    """Refuse the file unless its structure shows rows of subject, relation and object, with no header."""
    rows = [row for row in sample.iterate_rows(format_name) if len(row.cells) > 1]
    triples = [row.cells for row in rows if len(row.cells) == 3]
    # Bars in a text file are the conventional format of triples. Other files are more often exports of tables.
    is_triple_format = format_name == "pipe" and get_format_suffix(sample.file) not in (".csv", ".tsv", ".psv")
    if rows and not is_triple_format and not _is_majority([len(row.cells) == 3 for row in rows]):
        raise _describe_possible_header(sample.file, rows[0], keys)
    if not triples:
        return
    first = next(row for row in rows if len(row.cells) == 3)
    if _is_numbered_header(first):
        subject, relation, value = first.cells
        raise AmbiguousTriplesError(
            f"{sample.file}, line {first.first_line}: this header only numbers the columns; give --key COLUMN, or for "
            f"triples --columns subject={subject},relation={relation},object={value}"
        )
    is_triple = all(first.cells) and _is_first_row_a_triple(triples, columns, is_triple_format)
    if (column := _find_other_relation_column(triples, is_triple_format)) is not None and (
        is_triple or any(row[column] == first.cells[column] for row in triples[1:])
    ):
        order = "subject=1,relation=3,object=2" if column == _OBJECT else "subject=2,relation=1,object=3"
        raise AmbiguousTriplesError(
            f"{sample.file}, line {first.first_line}: there is no header, and column {column + 1} looks more like the "
            f"relation than column 2; give --columns {order} if it is, or else {_BY_NUMBER}"
        )
    if not is_triple:
        raise _describe_possible_header(sample.file, first, keys)


def _describe_possible_header(file: StoragePath, row: SampleRow, keys: Sequence[str]) -> InputError:
    error = describe_unknown_columns(f"{file}, line {row.first_line}", row.cells, keys)
    return NoTriplesError(f"{error}; if the file has no header, number the columns, as in {_BY_NUMBER}")


def _is_numbered_header(row: SampleRow | None) -> bool:
    """Return whether `row` numbers the columns from 0 or 1, as pandas does. An unnamed index column may lead."""
    numbers = list(filter(None, row.cells if row else ()))
    return len(numbers) > 2 and any(numbers == list(map(str, range(start, start + len(numbers)))) for start in (0, 1))


def _get_numbered_columns(columns: Columns) -> list[int]:
    """Return the zero-based indices of subject, relation and object, if `--columns` numbers all three."""
    numbers = [dict(columns.user_columns).get(field, "") for field in columns.required]
    return [int(number) - 1 for number in numbers] if all(re.fullmatch(r"[1-9]\d{0,2}", n) for n in numbers) else []


def _detect_triples(sample: TextSample, format_name: str | None, columns: Columns, keys: Sequence[str]) -> TableFormat:
    indices, named_columns, may_have_header = _get_numbered_columns(columns), columns, True
    if indices and not any(_is_numbered_header(next(sample.iterate_rows(name), None)) for name in SEPARATORS):
        # The numbers do not apply to a file with a header of usual names, since --columns covers all files.
        named_columns = dataclasses.replace(columns, user_columns=())
        header = find_header(sample, named_columns.count_matching_columns, format_name)
        may_have_header = header is not None and all(len(row.cells) < 3 for row in header.rows_above)
    if may_have_header and (input_format := detect_table(sample, named_columns, format_name)):
        rows = itertools.islice(sample.iterate_rows(input_format.name), _MAX_SHAPE_ROWS)
        data_rows = [row.cells for row in rows if row.first_line > input_format.header_line]
        source = f"{sample.file}, line {input_format.header_line}"
        refuse_ambiguous_relation(source, input_format.names, named_columns, data_rows)
        return input_format
    format_name = format_name or _detect_separator(sample, max(indices, default=2) + 1)
    if indices:
        widths = Counter(len(row.cells) for row in itertools.islice(sample.iterate_rows(format_name), MAX_HEAD_LINES))
        names = [""] * max(max(indices) + 1, max(widths, key=widths.__getitem__, default=0))
        for field, index in zip(columns.required, indices, strict=True):
            names[index] = field
        return TableFormat(format_name, names=tuple(names))
    if columns.user_columns and format_name != "pipe":
        raise describe_missing_header(sample, columns)
    _check_headerless_triples(sample, format_name, columns, keys)
    return TableFormat(format_name, names=tuple(columns.required), fields=dataclasses.replace(columns, user_columns=()))


def detect_kb_table(file: StoragePath, format_name: str | None, columns: Columns, keys: Sequence[str]) -> TableFormat:
    """Return the format of a wide table that has one of `keys`, or else of triples.

    `format_name` is the value of `--kb-format`, and `columns` are the fields of a triple with those of `--columns`.
    """
    sample = TextSample(file)
    for number, line in () if format_name else sample.head:
        if _RDF.match(line):
            raise InputError(f"{file}, line {number}: this looks like RDF; give it its usual suffix, or --kb-format")
    if keys and (wide_format := _detect_wide_table(sample, format_name, keys)):
        return wide_format
    input_format = _detect_triples(sample, format_name, columns, keys)
    # Dumps between tabs or bars have literal quotes, so there each line is a row.
    return dataclasses.replace(input_format, quoted=input_format.name in ("csv", "semicolon"))
