"""The stages that follow the sort of a corpus, and write its term and link tables.

1. `link_chunk` reads a range of paragraphs. It stages their links, and their terms and names by range of keys.
2. `join_keys` writes the terms of one range of keys, and stages the paragraphs that share a name by part of the links.
3. `write_link_part` writes the links from a range of paragraphs.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.corpus.index import Corpus
from graphstore.format import multihop
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_mappable
from graphstore.io.storage import FileEntry
from graphstore.text.windows import batch_by_length
from pipelines.build import partitioning
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.staging import BatchReference, PartitionReferences
from pipelines.multihop.corpus import bm25, shared_names
from pipelines.multihop.corpus.links import (
    add_document_links,
    build_link_table,
    group_links_by_source,
    link_titles,
    resolve_references,
)
from pipelines.multihop.corpus.sorting import Partition, SortedPartition, SortPlan, get_step_name
from pipelines.multihop.linking.contexts import CHARACTER_BATCH_SIZE

# The bytes of memory that a step needs for each item. A name can link to several paragraphs.
_POSTING_WEIGHT, _PARAGRAPH_WEIGHT, _LINK_WEIGHT, _NAME_WEIGHT = 16, 32, 64, 512


class Chunk(NamedTuple):
    paragraph_ids: range
    hyperlinks: BatchReference


@dataclass(frozen=True)
class SortedCorpus:
    side_tables: SideTables
    """The paragraph, title and source tables."""
    chunks: list[Chunk]
    partition_count: int
    address_tables: list[tuple[str, int]]
    """The name of each staged result of `build_address_table`, and the id of its partition's first paragraph."""

    @property
    def paragraph_count(self) -> int:
        return self.chunks[-1].paragraph_ids.stop


class LinkedChunk(TypedDict):
    """The counts of a chunk. Its staged tables are named after `start`, its first paragraph id."""

    start: int
    stop: int
    links: int
    names: int
    tokens: int
    postings: list[int]
    """The count in each range of keys."""


@dataclass(frozen=True)
class JoinPlan:
    paragraph_count: int
    token_count: int
    term_part_offsets: list[int]
    """Range `i` of the keys has the parts from offset `i` to offset `i + 1`: several if it has very frequent terms."""
    link_parts: list[list[LinkedChunk]]


class WrittenParts(TypedDict):
    files: list[FileEntry]
    links: int


def _get_chunk_name(table: str, first_paragraph_id: int) -> str:
    return f"corpus-{table}-{first_paragraph_id:010d}"


def _add_files(side_tables: SideTables, files: Sequence[FileEntry], **counts: int) -> SideTables:
    files = [*side_tables.files, *sorted(files, key=lambda entry: entry["path"])]
    return dataclasses.replace(side_tables, files=files, summary={"multihop": side_tables.summary["multihop"] | counts})


def plan_chunks(
    job: Job, plan: SortPlan, partitions: Sequence[SortedPartition], title_files: Sequence[list[FileEntry]]
) -> SortedCorpus:
    """Number the paragraphs of the sorted `partitions`, which are in any order, and list their chunks."""
    if not partitions:
        return SortedCorpus(plan.side_tables, [], 0, [])
    chunks, address_tables, count = [], [], 0
    for partition in sorted(partitions, key=lambda partition: partition["index"]):
        if partition["address_count"]:
            address_tables.append((get_step_name("addresses", partition["index"]), count))
        for batch_index, size in enumerate(partition["chunk_sizes"]):
            hyperlinks = BatchReference(get_step_name("hyperlinks", partition["index"]), batch_index)
            chunks.append(Chunk(range(count, count := count + size), hyperlinks))
    sizes = {_get_chunk_name("links", ids.start): len(ids) for ids, _ in chunks}
    job.staging.write_stage_plan(3, "paragraphs linked", sizes)
    files = list(itertools.chain(*(partition["files"] for partition in partitions), *title_files))
    repeated_count = plan.side_tables.summary["multihop"]["paragraphs"] - count
    side_tables = _add_files(plan.side_tables, files, paragraphs=count, repeated_paragraphs=repeated_count)
    return SortedCorpus(side_tables, chunks, plan.partition_count, address_tables)


def _index_paragraphs(corpus: Corpus, ids: range, hyperlinks: pa.Array) -> tuple[pa.Table, bm25.Terms, pa.Table]:
    """Return the links, terms and names of the paragraphs with `ids`, which have `hyperlinks`."""
    paragraphs, headings = corpus.get_paragraphs(ids), corpus.table["headings"][ids.start : ids.stop].to_pylist()
    texts = [f"{outer or ''} {title} {text}" for outer, (title, text, _) in zip(headings, paragraphs, strict=True)]
    document_indices = [index for index, outer in enumerate(headings) if outer is not None]
    names = shared_names.build_name_table(
        [ids[index] for index in document_indices], [paragraphs[index] for index in document_indices]
    )
    return link_titles(corpus, ids.start, paragraphs, hyperlinks), bm25.extract_terms(texts), names


def _split_batches(corpus: Corpus, ids: range) -> Iterator[slice]:
    """Divide `ids` into slices with about `CHARACTER_BATCH_SIZE` bytes of text, titles and headings."""
    offsets = sum(get_offsets(corpus.table[name])[ids.start : ids.stop] for name in ("title", "text", "headings"))
    starts = np.unique((offsets - np.min(offsets)) // CHARACTER_BATCH_SIZE, return_index=True)[1].tolist()
    return map(slice, starts, [*starts[1:], len(ids)], strict=True)


def link_chunk(job: Job, chunk: Chunk, sorted_corpus: SortedCorpus) -> LinkedChunk:
    """Stage the links, term counts and names of `chunk`, an item of `sorted_corpus.chunks`."""
    ids, staging, partition_count = chunk.paragraph_ids, job.staging, sorted_corpus.partition_count

    def run_step() -> LinkedChunk:
        corpus = Corpus(job.out, sorted_corpus.side_tables.files_by_path)
        hyperlinks, references = staging.read_batch(chunk.hyperlinks).columns
        batches = (_index_paragraphs(corpus, ids[rows], hyperlinks[rows]) for rows in _split_batches(corpus, ids))
        link_tables, term_batches, name_tables = zip(*batches, strict=True)
        links, names = (pa.concat_tables(tables).combine_chunks() for tables in (link_tables, name_tables))
        if len(references.flatten()):
            address_tables = ((staging.read_table(name), first_id) for name, first_id in sorted_corpus.address_tables)
            links = add_document_links(links, resolve_references(references, ids.start, address_tables))
        staging.write_table(_get_chunk_name("links", ids.start), links)
        if len(names):
            staging.write_table(_get_chunk_name("names", ids.start), names)
            postings = shared_names.list_name_postings(names, sorted_corpus.paragraph_count)
            partitioning.stage_key_ranges(
                staging, _get_chunk_name("name-postings", ids.start), postings, partition_count
            )
        terms = bm25.count_terms(term_batches, ids.start)
        sizes = partitioning.stage_key_ranges(staging, _get_chunk_name("terms", ids.start), terms, partition_count)
        return LinkedChunk(
            start=ids.start,
            stop=ids.stop,
            links=len(links),
            names=len(names),
            tokens=sum(len(keys) for keys, _ in term_batches),
            postings=np.diff(get_offsets(terms["paragraphs"])[np.append(0, sizes.cumsum())]).tolist(),
        )

    return job.run_step(_get_chunk_name("links", ids.start), run_step)


def list_key_references(chunk: LinkedChunk) -> PartitionReferences:
    """Return the references to the term counts and the name postings of `chunk`."""
    tables = ("terms", "name-postings") if chunk["names"] else ("terms",)
    names = (_get_chunk_name(table, chunk["start"]) for table in tables)
    return [reference for name in names for reference in partitioning.list_references(name, len(chunk["postings"]))]


def _compute_link_weight(chunk: LinkedChunk) -> int:
    paragraph_count = chunk["stop"] - chunk["start"]
    return _PARAGRAPH_WEIGHT * paragraph_count + _LINK_WEIGHT * chunk["links"] + _NAME_WEIGHT * chunk["names"]


def plan_join(job: Job, corpus: SortedCorpus, linked_chunks: Sequence[LinkedChunk]) -> JoinPlan:
    """Choose the parts of the term and link tables from the counts of `linked_chunks`, which are in any order."""
    if not (chunks := sorted(linked_chunks, key=lambda chunk: chunk["start"])):
        return JoinPlan(0, 0, [], [])
    posting_counts = np.sum([chunk["postings"] for chunk in chunks], axis=0)
    term_part_counts = map(partitioning.count_partitions, posting_counts * _POSTING_WEIGHT)
    max_weight = partitioning.get_partition_weight(sum(map(_compute_link_weight, chunks)))
    # Each worker receives the plan, and the posting counts of all chunks grow with the square of the corpus.
    chunks = [chunk | {"postings": []} for chunk in chunks]
    link_parts = list(batch_by_length(chunks, _compute_link_weight, int(max_weight)))
    steps = [get_step_name("joined", index) for index in range(corpus.partition_count)]
    steps += [get_step_name("link-part", index) for index in range(len(link_parts))]
    job.staging.write_stage_plan(4, "parts of the corpus indexes", dict.fromkeys(steps, 1))
    token_count = sum(chunk["tokens"] for chunk in chunks)
    term_part_offsets = list(itertools.accumulate(term_part_counts, initial=0))
    return JoinPlan(corpus.paragraph_count, token_count, term_part_offsets, link_parts)


def _write_term_parts(job: Job, index: int, references: Sequence[BatchReference], plan: JoinPlan) -> list[FileEntry]:
    part_indices = range(*plan.term_part_offsets[index : index + 2])
    # A range with one part fits in memory, so its batches are read once.
    read_batch = functools.cache(job.staging.read_batch) if len(part_indices) == 1 else job.staging.read_batch
    parts = bm25.build_term_parts(
        lambda: map(read_batch, references), plan.paragraph_count, plan.token_count, len(part_indices)
    )
    paths = (get_part_path(multihop.TERMS, part_index, plan.term_part_offsets[-1]) for part_index in part_indices)
    return [write_mappable(job.out, path, part) for path, part in zip(paths, parts, strict=True)]


def join_keys(job: Job, partition: Partition, plan: JoinPlan) -> tuple[list[FileEntry], PartitionReferences]:
    """Join the terms and the names of `partition`, a range of keys.

    Return the parts of the term table, and for each part of the link table its pairs of paragraphs that share a name.
    """
    index, references = partition
    name = get_step_name("joined", index)
    term_references = [reference for reference in references if reference.table_name.startswith("corpus-terms")]
    name_references = sorted({*references} - {*term_references})

    def run_step() -> dict[str, list[FileEntry]]:
        if name_references:
            postings = partitioning.read_partition(job.staging, name_references)
            pairs = shared_names.pair_rare_names(postings, plan.paragraph_count)
            boundaries = pa.array([chunks[0]["start"] for chunks in plan.link_parts[1:]], pa.int32())
            part_indices = partitioning.assign_partitions(pairs["source"], boundaries)
            partitioning.stage_partitions(job.staging, name, pairs, part_indices, len(plan.link_parts))
        return {"files": _write_term_parts(job, index, term_references, plan)}

    return job.run_step(name, run_step)["files"], partitioning.list_references(name, len(plan.link_parts))


def write_link_part(job: Job, partition: Partition, plan: JoinPlan) -> WrittenParts:
    """Write the part of the link table for `partition`, whose references are read only if its chunks have names."""
    index, references = partition
    chunks = plan.link_parts[index]

    def read_tables(table: str, chunks: Sequence[LinkedChunk]) -> pa.Table:
        return pa.concat_tables(job.staging.read_table(_get_chunk_name(table, chunk["start"])) for chunk in chunks)

    def run_step() -> WrittenParts:
        links = read_tables("links", chunks)
        if named_chunks := [chunk for chunk in chunks if chunk["names"]]:
            names, pairs = read_tables("names", named_chunks), partitioning.read_partition(job.staging, references)
            links = pa.concat_tables([links, build_link_table(shared_names.link_shared_names(names, pairs, links))])
            links = links.sort_by([(name, "ascending") for name in links.column_names])
        rows = group_links_by_source(links, range(chunks[0]["start"], chunks[-1]["stop"]))
        entry = write_mappable(job.out, get_part_path(multihop.LINKS, index, len(plan.link_parts)), rows)
        return WrittenParts(files=[entry], links=len(links))

    return job.run_step(get_step_name("link-part", index), run_step)


def collect_side_tables(
    _job: Job, corpus: SortedCorpus, term_files: Sequence[list[FileEntry]], link_parts: Sequence[WrittenParts]
) -> SideTables:
    """Return the side tables of `corpus`, extended with the parts of the term and link tables."""
    files = list(itertools.chain(*(part["files"] for part in link_parts), *term_files))
    link_count = sum(part["links"] for part in link_parts)
    return _add_files(corpus.side_tables, files, links=link_count) if files else corpus.side_tables
