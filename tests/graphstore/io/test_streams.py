"""Compressed files and text encodings."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd

import pytest

import hopgraph
from hopgraph import InputError
from tests.helpers import read_file_triples, run_cli, write_file

TABLE = "name,city\r\nRenée Fenn,Köln\r\n"
TRIPLES = [("Renée Fenn", "city", "Köln")]


def create_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


COMPRESSORS = {
    "staff.csv": bytes,
    "staff.csv.gz": gzip.compress,
    "staff.csv.bz2": bz2.compress,
    "staff.csv.xz": lzma.compress,
    "STAFF.CSV.ZST": zstd.compress,
    "staff.zip": lambda content: create_zip({"export/": b"", "export/a.csv": content, "__MACOSX/._a.csv": b"\0"}),
}


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "UTF-16LE", "mac_roman"])
def test_compression_and_encoding_change_no_fact(tmp_path, name, encoding):
    file = write_file(tmp_path / name, COMPRESSORS[name](TABLE.encode(encoding)))
    assert read_file_triples(file, key="name", encoding=encoding) == (TRIPLES, [])


@pytest.mark.parametrize("name", list(COMPRESSORS)[1:])
def test_truncated_archive_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="cannot decompress"):
        read_file_triples(write_file(tmp_path / name, COMPRESSORS[name](TABLE.encode())[:-12]), key="name")


def test_zip_member_names_the_format(tmp_path):
    file = write_file(tmp_path / "kb.zip", create_zip({"kb.nt": "<urn:a> <urn:p> <urn:b> .\n"}))
    assert read_file_triples(file)[0] == [("urn:a", "urn:p", "urn:b")]


def test_zip_of_several_files_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"found 2 \('a.csv, b.csv'\); unpack it"):
        read_file_triples(write_file(tmp_path / "kb.zip", create_zip({"a.csv": TABLE, "b.csv": TABLE})), key="name")


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (TABLE.encode("cp1252"), "utf-8", "line 2: this is not UTF-8 text; .*--encoding"),
        (TABLE.encode("utf-16"), "utf-8", "line 1: this is not UTF-8 text; .*--encoding"),
        (TABLE.encode("utf-16le"), "cp1252", "line 1: this is not CP1252 text; .*--encoding"),
        (TABLE.encode() + b"\x81", "cp1252", "line 3: this is not CP1252 text"),
        (TABLE.encode(), "cp1252", "is UTF-8 text, and --encoding cp1252"),
        (b"name,city", "utf-16", "line 1: this is not utf-16 text"),
        (TABLE.encode(), "base64", "unknown --encoding 'base64'"),
        (TABLE.encode(), "klingon", "unknown --encoding 'klingon'"),
    ],
)
def test_wrong_encoding_is_refused(tmp_path, content, encoding, message):
    with pytest.raises(InputError, match=message):
        read_file_triples(write_file(tmp_path / "staff.csv", content), key="name", encoding=encoding)


@pytest.mark.parametrize("name", ["kb.nt", "kb.ttl"])
def test_rdf_literal_may_contain_nul(tmp_path, name):
    assert read_file_triples(write_file(tmp_path / name, '<urn:a> <urn:p> "x\0y" .\n'))[0] == [
        ("urn:a", "urn:p", '"x\0y"')
    ]


def test_annotate_and_score_take_an_encoding(tmp_path, capsys):
    file = write_file(tmp_path / "text.txt", "Köln paid €5.".encode("cp1252"))
    status, output, _ = run_cli(capsys, "annotate", file, "--ner", "rules", "--encoding", "cp1252", "--json")
    assert (status, json.loads(output)["text"]) == (0, "Köln paid €5.")
    gold = write_file(tmp_path / "gold.csv", "id,question,answer\nq,Where?,Köln\n".encode("utf-16"))
    predictions = write_file(tmp_path / "predictions.jsonl", '{"id": "q", "answers": ["Köln"]}')
    assert hopgraph.score("kb", gold, predictions, encoding="utf-16")["hits_at_1"] == 1


def test_encoding_applies_to_every_text_input_of_a_build(tmp_path):
    files = {"corpus/a.md": "# Köln\n\nRenée lives there.\n", "questions.csv": "question,answer\nWo lebt Renée?,Köln\n"}
    fingerprints = set()
    for encoding in ("utf-8", "utf-16"):
        for name, content in files.items():
            write_file(tmp_path / encoding / name, content.encode(encoding))
        inputs = {
            "corpus": tmp_path / encoding / "corpus",
            "lexical_only": True,
            "train": tmp_path / encoding / "questions.csv",
        }
        info = hopgraph.build("multihop", out=tmp_path / encoding / "data", encoding=encoding, workers=1, **inputs)
        fingerprints.add(info["fingerprint"])
    assert len(fingerprints) == 1
