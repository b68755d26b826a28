"""Reading KB files of any format, and inline graphs, into staged triples."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypedDict, cast

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.kb.normalization import normalize_names
from graphstore.text.windows import batch_by_length
from pipelines.build.job import Job
from pipelines.build.parsing import Summary
from pipelines.kb.index.runs import TripleRun, stage_run
from pipelines.kb.index.sorting import deduplicate_rows
from pipelines.kb.inline_graphs import flatten_triples
from pipelines.kb.options import Options
from pipelines.kb.relational import stages as relational
from pipelines.kb.relational.detection import RelationalFormat
from pipelines.kb.sources import rdf
from pipelines.kb.sources.detection import RDF_FORMATS
from pipelines.kb.sources.records import TRIPLES, read_records
from pipelines.kb.sources.separated import read_separated
from pipelines.readers.cells import SEPARATORS
from pipelines.readers.inputs import FileSplit, MalformedRecordReport
from pipelines.readers.tables import TableFormat

RUN_BYTES = 64 << 20
"""The size of the parsed triples at which a run is staged."""


class ParseResult(TypedDict):
    run_count: int
    skipped: list[MalformedRecordReport]
    prefixes: dict[str, str]


def is_wide_table(file_split: FileSplit) -> bool:
    return type(file_split.input_format) is TableFormat and bool(file_split.input_format.keys)


def is_rdf(file_split: FileSplit) -> bool:
    return file_split.role == Options.SOURCE and file_split.input_format.name in RDF_FORMATS


def read_triples(
    file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport], prefixes: dict[str, str] | None = None
) -> Iterator[pa.Table]:
    """Yield the triples of `file_split` in tables of `head`, `relation`, `tail` and `line`, of about `RUN_BYTES`.

    With `skip_bad`, malformed records are reported in `skipped`. Declared RDF prefixes are added to `prefixes`.
    """
    if is_rdf(file_split):
        tables = rdf.read_rdf(file_split, skip_bad, skipped, {} if prefixes is None else prefixes)
    elif file_split.input_format.name in SEPARATORS and not is_wide_table(file_split):
        tables = read_separated(file_split, skip_bad, skipped)
    else:
        tables = read_records(file_split, skip_bad, skipped)
    for group in batch_by_length(filter(len, tables), lambda table: table.nbytes, RUN_BYTES):
        yield pa.concat_tables([TRIPLES.empty_table(), *group], promote_options="permissive")


def _get_run_name(file_split: FileSplit, run_index: int) -> str:
    return f"{file_split.key}-{run_index:06d}"


def _stage_runs(
    file_split: FileSplit,
    job: Job,
    tables: Iterable[pa.Table],
    skipped: list[MalformedRecordReport],
    prefixes: dict[str, str],
) -> int:
    """Stage a run for each of `tables`, then the `ParseResult` of `file_split`. Return the number of triples."""
    run_count = triple_count = 0
    for triples in tables:
        entities = pa.concat_arrays([*triples["head"].chunks, *triples["tail"].chunks]).dictionary_encode()
        relations = triples["relation"].combine_chunks().dictionary_encode()
        heads, tails = np.split(entities.indices.to_numpy(), 2)
        locations = {name: triples[name].combine_chunks() for name in triples.column_names[3:]}
        encoded = pa.table({"head": heads, "relation": relations.indices, "tail": tails, **locations})
        # RDF defines the identity of its terms. The indexer merges the names that normalization makes equal.
        names = (
            terms.dictionary if is_rdf(file_split) else normalize_names(terms.dictionary)
            for terms in (entities, relations)
        )
        stage_run(job.staging, _get_run_name(file_split, run_count), encoded, *names)
        run_count, triple_count = run_count + 1, triple_count + len(triples)
    result = ParseResult(run_count=run_count, skipped=skipped, prefixes=prefixes)
    job.staging.write_completion_marker(f"{file_split.key}-runs", result)
    return triple_count


def stage_source(file_split: FileSplit, job: Job) -> Summary:
    """Stage the triples of `file_split`, and return its summary for `check_sources`."""
    skipped: list[MalformedRecordReport] = []
    prefixes: dict[str, str] = {}
    if isinstance(file_split.input_format, RelationalFormat):
        summary = relational.stage_cells(file_split, job, skipped)
        _stage_runs(file_split, job, (), skipped, prefixes)  # The runs of a table need the schema.
        return summary
    tables = read_triples(file_split, job.options.skip_bad, skipped, prefixes)
    return {"triples": _stage_runs(file_split, job, tables, skipped, prefixes), "first_skipped": skipped[:1]}


def stage_inline_triples(file_split: FileSplit, job: Job, questions: pa.Table) -> None:
    """Stage the inline triples of `questions`. Their union is the KB if `job` has no KB file."""
    if job.source_splits:
        return
    names, _, name_indices = flatten_triples(
        questions["own_names"].combine_chunks(), questions["own_triples"].combine_chunks()
    )
    distinct = deduplicate_rows(*name_indices)
    triples = pa.table([*map(names.take, distinct), np.zeros(len(distinct[0]), np.int64)], schema=TRIPLES)
    _stage_runs(file_split, job, filter(len, [triples]), [], {})


def _get_triple_splits(job: Job) -> Sequence[FileSplit]:
    return sorted(job.source_splits or job.question_splits, key=lambda file_split: file_split.key)


def read_parse_results(job: Job) -> list[ParseResult]:
    """Return the result of each file split whose triples are staged, in input order."""
    names = (f"{file_split.key}-runs" for file_split in _get_triple_splits(job))
    return [cast(ParseResult, job.staging.read_completion_marker(name)) for name in names]


def list_runs(job: Job) -> list[TripleRun]:
    """Return the staged runs of `job`, in the order of their names."""
    if relational.is_relational(job):
        return [TripleRun(name, job.source_splits[0], is_rdf=True) for name in relational.list_run_names(job)]
    return [
        TripleRun(_get_run_name(file_split, run_index), file_split, is_rdf(file_split))
        for file_split, result in zip(_get_triple_splits(job), read_parse_results(job), strict=True)
        for run_index in range(result["run_count"])
    ]


def check_sources(job: Job, summaries: list[Summary]) -> None:
    """Raise `InputError` if the `summaries` show an empty KB."""
    names = [entry["name"] for entry in job.recipe["inputs"] if entry["role"] == Options.SOURCE]
    if not names:
        if not list_runs(job):
            raise InputError("build kb needs a knowledge base: --kb FILE, or questions that each bring a 'graph'")
    elif relational.is_relational(job):
        relational.group_parts(job)
    elif not any(summary["triples"] for summary in summaries):
        skipped = [report for summary in summaries for report in summary["first_skipped"]]
        cause = f" (line {skipped[0]['line']}: {skipped[0]['detail']})" if skipped else ""
        raise InputError(f"{', '.join(names)}: the knowledge base holds no triples{cause}")
