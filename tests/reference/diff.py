"""`diff` on Python values, for data sets without blank nodes whose questions have unique ids."""

import json
from collections import Counter

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader


def match_records(before, after):
    """Return the added, removed and changed `(key, content)` records of two lists, as row indices."""
    remaining = dict(enumerate(before)), dict(enumerate(after))
    pairs = []
    for get_key, unique_only in ((tuple, False), (lambda record: record[0], True)):
        pairs = []
        for after_row, record in list(remaining[1].items()):
            if unique_only and any([*map(get_key, side.values())].count(get_key(record)) > 1 for side in remaining):
                continue
            before_row = next((row for row, other in remaining[0].items() if get_key(other) == get_key(record)), None)
            if before_row is not None:
                pairs.append((before_row, after_row))
                del remaining[0][before_row], remaining[1][after_row]
    return list(remaining[1]), list(remaining[0]), pairs


def _read_records(dataset, path):
    return dataset.side_table(path).to_pylist()


def _resolve_kb_row(row, entities, relations):
    nodes = [entities[entity] for entity in row["nodes"]]
    edges = zip(row["heads"], row["relations"], row["tails"], strict=True)
    return [
        Counter(zip(nodes, row["distances"], strict=True)),
        Counter(zip(nodes, row["mention_starts"], row["mention_ends"], strict=False)),
        Counter((nodes[head], relations[relation], nodes[tail]) for head, relation, tail in edges),
        row["answers"],
        [entity >= 0 and entities[entity] for entity in row["answer_entities"]],
        [node >= 0 for node in row["answer_nodes"]],
    ]


def _resolve_multihop_row(row):
    paragraphs = [*map(json.dumps, row["paragraphs"] + row["missed_paragraphs"]), "question"]

    def resolve_indices(item):
        return tuple(paragraphs[v] if name in ("source", "target", "paragraph") else v for name, v in item.items())

    return [
        Counter(paragraphs[: len(row["paragraphs"])]),
        Counter(paragraphs[index] for index in row["gold_paragraphs"]),
        [Counter(map(resolve_indices, row[name])) for name in ("links", "gold_sentences", "gold_hops")],
        Counter(map(resolve_indices, row["gold_answer_spans"])),
        [row[name] for name in ("answers", "question_type", "supporting_facts")],
    ]


def _read_content(path, split):
    """Return the `(key, content)` records of each source, and the `(position, id, content)` of each question."""
    dataset = Dataset(path)
    rows = [row for batch in SplitReader.open(dataset, split).read_row_groups() for row in batch.to_pylist()]
    sources = {}
    if dataset.task == "kb":
        entities, relations = (
            [(term["id"], term["label"]) for term in _read_records(dataset, f"kb/{name}.parquet")]
            for name in ("entities", "relations")
        )
        facts = [
            ((entities[triple["head"]][0], relations[triple["relation"]][0]), entities[triple["tail"]][0])
            for triple in _read_records(dataset, "kb/triples.parquet")
        ]
        sources = {"facts": facts, "entities": entities, "relations": relations}
        contents = [_resolve_kb_row(row, entities, relations) for row in rows]
    elif dataset.task == "multihop":
        paragraphs = _read_records(dataset, "corpus/paragraphs.arrow")
        links = [
            (source["title"], paragraphs[link["target"]]["title"], link["match"])
            for source, row in zip(paragraphs, _read_records(dataset, "corpus/links.arrow"), strict=True)
            for link in row["links"]
        ]
        sources = {
            "paragraphs": [(paragraph["title"], paragraph["text"]) for paragraph in paragraphs],
            "links": [(link, None) for link in links],
        }
        contents = list(map(_resolve_multihop_row, rows))
    else:
        contents = [json.dumps(row | {"position": None}) for row in rows]
    questions = [
        (row["position"], row["id"], (row["question"], content)) for row, content in zip(rows, contents, strict=True)
    ]
    questions += [
        (reject["position"], reject["id"], (reject["question"], reject["answers"], reject["reason"]))
        for reject in dataset.rejects(split)
    ]
    return sources, [question[1:] for question in sorted(questions)]


def diff(before_path, after_path, split):
    """Return the added, removed and changed counts of each source, and the ids of such questions of `split`."""
    (before_sources, before), (after_sources, after) = (
        _read_content(path, split) for path in (before_path, after_path)
    )
    counts = {name: list(map(len, match_records(before_sources[name], after_sources[name]))) for name in before_sources}
    added, removed, changed = match_records(before, after)
    return counts, [
        [after[row][0] for row in added],
        [before[row][0] for row in removed],
        [after[row][0] for _, row in changed],
    ]
