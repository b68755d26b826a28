"""The entities of a typed KB as rows of cells, and its schema as JSON."""

import re
from collections.abc import Collection
from typing import TypedDict

import numpy as np

from graphstore.kb.programs.results import format_cell
from graphstore.kb.programs.syntax import format_step, quote_name
from graphstore.kb.typed.database import Database

MAX_CELLS = 50
MAX_CELL_VALUES = 10
MAX_VALUE_LENGTH = 200
_SAMPLE_COUNT = 5
_TEXT_FILE = re.compile(r"(?i)\.(csv|tsv|txt|jsonl|ndjson)\b")


class SourceRow(TypedDict):
    table: str
    """The name of the entity's class."""
    label: str
    id: str
    cells: dict[str, str]
    """The values of its columns and relations, without the missing ones."""
    file: str
    line: int | None
    text: str
    source: str


def _format_nodes(database: Database, domain: int, nodes: np.ndarray) -> list[str]:
    texts = map(format_cell, database.get_values(domain).take(nodes).to_pylist())
    return [text[:MAX_VALUE_LENGTH] + "..." * (len(text) > MAX_VALUE_LENGTH) for text in texts]


def find_targets(database: Database, link: int, nodes: np.ndarray) -> list[np.ndarray]:
    """Return the targets of `link` for each of `nodes`."""
    heads, tails = database.get_edges(link)
    bounds = (heads.searchsorted(nodes.astype(heads.dtype), side) for side in ("left", "right"))
    return [tails[start:stop] for start, stop in zip(*bounds, strict=True)]


def read_rows(database: Database, domain: int, nodes: np.ndarray, first_links: Collection[int] = ()) -> list[SourceRow]:
    """Return the `nodes` of the class `domain`. The cells of `first_links` precede the others."""
    schema, table = database.schema, database.schema.domains[domain].name
    links = sorted((step for step in schema.steps[domain] if step >= 0), key=lambda link: link not in first_links)
    all_cells: list[dict[str, str]] = [{} for _ in nodes]
    for link in links:
        name, _, target = schema.links[link][:3]
        for cells, targets in zip(all_cells, find_targets(database, link, nodes), strict=True):
            if len(targets) and len(cells) < MAX_CELLS:
                rest = f"; and {len(targets) - MAX_CELL_VALUES:,} more" * (len(targets) > MAX_CELL_VALUES)
                cells[name] = "; ".join(_format_nodes(database, target, targets[:MAX_CELL_VALUES])) + rest
    labels, ids = _format_nodes(database, domain, nodes), database.get_ids(domain, nodes)
    rows = []
    for label, row_id, cells, (file, line, _) in zip(
        labels, ids, all_cells, database.get_sources(domain, nodes), strict=True
    ):
        text = " | ".join([f"{table}: {label}", *(f"{name}: {cell}" for name, cell in cells.items() if cell != label)])
        source = file if line is None else f"{file}, {'line' if _TEXT_FILE.search(file) else 'row'} {line}"
        rows.append(
            SourceRow(table=table, label=label, id=row_id, cells=cells, file=file, line=line, text=text, source=source)
        )
    return rows


def _list_samples(database: Database, domain: int) -> list[str]:
    size = database.get_size(domain)
    return _format_nodes(database, domain, np.linspace(0, size - 1, min(size, _SAMPLE_COUNT)).astype(int))


def describe_schema(database: Database) -> dict[str, object]:
    """Return the classes of `database` with their columns and relations, in the spelling of programs.

    Samples are evenly spaced, so those of a number or a date include its minimum and its maximum.
    """
    schema, classes = database.schema, []
    for domain in schema.classes:
        columns, relations = [], []
        for step in schema.steps[domain]:
            name, target = format_step(schema, step), schema.get_target(step)
            target_name, kind, size, _ = schema.domains[target]
            if kind == "class":
                relations.append({"name": name, "class": quote_name(target_name), "backward": step < 0})
            else:
                samples = _list_samples(database, target)
                columns.append({"name": name, "kind": kind, "distinct": size, "samples": samples})
        name, _, size, _ = schema.domains[domain]
        summary = {"name": quote_name(name), "rows": size, "samples": _list_samples(database, domain)}
        classes.append(summary | {"columns": columns, "relations": relations})
    return {"classes": classes}
