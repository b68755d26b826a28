"""Parse a Word document, which mammoth converts to HTML. The line of a block is its number in the document."""

import io
import zipfile

import mammoth

from pipelines.readers.documents.blocks import Document, DocumentError
from pipelines.readers.documents.html import parse_html

MAX_XML_BYTES = 32 << 20
"""The limit on the decompressed XML parts, which mammoth holds as a tree of about 50 times their size."""
_STYLE_MAP = """
p[style-name='Title'] => h1:fresh
p[style-name^='toc '] => !
p[style-name='List Bullet'] => ul > li:fresh
p[style-name='List Number'] => ol > li:fresh
""" + "".join(f"p[style-name='Heading {level}'] => h{level + 1}:fresh\n" for level in range(1, 6))


def _extract_xml_parts(content: bytes) -> io.BytesIO:
    """Return an archive of only the XML parts of `content`, so that no other member can bypass `MAX_XML_BYTES`."""
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer := io.BytesIO(), "w") as target:
        members = [member for member in source.infolist() if member.filename.lower().endswith((".xml", ".rels"))]
        if sum(member.file_size for member in members) > MAX_XML_BYTES:
            raise DocumentError(f"a DOCX file may have up to {MAX_XML_BYTES >> 20} MB of XML; split it")
        for member in members:
            with source.open(member) as stream:  # Without a size, `read` decompresses past the declared one.
                target.writestr(member.filename, stream.read(member.file_size))
    return buffer


def parse_docx(content: bytes) -> Document:
    """Parse `content`, without its comments, headers, footers and tracked deletions."""
    try:
        result = mammoth.convert_to_html(
            _extract_xml_parts(content),
            style_map=_STYLE_MAP,
            include_embedded_style_map=False,
            convert_image=lambda _: [],
        )
    except DocumentError:
        raise
    except Exception as error:  # mammoth has no error type of its own.
        raise DocumentError(f"cannot read it as DOCX ({error}); remove any password, and save it again") from None
    document = parse_html(result.value.replace(">↑</a>", "></a>"))  # The link back from a footnote.
    document.blocks = [
        block._replace(line=number, text=block.text.replace("\n", " "))
        for number, block in enumerate(document.blocks, 1)
    ]
    return document
