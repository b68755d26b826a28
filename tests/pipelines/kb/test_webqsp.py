"""The official JSON layout of WebQSP, with made-up entities."""

import json

import pytest

import hopgraph
from tests.helpers import format_json_lines, write_file

NAMES = {"m.01": "Ida Fenn", "m.02": "Moorgate", "m.03": "Saltby"}
TRIPLES = [("m.01", "lives_in", "m.02"), ("m.01", "lives_in", "m.03")]
NAMESPACE = "http://rdf.freebase.com/ns/"
KB_FILES = {
    "ids.txt": "".join("|".join(triple) + "\n" for triple in TRIPLES),
    "names.txt": "".join(f"{NAMES[head]}|{relation}|{NAMES[tail]}\n" for head, relation, tail in TRIPLES),
    "freebase.nt": "".join(" ".join(f"<{NAMESPACE}{term}>" for term in triple) + " .\n" for triple in TRIPLES)
    + "".join(
        f'<{NAMESPACE}{entity}> <http://www.w3.org/2000/01/rdf-schema#label> "{name}"@en .\n'
        for entity, name in NAMES.items()
    ),
}


def create_parse(answer_id):
    return {
        "PotentialTopicEntityMention": "fenn",
        "TopicEntityName": "Ida Fenn",
        "TopicEntityMid": "m.01",
        "InferentialChain": ["lives_in"],
        "Constraints": [],
        "Answers": [{"AnswerType": "Entity", "AnswerArgument": answer_id, "EntityName": NAMES[answer_id]}],
    }


QUESTION = {
    "QuestionId": "WebQTest-0",
    "RawQuestion": "where does fenn live?",
    "ProcessedQuestion": "where does fenn live",
    "Parses": [create_parse("m.02"), create_parse("m.03")],
}


def write_questions(directory, questions, indent=2):
    document = {"Version": "1.0", "FreebaseVersion": "2015-08-09", "Questions": questions}
    return write_file(directory / "WebQSP.test.json", json.dumps(document, indent=indent))


@pytest.mark.parametrize(("kb_name", "indent"), [("ids.txt", 2), ("names.txt", None), ("freebase.nt", 2)])
def test_entities_are_matched_by_id_or_else_by_name(tmp_path, kb_name, indent):
    kb, questions = write_file(tmp_path / kb_name, KB_FILES[kb_name]), write_questions(tmp_path, [QUESTION], indent)
    summary = hopgraph.build("kb", kb=kb, test=questions, out=tmp_path / "out", progress=False)["splits"]["test"]
    assert (summary["rows"], summary["rejected"], summary["coverage"]["all_answers"]) == (1, 0, 1)
    [row] = hopgraph.open(tmp_path / "out").table("test").to_pylist()
    assert (row["id"], row["mention_starts"], row["mention_ends"]) == ("WebQTest-0", [11], [15])
    prediction = {"id": row["id"], "top": row["answers"][0], "answers": row["answers"]}
    predictions = write_file(tmp_path / "predictions.jsonl", format_json_lines([prediction]))
    assert (
        len(row["answers"]) == 2 and hopgraph.score("kb", questions, predictions, dataset=tmp_path / "out")["f1"] == 1
    )


def test_malformed_question_is_reported_with_its_line(tmp_path):
    no_parse = QUESTION | {"Parses": [{"TopicEntityMid": None, "InferentialChain": None, "Answers": []}]}
    questions = write_questions(tmp_path, [no_parse, {"QuestionId": "broken"}])
    line = questions.read_text().splitlines().index('      "QuestionId": "broken"')
    kb = write_file(tmp_path / "kb.txt", KB_FILES["ids.txt"])
    with pytest.raises(hopgraph.InputError, match=f"line {line}: 'RawQuestion' is missing"):
        hopgraph.build("kb", kb=kb, test=questions, out=tmp_path / "out", progress=False)
