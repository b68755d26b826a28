import contextlib
import itertools
import json
import random
import re
import shutil

import pyarrow as pa
import pytest

import hopgraph
from graphstore.diff import scratch
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import write_manifest
from graphstore.format.parts import get_part_path
from graphstore.format.writer import write_mappable, write_parquet
from graphstore.io.storage import StoragePath
from hopgraph.cli import main
from hopgraph.cli.diff import format_change
from hopgraph.dataset_differences import compare_inputs
from tests.formats import store
from tests.helpers import format_json_lines, read_directory, run_cli, write_file
from tests.reference import diff as reference
from tests.servers import object_store

CHANGE_TYPES = ("added", "removed", "changed")
NAMES = [
    f"{first} {last}" for first in ("Ada", "Ida", "Tom", "Ola", "Eve") for last in ("Fenn", "Roe", "Quill", "Marsh")
]
FACTS = "Mill Pond|made_by|Ada\nAda|born_in|Elmsea\nBo|born_in|Oxney\nCy|born_in|Wick\nDi|born_in|Yew\n"


def build_dataset(directory, task, questions, source=None, source_name="kb.txt", **keywords):
    if source is not None:
        keywords["kb" if task == "kb" else "corpus"] = write_file(directory / source_name, source)
        keywords |= {} if task == "kb" else {"lexical_only": True}
    train = write_file(directory / f"{task}.jsonl", format_json_lines(questions))
    hopgraph.build(task, train=train, out=directory / "dataset", workers=1, progress=False, **keywords)
    return directory / "dataset"


def create_question(topic, answer, **fields):
    return {"question": f"where was [{topic}] born", "answers": [answer], **fields}


def list_changes(entry):
    return [entry[change_type] for change_type in CHANGE_TYPES]


def select_variant(rng, versions):
    """Drop a few records, and take the second version of a few."""
    return [record[rng.random() < 0.08] for record in versions if rng.random() > 0.08]


def build_kb_variant(directory, rng):
    base = random.Random(0)
    facts = [[f"{head}|{base.choice('pq')}|{tail}\n" for tail in base.sample(NAMES, 2)] for head in NAMES]
    questions = [
        [{"id": name, "question": f"what joins [{name}] and [{other}]", "answers": [x]} for x in base.sample(NAMES, 2)]
        for name, other in zip(NAMES, ["Nobody", *NAMES[1:10], *NAMES[:10]], strict=True)
    ]
    questions.append([create_question("Nobody", answer, id="reject") for answer in "ab"])
    return build_dataset(directory, "kb", select_variant(rng, questions), "".join(select_variant(rng, facts)), hops=1)


def build_multihop_variant(directory, rng):
    base = random.Random(0)
    paragraphs = [[{"title": a, "text": f"{a} met {b}. It rained."} for b in base.sample(NAMES, 2)] for a in NAMES]
    questions = [
        [
            {"id": name, "question": f"Whom did {name} meet?", "answers": ["rained"], "supporting_facts": facts}
            for facts in ([[name, 0], [other, 1]] for other in base.sample(NAMES, 2))
        ]
        for name in NAMES
    ]
    corpus = format_json_lines(select_variant(rng, paragraphs))
    return build_dataset(directory, "multihop", select_variant(rng, questions), corpus, "c.jsonl", max_paragraphs=3)


def build_numeric_variant(directory, rng):
    original = {"passage": store.PASSAGE, "question": "How many more goats than hens?", "answers": ["25"]}
    edits = [{"passage": store.PASSAGE + " It rained."}, {"question": "How many hens?"}, {"answers": ["55"]}] * 10
    questions = [[original | {"id": f"q{n}"}, original | edit | {"id": f"q{n}"}] for n, edit in enumerate(edits)]
    return build_dataset(directory, "numeric", select_variant(rng, questions), ner="rules")


def split_side_tables(path):
    """Rewrite the data set at `path` with each of its side tables in three parts."""
    dataset = Dataset(path)
    root, files = dataset.root, dict(dataset.files)
    for table_path in sorted(files.keys() & set(dataset.format.side_tables)):
        table = dataset.side_table(table_path)
        table = table.take(pa.array(range(len(table)), pa.int64())).combine_chunks()
        (root / files.pop(table_path)["path"]).delete()
        for index, (start, end) in enumerate(itertools.pairwise([0, 1, len(table) // 2 + 1, len(table)])):
            part_path = get_part_path(table_path, index, 3)
            (batch,) = table[start:end].to_batches() or [pa.RecordBatch.from_pylist([], table.schema)]
            files[part_path] = (
                write_parquet(root, part_path, batch.schema, [batch])
                if table_path.endswith(".parquet")
                else write_mappable(root, part_path, batch)
            )
    description = {key: value for key, value in dataset.manifest.items() if key not in ("fingerprint", "files")}
    write_manifest(root, description, list(files.values()))


@pytest.mark.parametrize("build_variant", [build_kb_variant, build_multihop_variant, build_numeric_variant])
def test_diff_agrees_with_reference(build_variant, tmp_path, monkeypatch):
    paths = [build_variant(tmp_path / str(seed), random.Random(seed)) for seed in range(3)]
    split_side_tables(paths[2])
    monkeypatch.setattr(scratch, "BATCH_SIZE", 7)
    for before, after in itertools.pairwise([*paths, paths[0]]):
        result, (expected_counts, expected_ids) = hopgraph.diff(before, after), reference.diff(before, after, "train")
        assert list_changes(result["splits"]["train"]) == expected_ids
        assert {name: list_changes(source) for name, source in result["sources"].items()} == expected_counts
        assert 0 < len(expected_ids[2]) < 18 and not result["same"]


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """Two builds without ids. The second starts with a new question, and its first entity and relation are new."""
    questions = [create_question(*pair) for pair in [("Ada", "Elmsea"), ("Bo", "Oxney"), ("Cy", "Wick"), ("Di", "Yew")]]
    before = build_dataset(tmp_path_factory.mktemp("before"), "kb", questions, FACTS)
    facts = FACTS.replace("Oxney", "Oxley").replace("Cy|born_in|Wick\n", "Aa\x1b[2J|aided|Ab\n")
    questions.insert(0, create_question("Ab", "x", question="who aided [Ab]\u202e"))
    return before, build_dataset(tmp_path_factory.mktemp("after"), "kb", questions, facts, max_nodes=50)


def test_shifted_default_ids_and_row_indices_are_no_change(nightly):
    result = hopgraph.diff(*nightly)
    assert list_changes(result["splits"]["train"]) == [["train-1"], [], ["train-3", "train-4"]]
    assert list_changes(hopgraph.diff(*nightly[::-1])["splits"]["train"]) == [[], ["train-1"], ["train-2", "train-3"]]
    assert result["splits"]["train"]["coverage"]["any_answer"] == {"before": 1.0, "after": 0.5}
    assert result["options"] == {"max_nodes": {"before": 10_000, "after": 50}}
    assert [(entry["role"], entry["name"]) for entry in result["inputs"]] == [("kb", "kb.txt"), ("train", "kb.jsonl")]


def test_text_output_lists_changes_and_escapes_them(nightly, capsys):
    status, output, _ = run_cli(capsys, "diff", *nightly, "--sample", 1)
    assert status == 1
    assert {
        "input --kb kb.txt: changed",
        "option --max-nodes: 10000 -> 50",
        "facts: 1 added, 1 removed, 1 changed",
        r"  + Aa\x1b[2J | aided | Ab",
        "  - Cy | born_in | Wick",
        "  ~ Bo | born_in | Oxney -> Oxley",
        r"  + train-1 | who aided [Ab]\u202e",
        "  ~ train-2 -> train-3 | where was [Bo] born (graph, labels)",
        "  and 1 more; see --all",
        "  coverage, any answer: 100.00% -> 50.00%",
    } <= set(output.splitlines())


def test_all_lists_every_change_of_the_samples(nightly, capsys):
    result = json.loads(run_cli(capsys, "diff", *nightly, "--json")[1])
    samples = [change for entry in (result["sources"] | result["splits"]).values() for change in entry["sample"]]
    status, output, _ = run_cli(capsys, "diff", *nightly, "--all", "--json")
    assert (status, [json.loads(line) for line in output.splitlines()]) == (1, samples)
    assert "\u202e" not in output
    assert "reject: none -> unknown_topic" in run_cli(capsys, "diff", *nightly, "--all")[1].splitlines()[-1]


def test_equal_fingerprints_read_only_the_manifests(nightly, tmp_path, capsys):
    shutil.copytree(nightly[1], tmp_path, dirs_exist_ok=True)
    for path, entry in Dataset(tmp_path).files.items():
        (tmp_path / path).write_bytes(bytes(entry["bytes"]))
    assert run_cli(capsys, "diff", nightly[1], tmp_path) == (0, "the data sets have the same content\n", "")
    assert run_cli(capsys, "diff", nightly[1], tmp_path, "--all") == (0, "", "")
    status, _, errors = run_cli(capsys, "diff", nightly[0], tmp_path)
    assert status == 2 and "has changed" in errors


def test_missing_or_resized_file_is_an_error_with_a_working_repair_command(tmp_path, capsys):
    questions = [create_question("Ada", "Elmsea")]
    damaged = build_dataset(tmp_path, "kb", questions, FACTS)
    intact = shutil.copytree(damaged, tmp_path / "intact")
    (damaged / "train/part-00000.parquet").unlink()
    status, _, errors = run_cli(capsys, "diff", intact, damaged)
    assert status == 2 and "is damaged: train/part-00000.parquet is missing" in errors
    shutil.copy(intact / "train/part-00000.parquet", damaged / "train")
    shutil.copy(damaged / "kb/relations.parquet", damaged / "kb/entities.parquet")
    with pytest.raises(hopgraph.InputError, match=r"entities\.parquet has changed; .* build command with --overwrite"):
        hopgraph.diff(damaged, intact, all=True)
    build_dataset(tmp_path, "kb", questions, FACTS, overwrite=True)
    assert Dataset(damaged).list_integrity_errors() == [] and hopgraph.diff(intact, damaged)["same"]


@pytest.fixture(scope="module")
def notes_diff(tmp_path_factory):
    before = (
        "# Billing\n\nRefunds take five days.\n\n# Falcon\n\nFalcon is led by Ida. It sits in Oslo.\n\n"
        "Falcon is small.\n\n# Setup\n\n## Linux\n\nAsk Falcon.\n"
    )
    after = before.replace("Refunds take five", "Late fees apply.\n\nRefunds take nine")
    questions = [{"question": "Who leads Falcon?", "answers": ["Ida"], "supporting_facts": [["Falcon", 0]]}]
    texts = before, after.replace("Oslo", "Bergen").replace("Setup", "Install")
    paths = [build_dataset(tmp_path_factory.mktemp("notes"), "multihop", questions, text, "a.md") for text in texts]
    return hopgraph.diff(*paths)


def test_ambiguous_paragraphs_are_not_paired_and_headings_are_shown(notes_diff):
    paragraphs, links = (notes_diff["sources"][name]["sample"] for name in ("paragraphs", "links"))
    assert sorted(map(format_change, paragraphs)) == [
        "+ a > Billing | Late fees apply.",
        "+ a > Billing | Refunds take nine days.",
        "+ a > Install > Linux | Ask Falcon.",
        "- a > Billing | Refunds take five days.",
        "- a > Setup > Linux | Ask Falcon.",
        "~ a > Falcon | Falcon is led by Ida. It sits in Oslo. -> Falcon is led by Ida. It sits in Bergen.",
    ]
    assert {"+ a > Install > Linux | a > Falcon | title", "- a > Setup > Linux | a > Falcon | title"} <= set(
        map(format_change, links)
    )


def test_edited_gold_paragraph_does_not_change_labels(notes_diff):
    assert [change["fields"] for change in notes_diff["splits"]["train"]["sample"]] == [["graph"]]


def test_questions_with_default_ids_are_paired_only_if_unambiguous(tmp_path):
    ada, bo, cy, di = (create_question(topic, "Elmsea") for topic in ("Ada", "Bo", "Cy", "Di"))
    before = build_dataset(tmp_path / "before", "kb", [ada, ada, bo, di], FACTS)
    questions = [ada, ada, cy, bo | {"question": "where is [Bo] from"}, di | {"answers": ["Yew"]}]
    after = build_dataset(tmp_path / "after", "kb", questions, FACTS + "Elmsea|near|Oslo\n")
    train = hopgraph.diff(before, after)["splits"]["train"]
    assert list_changes(train) == [["train-3", "train-4"], ["train-3"], ["train-1", "train-2", "train-5"]]
    assert [change["fields"] for change in train["sample"][3:]] == [["graph"], ["graph"], ["labels"]]


def test_help_names_both_data_sets(capsys):
    with contextlib.suppress(SystemExit):
        main(["diff", "--help"])
    assert re.search(r"BEFORE +the earlier .*AFTER +the later", capsys.readouterr().out, re.DOTALL)


def test_edited_reject_is_a_change_although_fingerprints_are_equal(tmp_path):
    paths = [build_dataset(tmp_path / name, "kb", [create_question("Nobody", name)], FACTS) for name in "ab"]
    result = hopgraph.diff(*paths)
    assert result["fingerprint"]["before"] == result["fingerprint"]["after"]
    assert (result["same"], result["splits"]["train"]["changed"]) == (False, ["train-1"])


def test_repeated_ids_duplicates_and_edited_text(tmp_path):
    ada, bo, cy = (create_question(topic, "Wick") for topic in ("Ada", "Bo", "Cy"))
    before = [ada | {"id": "x"}, bo | {"id": "x"}, cy | {"id": "old"}, ada, ada, bo]
    after = [cy | {"id": "x"}, ada | {"id": "x"}, bo | {"id": "x"}, cy, ada, bo, cy | {"id": "new"}]
    paths = [build_dataset(tmp_path / str(len(questions)), "kb", questions, FACTS) for questions in (before, after)]
    assert list_changes(hopgraph.diff(*paths)["splits"]["train"]) == [["x", "new"], ["old"], ["train-4"]]


@pytest.mark.parametrize("prefix", ["train-", "ticket#"])
def test_explicit_ids_that_look_generated_are_matched_by_id(prefix, tmp_path):
    def build_questions(name, topics):
        questions = [create_question(topic, "Wick", id=f"{prefix}{number}") for number, topic in topics.items()]
        return build_dataset(tmp_path / name, "kb", questions, FACTS)

    before = build_questions("before", {1: "Ada", 2: "Nobody", 3: "Cy", 4: "Di"})
    after = build_questions("after", {1: "Nobody", 2: "Ada", 4: "Di", 7: "Cy"})
    expected = [[f"{prefix}7"], [f"{prefix}3"], [f"{prefix}1", f"{prefix}2"]]
    assert list_changes(hopgraph.diff(before, after)["splits"]["train"]) == expected


def test_blank_nodes_are_identified_by_their_triples(tmp_path):
    def build_offers(name, prices):
        offers = (f"<{item}> <offer> [ <price> [ <amount> {price} ] ] .\n" for item, price in prices)
        questions = [{"id": item, "question": f"what does [{item}] cost", "answers": ["1"]} for item in ("tea", "jam")]
        return build_dataset(tmp_path / name, "kb", questions, "".join(offers), "kb.ttl", hops=3, max_fanout=1)

    before = build_offers("before", [("tea", 1), ("jam", 2), ("oat", 3)])
    reordered = hopgraph.diff(before, build_offers("reordered", [("oat", 3), ("jam", 2), ("tea", 1)]))
    assert reordered["same"] and reordered["fingerprint"]["before"] != reordered["fingerprint"]["after"]
    swapped = hopgraph.diff(before, build_offers("swapped", [("oat", 2), ("jam", 3), ("tea", 1)]))
    assert list_changes(swapped["splits"]["train"]) == [[], [], ["jam"]]
    assert list_changes(swapped["sources"]["facts"]) == [4, 4, 2]


@pytest.mark.parametrize("task", store.QUESTIONS)
def test_format_1_equals_a_new_build_in_parts(task, tmp_path):
    keywords = {
        "kb": {"source": "Mill Pond|made_by|Ada Fenwick\nAda Fenwick|born_in|Elmsea\n"},
        "numeric": {"ner": "rules"},
        "multihop": {"source": format_json_lines(store.PARAGRAPHS), "source_name": "corpus.jsonl"},
    }
    questions = [store.QUESTIONS[task][1], *store.QUESTIONS[task]]
    split_side_tables(path := build_dataset(tmp_path, task, questions, **keywords[task]))
    result = hopgraph.diff(store.STORED / "1" / task, path)
    # The retriever gives the second multihop question another graph than the stored one.
    expected = [["train-1", "train-3"], ["train-2"], []] if task == "multihop" else [["train-3"], [], []]
    assert list_changes(result["splits"]["train"]) == expected
    assert all(list_changes(source) == [0, 0, 0] for source in result["sources"].values())
    assert list(result["options"]) == (["lexical_only"] if task == "multihop" else [])


def test_data_sets_of_different_tasks_differ(capsys):
    paths = store.STORED / "1/kb", store.STORED / "1/multihop"
    result = hopgraph.diff(*paths)
    assert list_changes(result["splits"]["train"]) == [["train-1", "train-2"], ["train-1", "train-2", "train-3"], []]
    assert (result["sources"]["facts"]["removed"], result["sources"]["paragraphs"]["added"]) == (2, 3)
    status, output, _ = run_cli(capsys, "diff", *paths)
    assert status == 1 and "task: kb -> multihop" in output


def test_split_of_one_data_set_is_added_whole(nightly, sample):
    test = hopgraph.diff(nightly[0], sample)["splits"]["test"]
    assert test["added"] == [row["id"] for row in hopgraph.show(sample, split="test")]
    assert test["coverage"]["any_answer"]["before"] is None


def test_data_sets_on_an_object_store_give_the_local_result(nightly):
    with object_store("s3") as server:
        for before, after in (nightly, (store.STORED / "1/kb", store.STORED / "1/multihop")):
            root = StoragePath.from_path(server.create_directory_uri())
            for path, content in read_directory(after).items():
                (root / path).write_bytes(content)
            assert hopgraph.diff(before, root.uri) == hopgraph.diff(before, after)


def test_renamed_input_is_no_difference_and_equal_names_are_kept_apart():
    def list_inputs(*files):
        return [{"role": "kb", "name": file[0], "sha256": file[1]} for file in files]

    differences = compare_inputs(list_inputs("a1", "b2", "b3", "b4"), list_inputs("c1", "b3", "b5", "d6"))
    expected = [("b", "2", "5"), ("b", "4", None), ("d", None, "6")]
    assert [(entry["name"], entry["before"], entry["after"]) for entry in differences] == expected


def test_long_texts_are_shown_from_their_first_difference():
    before, after = ({"title": "T", "text": "a" * 200 + word} for word in ("", " more"))
    line = format_change({"change": "changed", "before": before, "after": after, "fields": ["text"]})
    assert line == f"~ T | ...{'a' * 20} -> ...{'a' * 20} more"
