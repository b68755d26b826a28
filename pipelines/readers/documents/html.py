"""Parse HTML with lxml. Markdown and DOCX are converted to HTML first, so their lists, tables and marks read alike."""

import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import urlsplit

from lxml import etree
from lxml.etree import _Element as Element

from pipelines.readers.documents.blocks import (
    MAX_HEADING_LENGTH,
    MAX_URL_LENGTH,
    Block,
    Document,
    DocumentError,
    format_link,
    remove_control_characters,
    remove_links,
)
from pipelines.readers.documents.tables import Cell, format_rows

LABEL_ATTRIBUTE = "data-label-text"
"""The attribute in which a converter passes the label of a tab or an admonition."""

_BLOCK_TAGS = re.compile(
    r"address|article|aside|blockquote|body|caption|center|d[dlt]|details|div|fieldset|figcaption|figure|footer|form"
    r"|h[1-6r]|header|legend|li|main|[ou]l|p|pre|section|summary|t[dhr]|table|labelled-block"
)
# `head` is not listed, because without a `<body>` tag libxml2 leaves HTML5 elements such as `<article>` inside it.
_INVISIBLE_TAGS = re.compile(r"del|s|strike|title|script|style|template|noscript|iframe|svg|select|nav")
_INVISIBLE_ROLES = ("navigation", "search", "tablist", "banner", "contentinfo")
_INVISIBLE_STYLE = re.compile(r"display: *none|line-through")
_INVISIBLE_CLASSES = {"headerlink", "hash-link", "tabbed-labels", "mw-editsection", "linenos"}
_LABEL_CLASSES = {"admonition-title", "markdown-alert-title"}
_FIND_TAB_PANELS = etree.XPath("descendant-or-self::*[@role='tabpanel' or @class='tabbed-block']")
_FIND_MAIN_ELEMENTS = etree.XPath(
    "(//main|//*[@role='main'])[not(ancestor::main or ancestor::template or ancestor::*[@role='main'])]"
)
_DOCUMENT_END = re.compile(r"(?i)</(?:body|html)>")
_OPEN_END = re.compile(
    r"(?:(?<!\band)(?<!\bor)(?<=[^\s.,;:!?…。\x03])|(?<=[^\s.,;:!?…。]\x03))(?<![.!?][\"')\u201d\u2019])\Z"
)
_NUMBER_SUFFIX = re.compile(r"st|nd|rd|th|TM|\W+")


def _collapse_whitespace(text: str) -> str:
    return " ".join(remove_control_characters(text).split())


def _get_text(element: Element) -> str:
    return _collapse_whitespace("".join(_list_visible_texts(element)))


def _list_visible_texts(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if not _is_invisible(child):
            yield from _list_visible_texts(child)
        yield child.tail or ""


def _get_classes(element: Element) -> list[str]:
    return (element.get("class") or "").split()


def _is_label(element: Element) -> bool:
    return element.tag == "summary" or not _LABEL_CLASSES.isdisjoint(_get_classes(element))


def _is_invisible(element: Element) -> bool:
    """Whether `element` is a comment, navigation, or struck out or hidden. The panel of an inactive tab is visible."""
    if not isinstance(element.tag, str) or _INVISIBLE_TAGS.fullmatch(element.tag):
        return True
    if element.tag == "footer" and element.getparent().tag == "body":
        return True
    if not element.attrib or element.get("role") == "tabpanel":
        return False
    return bool(
        element.get("hidden") in ("", "hidden")
        or element.get("aria-hidden") == "true"
        or element.get("role") in _INVISIBLE_ROLES
        or _INVISIBLE_STYLE.search(element.get("style", ""))
        or _INVISIBLE_CLASSES.intersection(_get_classes(element))
    )


def _parse_count(value: str | None, default: int) -> int:
    return int(value) if value and value.isdecimal() and len(value) < 10 else default


def _label_tab_panels(root: Element) -> None:
    """Give each tab panel the text of its tab: ARIA's roles, or the classes of Material for MkDocs."""
    for tab_list in root.xpath("//*[@role='tablist' or @class='tabbed-labels']"):
        tabs = tab_list.xpath(".//*[@role='tab']|label")
        siblings = itertools.islice(tab_list.itersiblings(etree.Element), len(tabs))
        panels = itertools.chain.from_iterable(map(_FIND_TAB_PANELS, siblings))
        for tab, panel in zip(tabs, panels, strict=False):
            panel.set(LABEL_ATTRIBUTE, _get_text(tab))


class _BlockCollector:
    """Collects the `blocks` of elements in document order."""

    def __init__(self, line: int = 1) -> None:
        self.blocks: list[Block] = []
        self._line = line
        self._parts: list[str] = []
        self._anchors: list[str] = []
        self._template = Block("prose", line, "")
        """The kind, first line, level and label of the block in `_parts`."""
        self._url = self._item_marker = ""
        self._is_item = False

    def _add_text(self, text: str | None) -> None:
        if not text:
            return
        text = remove_control_characters(text)
        content = text if self._parts else text.lstrip()
        self._line += text.count("\n")
        if content:
            if not self._parts:
                self._template = self._template._replace(line=self._line - content.count("\n"))
            self._parts.append(format_link(self._url, content) if self._url and content.strip() else content)

    def _append_block(self, block: Block) -> None:
        self.blocks.append(block._replace(anchors=self._anchors))
        self._anchors = []

    def flush_block(self, terminator: str = ".") -> None:
        """End the current block. A list item gets `terminator`, because its text is later joined with the next."""
        text, self._parts = "".join(self._parts).rstrip(), []
        if not text:
            return
        block = self._template
        if block.kind == "heading" and len(_collapse_whitespace(remove_links(text))) > MAX_HEADING_LENGTH:
            block = block._replace(kind="prose", level=0)
        if block.kind == "prose" and self._is_item and _OPEN_END.search(text[-8:]):
            text += terminator
        self._append_block(block._replace(text=self._item_marker + text))
        self._item_marker = ""

    def _skip_element(self, element: Element) -> None:
        self._line += (element.text or "" if callable(element.tag) else "".join(element.itertext())).count("\n")

    def visit_children(self, element: Element, skipped: Element | None = None) -> None:
        self._add_text(element.text)
        item_numbers = itertools.count(_parse_count(element.get("start"), 1))
        for child in element:
            if child is skipped or _is_invisible(child):
                self._skip_element(child)
            else:
                if element.tag == "ol" and child.tag == "li":  # The number may be that of a clause, or a year.
                    self.flush_block()
                    self._item_marker = f"{_parse_count(child.get('value'), next(item_numbers))}. "
                self.visit_element(child)
            self._add_text(child.tail)

    def visit_element(self, element: Element) -> None:
        tag = element.tag
        # libxml2 counts up to 65,535 lines, so line breaks are also counted in the text.
        self._line = max(self._line, element.sourceline or 0)
        if is_block := _BLOCK_TAGS.fullmatch(tag):
            self.flush_block(":" if tag in ("ul", "ol") else ".")
        self._anchors += filter(None, (element.get("id"), element.get("name") if tag == "a" else None))
        if tag == "table" and not element.xpath(".//table|.//h1|.//h2|.//h3"):  # Other tables are page layout.
            self._visit_table(element)
        elif is_block:
            self._visit_block(element)
        else:
            self._visit_inline(element)

    def _visit_block(self, element: Element) -> None:
        tag, outer, was_item = element.tag, self._template, self._is_item
        label_element = next(filter(_is_label, element[:1]), None)
        label = (
            _collapse_whitespace(element.get(LABEL_ATTRIBUTE, ""))
            if label_element is None
            else _get_text(label_element)
        )
        block_count, label_block = len(self.blocks), Block("prose", self._line, label, label=outer.label)
        if len(outer.label + label) > MAX_HEADING_LENGTH:
            self._append_block(label_block)
        elif label:
            self._template = outer._replace(label=f"{outer.label}{label}{'' if label[-1] in '.?!:' else ':'} ")
        if re.fullmatch(r"h\d", tag):
            self._template = self._template._replace(kind="heading", level=int(tag[1]))
        elif tag == "pre":
            self._template = self._template._replace(kind="code")
        elif tag in ("li", "dd", "dt"):
            depth = 0 if outer.kind == "heading" else outer.level
            self._template = self._template._replace(kind="prose", level=depth + 1 + (tag == "dd"))
            self._is_item = True
        self.visit_children(element, label_element)
        precedes_list = tag == "p" and getattr(element.getnext(), "tag", None) in ("ul", "ol")
        self.flush_block(":" if tag == "dt" or precedes_list else ".")
        if label and len(self.blocks) == block_count:  # The label is all that the element says.
            self._append_block(label_block)
        self._template, self._is_item, self._item_marker = outer, was_item, self._item_marker * (tag != "li")

    def _visit_inline(self, element: Element) -> None:
        tag, outer_url = element.tag, self._url
        if tag == "a":
            url = element.get("href", "")
            self._url = _collapse_whitespace(url) if len(url) <= MAX_URL_LENGTH else ""
        elif tag == "br":
            self._parts += ["\n" if self._template.kind == "code" else " "] * bool(self._parts)
        elif tag == "input" and element.get("type") == "checkbox" and self._is_item:
            self._add_text("Not done: " if element.get("checked") is None else "Done: ")
        elif tag in ("sup", "sub") and (text := _get_text(element)) and not _NUMBER_SUFFIX.fullmatch(text):
            previous = remove_links(self._parts[-1])[-1:] if self._parts else ""
            if tag == "sup" and element.find("a") is not None:  # A footnote mark.
                self._add_text(" ")
            elif previous.isdigit() or (tag == "sup" and previous.strip()):
                self._add_text("^" if tag == "sup" else "_")
        self.visit_children(element)
        self._url = outer_url

    def _read_cell(self, cell: Element) -> Cell:
        collector = _BlockCollector(self._line)
        for line_break in cell.iter("br"):
            line_break.tag = "hr"  # In a cell it separates values, so it ends a block.
        if not _is_invisible(cell):
            collector.visit_children(cell)
            collector.flush_block()
        self._anchors += [anchor for block in collector.blocks for anchor in block.anchors]
        parts = (block.text + ";" * bool(_OPEN_END.search(block.text[-8:])) for block in collector.blocks)
        text = " ".join(" ".join(parts).split()).removesuffix(";")
        is_header = cell.tag == "th" or cell.getparent().getparent().tag == "thead"
        is_bold = bool(text) and text == " ".join(map(_get_text, cell.iter("b", "strong")))
        return Cell(text, is_header, is_bold, *(_parse_count(cell.get(name), 1) for name in ("colspan", "rowspan")))

    def _list_rows(self, element: Element) -> Iterator[Element]:
        """Yield the rows below `element`, and visit its other content, such as a caption."""
        self._add_text(element.text)
        for child in element:
            if _is_invisible(child):
                pass
            elif child.tag in ("thead", "tbody", "tfoot"):
                yield from self._list_rows(child)
            elif child.tag == "tr" and child.xpath("boolean(.//td|.//th)"):
                yield child
            else:
                self.visit_element(child)
            self._add_text(child.tail)

    def _visit_table(self, table: Element) -> None:
        first_line, rows = self._line, list(self._list_rows(table))
        self.flush_block()
        cells = [[self._read_cell(cell) for cell in row.iter("td", "th")] for row in rows]
        for index, text in format_rows(cells, first_line):
            line = max(first_line, rows[index].sourceline)
            self._append_block(self._template._replace(kind="row", line=line, text=text))
        self._line = first_line
        self._skip_element(table)


def _collect_blocks(elements: Iterable[Element]) -> list[Block]:
    collector = _BlockCollector()
    for element in elements:
        collector.visit_element(element)
        collector.flush_block()
    return collector.blocks


def parse_html(source: str, is_page: bool = False) -> Document:
    """Parse `source`. If `is_page` and its visible `<main>` elements have text, only those elements are read."""
    parser = etree.HTMLParser(encoding="utf-8", no_network=True, collect_ids=False)
    # Browsers show the text after these end tags, and libxml2 drops it.
    root = etree.fromstring(_DOCUMENT_END.sub("", source).encode() or b" ", parser)
    for error in parser.error_log.filter_from_fatals():
        raise DocumentError("HTML may have up to 256 nested elements, and 10 MB in one text or attribute", error.line)
    if root is None:
        return Document([])
    _label_tab_panels(root)
    main_elements = itertools.filterfalse(_is_invisible, _FIND_MAIN_ELEMENTS(root) if is_page else ())
    blocks = _collect_blocks(main_elements) or _collect_blocks([root])
    urls = root.xpath("head/link[@rel='canonical']/@href")
    aliases = [urlsplit(url).path for url in urls if "[" not in url]
    return Document(blocks, _collapse_whitespace(root.findtext("head/title", "")), aliases)
