"""The recall of `retrieve`: `python -m benchmarks.retrieval [POOL...] [--lexical-only]`.

The handbook questions are model-labelled, and the ranker was neither trained nor tuned on them. Their baseline reranks
the best paragraphs by embeddings with a cross-encoder. A repeated run reuses the embeddings.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.retrieval_pools import HANDBOOKS, Pool, build_handbook_pool, build_test_pool, compute_recall
from graphstore.io.hub import resolve_model
from pipelines.multihop.retrieval.embedder import MAX_TOKENS, format_paragraph
from pipelines.multihop.retrieval.retriever import Retriever
from pipelines.multihop.retrieval.transformer import Transformer

POOLS = ("handbooks", "2wiki", "hotpotqa", "musique")
QUESTIONS = Path(__file__).with_name("questions") / "handbook_retrieval.jsonl"
CROSS_ENCODER, RERANKED_COUNT = "cross-encoder/ms-marco-MiniLM-L6-v2", 20

type Method = Callable[[Retriever, str], Sequence[int]]


def retrieve_ids(retriever: Retriever, question: str) -> list[int]:
    return [hit.paragraph_id for hit in retriever.retrieve(question, 5)]


def search_embeddings(retriever: Retriever, question: str) -> list[int]:
    vectors, embedder = retriever.indexes.vectors, retriever.indexes.embedder
    assert vectors and embedder
    return vectors.search(embedder.embed_question(question), RERANKED_COUNT).tolist()


def create_reranking_method() -> Method:
    model = Transformer(resolve_model(CROSS_ENCODER).directory, MAX_TOKENS)

    def score_pair(question: str, text: str) -> float:
        pooled = (
            model.weights["pooler.dense.weight"] @ model.encode(question, text) + model.weights["pooler.dense.bias"]
        )
        return (model.weights["classifier.weight"] @ np.tanh(pooled)).item()

    def rerank(retriever: Retriever, question: str) -> list[int]:
        ids, corpus = search_embeddings(retriever, question), retriever.corpus
        scores = [
            score_pair(question, format_paragraph(paragraph.title, paragraph.text, headings))
            for paragraph, headings in zip(corpus.get_paragraphs(ids), corpus.get_headings(ids), strict=True)
        ]
        return [ids[index] for index in np.argsort(scores)[::-1]]

    return rerank


def measure_method(method: Method, pools: Sequence[Pool]) -> list[object]:
    recalls, seconds = [], []
    for retriever, examples in pools:
        for example in examples:
            start_time = time.perf_counter()
            ids = method(retriever, example.question)
            seconds.append(time.perf_counter() - start_time)
            recalls.append([compute_recall(example, ids[:count]) for count in (2, 5)])
    fractions = [*np.mean(recalls, axis=0), np.mean([recall == 1 for _, recall in recalls])]
    return [len(recalls), *(f"{100 * value:.1f}" for value in fractions), f"{1000 * statistics.median(seconds):.0f}"]


def measure_pools(names: Sequence[str], lexical_only: bool) -> Iterator[list[object]]:
    for name in names:
        methods: dict[str, Method] = {"`retrieve`": retrieve_ids}
        if not lexical_only:
            methods["embeddings"] = search_embeddings
        if name == "handbooks":
            pools = [build_handbook_pool(handbook, QUESTIONS, lexical_only) for handbook in HANDBOOKS]
            methods |= {} if lexical_only else {"embeddings, cross-encoder": create_reranking_method()}
        else:
            pools = [build_test_pool(name, lexical_only)]
        for label, method in methods.items():
            yield [name, sum(len(pool.retriever.corpus) for pool in pools), label, *measure_method(method, pools)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pools", nargs="*", choices=POOLS)
    parser.add_argument("--lexical-only", action="store_true")
    arguments = parser.parse_args()
    print_table(
        ["pool", "paragraphs", "method", "questions", "recall@2", "recall@5", "all evidence@5", "median ms"],
        measure_pools(arguments.pools or POOLS, arguments.lexical_only),
    )
