import bz2
import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from pipelines.multihop.corpus.sources import detect_source_format, list_source_files, read_articles
from pipelines.multihop.options import Options
from pipelines.readers.inputs import split_file
from tests.helpers import format_json_lines, get_public_data, write_file


def read_corpus(path, skip_bad=False, **options):
    """Return `(title, sentences, anchors)` for each paragraph at `path`, and the skipped records."""
    articles, skipped = [], []
    for file in list_source_files(StoragePath.from_path(path)):
        for file_split in split_file(file, detect_source_format(file, Options(**options)), "corpus", 0):
            for _, _, (paragraph, links, *_) in read_articles(file_split, skip_bad, skipped):
                anchors = [(sentence, paragraph.text[start:end], title) for sentence, start, end, title in links]
                articles.append((paragraph.title, paragraph.sentences, anchors))
    return articles, skipped


def create_tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


LINKED = 'It is  wet. It faces <a href="north%20Sea#Coast">the sea</a>.'
ABSTRACT = {
    "title": "Elmsea",
    "text": ["It is wet.", " It faces the sea."],
    "text_with_links": ["It is wet.", ' It faces <a href="north%20Sea">the sea</a>.'],
}
ELMSEA = ("Elmsea", ["It is wet. ", "It faces the sea."], [(1, "the sea", "north Sea")])


def test_corpus_formats_yield_same_article(tmp_path):
    mention = {"sent_idx": 1, "start": 9, "end": 16, "ref_url": "north_Sea"}
    with_mentions = {"title": "Elmsea", "sentences": ["It is wet.", "It faces the sea."], "mentions": [mention]}
    escaped = LINKED.replace("<", "&lt;").replace(">", "&gt;")
    compressed = bz2.compress(format_json_lines([ABSTRACT]).encode())
    write_file(tmp_path / "extracted.jsonl", "\ufeff\r\n" + json.dumps({"Title": "Elmsea", "Text": LINKED}) + "\r\n")
    write_file(tmp_path / "escaped.json", json.dumps([{"title": "Elmsea", "text": f"Elmsea\n\n{escaped}"}]))
    write_file(tmp_path / "wiki_00", f'<doc id="1" url="x" title="Elmsea">\r\nElmsea\r\n\r\n{LINKED}\r\n\r\n</doc>\r\n')
    write_file(tmp_path / "listed.jsonl", format_json_lines([with_mentions]))
    write_file(tmp_path / "directory/AA/wiki_00.bz2", compressed)
    write_file(tmp_path / "directory/.DS_Store", b"\0")
    write_file(tmp_path / "all.tar.bz2", bz2.compress(create_tar({"./w/AA/wiki_00.bz2": compressed, "w/._AA": b"\0"})))
    pq.write_table(pa.Table.from_pylist([ABSTRACT]), tmp_path / "abstracts.parquet")
    for path in tmp_path.iterdir():
        assert read_corpus(path) == ([ELMSEA], []), path


def test_table_formats_yield_same_articles(tmp_path):
    write_file(tmp_path / "a.csv", 'id,title,text\n1,007,"It is wet,\nand cold. Go."\n2,Empty,\n')
    write_file(
        tmp_path / "b.CSV", "\ufeffPages\r\n\r\nHeading;Content\r\n;\r\n007;It is wet, and cold. Go.\r\nEmpty;\r\n"
    )
    write_file(
        tmp_path / "c.tsv.gz", gzip.compress(b"text\ttitle\n['It is wet, and cold.', 'Go.']\t007\n[\"\"]\tEmpty\n")
    )
    pq.write_table(
        pa.table({"Name": ["007", "Empty"], "Body": ["It is wet, and cold. Go.", ""]}), tmp_path / "d.parquet"
    )
    expected = [("007", ["It is wet, and cold. ", "Go."], []), ("Empty", [""], [])]
    for path in tmp_path.iterdir():
        assert read_corpus(path) == (expected, []), path
    german = write_file(tmp_path / "e.csv", 'Titel,Inhalt\n007,"It is wet, and cold. Go."\n')
    assert read_corpus(german, columns="title=Titel,text=Inhalt,question=Frage") == (expected[:1], [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.csv", "Titel,Inhalt\nA,x\n", r"c\.csv, line 1: .* --columns title=COLUMN,text=COLUMN"),
        ("c.csv", "title,text\nA,x, y\n", r"c\.csv, line 2: expected 2 fields .* found 3"),
        ("c.jsonl", '{"title": "A", "text": "x"}\n{"title": "B"}\n', r"c\.jsonl, line 2: 'text' is missing"),
        ("c.dat", "Elmsea is wet.\n", r"c\.dat, line 1: not one JSON object"),
        ("wiki_00", '\n<doc id="1" title="A">\nA\n', "wiki_00, line 2: this <doc> is never closed"),
        ("c.tar", create_tar({"AA/wiki_00": b'\n{"text": "x"}'}), r"c\.tar/AA/wiki_00, line 2: 'title' is missing"),
        ("c.tar", create_tar({"AA/wiki_00.bz2": b"BZh9 no"}), r"wiki_00\.bz2: cannot decompress"),
        ("c.tar", create_tar({"AA/wiki_00": b"x" * 9000})[:2000], "cannot read it as a tar"),
    ],
    ids=range(8),
)
def test_malformed_corpus_error_names_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_file(tmp_path / name, content))


def test_wikipedia_hyperlinks_are_all_read():
    articles, _ = read_corpus(get_public_data("wikilinks/para_with_hyperlink_short.jsonl.gz"))
    assert (len(articles), sum(len(anchors) for _, _, anchors in articles)) == (1000, 4903)
