"""Rewrite what site generators and wikis add to Markdown: Liquid, Hugo shortcodes, JSX, comments and wiki links."""

import functools
import html
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import quote

_STRING = r"""\"[^"]{0,2000}+"|'[^']{0,2000}+'"""
_EXPRESSION = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_TAG_BODY = r"(?:[^{}\n]|\n(?![ \t]*\n)){0,2000}?"
# No alternative runs past the next occurrence of its opening characters, or past a bound, so the scan is linear.
_TOKEN = re.compile(
    rf"""(?P<literal>\\.|(?P<ticks>`++)(?:[^`\n]|\n(?![ \t]*\n)|(?!(?P=ticks)(?!`))`++){{1,2000}}?(?P=ticks)(?!`)|`+)
    |(?P<comment><!--(?:(?:(?!<!--|-->)[\s\S])*+-->|.*)
        |\{{/\*(?:(?!\{{/\*|\*/\}})[\s\S])*+\*/\}}
        |\{{\#\s(?:(?!\{{\#|\#\}})[\s\S])*+\#\}}
        |(?<!\S)%%(?:(?!%%)[\s\S])*+%%
        |\{{--(?:(?!--\}})[^{{\n])*+--\}})
    |(?P<statement>^(?:import\s(?:(?:[^\n;'"]|\n(?!\n)){{1,500}}?\bfrom\s*)?['"][^'"\n]*+['"];?[ ]*$
        |export\s(?:(?:const|let)\s\w+\s*=|function\s\w+\(|default\s+[A-Zf(]|\{{)(?:.|\n(?!\n|[^\s\]}})]))*+))
    |\{{%-?\s*+(?P<liquid>[\w-]+{_TAG_BODY})-?%\}}
    |\{{\{{[<%]\s*+(?P<shortcode>/?\s*[\w-]+{_TAG_BODY})[>%]\}}\}}
    |\{{\{{-?(?P<variable>{_TAG_BODY})-?\}}\}}
    |(?P<embed>!?)\[\[(?P<target>[^][|\s][^][|\n]*+)(?:\|(?P<label>[^][\n]*+))?\]\](?!\()
    |(?<!\]\()<(?P<element>/?[A-Za-z][\w.-]*+(?:\s(?:[^<>"'{{]|(?!.\{{[%{{])(?:{_STRING})|{_EXPRESSION})*+|/)?)>
    """,
    re.VERBOSE | re.MULTILINE,
)
_ARGUMENT = re.compile(rf"""(?:([\w-]+)\s*[=:]\s*(?=["']))?({_STRING}|[^\s,]+)""")
_URL_POSITION = re.compile(r"""(?:\]\(<?|\]:[ \t]*|(?:href|src)=["'])\Z""")
_URL_TAGS = ("page", "link", "post_url", "ref", "relref", "url")
_SILENT_TAG = re.compile(
    r"if|ifversion|unless|els(?:e|if)|elif|case|when|for|assign|capture|set|cycle|tablerow|block|extends|macro|tabs"
    r"|.*(?:include|render|image|img|figure|icon|embed|video|youtube).*"
)
_ADMONITIONS = ("note", "tip", "info", "warning", "caution", "danger", "important")
_LABEL_KEYS = ("label", "title", "header", "name", "", "type", "style", "value")
_OPTIONAL_END_TAG = re.compile(r"area|br|col|embed|hr|img|meta|wbr|p|li|d[dt]|t[dhr]|t(?:head|body|foot)")
_TEXT_SWALLOWING_TAG = re.compile(
    r"script|style|textarea|title|iframe|xmp|plaintext|no\w+|pre|del|s|strike|svg|select|nav"
)
_MEDIA_FILE = re.compile(r"(?i)\.(?:png|jpe?g|gif|svg|webp|bmp|avif|mp[34]|mov|webm|wav|ogg|m4a|excalidraw|canvas)$")


@dataclass
class _Token:
    match: re.Match[str]
    name: str = ""
    """The name of a tag, which its end tag has too."""
    arguments: str = ""
    is_end: bool = False
    partner: _Token | None = None


def _scan_tokens(masked_source: str) -> list[_Token]:
    """Return the tokens of `masked_source`, with each tag paired with its end tag."""
    tokens: list[_Token] = []
    open_tokens: dict[tuple[bool, str], list[_Token]] = defaultdict(list)
    for match in _TOKEN.finditer(masked_source):
        if match["literal"] and not re.search(r"\{%-? *(?:end)?raw", match[0]):
            continue
        tokens.append(token := _Token(match))
        if tag := re.match(
            r"(?s)(/?)\s*([\w.-]+)(.*)", match["liquid"] or match["shortcode"] or match["element"] or ""
        ):
            token.name, token.arguments, token.is_end = tag[2], tag[3].strip(), bool(tag[1])
            if match["liquid"] and token.name.startswith("end"):
                token.name, token.is_end = token.name.removeprefix("end"), True
            stack = open_tokens[bool(match["element"]), token.name.lower()]
            if token.is_end and stack:
                token.partner = stack.pop()
                token.partner.partner = token
            elif not token.is_end and not token.arguments.endswith("/"):
                stack.append(token)
    return tokens


def _parse_arguments(arguments: str) -> dict[str, str]:
    """Return the quoted `arguments` by name. The first non-empty positional one has an empty name."""
    pairs = [(key, value[1:-1]) for key, value in _ARGUMENT.findall(arguments) if value[0] in "\"'" and value[2:]]
    return dict(reversed(pairs))


def format_wiki_link(target: str, label: str | None, is_embedded: bool) -> str:
    """Return the Markdown of the wiki link to `target`, which is empty for an embedded image."""
    target = target.removesuffix("\\").strip()  # A table cell escapes the vertical bar.
    if is_embedded and _MEDIA_FILE.search(target):
        return ""
    label = label or " > ".join(part for part in target.split("#") if part and not part.startswith("^")) or target
    return f"[{label}]({quote(target, safe='/#')})"


def _format_variable(expression: str, fields: Mapping[str, str]) -> str:
    """Return the value of `expression` if it is a string literal or one of the front matter's `fields`."""
    operand = expression.partition("|")[0].strip()
    if re.fullmatch(_STRING, operand):
        return operand[1:-1]
    return fields.get(re.sub(r"^(?:page(?:\.meta)?|\$frontmatter)\.", "", operand).replace("_", " "), "")


def _rewrite_element(token: _Token, text: str) -> str:
    """Keep the HTML tag `text`, unless it lacks an end tag and is a placeholder or would hide what follows."""
    name = token.name.lower()
    if token.partner or token.is_end or token.arguments.endswith("/") or _OPTIONAL_END_TAG.fullmatch(name):
        return text
    return text if "=" in token.arguments and not _TEXT_SWALLOWING_TAG.fullmatch(name) else html.escape(text, False)


def _rewrite_tag(token: _Token, line_start: str, is_whole_line: bool) -> str:
    """Rewrite a template tag or a component. `line_start` is the end of the text that precedes it on its line."""
    name = token.name.lower()
    arguments = _parse_arguments((token.partner if token.is_end and token.partner else token).arguments)
    if not token.partner and (name in _URL_TAGS or _URL_POSITION.search(line_start)):
        url = arguments.get("") or arguments.get("path") or token.arguments
        return quote(url, safe="/#:?=&%@") if _URL_POSITION.search(line_start) else url
    if _SILENT_TAG.fullmatch(name):
        return ""
    if not token.partner:  # Inside a sentence, the argument is most likely what the tag displays.
        return "" if is_whole_line else arguments.get("text") or arguments.get("", "")
    url = arguments.get("href") or arguments.get("to", "")
    if name in ("highlight", "code", "codeblock") and is_whole_line:
        return "~~~~"
    label = next((arguments[key] for key in _LABEL_KEYS if key in arguments), name * (name in _ADMONITIONS))
    label = " ".join((label.title() if label in _ADMONITIONS else label).split())
    if url:
        return "</a>" if token.is_end else f'<a href="{html.escape(url)}">{html.escape(label)} '
    if is_whole_line:
        return ":::" if token.is_end else f'::: "{label}"'
    return f"{label}: " if label and not token.is_end else ""


def _is_whole_line(source: str, start: int, end: int) -> bool:
    before, after = source[max(start - 100, 0) : start].rpartition("\n")[2], source[end : end + 100].partition("\n")[0]
    return not before.strip() and not after.strip()


def _list_replacements(source: str, masked_source: str, fields: Mapping[str, str]) -> Iterator[tuple[int, int, str]]:
    """Yield `(start, end, replacement)` in the order of `source`."""
    position, is_whole_line = 0, functools.partial(_is_whole_line, source)
    for token in _scan_tokens(masked_source):
        match, (start, end) = token.match, token.match.span()
        is_component = re.match(r"[A-Z][a-z]", token.name) and (token.partner or token.arguments.endswith("/"))
        if start < position:
            continue
        if match["literal"]:
            replacement = re.sub(r"\{%-? *(?:end)?raw *-?%\}", "", match[0])
        elif match["comment"] or match["statement"]:
            replacement = ""
        elif match["target"]:
            replacement = format_wiki_link(match["target"], match["label"], bool(match["embed"]))
        elif match["variable"] is not None:
            replacement = _format_variable(match["variable"], fields)
        elif match["element"] and not is_component:
            replacement = _rewrite_element(token, source[start:end])
        elif token.name in ("comment", "raw") and token.partner and not token.is_end:
            replacement = source[end : token.partner.match.start()] * (token.name == "raw")
            end = token.partner.match.end()
        else:
            is_block = all(is_whole_line(*item.match.span()) for item in (token, token.partner or token))
            replacement = _rewrite_tag(token, source[max(start - 16, 0) : start], is_block)
            if replacement.startswith(":::"):  # An indented line would continue the paragraph above it.
                replacement = "\n" + source[source.rfind("\n", 0, start) + 1 : start] + replacement
            elif not replacement and is_whole_line(start, end):  # An empty line would end a table or a list.
                start = max(source.rfind("\n", 0, start), position)
        position = end
        yield start, end, replacement


def rewrite_templates(source: str, masked_source: str, fields: Mapping[str, str]) -> tuple[str, list[int]]:
    """Return `source` as plain Markdown, and for each line of that its line number in `source`.

    A paired tag becomes a `:::` container with a label, and a tag that yields a URL becomes that URL.

    Args:
        source: Markdown, with line feeds as line ends.
        masked_source: `source` with the characters of its code blocks replaced, so that they are not rewritten.
        fields: The front matter, which variables may refer to.
    """
    parts, line_numbers, position, line = [], [1], 0, 1
    for start, end, replacement in [*_list_replacements(source, masked_source, fields), (len(source), len(source), "")]:
        parts += [source[position:start], replacement]
        line_count = source.count("\n", position, start) + replacement.count("\n")
        line_numbers += range(line + 1, line + 1 + line_count)
        line, position = line + source.count("\n", position, end), end
    return "".join(parts), line_numbers
