"""Reads the model-labelled questions in corpus/, whose README.md describes the format.

`python -m pretraining.planner.corpus FILE...` lists the lines that are malformed or ill-typed.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.kb.programs.language import Program, ProgramError
from graphstore.kb.programs.syntax import parse_program
from graphstore.kb.typed.database import Database, Edges, InMemoryDatabase
from graphstore.kb.typed.schema import Domain, Kind, Link, Schema, create_schema

CORPUS_DIRECTORY = Path(__file__).with_name("corpus")
_COLUMN = re.compile(
    r"\s*(?P<name>[^:>*@+\[,]+)(?P<flags>[*@+]*)(?::(?P<kind>[ndb])|>(?P<target>[^\[,]+))?\s*(?:\[(?P<values>.*?)\])?\s*(?:,|$)"
)
_CLASS = re.compile(r"(?P<name>[^:\[]+?)\s*(?:\[(?P<labels>.*?)\])?:(?P<columns>.*)")
_KINDS: dict[str | None, Kind] = {None: "text", "n": "number", "d": "date", "b": "boolean"}
_CLASS_SIZE = 60
_PLACEHOLDERS = {
    "number": pa.array(np.unique([*np.geomspace(1, 1e6, 40).round(), 0, *range(1980, 2026, 3)])),
    "date": pa.array(np.arange("1990", "2027", 200, "datetime64[D]").astype("datetime64[s]")),
    "boolean": pa.array([False, True]),
}


class LabelledQuestion(NamedTuple):
    question: str
    program: Program | None
    is_answerable: bool = True
    """If false, `program` is a plausible wrong reading, or None."""


class LabelledDatabase(NamedTuple):
    name: str
    database: Database
    questions: list[LabelledQuestion]


def _split_values(text: str | None) -> set[str]:
    return {value.strip() for value in (text or "").split(";") if value.strip()}


def _parse_schema(lines: list[str]) -> tuple[Schema, dict[int, set[str]]]:
    """Return the schema of the class declarations `lines`, and the values that they list by domain."""
    classes = [match for line in lines if (match := _CLASS.fullmatch(line))]
    if len(classes) < len(lines):
        raise ProgramError(f"malformed class: {next(line for line in lines if not _CLASS.fullmatch(line))}")
    indices = {match["name"]: index for index, match in enumerate(classes)}
    domains, links = [Domain(name, "class", 0) for name in indices], list[Link]()
    values = {index: _split_values(match["labels"]) for index, match in enumerate(classes)}
    for source, declaration in enumerate(classes):
        for column in _COLUMN.finditer(declaration["columns"]):
            name, flags, target_name = column["name"].strip(), column["flags"], (column["target"] or "").strip()
            if target_name and target_name not in indices:
                raise ProgramError(f"{name} refers to the unknown class {target_name!r}")
            if not target_name:
                values[len(domains)] = _split_values(column["values"])
                domains.append(Domain(name, _KINDS[column["kind"]], 0))
            if "@" in flags:
                domains[source] = domains[source]._replace(label_links=(*domains[source].label_links, len(links)))
            links.append(Link(name, source, indices.get(target_name, len(domains) - 1), "+" not in flags, "*" in flags))
    return create_schema(domains, links), values


def _collect_constants(schema: Schema, program: Program, values: dict[int, set[str]]) -> None:
    for block in program.list_blocks():
        for term, comparator, operands in block.iterate_conditions():
            if comparator in ("=", "!=") and isinstance(operands[0], str):
                values[schema.get_end(block.root, term.path)].add(operands[0])


def _create_database(schema: Schema, texts: dict[int, set[str]]) -> Database:
    """Return a database with the values `texts` and random edges, on which different programs mostly differ."""
    label_columns = set()
    for domain in schema.classes:
        if len(label_links := schema.domains[domain].label_links) == 1:
            column = schema.links[label_links[0]].target
            label_columns.add(column)
            texts[domain] = texts[column] = texts[domain] | texts[column]
        for label in texts[domain] if len(label_links) == 2 else ():
            for link, part in zip(label_links, label.split(" ", 1), strict=False):
                texts[schema.links[link].target].add(part)
    values = {}
    for index, strings in texts.items():
        kind = schema.domains[index].kind
        is_label = kind == "class" or index in label_columns
        fillers = (
            ["#" * (length + 1) for length in range(_CLASS_SIZE - len(strings))]
            if is_label
            else []
            if strings
            else list("-+=~")
        )
        values[index] = _PLACEHOLDERS.get(kind, pa.array([*sorted(strings), *fillers], pa.string()))
    domains = [domain._replace(size=len(values.get(index, ()))) for index, domain in enumerate(schema.domains)]
    generator, edges = np.random.default_rng(0), {}
    for index, link in enumerate(schema.links):
        heads = np.arange(domains[link.source].size, dtype=np.int32)
        edges[index] = Edges(
            heads, generator.integers(max(domains[link.target].size, 1), size=len(heads), dtype=np.int32)
        )
        if link.target in label_columns and domains[link.target].kind == "text":
            edges[index] = Edges(heads, heads)
    return InMemoryDatabase(Schema(tuple(domains), schema.links), values, edges)


def read_corpus_file(path: Path, errors: list[str]) -> Iterator[LabelledDatabase]:
    """Yield the databases of the file at `path`, and append a message to `errors` for each line that is skipped."""
    for section in re.split(r"^# *", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]:
        name, *lines = [line.strip() for line in section.splitlines() if line.strip()]
        try:
            schema, values = _parse_schema([line for line in lines if "=>" not in line])
        except ProgramError as error:
            errors.append(f"{path.name}: {name}: {error}")
            continue
        questions = []
        for line in [line for line in lines if "=>" in line]:
            wordings, text = (part.strip() for part in line.rsplit("=>", 1))
            try:
                program = parse_program(schema, text.lstrip("!")) if text != "!" else None
            except ProgramError as error:
                errors.append(f"{path.name}: {line}\n    {str(error)[:250]}")
                continue
            if program:
                _collect_constants(schema, program, values)
            questions += [LabelledQuestion(w.strip(), program, text[0] != "!") for w in wordings.split("//")]
        yield LabelledDatabase(name, _create_database(schema, values), questions)


if __name__ == "__main__":
    messages: list[str] = []
    databases = [database for name in sys.argv[1:] for database in read_corpus_file(Path(name), messages)]
    print(
        *messages, f"{len(databases)} databases, {sum(len(item.questions) for item in databases)} questions", sep="\n"
    )
    sys.exit(bool(messages))
