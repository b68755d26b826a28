"""Questions with inline graphs, and synthetic questions from `--generate`."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from pipelines.kb.generate.paths import generate_questions
from pipelines.kb.index.opening import open_index
from pipelines.kb.options import Options
from pipelines.kb.split_keys import get_split_group
from tests.helpers import format_json_lines, read_json_lines, write_file
from tests.reference.extraction import subgraph

SYLLABLES = ["ba", "ko", "mi", "tu", "ze", "lan", "dov", "rix"]


def make_inline_question(rng, position, relations):
    """Return a question that contains one relation's name. All questions share the same 30 entities."""
    topic, *others = (f"e{entity}" for entity in rng.sample(range(30), 9))
    target_relation, *rest = rng.sample(relations, 4)
    graph = [[topic, relation, other] for relation, other in zip([target_relation, *rest], others, strict=False)]
    graph += [[rng.choice(others), rng.choice(rest), rng.choice(others)] for _ in range(6)]
    question = f"what is the {target_relation.split('.')[-1]} of {topic}"
    return {
        "id": f"q{position}",
        "question": question,
        "answer": ["x"],
        "q_entity": [topic],
        "a_entity": others[:1],
        "graph": graph,
    }


@pytest.fixture(scope="module")
def inline_dataset(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("own"), random.Random(0)
    relations = [f"base.thing.{first}{second}" for first in SYLLABLES for second in SYLLABLES]
    train = [make_inline_question(rng, position, relations[:48]) for position in range(300)]
    test = [make_inline_question(rng, position, relations[48:]) for position in range(30)]
    edge_cases = [
        {"id": "empty", "question": "what of e1", "q_entity": ["e1"], "graph": []},
        {"id": "elsewhere", "question": "what of e1", "q_entity": ["e1"], "graph": [["e2", relations[0], "e3"]]},
        {
            "id": "partly",
            "question": "e2",
            "q_entity": ["nobody", "e2"],
            "graph": [["e2", relations[0], "e3"], ["e2", "r", ""]],
        },
    ]
    pq.write_table(pa.Table.from_pylist(train), directory / "train.parquet")
    files = {
        "train": directory / "train.parquet",
        "test": write_file(directory / "test.jsonl", format_json_lines(edge_cases + test)),
    }
    hopgraph.build("kb", **files, out=directory / "dataset", workers=1, progress=False)
    return directory / "dataset", {"train": train, "test": test}


def test_inline_graph_contains_only_its_own_triples(inline_dataset):
    dataset, records_by_split = inline_dataset
    for split, records in records_by_split.items():
        rows = {row["id"]: row for row in hopgraph.show(dataset, split=split)}
        for record in records:
            row = rows[record["id"]]
            labels = [node["label"] for node in row["nodes"]]
            triples = [(labels[edge["source"]], edge["relation"], labels[edge["target"]]) for edge in row["edges"]]
            expected = subgraph(sorted(set(map(tuple, record["graph"]))), record["q_entity"], 2, 99)[1]
            assert (sorted(triples), row["answers"]) == (sorted(expected), record["a_entity"])
    assert [node["label"] for node in rows["partly"]["nodes"]] == ["e2", "e3"]
    assert [reject["id"] for reject in read_json_lines(dataset / "rejects.jsonl")] == ["empty", "elsewhere"]


def test_walker_follows_relations_unseen_in_training(inline_dataset, tmp_path):
    hopgraph.train(inline_dataset[0], out=tmp_path, epochs=4, no_ray=True, progress=False)
    assert hopgraph.evaluate(tmp_path, progress=False)["hits_at_1"] > 0.9


PEOPLE = [f"{first.title()}{second} Fenn" for first in SYLLABLES for second in SYLLABLES]
STAFF = "Name,Manager,Birth place,Salary\n" + "".join(
    f"{name},{PEOPLE[position // 8 - 1]},Town {position % 9},{1000 + position}\n"
    for position, name in enumerate(PEOPLE)
)
QUESTIONS = f"""question;answer
Who is the boss of {PEOPLE[9]}?;{PEOPLE[0]}
Who does {PEOPLE[17]} report to?;{PEOPLE[1]}
Where was {PEOPLE[12]} born?;Town 3
How much does {PEOPLE[20]} earn?;1020
Who comes from Town 8?;{"|".join(PEOPLE[8::9])}
What is the salary of the manager of {PEOPLE[30]}?;1002
"""


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    directory = tmp_path_factory.mktemp("generated")
    files = {"kb": write_file(directory / "staff.csv", STAFF), "train": write_file(directory / "asked.csv", QUESTIONS)}
    hopgraph.build(
        "kb", **files, key="name", generate=2500, split="1:0:999", out=directory / "data", workers=1, progress=False
    )
    return directory / "data"


def test_synthetic_questions_are_marked_and_stay_in_train(generated):
    train, test = (pq.read_table(generated / split) for split in ("train", "test"))
    # 34 of the 2,500 have the topics and answers of a test question, and are dropped.
    assert (train["synthetic"].to_pylist(), test["synthetic"].to_pylist()) == ([True] * 2466, [False] * 6)
    assert len(set(train["question"].to_pylist())) == 2466
    assert hopgraph.info(generated)["splits"]["train"]["coverage"]["all_answers"] == 1
    for row in list(hopgraph.show(generated, split="train"))[:50]:
        assert row["synthetic"] and row["nodes"][0]["label"] in row["question"]


def test_generated_questions_are_determined_by_seed(generated):
    dataset = Dataset(generated)
    index = open_index(dataset.root, dataset.files)
    labels = [dataset.side_table(path)["label"].combine_chunks() for path in (kb.ENTITIES, kb.RELATIONS)]
    same, other = (generate_questions(index, *labels, Options(generate=2500, seed=seed)) for seed in (0, 1))
    stored = pq.read_table(generated / "train").to_pydict()
    question_by_id = {record["id"]: record["question"] for record in same}
    assert [question_by_id[question_id] for question_id in stored["id"]] == stored["question"]
    assert same != other


def test_paraphrases_of_path_share_split_group(generated):
    dataset = Dataset(generated)
    labels = [dataset.side_table(path)["label"].combine_chunks() for path in (kb.ENTITIES, kb.RELATIONS)]
    records = generate_questions(open_index(dataset.root, dataset.files), *labels, Options(generate=300))
    answered = [record for record in records if record["answers"]]
    facts = {(*sorted(record["topics"]), None, *record["answers"]) for record in answered}
    assert len({get_split_group(record, Options()) for record in answered}) == len(facts) < len(answered)


def test_walker_trained_on_generated_questions_answers_paraphrases(generated, tmp_path):
    hopgraph.train(generated, out=tmp_path, epochs=5, no_ray=True, progress=False)
    assert hopgraph.evaluate(tmp_path, progress=False)["hits_at_1"] >= 5 / 6
    assert hopgraph.load(tmp_path).ask("What is the birth place of Town 3?")["answers"] == []
