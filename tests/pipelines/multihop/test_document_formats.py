"""PDF, DOCX and JSON that is keyed by title, as a corpus and as a context."""

import ctypes
import gzip
import io
import json
import zipfile

import pypdfium2 as pdfium
import pytest

import hopgraph
from graphstore.corpus.index import Corpus, ParagraphSource
from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from hopgraph.asking.multihop_context import read_paragraphs
from pipelines.readers.documents import docx, pdf
from tests.helpers import write_file
from tests.pipelines.multihop.helpers import build
from tests.pipelines.multihop.test_corpus_sources import create_tar, read_corpus


def create_pdf(*pages):
    """Each page is a list of `(baseline, font_size, text)`. An empty one gets an image."""
    document, buffer = pdfium.PdfDocument.new(), io.BytesIO()
    for lines in pages:
        page = document.new_page(600, 800)
        for baseline, font_size, text in lines:
            item = pdfium.raw.FPDFPageObj_NewTextObj(document, b"Helvetica", font_size)
            pdfium.raw.FPDFText_SetText(item, (ctypes.c_ushort * (len(text) + 1))(*map(ord, text)))
            pdfium.raw.FPDFPageObj_Transform(item, 1, 0, 0, 1, 70, baseline)
            pdfium.raw.FPDFPage_InsertObject(page, item)
        if not lines:
            (image := pdfium.PdfImage.new(document)).set_bitmap(pdfium.PdfBitmap.new_native(2, 2, 2))
            page.insert_obj(image)
        page.gen_content()
    document.save(buffer)
    return buffer.getvalue()


def create_docx(body):
    namespace, buffer = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"', io.BytesIO()
    names = ("Title", "heading 1", "List Bullet", "toc 1")
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{name}"><w:name w:val="{name}"/></w:style>' for name in names
    )
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("word/document.xml", f"<w:document {namespace}><w:body>{body}</w:body></w:document>")
        archive.writestr("word/styles.xml", f"<w:styles {namespace}>{styles}</w:styles>")
    return buffer.getvalue()


def format_paragraph(text, style=None, extra_runs=""):
    properties = f'<w:pPr><w:pStyle w:val="{style}"/></w:pPr>' if style else ""
    return f"<w:p>{properties}{extra_runs}<w:r><w:t>{text}</w:t></w:r></w:p>"


def format_row(*cells):
    return f"<w:tr>{''.join(f'<w:tc>{format_paragraph(cell)}</w:tc>' for cell in cells)}</w:tr>"


PDF = create_pdf(
    [
        (770, 9, "Quay Ltd, page 1"),
        (700, 20, "Harbour rules"),
        (670, 11, "Boats . . . . . . . . . 2"),
        (640, 11, "The harbour is under new man-"),
        (627, 11, "agement. The management is a part-"),
        (614, 11, "time job for some time."),
        (590, 11, "It opens at six."),
        (30, 9, "i"),
    ],
    [
        (770, 9, "Quay Ltd, page 2"),
        (700, 15, "Boats"),
        (670, 11, "We keep:"),
        (657, 11, "- Heron"),
        (644, 11, "- Swift"),
    ],
    [],
)
DELETED_RUNS = "<w:del><w:r><w:delText>No.</w:delText></w:r></w:del><w:r><w:rPr><w:strike/></w:rPr><w:t>No.</w:t></w:r>"
DOCX = create_docx(
    format_paragraph("Harbour rules", "Title")
    + format_paragraph("Boats 2", "toc 1")
    + format_paragraph("It opens at six.", extra_runs=DELETED_RUNS)
    + format_paragraph("Boats", "heading 1")
    + format_paragraph("We keep:")
    + format_paragraph("Heron", "List Bullet")
    + format_paragraph("Tides", "heading 1")
    + f"<w:tbl>{format_row('Port', 'Low', 'High')}{format_row('Yew', '1', '4')}</w:tbl>"
)


def list_cited_texts(path):
    records, (locations, _) = read_paragraphs(path)
    return [
        (location["source"], [*location.get("headings", ()), record["title"]], "".join(record["sentences"]))
        for record, location in zip(records, locations, strict=True)
    ]


def test_pdf_has_headings_paragraphs_and_pages(tmp_path, caplog):
    assert list_cited_texts(write_file(tmp_path / "a.pdf", PDF)) == [
        (
            "a.pdf, page 1",
            ["Harbour rules"],
            "The harbour is under new management. The management is a part-time job for some time.",
        ),
        ("a.pdf, page 1", ["Harbour rules"], "It opens at six."),
        ("a.pdf, page 2", ["Harbour rules", "Boats"], "We keep: Heron. Swift."),
    ]
    assert "a.pdf: left out pages with images and no text layer, which need OCR: 3" in caplog.text


def test_pdf_keeps_price_lists_and_totals_in_the_margin():
    content = create_pdf(
        [(600, 11, "Mooring . . . . . . . 12"), (60, 11, "Total: 120 euros")],
        [(600, 11, "Towing . . . . . . . 2"), (60, 11, "Total: 95 euros")],
    )
    assert [block.text.replace(" .", "") for block in pdf.parse_pdf(content, "a.pdf").blocks] == [
        *("Mooring 12", "Total: 120 euros"),
        *("Towing 2", "Total: 95 euros"),
    ]


def test_docx_limit_counts_all_xml_and_no_other_member(monkeypatch):
    monkeypatch.setattr(docx, "MAX_XML_BYTES", 5000)

    def add_member(name):
        with zipfile.ZipFile(buffer := io.BytesIO(DOCX), "a") as archive:
            archive.writestr(name, b" " * 5000)
        return buffer.getvalue()

    assert docx.parse_docx(add_member("word/fonts/font1.odttf")) == docx.parse_docx(DOCX)
    with pytest.raises(docx.DocumentError, match="MB of XML"):
        docx.parse_docx(add_member("word/media/document.xml"))


def test_docx_has_headings_lists_and_tables(tmp_path):
    assert list_cited_texts(write_file(tmp_path / "a.docx", DOCX)) == [
        ("a.docx, paragraph 2", ["Harbour rules"], "It opens at six."),
        ("a.docx, paragraph 4", ["Harbour rules", "Boats"], "We keep: Heron."),
        ("a.docx, paragraph 7", ["Harbour rules", "Tides"], "Port: Yew; the Low of Yew is 1; the High of Yew is 4."),
    ]


def test_build_reads_binary_documents_beside_encoded_text(tmp_path):
    files = {"a.pdf.gz": gzip.compress(PDF), "b/c.docx": DOCX, "d.html": "<p>Café is open.".encode("utf-16")}
    for name, content in (files | {"b/~$c.docx": b"A lock file of Word."}).items():
        write_file(tmp_path / "docs" / name, content)
    tar = write_file(tmp_path / "docs.tar", create_tar(files))
    info = build(tmp_path / "data", corpus=[tmp_path / "docs", tar], encoding="utf-16", workers=1)
    corpus = Corpus.from_dataset(Dataset(tmp_path / "data"))
    assert len(corpus) == info["multihop"]["repeated_paragraphs"] == 7
    assert corpus.get_paragraphs(corpus.find_title("d"))[0].text == "Café is open."
    assert corpus.get_sources(corpus.find_title("Boats")) == [
        ParagraphSource("b/c.docx", 4, ["Harbour rules"]),
        ParagraphSource("a.pdf.gz", 3, ["Harbour rules"], page=2),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.pdf", PDF[:200], "cannot read it as PDF"),
        ("a.pdf", b"", "cannot read it as PDF"),
        ("a.pdf", create_pdf([]), "has no text layer"),
        ("a.pdf", PDF, "may have up to 2 pages, and this has 3"),
        ("a.docx", b"\xd0\xcf\x11\xe0", "cannot read it as DOCX"),
        ("a.docx", create_docx("<w:p>"), "cannot read it as DOCX"),
        ("a.docx", DOCX, "MB of XML"),
    ],
    ids=["truncated", "empty", "scan", "page limit", "encrypted", "invalid XML", "size limit"],
)
def test_unreadable_document_is_a_malformed_record(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(pdf, "MAX_PAGES", 2)
    monkeypatch.setattr(docx, "MAX_XML_BYTES", 1000)
    write_file(tmp_path / name, content)
    write_file(tmp_path / "b.md", "It is wet.")
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_corpus(tmp_path)
    articles, [reject] = read_corpus(tmp_path, skip_bad=True)
    assert len(articles) == 1 and reject["file"] == name


def test_page_without_text_is_reported(tmp_path, caplog):
    assert read_corpus(write_file(tmp_path / "app.html", "<script>draw()</script>")) == ([], [])
    assert "app.html has no text" in caplog.text


@pytest.mark.parametrize("indent", [None, 1])
def test_corpus_keyed_by_title(tmp_path, indent):
    texts = {"Pike Weir": "Olin Brask built it.", "Name": "A word."}
    corpus = write_file(tmp_path / "corpus.json", json.dumps(texts, indent=indent))
    assert read_corpus(corpus) == ([(title, [text], []) for title, text in texts.items()], [])
    with pytest.raises(InputError, match=r"line 1: .*text"):
        read_corpus(write_file(tmp_path / "null.json", '{"Pike Weir": null}'))
    with pytest.raises(InputError, match="line 3: not valid JSON"):
        read_corpus(write_file(tmp_path / "comma.json", '{\n"Pike Weir": "A dam.",\n}'))
    with pytest.raises(InputError, match="text"):
        read_corpus(write_file(tmp_path / "record.json", '{"title": "Pike Weir"}'))


def test_supporting_facts_may_be_titles(tmp_path):
    corpus = write_file(tmp_path / "corpus.json", json.dumps({"Weir": "Olin built it.", "Olin": "He is from Yew."}))
    question = {"question": "Where is the builder of Weir from?", "answer": "Yew", "supporting_facts": ["Weir", "Olin"]}
    questions = write_file(tmp_path / "test.json", json.dumps([question]))
    build(tmp_path / "data", corpus=corpus, test=questions, workers=1)
    assert hopgraph.info(tmp_path / "data")["splits"]["test"]["coverage"]["bridge_links"] == 1
