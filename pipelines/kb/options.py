"""The options of `build kb`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphstore.errors import InputError, get_registry_entry, validate_integer
from pipelines.options import TaskOptions, define_option

MAX_HOPS = 8
MAX_NODES = 100_000
MAX_TOPICS = 64
MAX_GENERATED = 1_000_000
UNLABELLED_FANOUT = 100
SPLIT_GROUPS = dict.fromkeys(("path", "topic", "row"))


def _parse_fanout(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


@dataclass(frozen=True)
class Options(TaskOptions):
    ABOUT = "questions over a knowledge base"
    SOURCE = "kb"
    SOURCE_HELP = (
        "tables (SQLite, .xlsx, CSV, Parquet, JSON Lines, or a directory of them), triples (those, or a|b|c), "
        "or RDF (.ttl .nt .nq .trig .rdf .owl .jsonld)"
    )
    PER_BUILD_OPTIONS = (*TaskOptions.PER_BUILD_OPTIONS, "kb_format", "split_by", "generate")
    QUESTION_OPTIONS = (*TaskOptions.QUESTION_OPTIONS, "hops", "max_fanout", "max_nodes", "generate", "split_by")

    hops: int = define_option(2, "how far from the topics a graph reaches", type=int, metavar="N")
    max_fanout: int | str = define_option(
        "auto",
        "except from a topic, follow no (node, relation, direction) group with more neighbours than this",
        type=_parse_fanout,
        metavar="N|auto",
    )
    max_nodes: int = define_option(10_000, "cut a graph at this many nodes, keeping the nearest", type=int, metavar="N")
    kb_format: str | None = define_option(None, "format of the KB files, where it is not recognised", metavar="NAME")
    schema: str | Mapping[str, object] | None = define_option(
        None, "the keys, types and labels of tables: a corrected copy of a data set's schema.yaml", metavar="FILE"
    )
    key: str | Sequence[str] | None = define_option(
        None,
        "read wide tables: this column names a row's entity, and each other one is a relation; "
        "may repeat, and each table takes the first that it has",
        action="append",
        metavar="COLUMN",
    )
    merge_rows: bool = define_option(
        False, "with --key, take rows with one key and different values for one entity", action="store_true"
    )
    lang: str = define_option("en", "the language of RDF labels", metavar="TAG")
    generate: int | None = define_option(
        None, "add up to N synthetic train questions, made from the KB", type=int, metavar="N"
    )
    split_by: str = define_option(
        "path",
        "what --split keeps together: questions with one gold path (or else the same topics and the same answers or "
        "wording), those with the same topics, or nothing",
        metavar="path|topic|row",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        # A single key is stored as a string, whether it was passed as a string or as a list.
        object.__setattr__(self, "key", self.keys if self.keys[1:] else next(iter(self.keys), None))
        if self.keys and self.declares_tables:
            raise InputError("--key reads tables as triples, so it excludes --schema and --kb-format table")
        if self.schema is not None:  # The content is the option, so that recipes and --like need no file.
            from pipelines.kb.relational.schema_file import load_document

            object.__setattr__(self, "schema", load_document(self.schema))
        validate_integer("--hops", self.hops, 1, MAX_HOPS)
        validate_integer("--max-nodes", self.max_nodes, 1, MAX_NODES)
        if self.max_fanout != "auto":
            validate_integer("--max-fanout, if not auto,", self.max_fanout, 1)
        get_registry_entry("--split-by", self.split_by, SPLIT_GROUPS)
        if not re.fullmatch(r"[A-Za-z]+(-[A-Za-z0-9]+)*", str(self.lang)):
            raise InputError(f"--lang takes a language tag, as in en or pt-BR, not {self.lang!r}")
        if self.generate is not None:
            validate_integer("--generate", self.generate, 1, MAX_GENERATED)

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys(filter(None, [self.key] if isinstance(self.key, str) else self.key or ())))

    @property
    def declares_tables(self) -> bool:
        return self.schema is not None or self.kb_format == "table"

    def check_sources(self, file_count: int) -> None:
        if not file_count and self.schema is not None:
            raise InputError("--schema needs tables: --kb FILE")
        if not file_count and self.generate:
            raise InputError("--generate needs a knowledge base: --kb FILE")
