"""Entity spans against people's labels in Re-DocRED and MEANTIME. Arguments: back ends, as NAME or NAME=MODEL."""

import gzip
import itertools
import json
import sys
from collections.abc import Iterator, Sequence

from benchmarks.common import get_data_path, print_table
from graphstore.text.numbers.mention import ENTITY, Span
from pipelines.annotation.annotator import annotate_texts

Labelled = tuple[str, list[Span]]


def read_records(name: str) -> list[dict]:
    path = get_data_path(f"numbers/{name}")
    content = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def join_tokens(tokens: Sequence[str], spans: Sequence[Span]) -> Labelled:
    """Return `tokens` joined by spaces, and `spans` converted from token to character offsets."""
    starts = [0, *itertools.accumulate(len(token) + 1 for token in tokens)]
    return " ".join(tokens), sorted({(starts[start], starts[end] - 1) for start, end in spans})


def read_meantime(layer: str, types: Sequence[str]) -> list[Labelled]:
    return [
        join_tokens(
            row["tokens"], [(s["start"], s["end"]) for s in row["spans"] if s["layer"] == layer and s["type"] in types]
        )
        for row in read_records("meantime_en.jsonl")
    ]


def read_redocred() -> Iterator[Labelled]:
    for document in read_records("redocred_dev_mentions.jsonl.gz"):
        start_indices = [0, *itertools.accumulate(map(len, document["sents"]))]
        names = [mention for mention in document["mentions"] if mention["type"] not in ("TIME", "NUM")]
        spans = [
            (start_indices[name["sentence"]] + name["start"], start_indices[name["sentence"]] + name["end"])
            for name in names
        ]
        yield join_tokens([token for sentence in document["sents"] for token in sentence], spans)


def overlaps(span: Span, others: Sequence[Span]) -> bool:
    return any(span[0] < end and start < span[1] for start, end in others)


def compute_scores(
    gold: Sequence[list[Span]], predicted: Sequence[list[Span]], exact: bool
) -> tuple[float, float, float]:
    """Return precision, recall and F1."""

    def compute_hit_rate(queries: Sequence[list[Span]], references: Sequence[list[Span]]) -> float:
        hits = [
            span in others if exact else overlaps(span, others)
            for spans, others in zip(queries, references, strict=True)
            for span in spans
        ]
        return sum(hits) / len(hits)

    precision, recall = compute_hit_rate(predicted, gold), compute_hit_rate(gold, predicted)
    return precision, recall, 2 * precision * recall / (precision + recall)


def format_score_cells(
    labelled: Sequence[Labelled], type_: str, ner: str = "rules", model: str | None = None
) -> list[str]:
    texts, gold = zip(*labelled, strict=True)
    predicted = [
        [(m.start, m.end) for m in mentions if m.type == type_] for mentions in annotate_texts(texts, ner, model)
    ]
    return [
        " / ".join(f"{100 * part:.1f}" for part in compute_scores(gold, predicted, exact)) for exact in (True, False)
    ]


def main() -> None:
    corpora = {
        "Re-DocRED": list(read_redocred()),
        "MEANTIME": read_meantime("ENTITY_MENTION", ("PER", "ORG", "LOC", "PRO", "FIN", None)),
    }
    rows = (
        [choice, name, *format_score_cells(labelled, ENTITY, *choice.split("=", 1))]
        for choice in sys.argv[1:] or ("rules", "transformers")
        for name, labelled in corpora.items()
    )
    print_table(["back end", "corpus", "same span: P / R / F1", "overlap: P / R / F1"], rows)


if __name__ == "__main__":
    main()
