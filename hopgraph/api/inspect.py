"""`hopgraph info`, `verify` and `show`."""

import logging
from collections.abc import Mapping
from typing import Any

from graphstore.errors import InputError
from graphstore.paths import PathLike
from hopgraph import reports

log = logging.getLogger("hopgraph")


def info(dataset: PathLike) -> dict[str, Any]:
    """Return the task, fingerprint, options, sizes and coverage of `dataset`. Only its manifest is read."""
    from graphstore.format.dataset import Dataset

    manifest: Mapping[str, Any] = Dataset(dataset).manifest
    summary = {key: manifest[key] for key in ("task", "fingerprint", "options", "splits")}
    return summary | manifest["side"] | {key: manifest[key] for key in ("inputs", "versions", "format_version")}


def verify(dataset: PathLike) -> list[str]:
    """Return an error message for each file of `dataset` that is missing or modified."""
    from graphstore.format.dataset import Dataset

    return Dataset(dataset).list_integrity_errors()


def show(
    dataset: PathLike,
    id: str | None = None,
    *,
    split: str | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
) -> reports.Rows:
    """Iterate over the rows of `dataset` in input order, each with its nodes and edges.

    Args:
        id: Select only the rows with this question id.
        split: Select only this split.
        html: Also write a page of the first rows to this file.
        overwrite: Whether to replace an `html` file that hopgraph did not write, or that was modified.
    """
    import numpy as np

    from graphstore.format.dataset import Dataset
    from graphstore.format.reader import SplitReader

    opened_dataset = Dataset(dataset)
    page_file = None if html is None else reports.prepare_page_file(html, opened_dataset.list_files(), overwrite)
    splits = [split] if split else list(opened_dataset.splits)
    readers = {name: SplitReader.open(opened_dataset, name) for name in splits}
    if id is not None:
        for name, reader in readers.items():
            ids = [rows["id"].to_numpy(zero_copy_only=False) for rows in reader.read_row_groups(["id"])]
            readers[name] = reader.select(np.concatenate([[], *ids]) == str(id))
        if not any(readers.values()):
            reject = next(
                (record for name in splits for record in opened_dataset.rejects(name) if record["id"] == str(id)), None
            )
            raise InputError(
                f"{id!r} was rejected: {reject['detail']}"
                if reject
                else f"{opened_dataset.root} has no row {id!r}; show with no ID lists them"
            )

    def render_page() -> str:
        from hopgraph.reports.questions import render_rows_page

        return render_rows_page(opened_dataset, readers, reports.MAX_QUESTIONS)

    if page_file:
        page_file.write_bytes(render_page().encode())
        if (row_count := sum(map(len, readers.values()))) > reports.MAX_QUESTIONS:
            log.warning(
                f"the page has the first {reports.MAX_QUESTIONS} of {row_count:,} rows; name an ID to see another"
            )
    view_graph = opened_dataset.format.graph_viewer(opened_dataset)
    records = (
        {"id": row["id"][0].as_py(), "split": name, "question": row["question"][0].as_py()}
        | {"answers": row["answers"][0].as_py() or []}
        | view_graph(row)
        for name, reader in readers.items()
        for row in reader.read_batches(1)
    )
    return reports.Rows(records, render_page)
