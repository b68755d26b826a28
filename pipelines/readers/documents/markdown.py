"""Parse Markdown, with the extensions of common site generators and wikis, and plain text."""

import functools
import html
import re
from collections.abc import Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from pipelines.readers.documents.blocks import (
    MAX_URL_LENGTH,
    Document,
    DocumentError,
    format_link,
    remove_control_characters,
)
from pipelines.readers.documents.front_matter import match_front_matter, parse_front_matter
from pipelines.readers.documents.html import LABEL_ATTRIBUTE, parse_html
from pipelines.readers.documents.templates import rewrite_templates

MAX_NESTING = 100
"""The limit on the depth of blocks. A level of a list takes two: the list and its item."""
_MAX_VARIABLE_LENGTH = 200
"""A longer field of the front matter is not copied to each variable that refers to it."""

_INDENTED_CONTAINER = re.compile(r"""(?:!!!|\?\?\?\+?) *([A-Za-z][\w-]*)(.*)|===[!+]* +()(["'].*)""")
_FENCED_CONTAINER = re.compile(r":{3,} *\{?\.?([\w-]*)\}?(.*)")
_CALLOUT = re.compile(r"\[!([\w-]+)\][+-]?(.*)")
_TASK_BOX = re.compile(r"^\[([ xX])\] ")
_ATTRIBUTE_LIST = re.compile(
    r"\{(?::| ?[#.][^\W\d])[^{}\n]{0,200}\}[ \t]*$|(?<=\))\{(?::| ?[#.][^\W\d]| ?[\w-]+=)[^{}\n]{0,200}\}",
    re.MULTILINE,
)
_BLOCK_ID = re.compile(r"(?<!\S)\^(?!-?\d{1,5}\Z)([a-zA-Z\d-]+)\Z")
_TABLE_OF_CONTENTS = re.compile(r"(?i)\[_?toc_?\](?:\(_?toc_?\))?|.{0,30}\n\{:toc\}")
_FOOTNOTE_DEFINITION = re.compile(r"^\[\^([\w-]+)\]:", re.MULTILINE)
_INLINE_MARK = re.compile(r"(?<![\w=])==(?=\S)([^=\n]+)==(?![\w=])|\[\^([\w-]+)\]")
_CONTAINER_TAG = re.compile(r"^ {0,3}(?:<[A-Z][a-z]\w*(?:\s.*|>\s*)$|\{%|\{\{[<%])", re.MULTILINE)
_CODE_START = re.compile(r"```|~~~|\n[ >]*\n[ >]*(?: {4}|\t)")
_WIKI_LINK = re.compile(r"\[\[([^][|]++)(?:\|([^][]++))?\]\]")
_PERMALINK_KEYS = ("permalink", "slug", "url", "id", "redirect from")
_ALIAS_KEYS = ("alias", "aliases")
_LAYOUT_KEY = re.compile(
    r"title|layout|template|permalink|slug|redirect .*|(?:sidebar|hide|nav|toc|pagination|displayed)\b.*|sidenav|subnav"
    r"|menu|has (?:children|toc)|css ?class(?:es)?|icon|image|cspell|sitemap|eleventy.*"
)
"""The fields of front matter that configure a site generator, and state nothing about the subject."""
_LAYOUT_FIELD = re.compile(r"(?i)weight: -?\d+|(?:draft|publish(?:ed)?): (?:true|false|yes|no)")
"""These keys state a fact if they have another value, as in `published: 2021-03-04`."""


def _format_label(admonition_type: str, title: str) -> str:
    title, admonition_type = title.strip().strip("\"'[]"), admonition_type.capitalize()
    if admonition_type and title and title.lower() != admonition_type.lower():
        return f"{admonition_type} ({title})"
    return title or admonition_type


def _push_container_tag(state: StateBlock, line: int, label: str | None) -> None:
    """Push the start tag of a container with `label`, or the end tag if it is None."""
    token = state.push("html_block", "", 0)
    token.map = [line, line + 1]
    token.content = (
        "</labelled-block>" if label is None else f'<labelled-block {LABEL_ATTRIBUTE}="{html.escape(label)}">'
    )


def _parse_container(state: StateBlock, start_line: int, end_line: int, silent: bool) -> bool:
    """The block rule for a `:::` line, and for an indented `!!! note` or `=== "Tab"` of MkDocs."""
    text = state.src[state.bMarks[start_line] + state.tShift[start_line] : state.eMarks[start_line]]
    fenced, indented = _FENCED_CONTAINER.match(text), _INDENTED_CONTAINER.match(text)
    if state.is_code_block(start_line) or not (fenced or indented):
        return False
    if silent:
        return True
    state.line = start_line + 1
    if fenced:
        _push_container_tag(state, start_line, _format_label(*fenced.groups()) if text.strip(": ") else None)
        if text.strip(": ") and state.bMarks[start_line] > state.env.get("last_container_end", 0):
            _push_container_tag(state, start_line, None)  # It is never closed, as in mkdocstrings.
    elif indented:
        title = re.sub(r"""^[\w\s]*(?=["'])""", "", indented[2] or indented[4] or "")  # Modifiers precede the title.
        _push_container_tag(state, start_line, _format_label(indented[1] or "", title))
        outer_indent, outer_line_max, indent = state.blkIndent, state.lineMax, state.sCount[start_line]
        lines = range(start_line + 1, end_line)
        end = next((line for line in lines if not state.isEmpty(line) and state.sCount[line] <= indent), end_line)
        state.blkIndent = min(
            (state.sCount[line] for line in lines[: end - lines.start] if not state.isEmpty(line)), default=0
        )
        state.lineMax, state.level = end, state.level + 1
        state.md.block.tokenize(state, start_line + 1, end)
        state.blkIndent, state.lineMax, state.level, state.line = outer_indent, outer_line_max, state.level - 1, end
        _push_container_tag(state, end - 1, None)
    return True


def _rewrite_inline_source(state: StateCore) -> None:
    """The core rule for callouts, task boxes, attribute lists and block ids, which precedes the inline parser."""
    tokens = state.tokens
    for index, token in enumerate(tokens):
        if token.type != "inline":
            continue
        block, container, text = tokens[index - 1], tokens[index - 2], token.content
        if container.type == "blockquote_open" and (callout := _CALLOUT.match(text)):
            container.attrSet(LABEL_ATTRIBUTE, _format_label(*callout.groups()))
            text = text[callout.end() :]
        if container.type == "list_item_open":
            text = _TASK_BOX.sub(lambda box: "Not done: " if box[1] == " " else "Done: ", text)
        ids = re.findall(r"#([\w-]+)", " ".join(_ATTRIBUTE_LIST.findall(text))) + _BLOCK_ID.findall(text)
        text = "" if _TABLE_OF_CONTENTS.fullmatch(text) else _BLOCK_ID.sub("", _ATTRIBUTE_LIST.sub("", text))
        token.content = text
        if ids:
            block.attrSet("id", ids[0])


@functools.cache
def _create_parser(has_indented_code: bool) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"html": True, "maxNesting": MAX_NESTING + 1})
    parser.block.ruler.before("table", "container", _parse_container, {"alt": ["paragraph", "reference", "blockquote"]})
    parser.core.ruler.after("block", "extensions", _rewrite_inline_source)
    return parser if has_indented_code else parser.disable("code")


def _mask_code(source: str, parser: MarkdownIt) -> tuple[str, str]:
    """Return `source` without an unclosed code fence, and a copy in which each line of code is overwritten."""
    tokens: list[Token] = []
    if _CODE_START.search(source):  # Without HTML, an unclosed comment or tag cannot hide the code that follows.
        parser.block.parse(source.replace("<", "&"), parser, {}, tokens)
    lines = source.split("\n")
    masked_lines = lines.copy()
    for token in tokens:
        if token.type in ("fence", "code_block") and token.map:
            start, end = token.map
            is_closed = end - start > 1 and lines[end - 1].lstrip("> \t").startswith(token.markup)
            if token.type == "fence" and not token.level and not is_closed:
                lines[start] = masked_lines[start] = ""
            elif token.type == "fence" or not lines[start].lstrip().startswith("<"):  # HTML is often indented.
                masked_lines[start:end] = ["x" * len(line) for line in lines[start:end]]
    return "\n".join(lines), "\n".join(masked_lines)


def _render_html(parser: MarkdownIt, source: str, line_numbers: Sequence[int]) -> str:
    """Render `source` so that each block is on the line of the HTML that `line_numbers` gives for its source line."""
    parts, line = [], 1
    container_ends = (match.start() for match in re.finditer(r"(?m)(?<!:):::++ *$", source))
    for token in parser.parse(source, {"last_container_end": max(container_ends, default=-1)}):
        if token.map and (padding := line_numbers[token.map[0]] - line) > 0:
            parts.append("\n" * padding)
            line += padding
        if token.level >= MAX_NESTING:  # The parser drops what is deeper.
            raise DocumentError(f"Markdown may have up to {MAX_NESTING} nested blocks, or half as many lists", line)
        if token.type == "list_item_open" and token.info:
            token.attrSet("value", token.info)
        token.hidden = False
        for child in token.children or ():
            child.attrs = {name: value for name, value in child.attrs.items() if len(str(value)) <= MAX_URL_LENGTH}
            if child.type == "text" and parser.options.get("html"):
                child.content = _INLINE_MARK.sub(lambda mark: mark[1] or f" [{mark[2]}]", child.content)
        if token.type in ("fence", "code_block"):
            code = re.sub(r"\{%-? *(?:end)?raw *-?%\}", "", token.content)
            rendered = f"<pre>{'\n' * (token.type == 'fence')}{html.escape(code)}</pre>"
        else:
            rendered = parser.renderer.render([token], parser.options, {}).removesuffix("\n")
        parts.append(rendered)
        line += rendered.count("\n")
    return "<body>" + "".join(parts)


def _extract_front_matter(source: str) -> tuple[str, Document, dict[str, str]]:
    """Return `source` with its front matter blanked, a document with no blocks yet, and the short fields by key."""
    document = Document([])
    if not (front_matter := match_front_matter(source)):
        return source, document, {}
    body, first_line = front_matter["body"], source.count("\n", 0, front_matter.start("body")) + 1
    parsed = parse_front_matter(body, is_toml=front_matter["delimiter"] == "+++")
    if parsed is None:  # Each line is indexed verbatim; the Markdown parser would drop some of them.
        parsed = [(index, "", text) for index, text in enumerate(body.split("\n")) if text.strip()]
    for index, key, value in parsed:
        name, value = key.lower(), remove_control_characters(value)
        if name in _PERMALINK_KEYS:
            document.aliases += value.split(", ")
        if name in _ALIAS_KEYS:
            document.aliases += value.split(", ")
            value = ", ".join(alias for alias in value.split(", ") if "/" not in alias)
        if name == "title":
            document.title = html.unescape(re.sub(r"<(\w+)>([^<>]*)</\1>", r"\2", value))
        if value and not (_LAYOUT_KEY.fullmatch(name) or _LAYOUT_FIELD.fullmatch(f"{name}: {value}")):
            value = _WIKI_LINK.sub(lambda link: format_link(link[1], link[2] or link[1]), value)
            document.fields.append((first_line + index, remove_control_characters(key), value))
    blanked = "\n" * front_matter[0].count("\n") + source[front_matter.end() :]
    return blanked, document, {key: value for _, key, value in parsed if key and len(value) <= _MAX_VARIABLE_LENGTH}


def parse_markdown(source: str) -> Document:
    """Parse `source`, whose line ends are line feeds."""
    source, document, fields = _extract_front_matter(source)
    # The content of components and paired tags is often indented.
    parser = _create_parser(has_indented_code=not _CONTAINER_TAG.search(source))
    source = _FOOTNOTE_DEFINITION.sub(r"&#91;\1]", source)
    source = source.replace("\xa0", " ")  # A no-break space after "#" or "-" would disable the marker.
    source, line_numbers = rewrite_templates(*_mask_code(source, parser), fields)
    document.blocks = parse_html(_render_html(parser, source, line_numbers)).blocks
    return document


def parse_plain_text(source: str) -> Document:
    """Parse `source`, which has headings and lists, but whose asterisks, brackets and indentation are literal."""
    source, document, _ = _extract_front_matter(source)
    parser = MarkdownIt("zero", {"maxNesting": MAX_NESTING + 1}).enable(["heading", "lheading", "hr", "list"])
    document.blocks = parse_html(_render_html(parser, source, range(1, source.count("\n") + 3))).blocks
    return document
