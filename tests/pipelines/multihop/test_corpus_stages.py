"""The stages of a corpus as plain functions, with small partitions."""

import random
from collections import defaultdict

import pytest

from graphstore.corpus.index import Corpus
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts, memory_map_table
from graphstore.io.storage import StoragePath
from pipelines.build import partitioning
from pipelines.build.commit import claim_directory
from pipelines.build.job import plan_job
from pipelines.build.parsing import stage_file_split
from pipelines.multihop.corpus import indexing, runs, sorting
from pipelines.multihop.graphs import MultihopGraphBuilder
from pipelines.multihop.options import Options
from tests.helpers import format_json_lines, write_file
from tests.pipelines.multihop.helpers import build, read_rows

NAMES = [
    "Gull House",
    "Tom Reed",
    "Elmsea",
    "Ada Fenwick",
    "Mill Pond",
    *(f"Quay {letter}x" for letter in "ABCDEFGHIJKL"),
]


def set_partition_weight(monkeypatch, weight):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", weight)
    monkeypatch.setattr(runs, "RUN_WEIGHT", weight // 4)
    monkeypatch.setattr(sorting, "MIN_CHUNK_WEIGHT", weight // 2)


def generate_pages(rng, count):
    """Return records with repeated titles and texts, hyperlinks, and titles that are prefixes of others."""
    titles = ["", "Town", "Town\0", "Town\0a", "Élan", "Town 1 (inn)", *(f"Town {index}" for index in range(12))]
    sentences = ["", "It is near {}.", 'See <a href="{0}">{0}</a>.', "The mill of {} is old."]
    return [
        {"title": rng.choice(titles), "text": rng.choice(sentences).format(rng.choice(titles[4:]))}
        for _ in range(count)
    ]


def generate_document(rng, count):
    headings = ["", "", "# Town 1\n", "## Town 2\n", "## Harbour\n"]
    return "\n\n".join(
        f"{rng.choice(headings)}We saw {rng.choice(NAMES)} and Lord Nelson in Town {rng.randrange(3)}."
        for _ in range(count)
    )


def plan_corpus_job(directory, pages, document="We saw Gull House."):
    write_file(directory / "docs/pages.jsonl", format_json_lines(pages))
    write_file(directory / "docs/notes.md", document)
    files = {"corpus": [StoragePath.from_path(directory / "docs")]}
    return plan_job("multihop", Options(lexical_only=True), files, StoragePath.from_path(directory / "out"), False)


def group_by_partition(reference_lists):
    groups = defaultdict(list)
    for references in reference_lists:
        for index, reference in references:
            groups[index].append(reference)
    return [(index, sorted(references)) for index, references in reversed(groups.items())]


def run_stages(job, progress_updates=None):
    def run_stage(stage, elements, *side_inputs):
        results = [stage(job, element, *side_inputs) for element in elements]
        if progress_updates is not None:
            progress_updates.append(job.staging.read_progress())
        return results

    run_stage(stage_file_split, job.source_splits, runs.stage_source)
    claim_directory(job)
    plan = sorting.plan_sort(job)
    routed = group_by_partition(run_stage(sorting.route_runs, plan.run_groups, plan))
    partitions = run_stage(sorting.sort_partition, routed, plan)
    titles = run_stage(
        sorting.merge_titles, group_by_partition(map(sorting.list_title_references, partitions)), partitions
    )
    corpus = indexing.plan_chunks(job, plan, partitions, titles)
    chunks = run_stage(indexing.link_chunk, corpus.chunks[::-1], corpus)
    plan = indexing.plan_join(job, corpus, chunks)
    joined = run_stage(indexing.join_keys, group_by_partition(map(indexing.list_key_references, chunks)), plan)
    term_files, pairs = zip(*joined, strict=True)
    link_parts = run_stage(indexing.write_link_part, group_by_partition(pairs), plan)
    return indexing.collect_side_tables(job, corpus, term_files, link_parts)


def read_side_tables(job):
    """Build the side tables, and return their summary and rows. Terms have a row for each posting."""
    side_tables = run_stages(job)
    tables = {
        path: memory_map_table(job.out, side_tables.files_by_path, path).to_pylist()
        for path in multihop.FORMAT.side_tables
        if path != multihop.EMBEDDINGS
    }
    tables[multihop.TERMS] = [
        (row["key"], *posting)
        for row in tables[multihop.TERMS]
        for posting in zip(row["paragraphs"], row["weights"], strict=True)
    ]
    return side_tables, tables


@pytest.mark.parametrize("seed", range(5))
def test_concatenated_parts_equal_the_tables_of_one_partition(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    inputs = generate_pages(rng, 120), generate_document(rng, 30)
    whole, expected = read_side_tables(plan_corpus_job(tmp_path / "whole", *inputs))
    assert len(whole.files) == 5
    assert {link["match"] for row in expected[multihop.LINKS] for link in row["links"]} == {0, 1, 2, 5}
    set_partition_weight(monkeypatch, rng.randint(6000, 25000))
    monkeypatch.setattr(indexing, "CHARACTER_BATCH_SIZE", rng.randint(50, 500))
    monkeypatch.setattr(indexing, "_POSTING_WEIGHT", rng.randint(1, 500))
    parts, actual = read_side_tables(plan_corpus_job(tmp_path / "parts", *inputs))
    assert all(len(list_parts(parts.files_by_path, path)) > 1 for path in expected)
    assert (parts.summary, actual) == (whole.summary, expected)


def test_parts_are_independent_of_input_order_and_repetitions(tmp_path, monkeypatch):
    set_partition_weight(monkeypatch, 10_000)
    pages = generate_pages(random.Random(0), 100)
    first, second = (
        {entry["path"]: entry["content"] for entry in run_stages(plan_corpus_job(tmp_path / name, records)).files}
        for name, records in (("first", pages), ("second", pages[::-1] * 2))
    )
    assert len(first) > 10 and first == second


@pytest.mark.parametrize(
    "create_page",
    [
        pytest.param(lambda index: ("Town", f"Town {index}"), id="one title"),
        pytest.param(lambda index: ("Town", f"{'Town ' * 10}{index % 150}"), id="long common prefix"),
        pytest.param(lambda index: ("Town", f"Text {index * (index % 2)}"), id="one repeated paragraph"),
        pytest.param(lambda index: (f"Town {index}", "word " * (1 if index % 30 else 1500)), id="long paragraphs"),
    ],
)
def test_skewed_paragraphs_stay_within_the_partition_weight(tmp_path, monkeypatch, create_page):
    set_partition_weight(monkeypatch, weight := 25_000)
    monkeypatch.setattr(runs, "KEY_TEXT_BYTES", 20)
    pages, partition_weights, read_partition = list(map(create_page, range(300))), [], partitioning.read_partition

    def record_weight(staging, references):
        if "weight" in (table := read_partition(staging, references)).column_names:
            partition_weights.append(sum(table["weight"].to_pylist()))
        return table

    monkeypatch.setattr(partitioning, "read_partition", record_weight)
    job = plan_corpus_job(tmp_path, [{"title": title, "text": text} for title, text in pages], "")
    corpus = Corpus(job.out, run_stages(job).files_by_path)
    assert max(partition_weights) < 2.5 * weight
    actual = [paragraph[:2] for paragraph in corpus.get_paragraphs(range(len(corpus)))]
    assert sorted(actual) == sorted({(title, text.strip()) for title, text in pages})
    assert corpus.table["title"].to_pylist() == sorted(title for title, _ in actual)


def test_term_in_every_paragraph_is_divided_among_parts(tmp_path, monkeypatch):
    set_partition_weight(monkeypatch, 20_000)
    monkeypatch.setattr(indexing, "_POSTING_WEIGHT", 500)
    job = plan_corpus_job(tmp_path, [{"title": "", "text": f"mill {index}"} for index in range(150)])
    parts = list_parts(run_stages(job).files_by_path, multihop.TERMS)
    tables = [memory_map_table(job.out, {entry["path"]: entry}, entry["path"]) for entry in parts]
    assert max(len(table["paragraphs"].values) for table in tables) <= 20_000 / 500


def test_stages_report_progress_and_rerun_only_if_damaged(tmp_path, monkeypatch):
    job, progress_updates = plan_corpus_job(tmp_path, [{"title": "Town", "text": "A port."}]), []
    first = run_stages(job, progress_updates)
    assert [update[:2] for update in progress_updates] == [(2, 2), (1, 3), (2, 3), (3, 3), (2, 2), (1, 2), (2, 2)]
    monkeypatch.delattr(runs, "read_articles")
    monkeypatch.delattr(indexing, "link_titles")
    for entry in first.files:
        (job.out / entry["path"]).write_bytes(b"damaged")
    assert run_stages(job) == first
    assert all((job.out / entry["path"]).compute_sha256() == entry["sha256"] for entry in first.files)
    for module in (sorting, indexing):
        monkeypatch.delattr(module, "write_mappable")
    assert run_stages(job) == first


def test_partitioned_build_gives_the_shards_of_one_partition(tmp_path, monkeypatch):
    rng = random.Random(0)
    plan_corpus_job(tmp_path, generate_pages(rng, 100), generate_document(rng, 30))
    questions = [{"question": f"Is the mill of Town {index} near {name}?"} for index, name in enumerate(NAMES)]
    inputs = {"corpus": tmp_path / "docs", "test": write_file(tmp_path / "q.jsonl", format_json_lines(questions))}
    expected = build(tmp_path / "whole", workers=1, **inputs)
    set_partition_weight(monkeypatch, 10_000)
    actual = build(tmp_path / "parts", workers=1, **inputs)
    assert (tmp_path / "parts" / multihop.PARAGRAPHS).is_dir()
    assert actual["multihop"] == expected["multihop"]
    assert read_rows(tmp_path / "parts", "test") == read_rows(tmp_path / "whole", "test")
    assert MultihopGraphBuilder.from_dataset(Dataset(tmp_path / "parts"), Options()).retriever
