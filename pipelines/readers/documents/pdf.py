"""Parse the text layer of a PDF with PDFium. Font sizes identify the headings, and line spacing the paragraphs."""

import itertools
import logging
import re
import statistics
import threading
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pypdfium2 as pdfium

from pipelines.readers.documents.blocks import (
    MAX_HEADING_LENGTH,
    Block,
    Document,
    DocumentError,
    remove_control_characters,
)

log = logging.getLogger("hopgraph")

MAX_PAGES = 5000
_MIN_HEADING_SIZE_RATIO = 1.12
_MIN_PARAGRAPH_GAP_RATIO = 1.2
"""A paragraph starts where the distance between lines exceeds the usual one by this factor."""
_MAX_RUNNING_LINES, _MAX_RUNNING_NUMBERS = 4, 16
_COMPARED_LABEL_LENGTH = 24
"""The number of letters that an entry of a table of contents shares with its heading, which may be wrapped."""
_MARGIN_FRACTION = 0.1
"""The fraction of a page's height, at its top and at its bottom, that may hold a running header or footer."""
_LIST_MARKER = re.compile(r"[•◦▪●○■‣\ue000-\uf8ff]\s*|[-*\u2013]\s+|(?=\d{1,3}[.)]\s)")
_CONTENTS_ENTRY = re.compile(r"(?:\. ?){5}\s*(?:\d+|[ivx]+)\s*$")
_LIGATURE = re.compile(r"[\ufb00-\ufb06]")
_PDFIUM_LOCK = threading.Lock()
"""PDFium is not thread-safe."""


class _Line(NamedTuple):
    page: int
    number: int
    text: str
    font_size: float
    baseline: float
    is_in_margin: bool


def _read_lines(page: pdfium.PdfPage, page_number: int) -> Iterator[_Line]:
    text_page, offset, height = page.get_textpage(), 0, page.get_height()

    def measure_character(text_index: int) -> tuple[float, float]:
        index = pdfium.raw.FPDFText_GetCharIndexFromTextIndex(text_page, text_index)
        pdfium.raw.FPDFText_GetMatrix(text_page, index, matrix := pdfium.raw.FS_MATRIX())
        font_size = pdfium.raw.FPDFText_GetFontSize(text_page, index) * abs(complex(matrix.c, matrix.d))
        return round(font_size * 2) / 2, matrix.f

    for number, text in enumerate(text_page.get_text_range().split("\r\n"), 1):
        length = len(text.encode("utf-16-le")) // 2
        if remove_control_characters(text).strip():
            # The median ignores a bullet or a footnote mark in another size.
            indices = [offset + length * quarter // 4 for quarter in range(4)]
            font_size, baseline = map(statistics.median_high, zip(*map(measure_character, indices), strict=True))
            text = _LIGATURE.sub(lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
            text = " ".join(remove_control_characters(text).split())
            is_in_margin = not _MARGIN_FRACTION < baseline / (height or 1) < 1 - _MARGIN_FRACTION
            yield _Line(page_number, number, text, font_size, baseline, is_in_margin)
        offset += length + 2


def _is_isolated(line: _Line, page_lines: Sequence[_Line]) -> bool:
    return not any(1 < abs(other.baseline - line.baseline) < 1.8 * line.font_size for other in page_lines)


def _list_recurrence_keys(line: _Line) -> set[tuple[int, str, int | None, str]]:
    """Return the keys that `line` shares with its repeats, in which one number may advance with the page."""
    baseline, text = round(line.baseline), line.text
    numbers = itertools.islice(re.finditer(r"\d{1,9}", text), _MAX_RUNNING_NUMBERS)
    keys = ((baseline, text[: match.start()], int(match[0]) - line.page, text[match.end() :]) for match in numbers)
    return {(baseline, text, None, ""), *keys}


def _remove_running_lines(pages: Sequence[Sequence[_Line]], min_heading_size: float) -> list[_Line]:
    """Return the lines of `pages`, except page numbers, and isolated lines that recur in a margin."""
    keys = {
        line: _list_recurrence_keys(line)
        for lines in pages
        for line in (*lines[:_MAX_RUNNING_LINES], *lines[-_MAX_RUNNING_LINES:])
        if line.is_in_margin and line.font_size < min_heading_size and _is_isolated(line, lines)
    }
    counts = Counter(itertools.chain(*keys.values()))
    running_lines = {
        line for line in keys if re.fullmatch(r"\d+|[ivx]+", line.text) or any(counts[key] > 1 for key in keys[line])
    }
    return [line for lines in pages for line in lines if line not in running_lines]


def _remove_contents_entries(lines: Sequence[_Line]) -> list[_Line]:
    """Remove each line with a dot leader whose label is also a line without one. A price list also has dot leaders."""
    labels = [re.sub(r"[\W\d]+", "", _CONTENTS_ENTRY.sub("", line.text)).lower() for line in lines]
    labels = [label[:_COMPARED_LABEL_LENGTH] for label in labels]
    is_entry = [bool(_CONTENTS_ENTRY.search(line.text)) for line in lines]
    targets = {label for label, has_leader in zip(labels, is_entry, strict=True) if not has_leader}
    return [line for index, line in enumerate(lines) if not (is_entry[index] and labels[index] in targets)]


def _join_hyphenated_words(lines: Sequence[_Line]) -> list[_Line]:
    """Remove a hyphen at the end of a line, unless the document has one of its halves as a word and not the whole."""
    words = set(re.findall(r"[\w\ufffe]+", " ".join(line.text for line in lines).lower()))

    def join_halves(match: re.Match[str]) -> str:
        halves = match[0].lower().split("\ufffe")
        return match[0].replace("\ufffe", "-" * ("".join(halves) not in words and not words.isdisjoint(halves)))

    return [
        line._replace(text=re.sub(r"[\w\ufffe]+", join_halves, line.text)) if "\ufffe" in line.text else line
        for line in lines
    ]


def _group_lines(lines: Sequence[_Line], min_heading_size: float) -> list[list[_Line]]:
    """Group `lines` into paragraphs, headings and list items."""
    gaps = [
        (above.baseline - below.baseline) / (below.font_size or 1)
        for above, below in itertools.pairwise(lines)
        if above.font_size == below.font_size and above.baseline > below.baseline and below.text[:1].islower()
    ]
    max_gap = _MIN_PARAGRAPH_GAP_RATIO * (statistics.median_low(gaps) if gaps else 1.3)
    groups = [[line] for line in lines[:1]]
    for above, below in itertools.pairwise(lines):
        gap = (above.baseline - below.baseline) / (below.font_size or 1)
        continues_sentence = below.text[:1].islower() and not above.text.endswith((".", "!", "?", ":"))
        is_adjacent = continues_sentence or (above.page == below.page and 0 <= gap <= max_gap)
        changes_level = max(above.font_size, min_heading_size) != max(below.font_size, min_heading_size)
        if not is_adjacent or changes_level or _LIST_MARKER.match(below.text):
            groups.append([])
        groups[-1].append(below)
    return groups


def _create_blocks(pages: Sequence[Sequence[_Line]]) -> Iterator[Block]:
    character_counts: Counter[float] = Counter()
    for line in itertools.chain(*pages):
        character_counts[line.font_size] += len(line.text)
    min_heading_size = character_counts.most_common(1)[0][0] * _MIN_HEADING_SIZE_RATIO
    heading_sizes = sorted((size for size in character_counts if size > min_heading_size), reverse=True)
    lines = _join_hyphenated_words(_remove_contents_entries(_remove_running_lines(pages, min_heading_size)))
    for group in _group_lines(lines, min_heading_size):
        first, text = group[0], "\n".join(line.text for line in group)
        block = Block("prose", first.number, text, page=first.page)
        if first.font_size in heading_sizes and len(text) <= MAX_HEADING_LENGTH:
            yield block._replace(kind="heading", level=heading_sizes.index(first.font_size) + 1)
        elif marker := _LIST_MARKER.match(text):
            yield block._replace(text=text[marker.end() :] + "." * text[-1].isalnum(), level=1)
        else:
            yield block


def parse_pdf(content: bytes, name: str) -> Document:
    """Parse `content`. Pages that have images and no text are reported in a warning that starts with `name`."""
    pages, image_pages = [], []
    try:
        with _PDFIUM_LOCK, pdfium.PdfDocument(content) as pdf:
            if (page_count := len(pdf)) > MAX_PAGES:
                raise DocumentError(f"a PDF may have up to {MAX_PAGES:,} pages, and this has {page_count:,}; split it")
            for page_number, page in enumerate(pdf, 1):
                pages.append(list(_read_lines(page, page_number)))
                if not pages[-1] and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])):
                    image_pages.append(str(page_number))
                page.close()
    except pdfium.PdfiumError as error:
        raise DocumentError(f"cannot read it as PDF ({error}); remove any password, and save it again") from None
    if not any(pages):
        raise DocumentError("this PDF has no text layer; add one with an OCR program, such as OCRmyPDF")
    if image_pages:
        log.warning(f"{name}: left out pages with images and no text layer, which need OCR: {', '.join(image_pages)}")
    return Document(list(_create_blocks(pages)))
