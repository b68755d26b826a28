"""The vectorized block readers, compared with the row-by-row readers."""

import json
import random

import numpy as np
import pytest

from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from hopgraph import InputError
from pipelines.kb.columns import TRIPLE_COLUMNS
from pipelines.kb.sources import ntriples, records, separated
from pipelines.kb.sources.reading import read_triples
from pipelines.readers.cells import SEPARATORS, UnclosedQuoteError, ends_inside_cell, parse_line, parse_row, trim_cells
from pipelines.readers.inputs import FileSplit, InputFormat
from pipelines.readers.rows import index_lines, parse_rows, read_indexed_lines
from pipelines.readers.tables import TableFormat
from tests.helpers import write_file

CELLS = [*"abcdefgh", "é ü", " a\u00a0", "", " ", "\u3000", "\\N", "\\Nx", "a|b", "[1]", "{a}", "a\tb", '"q"']
QUOTED_CELLS = ['"a,b;c"', '"two\nlines"', '"a\n\n""b"""', '12" single', '""']


def read_triples_or_error(file_split, skip_bad=True):
    skipped, prefixes = [], {}
    try:
        tables = read_triples(file_split, skip_bad, skipped, prefixes)
        return [row for table in tables for row in table.to_pylist()], skipped, prefixes
    except InputError as error:
        return str(error)


def write_random_table(rng, monkeypatch, path, separator, width):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", rng.choice([1, 50, 5000]))
    sizes = rng.choices([0, 1, width - 1, width, width, width, width + 1], k=30)
    lines = [separator.join(rng.choices([*CELLS, *rng.choice([[], QUOTED_CELLS])], k=size)) for size in sizes]
    return StoragePath.from_path(write_file(path, rng.choice(["\n", "\r\n", "\r", "\n\ufeff"]).join(lines)))


@pytest.mark.parametrize("name", SEPARATORS)
def test_block_parser_matches_line_parser(tmp_path, monkeypatch, name):
    for seed in range(10):
        file = write_random_table(random.Random(seed), monkeypatch, tmp_path / "t", SEPARATORS[name], 3)
        actual = {}
        for lines in read_indexed_lines(file_split := FileSplit(file, InputFormat(name), "kb", 0)):
            rows = parse_rows(file_split, lines, 3)
            actual |= {line: trim_cells(rows.get_row(index)) for index, line in enumerate(rows.line_numbers)}
            actual |= rows.errors
        parsed = {
            line_number: parse_line(line, SEPARATORS[name])
            for line_number, line in text_files.read_numbered_lines(file)
        }
        expected = {
            line_number: trim_cells(row) if isinstance(row, list) else str(row) for line_number, row in parsed.items()
        }
        assert actual == {line_number: [] for line_number in actual} | expected


@pytest.mark.parametrize("names", [("key", "x", "y"), ("", "x", "", "Key"), ("Unnamed: 0", "key", "z")])
def test_vectorized_wide_table_reader_matches_row_reader(tmp_path, monkeypatch, names):
    triple_count = 0
    for seed in range(20):
        name = (rng := random.Random(seed)).choice(list(SEPARATORS))
        file = write_random_table(rng, monkeypatch, tmp_path / "t", SEPARATORS[name], len(names))
        file_split = FileSplit(
            file, TableFormat(name, False, seed % 3, quoted=True, names=names, keys=("key",)), "kb", 0
        )
        actual = read_triples_or_error(file_split), read_triples_or_error(file_split, skip_bad=False)
        with monkeypatch.context() as patch:
            patch.setattr(records, "_extract_plain_triples", lambda _, batch: ([], np.arange(len(batch.line_numbers))))
            assert actual == (read_triples_or_error(file_split), read_triples_or_error(file_split, skip_bad=False))
        triple_count += 0 if isinstance(actual[0], str) else len(actual[0][0])
    assert triple_count > 50


@pytest.mark.parametrize("separator", SEPARATORS.values())
def test_open_cell_detection_matches_row_parser(separator):
    rng = random.Random(0)
    for _ in range(400):
        text = "".join(rng.choices(['"', '"', " ", "é", separator, "\n"], k=rng.randrange(12)))
        lines, index, row = text.split("\n"), 0, None
        while index < len(lines):
            row, line_count = parse_row(lines, index, separator)
            index += line_count
        assert ends_inside_cell(text.encode(), separator) == isinstance(row, UnclosedQuoteError), text


NAMES = [*"abcdefghijkl", "é", "東京", "x y", "type", "''", "\u201d", "\u3003", "a\u2003", "\u0085a", "\x1fa", "a\x01b"]


@pytest.mark.parametrize("names", [("s", "p", "o"), ("o", "note", "s", "", "p")])
@pytest.mark.parametrize("name", SEPARATORS)
def test_plain_row_kernel_matches_table_reader(tmp_path, monkeypatch, name, names):
    extract_plain_rows, plain_counts = separated._extract_plain_rows, []

    def count_plain_rows(*arguments):
        plain_counts.append(len((result := extract_plain_rows(*arguments))[0]))
        return result

    input_format = TableFormat(name, quoted=name in ("csv", "semicolon"), names=names, fields=TRIPLE_COLUMNS)
    for seed in range(10):
        rng, width = random.Random(seed), len(names)
        monkeypatch.setattr(text_files, "BLOCK_BYTES", rng.choice([100, 5000]))
        rows = [
            rng.choices(rng.choice([NAMES[:16], NAMES, CELLS, NAMES + QUOTED_CELLS]), k=size)
            for size in rng.choices([0, width - 1, *[width] * 6, width + 1], k=40)
        ]
        rows.insert(rng.randrange(40), names)
        path = write_file(tmp_path / "t", "\n".join(map(SEPARATORS[name].join, rows)))
        file_split = FileSplit(StoragePath.from_path(path), input_format, "kb", 0)
        monkeypatch.setattr(separated, "_extract_plain_rows", count_plain_rows)
        actual = read_triples_or_error(file_split)
        monkeypatch.setattr(separated, "_extract_plain_rows", lambda *arguments: ([], index_lines(*arguments[2:])))
        assert actual == read_triples_or_error(file_split)
    assert sum(plain_counts) > 20


RDF_NODES = ["<urn:a>", "<>", "<a b>", r"<\u00e9\u000A>", '<"^^_:>', "_:b", "_:00.f", "<é>"]
RDF_LITERALS = ['""', '"a <b> ."@EN-gb', r'"\"\\\t\b\f\r\n\'\u00e9\U0001F600"', '"01"^^<a b>', '"x"@ar--rtl', '"#"^^<>']
RDF_LITERALS.append('"x"^^<http://www.w3.org/2001/XMLSchema#string>')
RARE_RDF_TERMS = [r"<a\u003E \u003Cb>", r"<\u003Ca>", r'"\u0001"', "<<( <a> <b> <c> )>>", '"a\nb"', "<a\nb>", "", "x"]


@pytest.mark.parametrize("name", ["ntriples", "nquads"])
def test_rdf_block_parser_matches_line_parser(tmp_path, monkeypatch, name):
    parse_block, results = ntriples.parse_block, []
    for seed in range(60):
        rng, lines = random.Random(seed), ["# comment", "", " \t"]
        for _ in range(8):
            objects = RDF_NODES + RDF_LITERALS + RARE_RDF_TERMS * (rng.random() < 0.2)
            graphs = ["", *RDF_NODES * (name == "nquads")]
            terms = map(rng.choice, (["", " "], RDF_NODES, RDF_NODES[:5], objects, graphs, [".", ". # c"]))
            lines.append(rng.choice([" ", "\t "]).join(terms).removeprefix(" "))
        path = write_file(tmp_path / "t", "\n".join(rng.sample(lines, len(lines))))
        file_split = FileSplit(StoragePath.from_path(path), InputFormat(name, allows_nul=True), "kb", 12)
        monkeypatch.setattr(ntriples, "parse_block", lambda *args: results.append(parse_block(*args)) or results[-1])
        actual = read_triples_or_error(file_split)
        monkeypatch.setattr(ntriples, "parse_block", lambda *_: None)
        assert actual == read_triples_or_error(file_split)
    assert 20 < sum(map(bool, results)) < 60


def test_json_members_do_not_depend_on_window_size(tmp_path, monkeypatch):
    def read_members(block_bytes):
        monkeypatch.setattr(text_files, "BLOCK_BYTES", block_bytes)
        try:
            return list(text_files.read_json_members(file))
        except InputError as error:
            return str(error)

    values = [-1.5e-10, 12345, "é😀 " * 9, None, True, {"k": ["v" * 30, {}]}, []]
    for seed in range(200):
        rng = random.Random(seed)
        items = rng.choices(values, k=rng.randrange(6))
        document = rng.choice([items, dict(enumerate(items))])
        text = json.dumps(document, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        cut = rng.choice([len(text), rng.randrange(len(text))])
        file = StoragePath.from_path(write_file(tmp_path / "t.json", text := text[:cut] + text[cut + 1 :]))
        assert (actual := read_members(rng.randint(1, 20))) == read_members(1 << 20)
        try:
            expected = json.loads(text, parse_int=str, parse_float=str)
        except json.JSONDecodeError as error:
            assert isinstance(actual, str) or error.msg.startswith("Expecting property name")
        else:
            assert [value for *_, value in actual] == list(expected.values() if text[0] == "{" else expected)
