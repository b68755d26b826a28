"""Opens the typed view of the KB that a build has indexed."""

import logging
from typing import cast

from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import Manifest
from graphstore.kb.typed.database import Database, TypedViewLimitError
from graphstore.kb.typed.opening import open_database
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.kb.sources.reading import is_rdf

_logger = logging.getLogger(__name__)
_latest_database: dict[tuple[str, ...], Database | None] = {}
"""The stages of one process share the view, and with it the caches of the search."""


class _UnsealedDataset(Dataset):
    """The side tables of `job`, which has no manifest yet."""

    def __init__(self, job: Job, side_tables: SideTables) -> None:
        self.root, self.files, self._mapped_file_stats = job.out, side_tables.files_by_path, {}
        self.manifest = cast(Manifest, {"inputs": job.recipe["inputs"], "side": side_tables.summary})

    def _require_same_manifest(self) -> None:
        """The build holds the lease of the directory."""


def open_typed_kb(job: Job, side_tables: SideTables) -> Database | None:
    """Return the KB of `side_tables` if it consists of tables, or of RDF within the limits of the typed view."""
    if kb.TYPED_SCHEMA not in side_tables.files_by_path and not any(map(is_rdf, job.source_splits)):
        return None
    key = (job.out.uri, job.recipe["key"])
    if key not in _latest_database:
        _latest_database.clear()
        try:
            _latest_database[key] = open_database(_UnsealedDataset(job, side_tables))
        except TypedViewLimitError as error:
            _logger.warning("the questions get no programs: %s", error)
            _latest_database[key] = None
    return _latest_database[key]
