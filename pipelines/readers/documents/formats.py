"""Choose the parser of a document by its suffix. Each parser's library is imported when it is first needed."""

import unicodedata
from typing import IO

from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from pipelines.readers.documents.blocks import Document, DocumentError

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
BINARY_SUFFIXES = (".pdf", ".docx")
SUFFIXES = (".md", ".markdown", ".mdx", ".txt", *HTML_SUFFIXES, *BINARY_SUFFIXES)
MAX_DOCUMENT_BYTES = 64 << 20


def parse_text(source: str, suffix: str = ".md") -> Document:
    """Parse `source`, whose line ends are line feeds. It is Markdown unless `suffix` names another format."""
    from pipelines.readers.documents import html, markdown

    source = unicodedata.normalize("NFC", source)  # macOS decomposes accented characters.
    if suffix in HTML_SUFFIXES:
        return html.parse_html(source, is_page=True)
    return markdown.parse_plain_text(source) if suffix == ".txt" else markdown.parse_markdown(source)


def parse_document(file: StoragePath, stream: IO[bytes]) -> Document:
    """Parse `stream`, the decompressed content of `file`, which is UTF-8 unless it is binary.

    Raise `DocumentError` if it is damaged or exceeds a limit.
    """
    if len(content := stream.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise DocumentError(f"a document may have up to {MAX_DOCUMENT_BYTES >> 20} MB; split it, or use JSON Lines")
    if (suffix := get_format_suffix(file)) == ".pdf":
        from pipelines.readers.documents.pdf import parse_pdf

        return parse_pdf(content, str(file))
    if suffix == ".docx":
        from pipelines.readers.documents.docx import parse_docx

        return parse_docx(content)
    return parse_text("\n".join(text_files.split_lines(file, 1, content)), suffix)
