"""Replacing the plain names of tables by RDF terms, for a KB that has both. One worker holds the RDF part in memory."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from graphstore.errors import format_excerpt
from graphstore.kb.lookup import NameIndex
from pipelines.build.job import Job
from pipelines.kb.index.adjacency import build_adjacency_table
from pipelines.kb.index.runs import TripleRun, merge_names, remap_triples, stage_run
from pipelines.kb.index.sorting import deduplicate_rows
from pipelines.kb.names.alignment import align_entity_names, build_relation_name_table
from pipelines.kb.names.in_memory import build_label_tables
from pipelines.kb.options import Options

_TERM_TYPES = ("entities", "relations")


def align_runs(
    job: Job[Options], runs: Sequence[TripleRun], prefixes: dict[str, list[str]]
) -> tuple[list[TripleRun], list[dict[str, object]]]:
    """Return `runs`, with each plain one replaced by an aligned copy, and a warning for each ambiguous name."""
    staging, rdf_runs = job.staging, [run for run in runs if run.is_rdf]
    if len(rdf_runs) in (0, len(runs)):
        return list(runs), []
    (entities, entity_maps), (relations, relation_maps) = (
        merge_names([run.read_names(staging, term_type) for run in rdf_runs], rdf_runs) for term_type in _TERM_TYPES
    )
    remapped = [
        remap_triples(run.read_triples(staging), *index_maps).values()
        for run, *index_maps in zip(rdf_runs, entity_maps, relation_maps, strict=True)
    ]
    heads, relation_indices, tails = deduplicate_rows(*map(np.concatenate, zip(*remapped, strict=True)))
    adjacency = build_adjacency_table(heads, relation_indices, tails, len(entities.ids))
    rdf = build_label_tables(entities, relations, adjacency, job.options.lang, prefixes)
    relation_names = build_relation_name_table(rdf.relations, prefixes)
    indexes = (NameIndex(rdf.names), entities.ids), (NameIndex(relation_names), relations.ids)
    warnings: dict[str, dict[str, object]] = {}

    def align_run(run: TripleRun) -> TripleRun:
        dictionaries = []
        for term_type, index in zip(_TERM_TYPES, indexes, strict=True):
            names, ambiguous = align_entity_names(run.read_names(staging, term_type), *index)
            dictionaries.append(names)
            for name, candidates in ambiguous.items():
                choices, file = ", ".join(candidates), run.file_split.file.name
                detail = f"{format_excerpt(name)} is kept apart, as it fits several terms; write one of {choices}"
                warnings.setdefault(name, {"split": None, "reason": "ambiguous_name", "detail": detail, "file": file})
        stage_run(staging, f"{run.name}-aligned", run.read_triples(staging), *dictionaries)
        return dataclasses.replace(run, name=f"{run.name}-aligned")

    return [run if run.is_rdf else align_run(run) for run in runs], [warnings[name] for name in sorted(warnings)]
