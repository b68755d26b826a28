"""Whole builds, through Beam."""

import shutil

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format import kb
from hopgraph import InputError
from tests.helpers import build_kb, format_json_lines, get_public_data, read_directory, read_json_lines, write_file

KB = """Salt Road|has_tags|harbour
Harbour|has_genre|Drama
Dover, Again (Reel [2])|release_year|1997
Fen|has_genre|Comedy
Fen|has_genre|Comedy
Moor|has_genre|Western
"""
QUESTIONS = [
    {"id": "K1", "question": "what genre is [Harbour]", "answers": ["Drama"]},
    {"id": "K3", "question": "when was [Dover, Again (Reel [2])] released", "answers": ["1997"]},
    {"id": "K4", "question": "what genre is [Glass Orchard]", "answers": ["Drama"]},
    {"id": "K5", "question": "what genre is [Fen]", "answers": ["Western"]},
    {"id": "D4", "question": "what joins [Fen] and [Moor]", "answers": ["Comedy", "Nothing"]},
    {"id": "D4", "question": "what genre is [Moor]"},
]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return build_kb(
        tmp_path_factory.mktemp("cases"), KB, test=format_json_lines(QUESTIONS) + "{oops\n", hops=2, skip_bad=True
    )


def labels(dataset, row_id):
    return [node["label"] for node in next(hopgraph.show(dataset, row_id))["nodes"]]


def reported(dataset, file):
    return [(line["reason"], line.get("id"), line["line"]) for line in read_json_lines(dataset / file)]


def test_k1_names_that_differ_by_case_are_distinct(cases):
    assert labels(cases[0], "K1") == ["Harbour", "Drama"]
    assert cases[1]["kb"]["entities"] == 10


def test_k3_a_name_with_brackets_is_one_topic(cases):
    assert labels(cases[0], "K3") == ["Dover, Again (Reel [2])", "1997"]


def test_k4_rows_and_rejects_add_up_to_the_questions(cases):
    dataset, info = cases
    assert (info["splits"]["test"]["rows"], info["splits"]["test"]["rejected"]) == (5, 2)
    assert reported(dataset, "rejects.jsonl") == [("unknown_topic", "K4", 3), ("broken_record", "test-7", 7)]
    with pytest.raises(InputError, match="'Glass Orchard' is not in the knowledge base"):
        hopgraph.show(dataset, "K4")


def test_k5_repeats_and_answers_out_of_reach_are_reported(cases):
    dataset, info = cases
    assert labels(dataset, "K5") == ["Fen", "Comedy"]
    assert (info["kb"]["triples"], info["kb"]["repeated_triples"]) == (5, 1)
    assert info["splits"]["test"]["coverage"] == {"any_answer": 3 / 4, "all_answers": 2 / 4}
    assert reported(dataset, "warnings.jsonl") == [
        ("case_variants", None, None),
        ("repeated_triple", None, 5),
        ("answer_out_of_reach", "K5", 4),
        ("unknown_answer", "D4", 5),
        ("repeated_id", "D4#2", 6),
    ]


def test_d4_both_rows_with_one_id_stay(cases):
    assert labels(cases[0], "D4") == ["Fen", "Moor", "Comedy", "Western"]
    assert labels(cases[0], "D4#2") == ["Moor", "Western"]


def test_without_train_labels_the_fanout_is_100(cases):
    assert cases[1]["options"]["max_fanout"] == 100


def test_graphs_do_not_depend_on_labels_and_like_reuses_options(sample, sample_files, tmp_path):
    lines = sample_files["train"].read_text().splitlines()
    labelled, unlabelled = "\n".join(lines), "\n".join(line.partition("\t")[0] for line in lines)
    dataset, info = build_kb(tmp_path, sample_files["kb"], dev=labelled, test=unlabelled, like=sample)
    dev, test = (
        pq.read_table(dataset / split).drop_columns(["id", *kb.FORMAT.label_columns]) for split in ("dev", "test")
    )
    assert dev.num_rows == len(lines) and dev.equals(test)
    assert info["options"]["max_fanout"] == hopgraph.info(sample)["options"]["max_fanout"] == 25
    assert info["splits"]["test"]["coverage"] == {"any_answer": None, "all_answers": None}


def test_cut_rows_are_counted_and_a_split_may_be_all_rejects(tmp_path):
    _, info = build_kb(tmp_path, "a|r|b\na|r|c\n", train="[a]\tb\n[b]\ta\n", test="[z]\ta\n", hops=1, max_nodes=2)
    assert info["splits"]["train"]["warnings"] == {"cut_at_max_nodes": 1}
    assert (info["splits"]["test"]["rows"], info["splits"]["test"]["rejected"]) == (0, 1)


def test_how_the_files_were_saved_leaves_the_fingerprint_alone(sample, sample_files, tmp_path):
    triples = reversed(sample_files["kb"].read_text().replace("|", "\t").splitlines())
    questions = sample_files["train"].read_text().replace("\n", "\r\n\r\n")
    options = {key: value for key, value in sample_files.items() if key not in ("kb", "train")}
    _, info = build_kb(tmp_path, "\ufeff" + "\n".join(triples), train=questions, **options)
    assert info["fingerprint"] == hopgraph.info(sample)["fingerprint"]


class TestTheFolder:
    @pytest.fixture
    def copy(self, sample, tmp_path):
        return shutil.copytree(sample, tmp_path / "dataset")

    def test_the_same_build_repairs_and_keeps_what_is_whole(self, copy, sample, sample_files):
        kept = (copy / "train/part-00000.parquet").stat().st_ino
        write_file(copy / "test/part-00000.parquet", "damaged")
        hopgraph.build("kb", out=copy, **sample_files)
        assert read_directory(copy) == read_directory(sample)
        assert (copy / "train/part-00000.parquet").stat().st_ino == kept

    def test_another_build_needs_overwrite_and_deletes_only_our_files(self, copy, sample_files):
        write_file(copy / "train/notes.txt", "mine")
        with pytest.raises(InputError, match=r"other inputs and options.*--overwrite"):
            hopgraph.build("kb", out=copy, kb=sample_files["kb"])
        hopgraph.build("kb", out=copy, kb=sample_files["kb"], overwrite=True)
        assert [path for path in read_directory(copy) if path.startswith(("train", "dev", "test"))] == [
            "train/notes.txt"
        ]
        assert hopgraph.verify(copy) == []

    def test_bad_input_does_not_cost_the_old_data_set(self, copy, sample):
        with pytest.raises(InputError, match="line 2"):
            build_kb(copy.parent, "a|r|b\noops\n", overwrite=True)
        assert read_directory(copy) == read_directory(sample)

    def test_somebody_elses_folder(self, tmp_path):
        write_file(tmp_path / "dataset/notes.txt", "mine")
        with pytest.raises(InputError, match="not a hopgraph data set"):
            build_kb(tmp_path, "a|r|b\n")
        write_file(tmp_path / "dataset/train/part-00000.parquet", "from Spark")
        with pytest.raises(InputError, match=r"part-00000\.parquet would be lost"):
            build_kb(tmp_path, "a|r|b\n", overwrite=True)
        assert len(read_directory(tmp_path / "dataset")) == 2


def test_real_metaqa(tmp_path):
    folder = get_public_data("metaqa")
    files = {"kb": folder / "kb.txt", "train": folder / "3-hop/qa_dev.txt", "test": folder / "3-hop/qa_test.txt"}
    info = hopgraph.build("kb", hops=3, out=tmp_path / "out", **files)
    assert [info["kb"][key] for key in ("triples", "entities", "relations")] == [133_582, 43_234, 9]
    test = info["splits"]["test"]
    assert (test["rows"], test["rejected"]) == (14_274, 0)
    assert test["coverage"]["all_answers"] >= 0.999 and test["mean_nodes"] <= 700
