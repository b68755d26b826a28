"""Opens the typed view of any KB."""

from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.parts import count_rows
from graphstore.format.schema import SideTableSource
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.stored import open_stored_database


def open_database(dataset: SideTableSource) -> Database:
    """Return the stored tables of `dataset`, or else derive a typed view from its triples.

    Raise `TypedViewLimitError` if the triples exceed the limits of that view.
    """
    if isinstance(dataset, Dataset) and (database := open_stored_database(dataset)):
        return database
    from graphstore.kb.typed.triples import TripleDatabase, check_triple_count  # It imports scipy, which is slow.

    if not isinstance(dataset, Dataset):
        return TripleDatabase(dataset, [], {})
    check_triple_count(count_rows(dataset.files, kb.TRIPLES))
    inputs = dataset.manifest["inputs"]
    files = [entry["name"] for entry in [entry for entry in inputs if entry["role"] == "kb"] or inputs]
    return TripleDatabase(dataset, files, dataset.manifest["side"].get("wide_tables", {}))
