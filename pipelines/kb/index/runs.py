"""Runs: the bounded groups of triples that parsing stages, each encoded with its own dictionary of names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.strings import hash_strings
from graphstore.text.words import combine_keys, mix_keys
from pipelines.build.partitioning import select_sample
from pipelines.build.staging import Staging
from pipelines.kb.index.sorting import deduplicate_names
from pipelines.kb.names.terms import Terms
from pipelines.readers.inputs import FileSplit

_ENDPOINT_WEIGHT = 80
"""The memory that indexing needs for the head or the tail of a triple, besides its name."""


@dataclass(frozen=True)
class TripleRun:
    name: str
    """Sorts the runs in input order."""
    file_split: FileSplit
    is_rdf: bool

    def read_names(self, staging: Staging, term_type: str) -> pa.Array:
        """Return the dictionary of `term_type`, which is `entities` or `relations`. It may contain duplicates."""
        return staging.read_table(f"{self.name}-{term_type}")["id"].combine_chunks()

    def read_triples(self, staging: Staging) -> pa.Table:
        """Return the triples as indices into the dictionaries, each with its `line` and, optionally, its `record`."""
        return staging.read_table(f"{self.name}-triples")

    def read_sample(self, staging: Staging) -> pa.Table:
        return staging.read_table(f"{self.name}-sample")


def _sample_endpoints(triples: pa.Table, entities: pa.Array, relations: pa.Array) -> pa.Table:
    """Sample the heads and tails of `triples` for `choose_boundaries`, by the hash of the whole triple."""
    heads, relation_indices, tails = (triples[column].to_numpy() for column in ("head", "relation", "tail"))
    entity_hashes, weights = hash_strings(entities), _ENDPOINT_WEIGHT + pc.binary_length(entities).to_numpy()
    hashes = combine_keys(entity_hashes.take(heads), hash_strings(relations).take(relation_indices))
    hashes = combine_keys(hashes, entity_hashes.take(tails))
    samples = []
    for endpoints in (heads, tails):
        hashes = mix_keys(hashes)
        rows, sample_weights = select_sample(hashes, weights.take(endpoints))
        samples.append(
            pa.table({"key": entities.take(endpoints[rows]), "hash": hashes[rows], "weight": sample_weights})
        )
    return pa.concat_tables(samples)


def stage_run(staging: Staging, name: str, triples: pa.Table, entities: pa.Array, relations: pa.Array) -> None:
    """Stage the run `name`, whose `triples` are indices into the dictionaries `entities` and `relations`."""
    staging.write_table(f"{name}-triples", triples)
    staging.write_table(f"{name}-entities", pa.table({"id": entities}))
    staging.write_table(f"{name}-relations", pa.table({"id": relations}))
    staging.write_table(f"{name}-sample", _sample_endpoints(triples, entities, relations))


def merge_names(names: Sequence[pa.Array], runs: Sequence[TripleRun]) -> tuple[Terms, list[np.ndarray]]:
    """Merge `names`, an array for each of `runs`. Return the distinct ones, and each array's indices among them."""
    distinct, inverse = deduplicate_names(pa.chunked_array(names, pa.large_string()))
    index_maps = np.split(inverse, np.cumsum([len(array) for array in names[:-1]], dtype=np.int64))
    from_rdf = np.zeros(len(distinct), bool)
    for run, index_map in zip(runs, index_maps, strict=True):
        if run.is_rdf:
            from_rdf[index_map] = True
    return Terms(distinct, from_rdf), index_maps


def remap_triples(triples: pa.Table, entity_map: np.ndarray, relation_map: np.ndarray) -> dict[str, np.ndarray]:
    """Return the `head`, `relation` and `tail` of the `triples` of a run, mapped by `entity_map` and `relation_map`."""
    index_maps = {"head": entity_map, "relation": relation_map, "tail": entity_map}
    return {column: index_map.take(triples[column].to_numpy()) for column, index_map in index_maps.items()}
