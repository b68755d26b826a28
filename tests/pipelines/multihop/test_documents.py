"""Markdown and text files as a corpus."""

import bz2
import gzip
import lzma
import zipfile
from compression import zstd

import pytest

from graphstore.corpus.index import Corpus, CorpusLinks, ParagraphSource
from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Match
from graphstore.io.storage import StoragePath
from pipelines.multihop.corpus import documents
from pipelines.multihop.corpus.sources import list_source_files
from pipelines.multihop.graphs import _build_corpus_graphs
from pipelines.multihop.options import Options
from pipelines.multihop.retrieval.retriever import Retriever
from pipelines.readers.documents import formats
from tests.helpers import format_json_lines, write_file
from tests.pipelines.multihop.helpers import build
from tests.pipelines.multihop.test_corpus_sources import create_tar, read_corpus

GUIDE = """---
title: "Quay guide"
tags: [a, b]
---
[![build](badge.svg)](ci)

Read **this** [first](a.md) &amp; ask Ada
Fenwick. Then `row`<br>home.

## Boats {#boats}
We keep:

- Heron, a punt
  - with *oars*
- [x] Swift

<!-- not
for readers -->

Tides
-----
| Port | Depth |
|---|---|
| Elmsea | 4 m |
| Harwick | |

```sh
# not a heading

row --fast
```

<h1 align="center">Crew</h1>

### Cooks
> Tom Reed cooks.

<div>He is <b>old</b>.<script>x = 1</script></div>
"""


def split_source(source, suffix=".md"):
    return [
        (line, [*article.headings, article.paragraph.title], [s.strip() for s in article.paragraph.sentences])
        for line, article in documents.split_document(formats.parse_text(source, suffix), f"name{suffix}")
    ]


def test_markdown_is_split_into_titled_paragraphs():
    assert split_source(GUIDE) == [
        (3, ["Quay guide"], ["The tags of Quay guide is a, b."]),
        (7, ["Quay guide"], ["Read this first & ask Ada Fenwick.", "Then row home."]),
        (11, ["Quay guide", "Boats"], ["We keep:", "Heron, a punt:", "with oars.", "Done: Swift."]),
        (
            24,
            ["Quay guide", "Tides"],
            ["Port: Elmsea; the Depth of Elmsea is 4 m.", "Port: Harwick.", "# not a heading", "row --fast"],
        ),
        (36, ["Quay guide", "Crew", "Cooks"], ["Tom Reed cooks."]),
        (38, ["Quay guide", "Crew", "Cooks"], ["He is old."]),
    ]


@pytest.mark.parametrize(
    "front_matter",
    [
        "---\ntitle: >\n  Pond\nmade_by: Ada O'Neil\ncast:\n  - Tom\n  - 'Ida'\n# A remark\nurl: http://a.b/c\nempty:\n---\n",
        '+++\ntitle = "Pond"\nmade_by = "Ada O\'Neil"\ncast = [\n "Tom",\n "Ida",\n]\nurl = "http://a.b/c"\n+++\n',
    ],
    ids=["YAML", "TOML"],
)
def test_front_matter_becomes_first_paragraph(front_matter):
    fields = {"made by": "Ada O'Neil", "cast": "Tom, Ida", "url": "http://a.b/c"}
    sentences = [f"The {key} of Mill Pond is {value}." for key, value in fields.items()]
    line = front_matter.count("\n", 0, front_matter.index("made_by")) + 1
    assert split_source(front_matter + "# Mill Pond\n\nA film.")[0] == (line, ["Mill Pond"], sentences)
    assert split_source(front_matter)[0][1:] == (
        ["Pond"],
        [sentence.replace("Mill ", "") for sentence in sentences],
    )


@pytest.mark.parametrize(
    ("front_matter", "title", "fields"),
    [
        (
            '+++\ntitle = "Pond"\n\n[extra]\nby = ["Roe, Tom", "Ida"]\n[[menu.main]]\n+++\n',
            "Pond",
            {"by": "Roe, Tom, Ida"},
        ),
        ('---\ntitle: Pond\n"og:type": film\n$ref: a\n---\n', "Pond", {"og:type": "film", "$ref": "a"}),
        ("---\ntitle: '[Old] Pond [2]'\ncast:\n- name: Tom\n---\n", "[Old] Pond [2]", {"cast": "name: Tom"}),
    ],
    ids=["tables", "odd keys", "brackets and items"],
)
def test_front_matter_supports_tables_quoted_keys_and_lists(front_matter, title, fields):
    assert split_source(front_matter)[0][1:] == (
        [title],
        [f"The {key} of {title} is {value}." for key, value in fields.items()],
    )


@pytest.mark.parametrize("template", ["---\na: {0}\nb: [{0}, {0}]\n---\n", "+++\na = {0}\nb = [{0}, {0}] # 1\n+++\n"])
@pytest.mark.parametrize("value", ["1.10", "0x1F", "1_000", "+7", "1e3", "true", "2024-05-06 07:08:09Z", "07:08:09.50"])
def test_front_matter_values_stay_as_written(template, value):
    expected = [f"The a of name is {value}.", f"The b of name is {value}, {value}."]
    assert split_source(template.format(value)) == [(2, ["name"], expected)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("---\na: &x no\nb: *x\nb: 007\n---\n", [("a", "no"), ("b", "no"), ("b", "007")]),
        ("---\na: !!python/name:os.sep x\nb:\n  c: ~\n  d: [e]\n---\n", [("a", "x"), ("b", "c: ~, d: e")]),
        (
            "+++\na = \"1, \\\"2, #3\"\nb = {c = 1}\nd = '''\n4,\n5'''\n+++\n",
            [("a", '1, "2, #3'), ("b", "c: 1"), ("d", "4, 5")],
        ),
    ],
    ids=["alias and duplicate key", "tag and mapping", "TOML strings and inline table"],
)
def test_front_matter_formats_nested_values(source, expected):
    assert split_source(source) == [(2, ["name"], [f"The {key} of name is {value}." for key, value in expected])]


@pytest.mark.parametrize(
    ("delimiter", "body"),
    [
        pytest.param("---", "title: [Old] Pond: <b>\n# Comment\n[by]: Ada", id="invalid YAML"),
        pytest.param("---", "by = Ada", id="no mapping"),
        pytest.param("+++", "by = Ada", id="invalid TOML"),
        pytest.param("---", 'by: "\\ud800"', id="surrogate"),
        pytest.param("---", 'by: "\\UFFFFFFFF"', id="invalid code point"),
        pytest.param("---", "a: &a [*a]", id="cyclic alias"),
        pytest.param(
            "---",
            "\n".join(["a: &a0 []", *(f"a: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(15))]),
            id="exponential aliases",
        ),
        pytest.param("---", "a: " + "[" * 30 + "]" * 30, id="depth limit"),
        pytest.param("---", "a: " + "[" * 5000 + "]" * 5000, id="deep YAML"),
        pytest.param("+++", "a = " + "[" * 5000 + "]" * 5000, id="deep TOML"),
        pytest.param("+++", "a = 1\n" + "b." * 5000 + "c = 1", id="deep TOML key"),
        pytest.param("---", "a: " + "b" * 70_000, id="size limit"),
    ],
)
def test_unparsable_front_matter_is_indexed_as_text(delimiter, body):
    paragraphs = split_source(f"{delimiter}\n{body}\n{delimiter}\n# Pond\n\nA film.")
    assert paragraphs[0][:2] == (2, ["Pond"])
    text = "".join(sentence for *_, sentences in paragraphs for sentence in sentences)
    assert "".join(text.split()) == "".join(f"{body}A film.".split())


def test_document_title_omits_format_and_compression_suffixes(tmp_path):
    for suffix, module in {"gz": gzip, "bz2": bz2, "XZ": lzma, "zst": zstd}.items():
        write_file(tmp_path / f"Pond v1.2.md.{suffix}", module.compress(b"A film."))
    for name in ("Pond v1.2.md.zip", "Pond v1.2.zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("member.md", "A film.")
    assert [title for title, _, _ in read_corpus(tmp_path)[0]] == ["Pond v1.2"] * 6


def test_plain_text_keeps_markup_and_detects_headings():
    assert split_source("    2*3*4 is <b> [a](b).\n\nElmsea\n======\n\tIt is wet.\n", ".txt") == [
        (1, ["name"], ["2*3*4 is <b> [a](b)."]),
        (5, ["name", "Elmsea"], ["It is wet."]),
    ]


@pytest.mark.parametrize("suffix", [".md", ".txt"])
def test_list_items_keep_numbers(suffix):
    [(_, _, sentences)] = split_source("1820. It opened. Rain fell.\n1914. It shut.\n", suffix)
    assert sentences == ["1820. It opened.", "Rain fell.", "1914. It shut."]


def test_documents_are_normalized_to_nfc():
    decomposed = documents.split_document(formats.parse_text("Zoe\u0308."), "Cafe\u0301.md")
    assert list(decomposed) == list(documents.split_document(formats.parse_text("Zoë."), "Café.md"))


@pytest.mark.parametrize(
    "source",
    [
        "---\nIt is wet\n\n---\n",
        "It is wet. " * 30 + "\n---\n",
        "".join("  " * depth + "- a\n" for depth in range(20)) + "  " * 20 + "- It is wet",
        "# It is wet\n",
        "# It is wet\n# Other\nText.",
    ],
    ids=["rules", "no heading", "deep list", "only a heading", "empty section"],
)
def test_ambiguous_markdown_keeps_text(source):
    assert "It is wet" in str(split_source(source))


def test_long_block_splits_between_sentences_with_line_numbers():
    parts = split_source("".join(f"This is line {number}.\n" for number in range(1, 400)), ".txt")
    assert len(parts) == 8 and sum(len(sentences) for _, _, sentences in parts) == 399
    assert all(sentences[0] == f"This is line {line}." for line, _, sentences in parts)


def test_oversized_or_undecodable_document_error_names_file(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"a\.md, line 3: this is not UTF-8"):
        read_corpus(write_file(tmp_path / "a.md", b"# A\n\nCaf\xe9"))
    monkeypatch.setattr(formats, "MAX_DOCUMENT_BYTES", 10)
    with pytest.raises(InputError, match=r"a\.txt, line 1: a document may have up to .*--skip-bad"):
        read_corpus(write_file(tmp_path / "a.txt", "x" * 11))


DOCUMENTS = {
    "films/Mill Pond.md": "# Mill Pond\n\nA comedy by Ada Fenwick.\n\nIt was shot at Gull House in Norway.\n",
    "people/ada.md": "# Ada Fenwick\n\n## Youth\n\nShe grew up in Elmsea.\n\n## Status\n\nRetired.\n",
    "people/tom.md": "# Tom Reed\n\n## Status\n\nRetired.\n",
    "notes.txt": "Visit Gull House, which opened in 1820.\n\nRain fell on Norway.\n\nRain left Norway.\n\n"
    "Snow fell in Norway.",
}
OTHER_FILES = {
    "logo.png": b"\x89PNG\0",
    "package.json": b'{\n "title": "x"\n}',
    "run.py": b"print(1)",
    ".git/HEAD.md": b"Hidden.",
    "node_modules/x/README.md": b"Hidden.",
}


def test_directory_includes_records_and_skips_other_files(tmp_path, caplog):
    records = format_json_lines([{"title": "Elmsea", "text": "It is wet."}]).encode()
    files = OTHER_FILES | {"a.md": b"Hello.", "empty.md": b"", "pages.jsonl": records, "pages.txt": records}
    for name, content in (files | {"questions.jsonl": b'{"question": "Who?"}'}).items():
        write_file(tmp_path / "docs" / name, content)
    actual, _ = read_corpus(tmp_path / "docs")
    assert [title for title, _, _ in actual] == ["a", "Elmsea", "Elmsea"]
    listing = ".json (1): 'package.json'; .jsonl (1): 'questions.jsonl'; .png (1): 'logo.png'; .py (1): 'run.py'"
    assert f"docs: left out 4 of its files, of no supported format: {listing}" in caplog.text
    assert read_corpus(write_file(tmp_path / "docs.tar", create_tar(files))) == (actual, [])
    assert "docs.tar: left out 3 of its files, of no supported format: .json (1): 'package.json'" in caplog.text
    with pytest.raises(InputError, match="holds no files of paragraphs"):
        list_source_files(StoragePath.from_path(write_file(tmp_path / "scans/a.png", b"\x89PNG\0").parent))


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("documents")
    for name, content in (DOCUMENTS | OTHER_FILES).items():
        write_file(directory / "docs" / name, content)
    build(directory / "data", corpus=directory / "docs", workers=1)
    return Dataset(directory / "data")


def test_paragraphs_keep_sources_and_link_by_headings_and_rare_names(dataset):
    corpus = Corpus.from_dataset(dataset)
    paragraph_ids = range(len(corpus))
    paragraphs, sources = corpus.get_paragraphs(paragraph_ids), corpus.get_sources(paragraph_ids)
    assert sources[corpus.find_title("Youth")[0]] == ParagraphSource("people/ada.md", 5, ["Ada Fenwick"])
    assert len(corpus.find_title("Status")) == 2
    locations = [f"{file}:{line}" for file, line, *_ in sources]
    assert {
        (
            locations[link.source],
            paragraphs[link.source].text[link.start : link.end],
            locations[link.target],
            link.match,
        )
        for link in CorpusLinks(dataset.root, dataset.files).get_links_between(paragraph_ids)
    } == {
        ("films/Mill Pond.md:3", "Ada Fenwick", "people/ada.md:5", Match.NAME),
        ("films/Mill Pond.md:3", "Ada Fenwick", "people/ada.md:9", Match.NAME),
        ("films/Mill Pond.md:5", "Gull House", "notes.txt:1", Match.SHARED_NAME),
        ("notes.txt:1", "Gull House", "films/Mill Pond.md:5", Match.SHARED_NAME),
    }


def test_retrieval_follows_outer_headings_and_shared_names(dataset):
    retriever = Retriever(dataset.root, dataset.files, Options())
    youth, house = _build_corpus_graphs(
        ["Where did Ada Fenwick grow up?", "How old is the place of Mill Pond?"], retriever
    )
    mentioned = {(youth.paragraphs[link.target].title, link.match) for link in youth.links if link.source < 0}
    assert mentioned == {("Youth", Match.NAME), ("Status", Match.NAME)}
    assert any("1820" in paragraph.text for paragraph in house.paragraphs)


def test_fingerprint_ignores_compression_and_line_endings(dataset, tmp_path):
    for name, content in DOCUMENTS.items():
        saved = "\ufeff\r\n" + content.replace("by Ada ", "by Ada\n").replace("\n\n", "\n \n\n").replace("\n", "\r\n")
        write_file(tmp_path / "docs" / f"{name.replace('.md', '.MD')}.gz", gzip.compress(saved.encode()))
    assert build(tmp_path / "data", corpus=tmp_path / "docs", workers=1)["fingerprint"] == dataset.fingerprint


def test_wiki_link_is_replaced_by_label():
    [(_, _, sentences)] = split_source("Ask the [[Quay Team]] or [[Ada Fenwick|Ada]], not `[[x]]`.")
    assert sentences == ["Ask the Quay Team or Ada, not [[x]]."]
