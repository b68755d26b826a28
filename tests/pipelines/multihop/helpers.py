import pyarrow.parquet as pq

import hopgraph
from graphstore.format.multihop import FORMAT

INPUT_COLUMNS = [name for name in FORMAT.schema.names if name not in (*FORMAT.label_columns, "id", "position")]


def build(out, **keywords):
    return hopgraph.build("multihop", out=out, progress=False, **{"lexical_only": "corpus" in keywords} | keywords)


def read_rows(dataset, split):
    return {row["id"]: row for row in pq.read_table(dataset / split).to_pylist()}


def describe_links(row, column):
    """Return `(source_title, mention_text, target_title)` for each link in `column` of `row`."""
    paragraphs = [*row["paragraphs"], *row["missed_paragraphs"], {"title": "?", "text": row["question"]}]
    return [
        (
            paragraphs[link["source"]]["title"],
            paragraphs[link["source"]]["text"][link["start"] : link["end"]],
            paragraphs[link["target"]]["title"],
        )
        for link in row[column]
    ]
