"""A name that is not in the KB is reported, even if the question also has a known name."""

import hopgraph
from tests.helpers import build_kb, read_json_lines

TRIPLES = "Fair Auk|built_at|Gullwick\nSwift Tern|built_at|Gullwick\nGullwick|on_island|Ultima\n"
REJECTED = ["where were [Fair Auk] and [Red Zorb] built", "where were [Red Zorb] and [Fair Auk] built"]
UNKNOWN_NAMES = {
    "Where were Fair Auk and Red Zorb built?": "Red Zorb",
    "Where were Zorb and Fair Auk built?": "Zorb",
    "where were [Fair Auk] and Red Zorb built": "Red Zorb",
    "where were Fair Auk and 'red zorb' built": "red zorb",
    "where were fair auk and swift tirn built": "swift tirn",
    "Gulwick built Fair Auk on which island?": "Gulwick",
    "was Fair Auk built in 1897": "1897",
}
COMPLETE = ["Where were Fair Auk and Swift Tern built?", "Where was HMS Fair Auk built?", "Say where [Fair Auk] is"]


def test_build_rejects_or_warns_of_each_unknown_name(tmp_path):
    questions = "".join(f"{question}\tGullwick\n" for question in (*REJECTED, *UNKNOWN_NAMES, *COMPLETE))
    dataset, info = build_kb(tmp_path, TRIPLES, train=questions, workers=1)
    assert [reject["question"] for reject in read_json_lines(dataset / "rejects.jsonl")] == REJECTED
    assert info["splits"]["train"]["warnings"] == {"unknown_topic": len(UNKNOWN_NAMES)}
    for warning, name in zip(read_json_lines(dataset / "warnings.jsonl"), UNKNOWN_NAMES.values(), strict=True):
        assert f"{name!r} is not in the knowledge base" in warning["detail"]


def test_ask_reports_each_unknown_name(walker_run, tmp_path):
    model = hopgraph.load(walker_run, dataset=build_kb(tmp_path, TRIPLES, like=walker_run, workers=1)[0])
    assert {answer["status"] for answer in model.ask(REJECTED)} == {"unknown_entity"}
    for question, name in UNKNOWN_NAMES.items():
        assert f"{name!r} is not in the knowledge base" in model.ask(question)["notes"][0]
    graph = [line.split("|") for line in TRIPLES.splitlines()]
    assert "is left out" in model.ask({"question": REJECTED[0], "graph": graph})["notes"][0]
