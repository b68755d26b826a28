"""The corpora and the labelled questions that retrieval is trained and measured on."""

import gzip
import json
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import hopgraph
from benchmarks.common import WORK, get_data_path
from benchmarks.multihop_common import DEV, TRAIN, read_questions
from graphstore.format.dataset import Dataset
from pipelines.multihop.retrieval.retriever import Retriever
from pipelines.readers.records import Record

DIRECTORY = WORK / "retrieval"
HANDBOOKS = ("tts", "civicactions")
TRAIN_FILES = {
    "hotpotqa": TRAIN,
    "2wiki": "2wiki/train.subset.json.gz",
    "musique": "musique/musique_ans_v1.0_train.subset.jsonl.gz",
}
MUSIQUE_DEV = "musique/musique_ans_v1.0_dev.subset.jsonl.gz"


class Example(NamedTuple):
    question: str
    evidence: list[set[int]]
    """For each piece of evidence, the ids of the paragraphs that contain it."""


class Pool(NamedTuple):
    retriever: Retriever
    examples: list[Example]


def build_corpus(name: str, corpus: Path, lexical_only: bool) -> Retriever:
    """Build `corpus` as the data set `name`, which reuses the embeddings of the previous build with that name."""
    out = DIRECTORY / (f"{name}-lexical" if lexical_only else name)
    hopgraph.build("multihop", corpus=corpus, out=out, lexical_only=lexical_only, overwrite=True)
    retriever = Retriever.from_dataset(Dataset(out))
    assert retriever
    return retriever


def _build_from_records(name: str, records: Iterable[object], lexical_only: bool) -> Retriever:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    (path := DIRECTORY / f"{name}.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return build_corpus(name, path, lexical_only)


def build_wikipedia_pool(name: str, records: Sequence[Record], others: Sequence[Record], lexical_only: bool) -> Pool:
    """Pool the paragraphs of `records` and of `others`, with the questions of `records`."""
    paragraphs = {paragraph[:2]: paragraph for record in (*records, *others) for paragraph in record["paragraphs"]}
    lines = ({"title": paragraph.title, "text": paragraph.sentences} for paragraph in paragraphs.values())
    retriever = _build_from_records(name, lines, lexical_only)
    keys, sources = list(paragraphs), retriever.corpus.get_sources(range(len(retriever.corpus)))
    ids = {keys[source.line - 1]: paragraph_id for paragraph_id, source in enumerate(sources)}

    def list_evidence(record: Record) -> list[set[int]]:
        titles, texts = {title for title, _ in record["supporting_facts"]}, set(record["fact_texts"])
        keys = dict.fromkeys(paragraph[:2] for paragraph in record["paragraphs"])
        return [{ids[title, text]} for title, text in keys if title in titles and (None in texts or text in texts)]

    return Pool(retriever, [Example(record["question"], list_evidence(record)) for record in records])


def build_test_pool(name: str, lexical_only: bool) -> Pool:
    """Return the pool `2wiki`, `hotpotqa` or `musique`."""
    if name == "hotpotqa":
        return build_wikipedia_pool(name, read_questions(DEV), [], lexical_only)
    if name == "musique":
        return build_wikipedia_pool(name, read_questions(MUSIQUE_DEV), read_questions(TRAIN_FILES[name]), lexical_only)
    with gzip.open(get_data_path("2wiki/retrieval_corpus.json.gz")) as file:
        retriever = _build_from_records(name, json.load(file), lexical_only)
    with gzip.open(get_data_path("2wiki/retrieval_test.jsonl.gz")) as file:
        examples = [
            Example(record["question"], [set(retriever.corpus.find_title(title)) for title in record["gold_titles"]])
            for record in map(json.loads, file)
        ]
    return Pool(retriever, examples)


def _normalize(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def build_handbook_pool(name: str, questions_path: Path, lexical_only: bool) -> Pool:
    """Return the handbook `name` with its questions in `questions_path`, whose evidence is a file and a quotation."""
    with tarfile.open(get_data_path(f"handbooks/{name}.tar.gz")) as archive:
        archive.extractall(DIRECTORY / "handbooks", filter="data")
    retriever = build_corpus(name, DIRECTORY / "handbooks" / name, lexical_only)
    ids, texts_by_file = range(len(retriever.corpus)), dict[str, dict[int, str]]()
    for index, source, paragraph in zip(
        ids, retriever.corpus.get_sources(ids), retriever.corpus.get_paragraphs(ids), strict=True
    ):
        texts_by_file.setdefault(source.file, {})[index] = _normalize(paragraph.text)

    def find_quotation(file: str, quotation: str) -> set[int]:
        if not (matches := {index for index, text in texts_by_file[file].items() if _normalize(quotation) in text}):
            raise LookupError(f"no paragraph of {name}/{file} contains {quotation!r}")
        return matches

    records = map(json.loads, questions_path.read_text().splitlines())
    examples = [
        Example(record["question"], [find_quotation(item["file"], item["quote"]) for item in record["evidence"]])
        for record in records
        if record["handbook"] == name
    ]
    return Pool(retriever, examples)


def compute_recall(example: Example, paragraph_ids: Iterable[int]) -> float:
    """Return the fraction of the evidence of `example` that `paragraph_ids` contain."""
    retrieved = set(paragraph_ids)
    return sum(not retrieved.isdisjoint(ids) for ids in example.evidence) / len(example.evidence)
