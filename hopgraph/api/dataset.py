"""`hopgraph.open`: a data set for other tools."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from graphstore.errors import InputError, get_registry_entry
from graphstore.paths import PathLike

if TYPE_CHECKING:
    import pyarrow as pa

    from trainers.views.graphs import GraphDataset
    from trainers.views.rows import RowDataset


class OpenDataset:
    """The data set at `path`. Reads are verified against the manifest as opened, so they raise after a rebuild."""

    def __init__(self, path: PathLike) -> None:
        from graphstore.format import kb
        from graphstore.format.dataset import Dataset
        from graphstore.format.parts import list_parts

        self._dataset = Dataset(path)
        self.task = self._dataset.task
        self.splits = list(self._dataset.splits)
        self.schema = self._dataset.format.schema
        self.label_columns = list(self._dataset.format.label_columns)
        if kb.CONSTANTS in self._dataset.manifest["side"]:
            self.schema = self.schema.append(kb.PROGRAMS)
            self.label_columns.append(kb.PROGRAMS.name)
        self._side_paths = {
            path.rpartition("/")[2].partition(".")[0]: path
            for path in self._dataset.format.side_tables
            if path.endswith((".parquet", ".arrow")) and list_parts(self._dataset.files, path)
        }
        self.side_tables = list(self._side_paths)

    def __repr__(self) -> str:
        sizes = "".join(f", {summary['rows']:,} {name} rows" for name, summary in self._dataset.splits.items())
        return f"<{self.task} data set {self._dataset.root}{sizes}>"

    def batches(self, split: str, columns: Sequence[str] | None = None) -> pa.RecordBatchReader:
        """Stream `columns` (default: all) of `split` in input order, one row group per batch."""
        import pyarrow as pa

        from graphstore.format.reader import SplitReader

        names = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns or self.schema.names))
        fields = {field.name: field for field in self.schema}
        schema = pa.schema([get_registry_entry("column", name, fields) for name in names])
        return pa.RecordBatchReader.from_batches(schema, SplitReader.open(self._dataset, split).read_row_groups(names))

    def table(self, split: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Read `columns` (default: all) of `split` into memory, in input order."""
        return self.batches(split, columns).read_all()

    def side_table(self, name: str) -> pa.Table:
        """Read the table `name` of `side_tables`, such as `entities`, whose row indices a `kb` row stores."""
        if not self._side_paths:
            raise InputError(f"{self._dataset.root} has no side tables")
        return self._dataset.side_table(get_registry_entry("side table", name, self._side_paths))

    def rejects(self, split: str) -> list[Mapping[str, object]]:
        """Return the questions of `split` that have no row. Metrics should count them as wrong."""
        self._dataset.list_shards(split)  # Raises for an unknown split.
        return list(self._dataset.rejects(split))

    def torch(self, split: str, columns: Sequence[str] | None = None) -> RowDataset:
        """Return `columns` of `split` as a PyTorch data set of dictionaries. Pass its `collate` to a DataLoader."""
        from trainers.views.rows import RowDataset

        return RowDataset(self.batches(split, columns))

    def pyg(self, split: str) -> GraphDataset:
        """Return `split` as a PyTorch Geometric data set."""
        if not importlib.util.find_spec("torch_geometric"):
            raise InputError("pyg() needs PyTorch Geometric: pip install torch-geometric")
        from trainers.views.graphs import GraphDataset

        return GraphDataset(self.task, self.torch(split))


def open(path: PathLike) -> OpenDataset:
    """Open the data set at `path`, to read its splits as Arrow tables, PyTorch data sets or PyG graphs."""
    return OpenDataset(path)
