"""Parse the YAML or TOML front matter of a document into fields whose values are text."""

import re
import tomllib
from collections.abc import Iterator

import yaml

MAX_CHARACTERS = 1 << 16
"""The limit on the source, and on all values after alias expansion."""
MAX_DEPTH = 20

_FRONT_MATTER = re.compile(
    r"\s*+(?P<delimiter>---|\+\+\+) *\n(?=(?:#.*\n|\n)*+[\w-]+ *[:=])(?P<body>(?:.*\n)*?)(?:\1|\.\.\.) *(?:\n|$)"
)
# Strings and comments are matched so that their content is skipped. Their end is optional, which keeps the scan linear.
_TOML_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"""
    r"|(?<![\w:.+-])(?P<literal>(?:[-+]?(?:\d|inf|nan)|true|false)[\w:.+-]*+(?: \d[\w:.+-]*+)?+)(?=[ \t]*+[],}#\n])"
)
_TOML_KEY = re.compile(r"""[ \t]*["']?([^]["'=#.]*)""")
_TOML_TABLE_HEADER = re.compile(r"^[ \t]*\[\[?([^][\n]+)\]", re.MULTILINE)

type _Value = str | list[_Value] | dict[str, _Value] | yaml.Node
type _Entry = tuple[int, _Value, _Value]
"""`(line_index, key, value)`."""


class _ValueFormatter:
    """Formats nested values as text. All calls share one size limit, because aliases can expand exponentially."""

    def __init__(self) -> None:
        self._remaining_characters = MAX_CHARACTERS

    def format_value(self, value: _Value, depth: int = 0) -> str:
        """Return `value` on one line. Raise ValueError above `MAX_CHARACTERS` or `MAX_DEPTH`."""
        content = value.value if isinstance(value, yaml.Node) else value
        self._remaining_characters -= max(len(content), 1)
        if self._remaining_characters < 0 or depth > MAX_DEPTH:
            raise ValueError(f"front matter exceeds {MAX_CHARACTERS:,} characters or {MAX_DEPTH} levels")
        if isinstance(content, str):
            content.encode()  # Raises UnicodeEncodeError for a lone surrogate, which a YAML escape can denote.
            return " ".join(content.split())
        if isinstance(value, dict | yaml.MappingNode):
            pairs = content.items() if isinstance(content, dict) else content
            items = [": ".join(self.format_value(part, depth + 1) for part in pair).rstrip() for pair in pairs]
        else:
            items = [self.format_value(item, depth + 1) for item in content]
        return ", ".join(filter(None, items))


def _parse_yaml(body: str) -> list[_Entry]:
    """Composing constructs no objects and copies no aliased node, so `no`, `007` and `1.10` stay as written."""
    depth = 0
    for event in yaml.parse(body, yaml.BaseLoader):  # PyYAML's time per token grows with the depth, so stop early.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise ValueError(f"front matter exceeds {MAX_DEPTH} levels")
    root = yaml.compose(body, yaml.BaseLoader)
    if not isinstance(root, yaml.MappingNode):
        raise ValueError("front matter must be a mapping")
    return [(body.count("\n", 0, key.start_mark.index), key, value) for key, value in root.value]


def _parse_toml(body: str) -> Iterator[_Entry]:
    """The fields under a `[table]` header are returned as top-level fields."""
    # tomllib reports no positions, so a field gets the first line that starts with its key.
    line_indices: dict[str, int] = {}
    for index, line in enumerate(body.split("\n")):
        if match := _TOML_KEY.match(line):
            line_indices.setdefault(match[1].strip(), index)
    table_names = {name.strip(" \"'") for header in _TOML_TABLE_HEADER.findall(body) for name in header.split(".")}

    def flatten_table(table: dict[str, _Value], depth: int) -> Iterator[_Entry]:
        for key, value in table.items():
            for item in value if key in table_names and isinstance(value, list) else [value]:
                if key in table_names and isinstance(item, dict) and depth < MAX_DEPTH:
                    yield from flatten_table(item, depth + 1)
                else:
                    yield line_indices.get(key, 0), key, item

    # Numbers, booleans and dates are quoted first, because tomllib would normalize their spelling.
    quoted = _TOML_TOKEN.sub(lambda token: f'"{token[0]}"' if token["literal"] else token[0], body)
    return flatten_table(tomllib.loads(quoted), 0)


def match_front_matter(source: str) -> re.Match[str] | None:
    """Match the front matter at the start of `source`, with the groups `delimiter` and `body`."""
    return _FRONT_MATTER.match(source)


def parse_front_matter(body: str, is_toml: bool) -> list[tuple[int, str, str]] | None:
    """Return `(line_index, key, value)` for each non-empty field of `body`, with list items separated by commas.

    Return None if `body` is invalid, or exceeds `MAX_CHARACTERS` or `MAX_DEPTH`.
    """
    if len(body) > MAX_CHARACTERS:
        return None
    format_value = _ValueFormatter().format_value
    try:
        entries = _parse_toml(body) if is_toml else _parse_yaml(body)
        fields = [(index, format_value(key).replace("_", " "), format_value(value)) for index, key, value in entries]
    except yaml.YAMLError, ValueError, OverflowError, RecursionError:
        return None
    return [field for field in fields if field[2]]
