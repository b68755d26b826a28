import bz2
import gzip
import random

import pytest

from graphstore.io import text_files
from hopgraph import InputError
from pipelines.readers import inputs
from tests.helpers import read_file_triples, write_file

CLEAN = "Salt Road|has_genre|Drama\nCafé Noir|code|007\n"
TRIPLES = [("Salt Road", "has_genre", "Drama"), ("Café Noir", "code", "007")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("kb.txt", CLEAN),
        ("kb.tsv", CLEAN.replace("|", "\t")),
        ("kb.txt", "\ufeff" + CLEAN),
        ("kb.txt", CLEAN.replace("\n", "\r\n")),
        ("kb.txt", CLEAN.replace("\n", "\r")),
        ("kb.txt", CLEAN.rstrip()),
        ("kb.txt", "\n" + CLEAN.replace("\n", "\n\n  \n||\n")),
        ("kb.txt", CLEAN.replace("|", " | ")),
        ("kb.txt", CLEAN.replace("\n", "|\n")),
        ("kb.txt", "Subject|Predicate|Object\n" + CLEAN),
        ("kb.txt", "My films\t\t\n\nHEAD\tRELATION\tTAIL\n" + CLEAN.replace("|", "\t")),
        ("kb.csv", CLEAN.replace("|", ",")),
        ("kb.csv", "Films;;\nsubject;relation;object\n" + CLEAN.replace("|", ";")),
        ("kb.tsv", '"s"\t"p"\t"o"\n"Salt Road"\t"has_genre"\t"Drama"\n"Café Noir"\t"code"\t007\n'),
        ("kb.csv", 'object,relation,subject,note\nDrama,has_genre,Salt Road,"old, good"\n007,code,Café Noir,\n'),
        ("KB.TXT.GZ", gzip.compress(("\ufeff" + CLEAN).encode())),
        ("kb.txt.bz2", bz2.compress(CLEAN.encode())),
    ],
)
def test_file_variants_give_same_triples(tmp_path, name, content):
    assert read_file_triples(write_file(tmp_path / name, content)) == (TRIPLES, [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("kb.txt", "Left|Right|has_genre|Comedy\n", r"kb.txt, line 1: expected 3 fields .* found 4 in"),
        ("kb.txt", CLEAN + "a||c\n", "line 3: .* an empty one"),
        ("kb.txt", "My films\n" + CLEAN, "line 1: .* 'My films'"),
        ("kb.txt", "Left, Up, Down|Right|has_genre|Comedy\n", "line 1: .* found 4 in"),
        ("kb.txt", "who made [A]\tB|C|D\n", "line 1: .* with a tab"),
        ("kb.txt", "<urn:a>\t<urn:p>\t<urn:b> .\n", "line 1: this looks like RDF"),
        ("kb.txt", "just some words\n", r"line 1: .* separated by \| or by tabs"),
        ("kb.txt", CLEAN.encode("latin-1"), "line 2: this is not UTF-8"),
        ("kb.txt", CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("kb.txt.gz", CLEAN, "cannot decompress"),
        ("kb.txt.gz", gzip.compress(CLEAN.encode())[:-9], "cannot decompress"),
    ],
)
def test_malformed_file_error_names_line(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_file_triples(write_file(tmp_path / name, content))


@pytest.mark.parametrize(
    "content",
    [
        "paris,capital,france\nrome,river,tiber\nlyon,country,france\n",
        "paris,capital,france\n" + "".join(f"town {n},mayor,person {n}\n" for n in range(200)) + "rome,capital,italy\n",
        "Paris,capital,France\nRome,river,Tiber\n",
        "Q90,P17,Q142\nQ220,P206,Q13712\n",
        "Paris,capital,France\n",
    ],
    ids=range(5),
)
def test_first_row_is_triple_given_evidence(tmp_path, content):
    assert read_file_triples(write_file(tmp_path / "kb.csv", content))[0] == [
        tuple(row.split(",")) for row in content.splitlines()
    ]


def test_short_pipe_file_needs_no_shared_values(tmp_path):
    file = write_file(tmp_path / "kb.txt", "ada|knows|bo\ncy|likes|di\n")
    assert read_file_triples(file)[0] == [("ada", "knows", "bo"), ("cy", "likes", "di")]


@pytest.mark.parametrize("size", ["small", '12" single'])
def test_large_csv_is_not_split_inside_cell(tmp_path, monkeypatch, size):
    monkeypatch.setattr(inputs, "MIN_SPLIT_BYTES", 3)
    triples = [(f"e{index}", "note", 'one\na,"b,c\ntwo') for index in range(20)]
    rows = "".join(f'{head},note, "one\na,""b,c\ntwo"\r\n' for head, _, _ in triples)
    file = write_file(tmp_path / "kb.csv", f"s,p,o\ne0,size,{size}\n{rows}")
    assert read_file_triples(file) == ([("e0", "size", size), *triples], [])


def test_names_keep_unusual_characters(tmp_path):
    triples = [
        ("Left|Right", "p", "a\u2028b\x0cc"),
        ('12" Single', "p", "NA"),
        ('"Heroes"', "p", '"Q" Ships'),
        ('"Heroes"', "p", '"Blackout"'),
    ]
    assert (
        read_file_triples(write_file(tmp_path / "kb.txt", "".join("\t".join(t) + "\n" for t in triples)))[0] == triples
    )


def test_spreadsheet_quotes_are_removed(tmp_path):
    file = write_file(tmp_path / "kb.txt", '"Dover, Again"\tp\t"12"" Single"\n"Left|Right"\t"p"\t"x"\n')
    assert read_file_triples(file)[0] == [("Dover, Again", "p", '12" Single'), ("Left|Right", "p", "x")]


def test_oversized_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 3: no line feed in 1 MB"):
        read_file_triples(write_file(tmp_path / "kb.txt", CLEAN + "x" * (2 << 20)))


@pytest.mark.parametrize("seed", range(20))
def test_byte_ranges_match_sequential_read(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(inputs, "MIN_SPLIT_BYTES", rng.randint(1, 60))
    lines = ["s|p|o", "a|b|c", *rng.choices(["é|r|x", "long name|r|y", "", "two|fields", "1|2|3|4"], k=40)]
    content = rng.choice(["", "\ufeff"]) + "".join(line + rng.choice(["\n", "\r\n"]) for line in lines)
    triples, skipped = read_file_triples(write_file(tmp_path / "kb.txt", content), skip_bad=True)
    assert triples == [tuple(line.split("|")) for line in lines[1:] if line.count("|") == 2]
    assert [report["line"] for report in skipped] == [
        n for n, line in enumerate(lines, 1) if line and line.count("|") != 2
    ]
