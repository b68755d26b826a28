"""The last stage of the graph index: its summary and warnings, and access to it for the stages that index names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphstore.errors import format_excerpt
from graphstore.format import kb
from graphstore.format.parts import memory_map_table
from graphstore.io.cache import memory_map_concatenation
from graphstore.io.storage import FileEntry
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.kb.index.case_variants import CaseVariants
from pipelines.kb.index.graph import merge_categories
from pipelines.kb.index.plan import MAX_LISTED_WARNINGS, IndexPlan, Stage
from pipelines.kb.index.repeated_keys import RepeatedKeys, list_repeated_key_warnings
from pipelines.kb.names.graph import KbGraph
from pipelines.kb.names.terms import Terms
from pipelines.kb.sources.reading import read_parse_results
from pipelines.readers.tables import TableFormat


@dataclass(frozen=True)
class EncodedKb:
    """A KB whose terms are numbered in sorted order, and whose triple and adjacency tables are written."""

    plan: IndexPlan
    side_tables: SideTables
    entity_parts: Sequence[FileEntry]
    """The staged `Terms` of each partition."""
    categories: Sequence[int]

    def get_entity_range(self, partition: int) -> range:
        start = sum(entry["rows"] for entry in self.entity_parts[:partition])
        return range(start, start + self.entity_parts[partition]["rows"])

    def read_entities(self, job: Job, partition: int) -> Terms:
        return Terms.from_table(job.staging.read_table(Stage.ENTITIES.get_name(partition)))

    def open_graph(self, job: Job) -> KbGraph:
        """Return memory-mapped random access to the ids and edges of all entities."""
        return KbGraph(
            lambda: memory_map_concatenation(job.staging.root, self.entity_parts),
            lambda: memory_map_table(job.out, self.side_tables.files_by_path, kb.ADJACENCY),
        )


def _list_duplicate_warnings(plan: IndexPlan, duplicates: list[list[int]]) -> Iterator[dict[str, object]]:
    for run_index, line in sorted(duplicates)[:MAX_LISTED_WARNINGS]:
        if line:
            file = plan.runs[run_index].file_split.file.name
            yield {"split": None, "reason": "repeated_triple", "file": file, "line": line}


def _list_case_warnings(case_variants: Sequence[CaseVariants]) -> Iterator[dict[str, object]]:
    for names in sorted(group for result in case_variants for group in result["groups"])[:MAX_LISTED_WARNINGS]:
        detail = f"{', '.join(map(format_excerpt, names))} are different entities"
        yield {"split": None, "reason": "case_variants", "file": None, "line": None, "detail": detail}


def summarize_graph(
    job: Job,
    plan: IndexPlan,
    adjacency_parts: list[FileEntry],
    case_variants: list[CaseVariants],
    repeated_keys: list[RepeatedKeys],
) -> EncodedKb:
    """Join the results of all partitions of `plan`. Raise `InputError` if rows with one key conflict."""
    key_warnings = list_repeated_key_warnings(job, plan, repeated_keys)
    entity_results, triple_results = (
        [job.staging.read_completion_marker(stage.get_name(index)) for index in range(plan.partition_count)]
        for stage in (Stage.ENTITIES, Stage.TRIPLES)
    )
    entity_parts = [result["entities"] for result in entity_results]
    triple_parts = [result["files"][0] for result in triple_results]
    reported_results = triple_results if job.source_splits else []  # Inline graphs are expected to share triples.
    rejects = [
        {"split": None, "id": None, "position": None, **report}
        for result in read_parse_results(job)
        for report in result["skipped"]
    ]
    optional_counts = {
        "ambiguous_names": len(plan.ambiguous_names),
        "repeated_keys": sum(result["count"] for result in repeated_keys),
        "case_variants": sum(result["count"] for result in case_variants),
    }
    summary = {
        "triples": sum(entry["rows"] for entry in triple_parts),
        "entities": sum(entry["rows"] for entry in entity_parts),
        "relations": len(plan.read_relations(job.staging).ids),
        "repeated_triples": sum(result["duplicate_count"] for result in reported_results),
        "broken_lines": len(rejects),
        **{name: count for name, count in optional_counts.items() if count},
    }
    warnings = [
        *plan.ambiguous_names[:MAX_LISTED_WARNINGS],
        *key_warnings,
        *_list_case_warnings(case_variants),
        *_list_duplicate_warnings(plan, [pair for result in reported_results for pair in result["duplicates"]]),
    ]
    files = [*triple_parts, *sorted(adjacency_parts, key=lambda entry: entry["path"])]
    columns_by_file = {
        split.file.name: list(split.input_format.names)
        for split in job.source_splits
        if isinstance(split.input_format, TableFormat) and split.input_format.keys
    }
    summaries = {"kb": summary} | ({"wide_tables": columns_by_file} if columns_by_file else {})
    return EncodedKb(plan, SideTables(files, summaries, rejects, warnings), entity_parts, merge_categories(job, plan))
