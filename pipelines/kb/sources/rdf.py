"""RDF files as triples of ids. Literals stay as written, and nothing is fetched.

pyoxigraph parses every format except RDF/XML, for which rdflib is safer.

An IRI is its own id, a relative one as written. A literal's id is its text in double quotes, followed by `@language`
or `^^datatype`. A blank node's id is `_:`, the file's position among the KB files, and a name within that file.
"""

import json
import logging
import re
import xml.sax.expatreader
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Self, cast

import numpy as np
import pyarrow as pa
import pyoxigraph as oxigraph

from graphstore.errors import InputError
from graphstore.io import text_files
from graphstore.io.streams import open_binary, open_text
from pipelines.kb.sources import ntriples
from pipelines.kb.sources.records import STATEMENT_COLUMNS, Statement, batch_statements
from pipelines.readers.inputs import FileSplit, MalformedRecordReport
from pipelines.readers.rows import LineBlock, read_indexed_lines

LINE_FORMATS = {"ntriples": oxigraph.RdfFormat.N_TRIPLES, "nquads": oxigraph.RdfFormat.N_QUADS}
SUFFIXES = {
    ".nt": "ntriples",
    ".nq": "nquads",
    ".ttl": "turtle",
    ".n3": "turtle",
    ".trig": "trig",
    ".rdf": "rdfxml",
    ".owl": "rdfxml",
    ".xml": "rdfxml",
    ".jsonld": "jsonld",
    ".json": "jsonld",
}
DEFAULT_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "schema": "https://schema.org/",
    "dbr": "http://dbpedia.org/resource/",
    "dbo": "http://dbpedia.org/ontology/",
    "wd": "http://www.wikidata.org/entity/",
    "wdt": "http://www.wikidata.org/prop/direct/",
}
"""Used for the prefixes that no file declares. N-Triples has no declarations."""
MAX_JSON_DEPTH = 128
"""The JSON-LD parser's time grows with the square of the depth."""

# Relative IRIs are resolved against this base, which is then stripped, so no id depends on a file's path.
_BASE = "http://hopgraph.invalid/base/"
_XSD = "http://www.w3.org/2001/XMLSchema#"

Triple = tuple[str, str, str]


def _format_iri_id(iri: str) -> str:
    return iri.removeprefix(_BASE) or iri


def _format_literal_id(value: str, language: str | None, datatype: str | None) -> str:
    if language:
        return f'"{value}"@{language.lower()}'
    return f'"{value}"' if datatype in (None, _XSD + "string") else f'"{value}"^^{_format_iri_id(str(datatype))}'


def _create_blank_id_formatter(file_split: FileSplit) -> Callable[[str], str]:
    if file_split.input_format.by_line:  # Labels are explicit, and shared between the splits of the file.
        return lambda label: f"_:{file_split.file_index}.{label}"
    index_by_label: dict[str, int] = {}  # Parsers generate random labels, but visit nodes in a fixed order.
    return lambda label: f"_:{file_split.file_index}.{index_by_label.setdefault(label, len(index_by_label))}"


def _convert_quads(quads: Iterable[oxigraph.Quad], format_blank_id: Callable[[str], str]) -> Iterator[Triple]:
    def format_term_id(term: object) -> str:
        if type(term) is oxigraph.NamedNode:
            return _format_iri_id(term.value)
        if type(term) is oxigraph.Literal:
            return _format_literal_id(term.value, term.language, term.datatype.value)
        if type(term) is oxigraph.BlankNode:
            return format_blank_id(term.value)
        raise SyntaxError("statements about statements (RDF 1.2 triple terms) are not supported")

    for quad in quads:
        yield format_term_id(quad.subject), _format_iri_id(quad.predicate.value), format_term_id(quad.object)


def _parse_triples(
    file_split: FileSplit, source: str | IO[bytes], rdf_format: oxigraph.RdfFormat, prefixes: dict[str, str]
) -> Iterator[Triple]:
    # Lenient, because published files hold IRIs and language tags that are ill-formed but unambiguous.
    parser = oxigraph.parse(source, rdf_format, base_iri=_BASE, lenient=True)
    yield from _convert_quads(parser, _create_blank_id_formatter(file_split))
    prefixes |= {prefix: namespace.removeprefix(_BASE) for prefix, namespace in parser.prefixes.items()}


def _describe_syntax_error(error: SyntaxError) -> str:
    return " ".join(re.sub(r"^Parser error (at|between) [^:]*: ", "", error.msg).split())[:300]


def _find_statement_lines(lines: LineBlock) -> np.ndarray:
    """Return the indices of the `lines` that are neither blank nor comments."""
    is_statement = np.isin(np.frombuffer(lines.content, np.uint8)[lines.offsets[:-1]], list(b"<_"))
    others = np.flatnonzero(~is_statement)
    is_statement[others] = [line.lstrip()[:1] not in ("", "#") for line in lines.decode_lines(others)]
    return np.flatnonzero(is_statement)


def _read_lines(file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport]) -> Iterator[pa.Table]:
    """Parse N-Triples or N-Quads by block. A block with a syntax error is parsed by line, to report each bad line."""
    rdf_format, blank_prefix = LINE_FORMATS[file_split.input_format.name], _create_blank_id_formatter(file_split)("")

    def parse_each_line(lines: LineBlock, indices: np.ndarray) -> Iterator[Statement]:
        for line_number, line in zip(lines.numbers[indices].tolist(), lines.decode_lines(indices), strict=True):
            try:
                yield from [(*triple, line_number) for triple in _parse_triples(file_split, line, rdf_format, {})]
            except SyntaxError as error:
                skipped.append(file_split.report_malformed_record(line_number, _describe_syntax_error(error), skip_bad))

    for lines in read_indexed_lines(file_split):
        indices = _find_statement_lines(lines)
        if columns := ntriples.parse_block(lines.content, rdf_format, len(indices), blank_prefix):
            yield pa.table([*columns, lines.numbers[indices]], STATEMENT_COLUMNS)
        else:
            yield from batch_statements(parse_each_line(lines, indices))


def _compute_json_depth(value: object) -> int:
    level, depth = [value], 0
    while level := [node for node in level if isinstance(node, dict | list)]:
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
        depth += 1
    return depth


def _read_json_ld(file_split: FileSplit, stream: IO[bytes], prefixes: dict[str, str]) -> Iterator[Triple]:
    document = text_files.read_document_text(file_split.file, stream)
    literal_by_value: dict[float, str] = {}
    try:
        depth = _compute_json_depth(
            json.loads(document, parse_float=lambda n: literal_by_value.setdefault(float(n), n), parse_int=str)
        )
    except json.JSONDecodeError as error:
        raise SyntaxError(error.msg, (None, error.lineno, None, None)) from None
    except RecursionError:
        depth = MAX_JSON_DEPTH + 1
    if depth > MAX_JSON_DEPTH:
        raise SyntaxError(f"its JSON is nested more than {MAX_JSON_DEPTH} deep")
    try:
        for head, relation, tail in _parse_triples(file_split, document, oxigraph.RdfFormat.JSON_LD, prefixes):
            # JSON-LD canonicalizes the bare number 1.50 as 1.5E0.
            number = re.fullmatch(r'"(-?\d\.\d+E-?\d+)"(\^\^.*)', tail)
            if number and float(number[1]) in literal_by_value:
                tail = f'"{literal_by_value[float(number[1])]}"{number[2]}'
            yield head, relation, tail
    except SyntaxError as error:
        if "remote context" in error.msg:
            raise SyntaxError("its @context is another document, which is never fetched; paste it in") from None
        raise


def _read_rdf_xml(file_split: FileSplit, stream: IO[bytes], prefixes: dict[str, str]) -> Iterator[Triple]:
    """Parse with rdflib, whose XML parser bounds entity expansion, decodes the declared encoding and counts lines."""
    import rdflib.parser
    from rdflib.plugins.parsers.rdfxml import create_parser

    triples: list[Triple] = []
    format_blank_id = _create_blank_id_formatter(file_split)

    def format_term_id(term: object) -> str:
        if isinstance(term, rdflib.Literal):
            return _format_literal_id(str(term), term.language, term.datatype and str(term.datatype))
        return format_blank_id(str(term)) if isinstance(term, rdflib.BNode) else _format_iri_id(str(term))

    class Sink(rdflib.Graph):
        def add(self, triple: tuple[object, object, object]) -> Self:
            triples.append((format_term_id(triple[0]), format_term_id(triple[1]), format_term_id(triple[2])))
            return self

    class Locator(xml.sax.expatreader.ExpatLocator):
        def getPublicId(self) -> str:
            return _BASE

    rdflib.NORMALIZE_LITERALS = False
    logging.getLogger("rdflib.term").disabled = True  # It logs a traceback for each literal that it cannot convert.
    graph = Sink(bind_namespaces="none")
    parser = cast(xml.sax.expatreader.ExpatParser, create_parser(rdflib.parser.InputSource(), graph))
    parser.getContentHandler().setDocumentLocator(Locator(parser))
    try:
        parser.feed(b"")  # Otherwise `close` accepts an empty file.
        while block := stream.read(text_files.BLOCK_BYTES):
            parser.feed(block)
            yield from triples
            triples.clear()
        parser.close()
    except xml.sax.SAXParseException as error:
        raise SyntaxError(error.getMessage(), (None, error.getLineNumber(), None, None)) from None
    except (rdflib.exceptions.ParserError, ValueError, LookupError) as error:
        match = re.fullmatch(r".*?:(\d+):\d+: (.*)", str(error), re.DOTALL)
        raise SyntaxError(match[2] if match else str(error), (None, match and int(match[1]), None, None)) from None
    prefixes |= {prefix: str(namespace) for prefix, namespace in graph.namespaces()}
    yield from triples


DOCUMENT_READERS: dict[str, Callable[[FileSplit, IO[bytes], dict[str, str]], Iterable[Triple]]] = {
    "turtle": lambda file_split, stream, prefixes: _parse_triples(
        file_split, stream, oxigraph.RdfFormat.TURTLE, prefixes
    ),
    "trig": lambda file_split, stream, prefixes: _parse_triples(file_split, stream, oxigraph.RdfFormat.TRIG, prefixes),
    "rdfxml": _read_rdf_xml,
    "jsonld": _read_json_ld,
}


def _read_document(file_split: FileSplit, prefixes: dict[str, str]) -> Iterator[Statement]:
    """Parse a whole document. Parsing cannot resume after an error, so `--skip-bad` does not apply."""
    open_stream = (
        open_binary if file_split.input_format.name == "rdfxml" else open_text
    )  # XML declares its own encoding.
    with open_stream(file_split.file) as stream:
        try:
            yield from (
                (*triple, 0) for triple in DOCUMENT_READERS[file_split.input_format.name](file_split, stream, prefixes)
            )
        except SyntaxError as error:
            location = f"{file_split.file}, line {error.lineno}" if error.lineno else file_split.file
            raise InputError(f"{location}: {_describe_syntax_error(error)}") from None


def read_rdf(
    file_split: FileSplit, skip_bad: bool, skipped: list[MalformedRecordReport], prefixes: dict[str, str]
) -> Iterator[pa.Table]:
    """Yield tables of `head`, `relation`, `tail` and `line`, which is 0 if the format is not line-based.

    With `skip_bad`, malformed lines are reported in `skipped`. Declared prefixes are added to `prefixes`.
    """
    if file_split.input_format.by_line:
        return _read_lines(file_split, skip_bad, skipped)
    return batch_statements(_read_document(file_split, prefixes))
