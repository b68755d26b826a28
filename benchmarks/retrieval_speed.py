"""`python -m benchmarks.retrieval_speed latency [PARAGRAPHS...]` times a warm `retrieve`, with generated vectors.

`python -m benchmarks.retrieval_speed embedding [QUESTIONS]` embeds the paragraphs of that many HotpotQA questions on
all cores, and compares the time and the recall with those of sentence-transformers, which must be installed.
"""

import argparse
import dataclasses
import importlib.util
import itertools
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from benchmarks.common import MissingResource, print_table
from benchmarks.corpus_scale import write_corpus
from benchmarks.multihop_common import DEV, read_questions
from benchmarks.retrieval_pools import DIRECTORY, build_corpus
from graphstore.corpus.vectors import VectorIndex, encode_vectors
from pipelines.multihop.options import DEFAULT_EMBEDDING_MODEL, Options
from pipelines.multihop.retrieval.embedder import format_paragraph, resolve_embedder

_QUESTION_COUNT = 100


def generate_vectors(count: int, width: int) -> VectorIndex:
    rng, sizes = np.random.default_rng(0), np.diff([*range(0, count, 10_000), count])
    batches = [encode_vectors(rng.standard_normal((size, width), np.float32) / width**0.5) for size in sizes]
    return VectorIndex(pa.concat_batches(batches))


def measure_latency(paragraph_counts: Sequence[int]) -> Iterator[list[object]]:
    """The corpus has the paragraphs of HotpotQA's dev questions, and generated ones up to each count."""
    records, embedder = read_questions(DEV), resolve_embedder(Options())
    pages = {paragraph.title: paragraph.sentences for record in records for paragraph in record["paragraphs"]}
    for count in paragraph_counts:
        (directory := DIRECTORY / f"latency-{count}-input").mkdir(parents=True, exist_ok=True)
        lines = (json.dumps({"title": title, "text": text}) + "\n" for title, text in pages.items())
        (directory / "real.jsonl").write_text("".join(itertools.islice(lines, count)))
        if count > len(pages) and not (directory / "generated.jsonl").exists():
            write_corpus(directory / "generated.jsonl", count - len(pages), has_hyperlinks=True)
        retriever = build_corpus(f"latency-{count}", directory, lexical_only=True)
        vectors = generate_vectors(len(retriever.corpus), len(embedder.embed_question("")))
        retriever.indexes = dataclasses.replace(retriever.indexes, vectors=vectors, embedder=embedder)
        milliseconds = []
        for record in records[: _QUESTION_COUNT + 1]:
            start_time = time.perf_counter()
            retriever.retrieve(record["question"], 5)
            milliseconds.append(1000 * (time.perf_counter() - start_time))
        first, *warm = milliseconds
        yield [len(retriever.corpus), *map(round, (first, statistics.median(warm), np.quantile(warm, 0.95)))]


def measure_embedding(question_count: int) -> Iterator[list[object]]:
    if not importlib.util.find_spec("sentence_transformers"):
        raise MissingResource("the baseline needs: pip install sentence-transformers")
    records, embedder = read_questions(DEV)[:question_count], resolve_embedder(Options())
    pages = {paragraph.title: paragraph.text for record in records for paragraph in record["paragraphs"]}
    texts, titles = [format_paragraph(*page, ()) for page in pages.items()], np.array(list(pages))
    questions = [record["question"] for record in records]
    gold_titles = [{title for title, _ in record["supporting_facts"]} for record in records]

    def measure(name: str, embed: Callable[[list[str]], np.ndarray], question_vectors: np.ndarray) -> list[object]:
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        vectors = embed(texts)
        seconds = time.perf_counter() - start_time, time.process_time() - start_cpu_time
        best = titles[np.argsort(-question_vectors @ vectors.T)[:, :5]]
        recall = np.mean([len(gold & set(row)) / len(gold) for gold, row in zip(gold_titles, best, strict=True)])
        return [name, len(texts), *(f"{value:.1f}" for value in seconds), f"{100 * recall:.1f}"]

    def embed_and_quantize(texts: list[str]) -> np.ndarray:
        with ThreadPoolExecutor(os.process_cpu_count()) as executor:
            table = encode_vectors(np.array(list(executor.map(embedder.embed_paragraph, texts))))
        return np.array(table["vector"].to_pylist()) * table["scale"].to_numpy()[:, None]

    yield measure("hopgraph", embed_and_quantize, np.array(list(map(embedder.embed_question, questions))))
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(DEFAULT_EMBEDDING_MODEL, device="cpu")
    yield measure("sentence-transformers", model.encode, model.encode(questions, prompt_name="query"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=("latency", "embedding"))
    parser.add_argument("counts", nargs="*", type=int)
    arguments = parser.parse_args()
    if arguments.table == "latency":
        header = ["paragraphs", "first ms", "median ms", "95th percentile ms"]
        print_table(header, measure_latency(arguments.counts or (10_000, 1_000_000)))
    else:
        header = ["library", "paragraphs", "seconds", "CPU seconds", "recall@5"]
        print_table(header, measure_embedding(*arguments.counts or [100]))
