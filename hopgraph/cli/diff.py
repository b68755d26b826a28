"""`hopgraph diff` on the command line."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from graphstore.text.escaping import escape_line
from hopgraph.api.diff import DEFAULT_SAMPLE_SIZE, Diff, diff
from hopgraph.cli.render import format_key, format_percent, print_result
from hopgraph.dataset_differences import InputDifference, ValuePair

if TYPE_CHECKING:
    from graphstore.diff.records import Change, Record

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_TITLE_FIELDS = {"headings": "title", "source_headings": "source", "target_headings": "target"}
_MAX_VALUE_LENGTH = 100
_CONTEXT_LENGTH = 20
"""The number of characters shown before the first difference of two long values."""


def _truncate_value(value: object, start: int = 0) -> str:
    text = str(value)
    end = start + _MAX_VALUE_LENGTH
    return "..." * (start > 0) + text[start:end] + "..." * (len(text) > end)


def _format_edit(before: object, after: object) -> str:
    texts = ["none" if value is None else str(value) for value in (before, after)]
    start = 0
    if max(map(len, texts)) > _MAX_VALUE_LENGTH:
        pairs = enumerate(itertools.zip_longest(*texts))
        start = max(next((index for index, (old, new) in pairs if old != new), 0) - _CONTEXT_LENGTH, 0)
    return " -> ".join(_truncate_value(text, start) for text in texts)


def _prefix_headings(record: Record) -> Record:
    """Return a copy of `record` in which the headings are part of the titles, as in `Setup > Linux`."""
    record = dict(record)
    for headings_field, title_field in _TITLE_FIELDS.items():
        if isinstance(headings := record.pop(headings_field, None), list):
            record[title_field] = " > ".join([*headings, str(record[title_field])])
    return record


def format_change(change: Change) -> str:
    """Return one line with the sign of `change` and the values of its record."""
    record = _prefix_headings(change["after"] or change["before"] or {})
    before = _prefix_headings(change["before"]) if change["before"] else record
    values = [
        ("reject: " if name == "reject" else "")
        + (_format_edit(before[name], value) if before[name] != value else _truncate_value(value))
        for name, value in record.items()
        if name != "position" and (value is not None or before[name] is not None)
    ]
    hashed_fields = [name for name in change["fields"] if name not in record]
    suffix = f" ({', '.join(hashed_fields)})" if hashed_fields else ""
    return escape_line(f"{_SIGNS[change['change']]} {' | '.join(values)}{suffix}")


def _format_input(entry: InputDifference) -> str:
    status = "added" if entry["before"] is None else "removed" if entry["after"] is None else "changed"
    return f"input --{entry['role']} {entry['name']}: {status}"


def _format_collection(name: str, counts: Sequence[int], sample: list[Change]) -> Iterator[str]:
    """`counts` are those of the added, removed and changed records."""
    if not any(counts):
        yield f"{name}: unchanged"
        return
    yield "{}: {:,} added, {:,} removed, {:,} changed".format(name, *counts)
    yield from (f"  {format_change(change)}" for change in sample)
    if sample and (omitted_count := sum(counts) - len(sample)):
        yield f"  and {omitted_count:,} more; see --all"


def _format_coverage(coverage: Mapping[str, ValuePair[float]]) -> Iterator[str]:
    for name, pair in coverage.items():
        if pair["before"] != pair["after"]:
            yield f"  coverage, {format_key(name)}: {format_percent(pair['before'])} -> {format_percent(pair['after'])}"


def format_diff(result: Diff) -> str:
    lines = ["the data sets have the same content" if result["same"] else "the data sets differ"]
    if (task := result["task"])["before"] != task["after"]:
        lines.append(f"task: {_format_edit(**task)}")
    lines += map(_format_input, result["inputs"])
    lines += (f"option --{name.replace('_', '-')}: {_format_edit(**pair)}" for name, pair in result["options"].items())
    lines += (f"version of {name}: {_format_edit(**pair)}" for name, pair in result["versions"].items())
    if not result["same"]:
        for name, source in result["sources"].items():
            lines += _format_collection(name, (source["added"], source["removed"], source["changed"]), source["sample"])
        for name, split in result["splits"].items():
            counts = len(split["added"]), len(split["removed"]), len(split["changed"])
            lines += [*_format_collection(name, counts, split["sample"]), *_format_coverage(split["coverage"])]
    return "\n".join(map(escape_line, lines))


def print_diff(before: str, after: str, *, as_json: bool, sample: int = DEFAULT_SAMPLE_SIZE, all: bool = False) -> int:
    """Print the differences, and return the exit status. The parameters are the flags of `diff`."""
    if not all:
        result = diff(before, after, sample=sample)
        print_result(result, format_diff, as_json)
        return 0 if result["same"] else 1
    exit_status = 0
    for change in diff(before, after, all=True):
        print_result(change, lambda change: f"{change['collection']} {format_change(change)}", as_json)
        exit_status = 1
    return exit_status
