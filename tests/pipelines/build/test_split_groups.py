"""`--split` keeps the paraphrases of a question in one split."""

from collections import defaultdict

import hopgraph
from tests.helpers import build_kb, format_json_lines, write_file

FILM_COUNT = 24
TRIPLES = "".join(f"Film {i}x|directed_by|{name} {i}x\n" for i in range(FILM_COUNT) for name in ("Ann", "Tom"))


def assert_groups_stay_in_one_split(dataset):
    """An id is `GROUP-VARIANT`."""
    splits = defaultdict(set)
    for row in hopgraph.show(dataset):
        splits[row["id"].split("-")[0]].add(row["split"])
    assert {frozenset(names) for names in splits.values()} == {frozenset([name]) for name in ("train", "dev", "test")}


def build_split(task, directory, records, **options):
    questions = write_file(directory / "questions.jsonl", format_json_lines(records))
    hopgraph.build(task, train=questions, split="2:1:1", out=directory / "data", workers=1, progress=False, **options)
    assert len(list(hopgraph.show(directory / "data"))) == len(records)
    return directory / "data"


def test_kb_groups_by_linked_topics_and_answer_set(tmp_path):
    records = [
        {"id": f"{i}-{variant}", "question": question, "answers": answers}
        for i in range(FILM_COUNT)
        for variant, (question, answers) in enumerate(
            [
                (f"who directed [Film {i}x]", [f"Ann {i}x", f"Tom {i}x"]),
                (f"Who made Film {i}x?", [f"Tom {i}x", f"Ann {i}x"]),
                (f"who is behind film {i}x", [f"TOM {i}X", f"ann {i}x"]),
                (f"name the directors of [Film {i}x]", [f"Tom {i}x; Ann {i}x"]),
                (f"Who directed Film {i}x?", None),
            ]
        )
    ]
    assert_groups_stay_in_one_split(build_split("kb", tmp_path, records, kb=write_file(tmp_path / "kb.txt", TRIPLES)))


def test_generated_paraphrases_of_held_out_questions_are_dropped(tmp_path):
    questions = "".join(f"who made [Film {i}x]\tAnn {i}x|Tom {i}x\n" for i in range(FILM_COUNT))
    dataset, info = build_kb(tmp_path, TRIPLES, train=questions, generate=400, split="1:0:1", workers=1)
    keys = defaultdict(set)
    for row in hopgraph.show(dataset):
        topics = frozenset(node["id"] for node in row["nodes"] if not node["distance"])
        keys[row["split"]].add((topics, frozenset(row["answers"])))
    assert keys["train"].isdisjoint(keys["test"])
    assert info["splits"]["test"]["rows"] == FILM_COUNT // 2 < info["splits"]["train"]["rows"]


def test_numeric_groups_by_normalized_passage(tmp_path):
    records = [
        {"id": f"{i}-{variant}", "question": f"How many goats, take {variant}?", "passage": text, "answers": [str(i)]}
        for i in range(24)
        for variant, text in enumerate([f"The barn held {i} goats.", f"the barn  held\n{i} goats"])
    ]
    assert_groups_stay_in_one_split(build_split("numeric", tmp_path, records, ner="rules"))


def test_multihop_groups_by_wording_or_by_answer_and_paragraphs(tmp_path):
    records = []
    for i in range(24):
        context = [[f"Mill {i}", [f"Mill {i} stands in Town {i}."]], [f"Town {i}", [f"Town {i} is small."]]]
        records += [
            {"id": f"{i}-0", "question": f"Where is Mill {i}?", "context": context, "answer": f"Town {i}"},
            {"id": f"{i}-1", "question": f"Which town has Mill {i}?", "context": context[::-1], "answer": f"town {i}"},
            {"id": f"{i}-2", "question": f"where is mill {i}", "context": context[:1]},
        ]
    assert_groups_stay_in_one_split(build_split("multihop", tmp_path, records))
