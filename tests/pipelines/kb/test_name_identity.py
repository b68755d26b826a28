"""Which rows and spellings of a table are one entity."""

import random
import unicodedata

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.text.naming import normalize_name
from hopgraph import InputError
from pipelines.build import partitioning
from tests.helpers import read_directory, read_json_lines, run_cli, write_file

DECOMPOSED = unicodedata.normalize("NFD", "Zoë Müller")


@pytest.mark.parametrize(
    "spelling", [DECOMPOSED, "Zoë\u00a0Müller", "Zoë  Müller", "\u200eZoë Mül\u00adler\u200b", "Zoë\u202fMüller"]
)
def test_spellings_that_display_alike_are_normalized(spelling):
    assert normalize_name(spelling) == "Zoë Müller"


@pytest.mark.parametrize("name", ["x²", "می\u200cخواهم", "ＡＢＣ", "two\nlines"])  # noqa: RUF001
def test_visible_differences_are_kept(name):
    assert normalize_name(name) == name


def test_equivalent_spellings_are_one_entity_in_kb_and_questions(tmp_path):
    rows = f"name,manager\nZoë Müller,\nKai Roth,Zoë\u00a0Müller\nLia Stern,{DECOMPOSED}\nMax Wolf,Kai Roth\n"
    questions = write_file(tmp_path / "q.txt", f"who leads [Kai\u00a0Roth]\t{DECOMPOSED}\n")
    info = hopgraph.build(
        "kb", kb=write_file(tmp_path / "staff.csv", rows), key="name", train=questions, out=tmp_path / "data"
    )
    labels = pq.read_table(tmp_path / "data/kb/entities.parquet")["label"].to_pylist()
    assert labels == ["Kai Roth", "Lia Stern", "Max Wolf", "Zoë Müller"]
    assert info["splits"]["train"]["coverage"]["all_answers"] == 1


def test_case_variants_are_distinct_and_counted(tmp_path, capsys):
    file = write_file(
        tmp_path / "kb.csv", "s,p,o\nTurbines,made_by,Weir\nturbines,located_in,Lunde\nWeir,located_in,Osby\n"
    )
    status, output, _ = run_cli(capsys, "build", "kb", "--kb", file, "--out", tmp_path / "data", "--workers", 1)
    assert status == 0 and "5 entities" in output and "1 case variants" in output
    [warning] = read_json_lines(tmp_path / "data/warnings.jsonl")
    assert warning["detail"] == "'Turbines', 'turbines' are different entities"


def test_conflicting_key_is_refused_and_preserves_existing_dataset(tmp_path):
    file = write_file(tmp_path / "staff.csv", "name,city\nAda,Oslo\nBo,Porto\nAda,Oslo\n")
    hopgraph.build("kb", kb=file, key="name", out=tmp_path / "data", workers=1)
    expected = read_directory(tmp_path / "data")
    write_file(file, "name,city\nAda,Oslo\nBo,Porto\nAda,Ghent\n")
    with pytest.raises(InputError, match=r"line 4: the key 'Ada' has other values at .*line 2; .*--merge-rows"):
        hopgraph.build("kb", kb=file, key="name", out=tmp_path / "data", workers=1, overwrite=True)
    assert read_directory(tmp_path / "data") == expected


def test_records_on_one_line_of_json_are_separate_rows(tmp_path):
    file = write_file(tmp_path / "a.json", '[{"name": "Ada", "city": "Oslo"}, {"name": "Ada", "city": "Rome"}]')
    with pytest.raises(InputError, match="the key 'Ada' has other values"):
        hopgraph.build("kb", kb=file, key="name", out=tmp_path / "data")
    assert not (tmp_path / "data").exists()
    assert hopgraph.build("kb", kb=file, key="name", merge_rows=True, out=tmp_path / "data")["kb"]["triples"] == 2


def find_repeated_keys_reference(tables):
    repeats, first_in_file, first_in_column = [], {}, {}
    for file_index, rows in enumerate(tables):
        for line, (key, *cells) in enumerate(rows, 2):
            values = {column: set(cell.split("|")) for column, cell in enumerate(cells) if cell}
            differs = bool(values) and first_in_file.setdefault((file_index, key), values) != values
            for column, value_set in values.items():
                differs |= first_in_column.setdefault((key, column), value_set) != value_set
            if differs:
                repeats.append((file_index, line))
    return repeats


@pytest.mark.parametrize("seed", range(2))
def test_repeated_keys_match_the_reference(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 20_000)
    rng = random.Random(seed)
    tables = [
        [
            [f"k{rng.randrange(60)}", *rng.choices(["", "1", "1", "1", "2", "1|2", "2|1|1"], k=2)]
            for _ in range(rng.randint(60, 120))
        ]
        for _ in range(2)
    ]
    files = [
        write_file(tmp_path / f"{index}.csv", "".join(",".join(row) + "\n" for row in [["name", "x", "y"], *rows]))
        for index, rows in enumerate(tables)
    ]
    hopgraph.build("kb", kb=files, key="name", merge_rows=True, out=tmp_path / "data")
    warnings = [line for line in read_json_lines(tmp_path / "data/warnings.jsonl") if line["reason"] == "repeated_key"]
    assert [(int(line["file"][0]), line["line"]) for line in warnings] == find_repeated_keys_reference(tables)
