"""Accuracy of `planner`: `python -m benchmarks.planner_accuracy [spider|northwind|nobel|tutorial|geoquery|metaqa]...`.

Results are compared as sets of rows, with numbers rounded to two places and the cells of a row in any order. An answer
to an unanswerable question is wrong, and `right` is a fraction of the answerable questions.
"""

import argparse
import gzip
import json
import random
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import hopgraph
from benchmarks.common import REPOSITORY, WORK, get_data_path, print_table
from graphstore.kb.programs.results import format_cell, normalize_answers

type Rows = Iterable[Sequence[Any]]
type Results = Iterator[tuple[str, list[Outcome]]]

_DIRECTORY = WORK / "planner"
_BASE_IRI = "http://hopgraph.invalid/"
_FOLD_COUNT = 5


class Question(NamedTuple):
    text: str
    gold: list[Rows]
    """The acceptable results. It is empty for an unanswerable question."""


class Outcome(NamedTuple):
    question: Question
    answer: dict[str, Any]
    is_right: bool


def _normalize_rows(rows: Rows) -> set[tuple[str, ...]]:
    texts = ([format_cell(cell).strip().removesuffix(" 00:00:00") for cell in row] for row in rows)
    return {tuple(sorted(normalize_answers(row))) for row in texts if any(row)}


def _list_results(answer: dict[str, Any]) -> list[Rows]:
    """Return the rows of `answer`, by label and by id."""
    ids = [[unquote(name.removeprefix(_BASE_IRI))] for name in answer.get("answer_ids", ())]
    return [answer.get("rows") or [[text] for text in answer["answers"]], *([ids] if ids else [])]


def ask_questions(path: Path, questions: Sequence[Question]) -> list[Outcome]:
    outcomes = []
    for question, answer in zip(questions, hopgraph.load(path).ask([item.text for item in questions]), strict=True):
        gold = list(map(_normalize_rows, question.gold))
        is_right = answer["status"] == "answered" and any(_normalize_rows(r) in gold for r in _list_results(answer))
        outcomes.append(Outcome(question, answer, is_right))
    return outcomes


def read_questions(name: str, run_query: Callable[[str], Rows]) -> list[Question]:
    """Read the model-labelled questions in questions/`name`.txt, and run their gold queries."""
    lines = Path(__file__).with_name("questions").joinpath(f"{name}.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(" => ") for line in lines if not line.startswith("#"))
    return [
        Question(text, [list(run_query(query)) for query in queries.split(" ;; ") if query != "!"])
        for text, queries in pairs
    ]


def create_sql_runner(files: Iterable[Path]) -> Callable[[str], Rows]:
    import duckdb

    connection = duckdb.connect()
    for file in files:
        connection.read_csv(str(file), na_values=["NULL", ""]).create(file.stem.replace("-", "_"))
    return lambda query: connection.execute(query).fetchall()


def create_sparql_runner(file: Path) -> Callable[[str], Rows]:
    """IRIs in the results are relative to `_BASE_IRI`."""
    import pyoxigraph

    store, text = pyoxigraph.Store(), file.read_text(encoding="utf-8")
    store.load(text, pyoxigraph.RdfFormat.TURTLE, base_iri=_BASE_IRI, lenient=True)
    prefixes = dict(re.findall(r"@prefix (\w+): +<(.*?)>", text))

    def run_query(query: str) -> Rows:
        result: Any = store.query(query, base_iri=_BASE_IRI, prefixes=prefixes)
        if isinstance(result, pyoxigraph.QueryBoolean):
            return [[bool(result)]]
        return [[unquote(term.value.removeprefix(_BASE_IRI)) for term in row] for row in result]

    return run_query


def build_dataset(name: str, **options: Any) -> Path:
    hopgraph.build("kb", out=_DIRECTORY / name, overwrite=True, progress=False, **options)
    return _DIRECTORY / name


def train_run(dataset: Path, arguments: argparse.Namespace, **options: Any) -> Path:
    run = dataset.with_name(f"{dataset.name}-run")
    options = {"epochs": arguments.epochs, "max_minutes": arguments.max_minutes} | options
    hopgraph.train(dataset, out=run, no_ray=True, overwrite=True, progress=False, **options)
    return run


def write_lines(name: str, lines: Iterable[str]) -> Path:
    (_DIRECTORY / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return _DIRECTORY / name


def measure_spider(arguments: argparse.Namespace) -> Results:
    with gzip.open(get_data_path("spider/dev.jsonl.gz"), "rt", encoding="utf-8") as lines:
        records = list(map(json.loads, lines))[: arguments.test_rows]
    names, outcomes = dict.fromkeys(record["db"] for record in records), []
    with tarfile.open(get_data_path("spider/databases.tar.gz")) as archive:
        members = {Path(item.name).stem: item for item in archive if Path(item.name).stem in names and item.isfile()}
        archive.extractall(_DIRECTORY / "spider", members.values(), filter="data")
    for name in names:
        dataset = build_dataset(f"spider-{name}", kb=_DIRECTORY / "spider" / members[name].name, workers=1)
        questions = [Question(record["question"], [record["rows"]]) for record in records if record["db"] == name]
        outcomes += ask_questions(dataset, questions)
    yield "Spider dev, one column", [item for item in outcomes if len(next(iter(item.question.gold[0]))) == 1]
    yield "Spider dev", outcomes


def measure_northwind(arguments: argparse.Namespace) -> Results:
    directory = get_data_path("northwind-repaired")
    questions = read_questions("northwind", create_sql_runner(directory.glob("*.csv")))[: arguments.test_rows]
    dataset = build_dataset("northwind", kb=directory, generate=arguments.generate)
    yield "Northwind, untrained", ask_questions(dataset, questions)
    if arguments.generate:
        yield f"Northwind, --generate {arguments.generate}", ask_questions(train_run(dataset, arguments), questions)


def measure_nobel(arguments: argparse.Namespace) -> Results:
    file = get_data_path("rdf/nobel.ttl")
    questions = read_questions("nobel", create_sparql_runner(file))[: arguments.test_rows]
    yield "nobel.ttl, untrained", ask_questions(build_dataset("nobel", kb=file), questions)


def measure_tutorial(arguments: argparse.Namespace) -> Results:
    tutorial = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
    files = {
        name: write_lines(name, [text]) for name, text in re.findall(r"(?s)cat > (\S+) <<'EOF'\n(.*?)\nEOF", tutorial)
    }
    tables = [files["staff.csv"], files["teams.csv"]]
    questions = read_questions("tutorial", create_sql_runner(tables))[: arguments.test_rows]
    yield "tutorial tables, untrained", ask_questions(build_dataset("tutorial-tables", kb=tables), questions)
    dataset = build_dataset("tutorial", kb=tables, key="name", train=files["questions.csv"], generate=4000)
    yield "tutorial run", ask_questions(train_run(dataset, arguments, epochs=10), questions)


def measure_geoquery(arguments: argparse.Namespace) -> Results:
    lines, outcomes = get_data_path("geoquery/train.jsonl").read_text(encoding="utf-8").splitlines(), []
    random.Random(0).shuffle(lines)
    for fold in range(arguments.folds):
        train = [line for index, line in enumerate(lines) if index % _FOLD_COUNT != fold][: arguments.train_rows]
        files = {"kb": get_data_path("geoquery/geography.sqlite"), "train": write_lines("geoquery.jsonl", train)}
        run = train_run(build_dataset("geoquery", **files), arguments)
        records = list(map(json.loads, lines[fold::_FOLD_COUNT]))[: arguments.test_rows]
        outcomes += ask_questions(run, [Question(r["question"], [[[a] for a in r["answers"]]]) for r in records])
    yield f"GeoQuery, {arguments.folds} of {_FOLD_COUNT} folds", outcomes


def measure_metaqa(arguments: argparse.Namespace) -> Results:
    """Some gold sets are incomplete, so Hits@1 is reported too."""
    for hops in (1, 2, 3):
        train, test = (
            random.Random(0).sample(lines, min(limit or len(lines), len(lines)))
            for name, limit in (("dev", arguments.train_rows), ("test", arguments.test_rows))
            if (lines := get_data_path(f"metaqa/{hops}-hop/qa_{name}.txt").read_text(encoding="utf-8").splitlines())
        )
        files = {"kb": get_data_path("metaqa/kb.txt"), "train": write_lines("metaqa.txt", train)}
        run = train_run(build_dataset("metaqa", hops=hops, **files), arguments, model="planner")
        pairs = (line.split("\t") for line in test)
        outcomes = ask_questions(run, [Question(text, [[[a] for a in gold.split("|")]]) for text, gold in pairs])
        yield f"MetaQA {hops}-hop, whole set", outcomes
        for label, use_guess in (("Hits@1", False), ("Hits@1 with guesses", True)):
            yield f"MetaQA {hops}-hop, {label}", [_score_top(outcome, use_guess) for outcome in outcomes]


def _score_top(outcome: Outcome, use_guess: bool) -> Outcome:
    question, answer, _ = outcome
    if use_guess and "guess" in answer:
        answer = answer | answer["guess"] | {"status": "answered"}
    top = _normalize_rows([answer["answers"][:1]])
    return Outcome(question, answer, bool(top & _normalize_rows(question.gold[0])))


def summarize_outcomes(outcomes: Sequence[Outcome]) -> list[str]:
    def format_fraction(count: int, total: int) -> str:
        return f"{count} of {total} ({count / total:.1%})" if total else "-"

    answered = [item for item in outcomes if item.answer["status"] == "answered"]
    confident = [item.is_right for item in answered if item.answer["score"] > 0.9]
    right_count, total = sum(item.is_right for item in answered), len(outcomes)
    return [
        format_fraction(right_count, sum(bool(item.question.gold) for item in outcomes)),
        format_fraction(len(answered) - right_count, total),
        format_fraction(total - len(answered), total),
        format_fraction(sum(confident), len(confident)),
    ]


def describe_errors(outcomes: Sequence[Outcome]) -> Iterator[str]:
    for (text, gold), answer, is_right in outcomes:
        if not is_right and (gold or answer["status"] == "answered"):
            guess = answer.get("guess", answer)
            yield f"{answer['status']} ({guess['score']:.2f}): {text}\n    {answer['explanation']}"
            if guess is not answer:
                yield f"    guess: {guess.get('program')}"
            yield f"    got {guess['answers'][:5]}, expected {[list(rows)[:5] for rows in gold[:1]]}"


def main() -> None:
    measures = [measure_spider, measure_northwind, measure_nobel, measure_tutorial, measure_geoquery, measure_metaqa]
    by_name = {measure.__name__.removeprefix("measure_"): measure for measure in measures}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(by_name), help="(default: all)")
    parser.add_argument("--verbose", action="store_true", help="list the errors with their programs")
    parser.add_argument("--generate", type=int, help="northwind: also train on this many generated questions")
    parser.add_argument("--folds", type=int, default=_FOLD_COUNT, choices=range(1, _FOLD_COUNT + 1), help="geoquery")
    parser.add_argument("--train-rows", type=int, help="geoquery, metaqa: the most train questions")
    parser.add_argument("--test-rows", type=int, help="the most questions to ask")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--max-minutes", type=float)
    arguments = parser.parse_args()
    _DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or by_name:
        results = list(by_name[name](arguments))
        header = ["questions", "right", "wrong", "declined", "right above score 0.9"]
        print_table(header, ([label, *summarize_outcomes(outcomes)] for label, outcomes in results))
        for label, outcomes in results if arguments.verbose else ():
            print(f"\n{label}", *describe_errors(outcomes), sep="\n")


if __name__ == "__main__":
    main()
