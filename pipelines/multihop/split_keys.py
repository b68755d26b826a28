"""The keys by which `--split` keeps the paraphrases of a question together."""

from collections.abc import Iterator

import pyarrow as pa

from graphstore.io.storage import hash_json
from pipelines.build.split_groups import SplitKeys, normalize_text
from pipelines.readers.records import Record

_BATCH_SIZE = 256


def _compute_link_keys(question: Record) -> list[str]:
    """Return keys for the question text, and for each answer paired with the supporting titles or the paragraphs."""
    sources = [
        [fact["title"] for fact in question["supporting_facts"] or ()],
        [paragraph["text"] for paragraph in question["paragraphs"] or ()],
    ]
    source_hashes = [hash_json(sorted(set(map(normalize_text, texts)))) for texts in sources if any(texts)]
    answers = map(normalize_text, question["answers"] or ())
    return [normalize_text(question["question"]), *(f"{key}:{answer}" for answer in answers for key in source_hashes)]


def get_split_keys(questions: pa.Table) -> Iterator[SplitKeys]:
    columns = ["group", "question", "answers", "supporting_facts", "paragraphs"]
    for batch in questions.select(columns).to_batches(_BATCH_SIZE):
        for question in batch.to_pylist():
            yield SplitKeys(question["group"], _compute_link_keys(question) if question["group"] else [])
