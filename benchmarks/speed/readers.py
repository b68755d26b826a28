"""Each file format. Python times the reader alone, on one thread, and the command is the whole `build`."""

import bz2
import csv
import dataclasses
import functools
import html
import itertools
import json
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyoxigraph
import rdflib
from markdown_it import MarkdownIt

from benchmarks import generated
from benchmarks.generated import Record, write_records
from benchmarks.speed import shapes
from benchmarks.speed.case import Baseline, Case, Measurement, Trial, measure_seconds
from benchmarks.speed.shapes import create_remover
from graphstore.io.storage import StoragePath
from pipelines.build.questions import read_records
from pipelines.kb.sources.reading import read_triples
from pipelines.multihop.corpus.sources import read_articles
from pipelines.readers.inputs import FileSplit, split_file
from pipelines.registry import get_build_task, get_options_class
from tests.builds import format_flags

_EXAMPLE = "http://example.org/"
_RDFLIB_TRIPLES = 5000


class Format(NamedTuple):
    file: str
    write: Callable[[Path, list[Record]], object]
    library: str
    load: Callable[[Path], object]
    """Reads the file with `library`, without our validation."""
    options: dict[str, str] = {}  # noqa: RUF012


def read_json_lines(file: Path) -> list[Record]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def _read_rows(file: Path, separator: str = ",") -> list[list[str]]:
    with file.open(newline="") as lines:
        return list(csv.reader(lines, delimiter=separator))


def _write_table(file: Path, records: list[Record], separator: str = ",") -> None:
    """The suffix of `file` selects the compression."""
    cells = [{key: json.dumps(v) if isinstance(v, list) else v for key, v in record.items()} for record in records]
    pd.DataFrame(cells).to_csv(file, sep=separator, index=False)


def _create_line_writer(
    line: Callable[[Record], str], first: str = "", last: str = ""
) -> Callable[[Path, list[Record]], object]:
    return lambda file, records: file.write_text(first + "".join(line(record) + "\n" for record in records) + last)


def _create_jsonl_writer(record: Callable[[Record], Record]) -> Callable[[Path, list[Record]], object]:
    return lambda file, records: write_records(file, map(record, records))


def _create_json_format(content: Callable[[list[Record]], object] = list) -> Format:
    def write(file: Path, records: list[Record]) -> None:
        file.write_text(json.dumps(content(records)))

    return Format("x.json", write, "json", lambda file: json.loads(file.read_bytes()))


_JSONL = Format("x.jsonl", write_records, "json", read_json_lines)
_CSV = Format("x.csv", _write_table, "csv", _read_rows)
_PARQUET = Format(
    "x.parquet",
    lambda file, records: pq.write_table(pa.Table.from_pylist(records), file),
    "pyarrow",
    lambda file: pq.read_table(file).to_pylist(),
)
_CONTAINERS = {"jsonl": _JSONL, "json": _create_json_format(), "csv": _CSV, "parquet": _PARQUET}


def _create_separated_format(file: str, separator: str) -> Format:
    load = functools.partial(pd.read_csv, sep=separator, dtype=str, na_filter=False)
    return Format(file, functools.partial(_write_table, separator=separator), "pandas", load)


def _write_wide(file: Path, triples: list[Record]) -> None:
    rows = (triples[start : start + 10] for start in range(0, len(triples), 10))
    _write_table(
        file, [{"name": row[0]["subject"]} | {f"c{n}": t["object"] for n, t in enumerate(row)} for row in rows]
    )


def _create_rdf_format(suffix: str) -> Format:
    file_format = pyoxigraph.RdfFormat.from_extension(suffix)

    def write(file: Path, triples: list[Record]) -> None:
        def convert_triple(triple: Record) -> pyoxigraph.Triple:
            terms = [pyoxigraph.NamedNode(_EXAMPLE + name.replace(" ", "_")) for name in triple.values()]
            is_literal = triple["predicate"].endswith(("1", "4", "7"))
            return pyoxigraph.Triple(*terms[:2], pyoxigraph.Literal(triple["object"]) if is_literal else terms[2])

        pyoxigraph.serialize(map(convert_triple, triples), file, file_format, prefixes={"ex": _EXAMPLE})

    def load(file: Path) -> object:
        return [
            (q.subject.value, q.predicate.value, q.object.value)
            for q in pyoxigraph.parse(path=file, format=file_format)
        ]

    return Format(f"x.{suffix}", write, "pyoxigraph", load)


_RDF = {"ntriples": "nt", "nquads": "nq", "turtle": "ttl", "trig": "trig", "rdfxml": "rdf", "jsonld": "jsonld"}
KB_FORMATS = {
    "tsv": _create_separated_format("x.tsv", "\t"),
    "pipe": _create_separated_format("x.txt", "|"),
    "csv": _create_separated_format("x.csv", ","),
    "semicolon": _create_separated_format("x.csv", ";"),
    "tsv.gz": _create_separated_format("x.tsv.gz", "\t"),
    "tsv.bz2": _create_separated_format("x.tsv.bz2", "\t"),
    "wide": Format("x.csv", _write_wide, "pandas", lambda file: pd.read_csv(file).melt("name"), {"key": "name"}),
    "jsonl": _JSONL._replace(library="pandas", load=lambda file: pd.read_json(file, lines=True, dtype=False)),
    "json": _create_json_format()._replace(library="pandas", load=lambda file: pd.read_json(file, dtype=False)),
    "parquet": _PARQUET._replace(library="pandas", load=pd.read_parquet),
    **{name: _create_rdf_format(suffix) for name, suffix in _RDF.items()},
}


def _convert_to_drop(records: list[Record]) -> Record:
    def convert_question(record: Record) -> Record:
        answer = {"number": "", "date": {"day": "", "month": "", "year": ""}, "spans": record["answers"]}
        return {"query_id": record["id"], "question": record["question"], "answer": answer}

    groups = enumerate(itertools.groupby(records, lambda record: record["passage"]))
    return {f"p{n}": {"passage": text, "qa_pairs": list(map(convert_question, items))} for n, (text, items) in groups}


def _convert_to_hotpot(record: Record) -> Record:
    context = [[paragraph["title"], paragraph["text"]] for paragraph in record["paragraphs"]]
    kept = {key: record[key] for key in ("question", "supporting_facts")}
    return {"_id": record["id"], "answer": record["answers"][0], "context": context, **kept}


def _convert_to_hugging_face(record: Record) -> Record:
    titles, texts = ([paragraph[key] for paragraph in record["paragraphs"]] for key in ("title", "text"))
    facts = dict(zip(("title", "sent_id"), zip(*record["supporting_facts"], strict=True), strict=True))
    return _convert_to_hotpot(record) | {"context": {"title": titles, "sentences": texts}, "supporting_facts": facts}


def _convert_to_musique(record: Record) -> Record:
    items = [
        {"title": paragraph["title"], "paragraph_text": " ".join(paragraph["text"]), "is_supporting": index < 2}
        for index, paragraph in enumerate(record["paragraphs"])
    ]
    return {"id": record["id"], "question": record["question"], "answer": record["answers"][0], "paragraphs": items}


def _add_inline_triples(record: Record) -> Record:
    graph = [[record["topics"][0], "link", name] for name in (*record["answers"], *"abcdefghi")]
    return {"question": record["question"], "q_entity": record["topics"], "answer": record["answers"], "graph": graph}


def _create_tabbed_format(line: str) -> Format:
    return Format(
        "x.txt", _create_line_writer(lambda record: line.format(**record)), "csv", lambda file: _read_rows(file, "\t")
    )


QUESTION_FORMATS = {
    "kb": {
        "metaqa": _create_tabbed_format("what is the link 1 of [{topics[0]}]\t{answers[0]}"),
        "pathquestion": _create_tabbed_format(
            "{question}\t{answers[0]}({answers[0]}/)\t{topics[0]}#link 1#{answers[0]}"
        ),
        **_CONTAINERS,
        "own triples": _JSONL._replace(write=_create_jsonl_writer(_add_inline_triples)),
    },
    "numeric": {"drop": _create_json_format(_convert_to_drop), **_CONTAINERS},
    "multihop": {
        "hotpotqa and 2wiki": _create_json_format(lambda records: list(map(_convert_to_hotpot, records))),
        "hugging face parquet": _PARQUET._replace(
            write=lambda file, records: _PARQUET.write(file, list(map(_convert_to_hugging_face, records)))
        ),
        "musique": _JSONL._replace(write=_create_jsonl_writer(_convert_to_musique)),
        "jsonl": _JSONL,
        "csv": _CSV._replace(write=lambda file, records: _write_table(file, list(map(_convert_to_hotpot, records)))),
    },
}


def _join_sentences(file_format: Format) -> Format:
    """Write each paragraph as one text, which the reader must split into sentences."""
    return file_format._replace(
        write=lambda file, pages: file_format.write(file, [p | {"text": " ".join(p["text"])} for p in pages])
    )


def _write_abstracts(file: Path, pages: list[Record]) -> None:
    def add_links(page: Record) -> Record:
        return page | {"text_with_links": [f'<a href="{page["title"]}">The</a>{text[3:]}' for text in page["text"]]}

    member = write_records(file.with_name("wiki_00"), map(add_links, pages))
    member.write_bytes(bz2.compress(member.read_bytes()))
    with tarfile.open(file, "w") as archive:
        archive.add(member, "AA/wiki_00.bz2")


def _load_abstracts(file: Path) -> object:
    with tarfile.open(file) as archive:
        return [json.loads(line) for member in archive for line in bz2.open(archive.extractfile(member))]


def _create_document_format(file: str, heading: str, library: str, load: Callable[[str], object]) -> Format:
    write = _create_line_writer(lambda page: heading.format(html.escape(page["title"]), " ".join(page["text"])))
    return Format(file, write, library, lambda path: load(path.read_text()))


CORPUS_FORMATS = {
    "jsonl": _JSONL,
    **{name: _join_sentences(_CONTAINERS[name]) for name in ("json", "csv", "parquet")},
    "abstracts in a tar": Format("x.tar", _write_abstracts, "json", _load_abstracts),
    "wikiextractor": _create_document_format(
        "wiki_00", '<doc id="1" title="{0}">\n{0}\n\n{1}\n</doc>', "split", str.splitlines
    ),
    "markdown": _create_document_format("x.md", "# {}\n\n{}\n", "markdown-it", MarkdownIt().parse),
    "text": _create_document_format("x.txt", "# {}\n\n{}\n", "split", str.splitlines),
}


def read_questions(task: str, path: Path) -> list[Record]:
    build_task, file = get_build_task(task), StoragePath.from_path(path)
    file_splits = split_file(file, build_task.question_layout(file, None), "train", 0)
    return [record for file_split in file_splits for record in read_records(build_task, file_split, skip_bad=False)]


def _split_source(task: str, path: Path, options: dict[str, str]) -> list[FileSplit]:
    file, cls = StoragePath.from_path(path), get_options_class(task)
    return split_file(file, get_build_task(task).source_layout(file, cls(**options)), cls.SOURCE, 0)


def _generate_triples(count: int) -> list[Record]:
    columns = (column.tolist() for column in generated.even_triples(count, 20))
    return [
        {"subject": f"entity {head}", "predicate": f"link {relation}", "object": f"entity {tail}"}
        for head, relation, tail in zip(*columns, strict=True)
    ]


def _generate_questions(task: str, count: int) -> list[Record]:
    if task == "kb":
        return [
            {"question": f"what is the link 1 of {topic}", "topics": [topic], "answers": [f"entity {n % 7}"]}
            for n in range(count)
            for topic in [f"entity {n % 10}"]
        ]
    return list(
        generated.numeric_questions(count, 1200) if task == "numeric" else generated.multihop_questions(count, 10)
    )


def _create_trial(
    task: str, role: str, file_format: Format, records: list[Record], count: Callable[[Path], int], **options: object
) -> Trial:
    directory = shapes.DIRECTORY / "reading"
    create_remover(directory)()
    directory.mkdir(parents=True)
    file_format.write(file := directory / file_format.file, records)

    def read() -> None:
        if (actual_count := count(file)) != len(records):
            raise RuntimeError(f"read {actual_count} of {len(records)} records")

    return Trial(
        python=read,
        command=[
            "build",
            task,
            *format_flags({role: file, "out": directory / "dataset", **file_format.options, **options}),
        ],
        baselines=[
            Baseline(
                file_format.library,
                lambda: file_format.load(file),
                "peer" if file_format.library == "pandas" else "floor",
            )
        ],
        before=create_remover(directory / "dataset"),
    )


def _measure_rdflib(file_format: Format, count: int) -> Measurement:
    file_format.write(
        sample := shapes.DIRECTORY / "reading" / f"sample-{file_format.file}",
        _generate_triples(min(count, _RDFLIB_TRIPLES)),
    )
    return Measurement(measure_seconds(lambda: rdflib.Dataset().parse(sample)) * max(count / _RDFLIB_TRIPLES, 1))


def _prepare_kb(name: str, count: int) -> Trial:
    def count_triples(file: Path) -> int:
        return sum(
            sum(map(len, read_triples(file_split, False, [])))
            for file_split in _split_source("kb", file, file_format.options)
        )

    trial = _create_trial("kb", "kb", file_format := KB_FORMATS[name], _generate_triples(count), count_triples)
    peers = [Baseline("rdflib", lambda: _measure_rdflib(file_format, count), "peer")] if name in _RDF else []
    return dataclasses.replace(trial, baselines=[*peers, *trial.baselines])


def _prepare_questions(task: str, name: str, count: int) -> Trial:
    options = {
        key: value
        for key, value in shapes.SMALL[task].write_inputs(1).items()
        if key != "train" and name != "own triples"
    }
    file_format = QUESTION_FORMATS[task][name]
    return _create_trial(
        task,
        "train",
        file_format,
        _generate_questions(task, count),
        lambda file: len(read_questions(task, file)),
        **options,
    )


def _prepare_corpus(name: str, count: int) -> Trial:
    def count_paragraphs(file: Path) -> int:
        return sum(
            1 for file_split in _split_source("multihop", file, {}) for _ in read_articles(file_split, False, [])
        )

    return _create_trial(
        "multihop",
        "corpus",
        CORPUS_FORMATS[name],
        list(generated.paragraphs(count)),
        count_paragraphs,
        lexical_only=True,
    )


def list_cases() -> Iterator[Case]:
    def create_case(name: str, prepare: Callable[[int], Trial], size: int, unit: str) -> Case:
        return Case(name, prepare, (size, 10 * size), unit, quick="python")

    for name in KB_FORMATS:
        yield create_case(
            f"triples, {name}", functools.partial(_prepare_kb, name), 3000 if name in _RDF else 10_000, "triples"
        )
    for task, size in (("kb", 1000), ("numeric", 200), ("multihop", 50)):
        for name in QUESTION_FORMATS[task]:
            yield create_case(
                f"{task} questions, {name}", functools.partial(_prepare_questions, task, name), size, "questions"
            )
    for name in CORPUS_FORMATS:
        yield create_case(f"corpus, {name}", functools.partial(_prepare_corpus, name), 500, "paragraphs")
