"""The parse step of a corpus: it stages the articles of a file split in unsorted runs, and samples their sort keys."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from graphstore.errors import InputError
from graphstore.format.multihop import PARAGRAPH
from graphstore.text.windows import batch_by_length
from pipelines.build.job import Job
from pipelines.build.partitioning import sample_keys
from pipelines.multihop.corpus.addresses import hash_addresses
from pipelines.multihop.corpus.articles import HYPERLINK, REFERENCE, Article
from pipelines.multihop.corpus.sources import read_articles
from pipelines.readers.inputs import FileSplit, MalformedRecordReport

MAX_CORPUS_PARAGRAPHS = 2**31 - 1
"""Paragraph ids are 32-bit integers."""
RUN_WEIGHT = 8 << 20
KEY_TEXT_BYTES = 1024
"""The length of the prefix of a paragraph's text in its partition key."""
SCHEMA = pa.schema(
    {
        "title": pa.large_string(),
        "text": pa.large_string(),
        "sentence_offsets": pa.large_list(PARAGRAPH.field("sentence_offsets").type.value_field),
        "headings": pa.large_string(),
        "hyperlinks": pa.large_list(HYPERLINK),
        "references": pa.large_list(REFERENCE),
        "addresses": pa.large_list(pa.uint64()),
        "file": pa.large_string(),
        "line": pa.int64(),
        "page": pa.int32(),
        "hash": pa.uint64(),
        "weight": pa.int64(),
    }
)


class SourceSummary(TypedDict):
    """The result of parsing one file split."""

    paragraphs: int
    empty_paragraphs: int
    skipped: list[MalformedRecordReport]
    runs: list[tuple[str, int]]
    """The name and weight of each staged table of `SCHEMA`, in input order."""
    samples: list[str]
    """The names of the staged results of `sample_keys`."""


def _compute_weight(article: Article) -> int:
    """Estimate the bytes that sorting and indexing `article` take. Each word of a name becomes a trie entry."""
    (title, text, _), hyperlinks, headings, _, addresses, references = article
    name_length = len(title) + sum(map(len, headings)) if headings else len(title)
    link_weight = 128 * len(hyperlinks) + 1024 * len(references) + 32 * len(addresses)
    return 256 + 3 * len(text.encode()) + 24 * name_length + link_weight


def compute_partition_keys(rows: pa.RecordBatch) -> pa.Array:
    """Return a key of bounded length for each of `rows`, which sorts by title and then by the start of the text.

    The key of a longer text ends in its hash, so that no partition has to hold all texts with a common prefix.
    """
    empty, separator = (pa.scalar(value, pa.large_binary()) for value in (b"", b"\0\0"))
    titles = pc.replace_substring(rows["title"].cast(pa.large_binary()), b"\0", b"\0\1")
    texts, hashes = rows["text"].cast(pa.large_binary()), rows["hash"].view(pa.binary(8)).cast(pa.large_binary())
    suffixes = pc.if_else(pc.greater(pc.binary_length(texts), KEY_TEXT_BYTES), hashes, empty)
    return pc.binary_join_element_wise(titles, separator, pc.binary_slice(texts, 0, KEY_TEXT_BYTES), suffixes, empty)


def _build_run(articles: Sequence[tuple[int, str, int, Article]]) -> pa.RecordBatch:
    rows = []
    for weight, file, line, (paragraph, hyperlinks, headings, page, addresses, references) in articles:
        if paragraph.text:  # Dumps list redirects as articles with no text.
            joined_headings = None if headings is None else "\n".join(headings)
            checksum = xxhash.xxh3_64_intdigest(f"{joined_headings}\n{paragraph.title}\n{paragraph.text}".encode())
            hashed = [(*reference[:3], hash_addresses(reference[3])) for reference in references]
            links = (hyperlinks, hashed, hash_addresses(addresses))
            rows.append((*paragraph, joined_headings, *links, file, line, page, checksum, weight))
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(SCHEMA)))


def stage_source(file_split: FileSplit, job: Job) -> SourceSummary:
    """Stage the articles of `file_split` in several runs, because an unsplittable file may hold the whole corpus."""
    if file_split.key == job.source_splits[0].key:
        sizes = {f"{source.key}-checked": 1 for source in job.source_splits}
        job.staging.write_stage_plan(1, "splits of the corpus read", sizes)
    summary = SourceSummary(paragraphs=0, empty_paragraphs=0, skipped=[], runs=[], samples=[])
    articles = read_articles(file_split, job.options.skip_bad, summary["skipped"])
    weighted = ((_compute_weight(article), file, line, article) for file, line, article in articles)
    samples = []
    for index, batch in enumerate(batch_by_length(weighted, lambda item: item[0], RUN_WEIGHT)):
        rows, name = _build_run(batch), f"{file_split.key}-{index:06d}"
        summary["paragraphs"] += len(rows)
        summary["empty_paragraphs"] += len(batch) - len(rows)
        if len(rows):
            hashes, weights = rows["hash"].to_numpy(), rows["weight"].to_numpy()
            job.staging.write_table(name, rows)
            summary["runs"].append((name, int(np.sum(weights))))
            samples.append(sample_keys(compute_partition_keys(rows), hashes, weights))
    if any(map(len, samples)):
        job.staging.write_table(name := f"{file_split.key}-samples", pa.concat_tables(samples))
        summary["samples"].append(name)
    return summary


def check_sources(job: Job, summaries: Sequence[SourceSummary]) -> None:
    """Raise `InputError` if `job` has a corpus, and `summaries` count no paragraphs or too many."""
    paragraph_count = sum(summary["paragraphs"] for summary in summaries)
    if job.source_splits and not paragraph_count:
        raise InputError("the --corpus files hold no paragraph with any text")
    if paragraph_count > MAX_CORPUS_PARAGRAPHS:
        raise InputError(f"a corpus takes up to {MAX_CORPUS_PARAGRAPHS:,} paragraphs, and this has {paragraph_count:,}")
