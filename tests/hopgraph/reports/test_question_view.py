import random

import pyarrow as pa

import hopgraph
from graphstore.format.kb import NOT_FOUND
from hopgraph.reports import kb
from hopgraph.reports.kb_paths import PathFinder
from hopgraph.reports.question_view import Mark, apply_marks
from tests.helpers import format_json_lines, write_file


def build_graph(*triples):
    names = list(dict.fromkeys(name for triple in triples for name in triple.split()[::2]))
    edges = [
        {"source": names.index(head), "relation": relation, "target": names.index(tail)}
        for head, relation, tail in map(str.split, triples)
    ]
    return {"nodes": [{"distance": int(name != names[0])} for name in names], "edges": edges}, names


def test_answer_paths_prefer_relations_that_match_all_answers():
    triples = ["film genre drama", "film by ida", "second by ida", "third by ida", "second genre drama"]
    graph, names = build_graph(*triples, "third genre farce", "far genre noir")
    paths = PathFinder(graph).find_answer_paths(0, {names.index(name) for name in ("drama", "farce", "noir")})
    assert {names[node]: edges for node, edges in paths.items()} == {"drama": (1, 2, 4), "farce": (1, 3, 5)}


def test_question_without_answers_counts_as_covered():
    rows = pa.record_batch({"distances": [[0, 1]] * 3, "answer_nodes": [[], [NOT_FOUND], [NOT_FOUND, 1]]})
    assert kb.PAGES.get_coverage_mask(rows) == [True, False, True]
    assert kb.PAGES.get_question_types(rows)[:2] == ["the KB lacks the fact", "no answer in the graph"]


def test_apply_marks_styles_each_character():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices("ab <é😀", k=rng.randint(0, 12)))
        spans = (sorted(rng.choices(range(len(text) + 1), k=2)) for _ in range(rng.randint(0, 5)))
        marks = [Mark(*span, rng.choice(("used", "for-gold", "link", "support"))) for span in spans]
        segments = [(segment, outline) for outline, run in apply_marks(text, marks) for segment in run]
        actual = [
            (char, {*outline.split(), *segment.style.split()}) for segment, outline in segments for char in segment.text
        ]
        assert actual == [
            (char, {mark.style for mark in marks if mark.start <= index < mark.end}) for index, char in enumerate(text)
        ]


def test_disconnected_inline_graph_is_rendered(tmp_path):
    graph = [["Auk", "home_port", "Ashwick"], ["Tern", "carries", "wax"]]
    record = {"question": "where is the auk based", "q_entity": ["Auk"], "graph": graph}
    file = write_file(
        tmp_path / "q.jsonl", format_json_lines(record | {"answer": [name]} for name in ("Ashwick", "wax"))
    )
    hopgraph.build("kb", test=file, out=tmp_path / "dataset", workers=1, progress=False)
    connected, disconnected = hopgraph.show(tmp_path / "dataset").page().split('<details class="folded"')[1:]
    assert (
        "Paths to the answer" in connected
        and "Paths to the answer" not in disconnected
        and "The whole graph" in disconnected
    )
