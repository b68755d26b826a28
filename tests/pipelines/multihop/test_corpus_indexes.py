"""The algorithms of the corpus indexes, against their reference implementations."""

import random
import tracemalloc
from types import SimpleNamespace

import bm25s
import numpy as np
import pyarrow as pa
import pytest

from graphstore.corpus import index as corpus_index
from graphstore.corpus.titles import build_title_table
from graphstore.errors import InputError
from graphstore.format import multihop
from pipelines.multihop.corpus import bm25, runs
from pipelines.multihop.corpus.bm25 import Bm25, build_term_parts, count_terms, extract_terms
from pipelines.multihop.corpus.links import build_link_table, group_links_by_source
from pipelines.multihop.corpus.shared_names import (
    NAME_SCHEMA,
    build_name_table,
    get_max_document_frequency,
    link_shared_names,
    list_name_postings,
    pair_rare_names,
)
from pipelines.multihop.paragraphs import make_paragraph
from tests.reference import corpus as reference


def build_bm25(texts, chunk_size, part_count):
    starts = range(0, len(texts), chunk_size)
    chunks = [count_terms([extract_terms(texts[start : start + chunk_size])], start) for start in starts]
    parts = list(build_term_parts(lambda: chunks, len(texts), len(extract_terms(texts)[0]), part_count))
    assert np.ptp([len(part["paragraphs"].values) for part in parts]) <= 1
    return Bm25(pa.concat_batches(parts), len(texts))


def compute_scores(index, question, paragraph_count):
    return index.score_keys(extract_terms([question])[0]).score_terms(range(paragraph_count)).sum(axis=1).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_bm25_matches_reference_for_any_chunks_parts_and_blocks(seed, monkeypatch):
    rng, words = random.Random(seed), ["the", "mill", "Mill", "pond", "inn", "quay", "1820"][: 1 + seed % 7]
    texts = [" ".join(rng.choices(words, k=rng.randint(0, 8))) for _ in range(rng.randint(1, 20))]
    question, max_hits = "The mill by the pond, a mill of 1820?", rng.randint(1, 6)
    monkeypatch.setattr(bm25, "SCORE_BLOCK_SIZE", rng.randint(1, 10))
    query = build_bm25(texts, rng.randint(1, 5), rng.randint(1, 7)).score_keys(extract_terms([question])[0])
    scores = query.score_terms(range(len(texts))).sum(axis=1).tolist()
    assert scores == pytest.approx(reference.compute_bm25_scores(texts, question), rel=1e-5)
    assert scores == compute_scores(build_bm25(texts, len(texts), 1), question, len(texts))
    ranked = sorted(((index, score) for index, score in enumerate(scores) if score), key=lambda hit: -hit[1])
    assert list(query.select_top_hits(max_hits).items()) == ranked[:max_hits]


def test_bm25_matches_bm25s_library():
    rng = random.Random(0)
    texts = [rng.choices(["mill", "pond", "inn", "quay", "barn"], k=rng.randint(1, 9)) for _ in range(30)]
    library = bm25s.BM25(method="lucene")
    library.index(texts, show_progress=False)
    actual = compute_scores(build_bm25(list(map(" ".join, texts)), 30, 1), "mill quay", 30)
    assert actual == pytest.approx(library.get_scores(["mill", "quay"]), rel=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_shared_names_match_reference_for_any_chunk_size(seed):
    rng = random.Random(seed)
    mentions = [
        (source, end // 20, end - length, end, rng.random() < 0.4, rng.choice([0, *range(25)] + [0] * seed))
        for source in range(16)
        for end in range(10, 10 * rng.randint(1, 4), 10)
        for length in (8, 4)[: rng.randint(1, 2)]
    ]
    linked_pairs = [(rng.randrange(16), rng.randrange(16)) for _ in range(seed)]
    links = build_link_table(
        np.array([(source, 0, 0, 0, target, 0) for source, target in linked_pairs], int).reshape(-1, 6)
    )
    names, max_frequency = (
        pa.table(list(zip(*mentions, strict=True)), schema=NAME_SCHEMA),
        get_max_document_frequency(16),
    )
    chunk_indices = names["source"].to_numpy() // rng.randint(1, 16)
    postings = [list_name_postings(names.filter(chunk_indices == index), 16) for index in range(16)]
    assert all(batch["key"].to_pylist().count(0) <= max_frequency + 1 for batch in postings)
    pairs = pair_rare_names(pa.Table.from_batches(postings), 16)
    actual = link_shared_names(names, pa.table(pairs), links)
    assert sorted(actual.tolist()) == reference.link_shared_names(mentions, max_frequency, linked_pairs)


def test_name_keys_ignore_accents_and_names_end_at_sentence_boundaries():
    sentences = ["Ask Zoë Reed", "Rain fell on ZOE REED, Reed Zoe and Elmsea.", '"Elmsea" is wet.']
    paragraph = make_paragraph("", sentences)
    names = build_name_table([7], [paragraph]).to_pylist()
    assert [(name["sentence"], paragraph.text[name["start"] : name["end"]], name["is_certain"]) for name in names] == [
        (0, "Ask Zoë Reed", True),
        (0, "Zoë Reed", False),
        (1, "Rain", False),
        (1, "ZOE REED", True),
        (1, "Reed Zoe", True),
        (1, "Elmsea", True),
        (2, "Elmsea", False),
    ]
    assert names[1]["key"] == names[3]["key"] != names[4]["key"]


LARGE_OFFSET = 2**31 + 5


@pytest.fixture
def create_sparse_array(tmp_path):
    def create_array(values, dtype):
        """Return an array with `values` at `LARGE_OFFSET`, in a sparse file."""
        array = np.memmap(tmp_path / "sparse", dtype, "w+", shape=LARGE_OFFSET + len(values))
        (tmp_path / "sparse").unlink()
        array[LARGE_OFFSET:] = values
        return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), len(array), [None, pa.py_buffer(array)])

    return create_array


def test_postings_are_merged_and_scored_at_offsets_past_32_bits(create_sparse_array):
    def move_to_large_offset(batch):
        offsets = batch["paragraphs"].offsets.to_numpy() + LARGE_OFFSET
        values = (column.values.to_numpy() for column in batch.columns[1:])
        lists = (pa.LargeListArray.from_arrays(offsets, create_sparse_array(items, items.dtype)) for items in values)
        return pa.record_batch([batch["key"], *lists], batch.schema.names)

    texts = ["mill pond", "inn", "mill mill"]
    counts = move_to_large_offset(count_terms([extract_terms(texts)], 0))
    [terms] = build_term_parts(lambda: [counts], 3, 5, 1)
    actual = compute_scores(Bm25(move_to_large_offset(terms), 3), "mill", 3)
    assert actual == pytest.approx(reference.compute_bm25_scores(texts, "mill"), rel=1e-5)


def test_text_and_links_are_read_at_offsets_past_32_bits(create_sparse_array, monkeypatch):
    offsets, fields = np.array([LARGE_OFFSET, LARGE_OFFSET + 2]), list(multihop.MENTION)
    text_buffers = [None, pa.py_buffer(offsets), create_sparse_array(list(b"ab"), np.uint8).buffers()[1]]
    text = pa.Array.from_buffers(runs.SCHEMA.field("text").type, 1, text_buffers)
    sentence_offsets = pa.LargeListArray.from_arrays(offsets, create_sparse_array([0, 2], np.int32))
    columns = [create_sparse_array([1, 2], field.type.to_pandas_dtype()) for field in fields]
    links = pa.LargeListArray.from_arrays(offsets, pa.StructArray.from_arrays(columns, fields=fields))
    assert links.type == group_links_by_source(build_link_table(np.zeros((0, 6), int)), range(1))["links"].type
    assert pa.types.is_large_list(runs.SCHEMA.field("sentence_offsets").type)
    tables = {
        multihop.PARAGRAPHS: pa.record_batch({"title": text, "text": text, "sentence_offsets": sentence_offsets}),
        multihop.TITLES: build_title_table(["ab"]),
        multihop.LINKS: pa.record_batch({"links": links}),
    }
    monkeypatch.setattr(corpus_index, "memory_map_table", lambda _root, _files, path: tables.get(path))
    assert corpus_index.Corpus(None, {}).get_paragraphs([0]) == [("ab", "ab", [0, 2])]
    assert corpus_index.CorpusLinks(None, {}).get_outgoing_links([0]).tolist() == [[0, *[1] * 5], [0, *[2] * 5]]


def test_query_memory_is_independent_of_the_paragraph_count():
    paragraph_count = 1 << 26
    counts = count_terms([extract_terms(["mill pond", "mill"])], paragraph_count - 2)
    [terms] = build_term_parts(lambda: [counts], paragraph_count, paragraph_count, 1)
    query = Bm25(terms, paragraph_count).score_keys(extract_terms(["mill"])[0])
    tracemalloc.start()
    hits = query.select_top_hits(5)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(hits) == [paragraph_count - 1, paragraph_count - 2]
    assert peak_bytes < 16 * bm25.SCORE_BLOCK_SIZE


def test_corpus_with_more_paragraphs_than_ids_is_refused():
    with pytest.raises(InputError, match="up to 2,147,483,647 paragraphs, and this has 2,147,483,648"):
        runs.check_sources(SimpleNamespace(source_splits=["a", "b"]), [{"paragraphs": 2**30}] * 2)
