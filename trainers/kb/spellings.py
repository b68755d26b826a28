"""The aliases by which a gold file may refer to an entity. Predictions include them, because `score` has no KB."""

import functools
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.parts import memory_map_table
from trainers.metrics.scoring import Prediction


class EntityAliasIndex:
    """An inverted index of the data set's name table: from an entity to its names."""

    def __init__(self, dataset: Dataset) -> None:
        dataset.verify_side_table(kb.NAMES)
        table = memory_map_table(dataset.root, dataset.files, kb.NAMES)
        self._names, self._offsets = table["name"], get_offsets(table["entities"])
        self._entities = table["entities"].values.to_numpy()
        prefixes = json.loads(table.schema.metadata[b"notes"])["prefixes"]
        self._prefixes = [(prefix, namespace) for prefix, namespaces in prefixes.items() for namespace in namespaces]
        self._has_only_ids = not prefixes and len(self._entities) == dataset.manifest["side"]["kb"]["entities"]
        self._get_aliases = functools.lru_cache(1 << 16)(self._find_aliases)

    @functools.cached_property
    def _inverted_index(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self._entities, kind="stable")
        return self._entities[order], self._offsets.searchsorted(order, "right") - 1

    def _find_aliases(self, entity: int) -> list[tuple[str, np.ndarray]]:
        """Return each name of `entity`, with the entities that take precedence for that name."""
        entities, rows = self._inverted_index
        aliases = []
        for row in rows[slice(*entities.searchsorted(np.array([entity, entity + 1], entities.dtype)))].tolist():
            name, candidates = self._names[row].as_py(), self._entities[self._offsets[row] : self._offsets[row + 1]]
            prefixed_names = [
                f"{prefix}:{name[len(namespace) :]}"
                for prefix, namespace in self._prefixes
                if name.startswith(namespace)
            ]
            aliases += [(alias, candidates[: (candidates == entity).argmax()]) for alias in (name, *prefixed_names)]
        return aliases

    def _list_names_in_graph(self, nodes: np.ndarray, entity: int) -> list[str]:
        """Return the names that resolve to `entity`. As in a build, a name resolves to its first entity in `nodes`."""
        return [
            name
            for name, preceding in self._get_aliases(entity)
            if not (len(preceding) and np.isin(preceding, nodes).any())
        ]

    def __call__(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> None:
        """Add `top_names` and `answer_names` to the `predictions` for `rows`, in place."""
        for nodes, prediction in () if self._has_only_ids else zip(rows["nodes"], predictions, strict=True):
            if "program" in prediction:
                continue
            list_names = functools.partial(self._list_names_in_graph, nodes.values.to_numpy())
            prediction["top_names"] = list_names(prediction["top_entity"]) if len(nodes) else []
            prediction["answer_names"] = list(map(list_names, prediction["entities"]))
