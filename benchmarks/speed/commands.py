"""The commands that use a data set or a run, and their pages."""

import functools
import hashlib
import json
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import duckdb

import hopgraph
from benchmarks.generated import write_records
from benchmarks.speed import models, readers, shapes
from benchmarks.speed.case import Baseline, Case, Measurement, Trial, extrapolate_time, measure_seconds
from benchmarks.speed.running import run_command
from benchmarks.speed.shapes import Shape, cache_result, create_remover
from tests.builds import format_flags
from trainers.training.run import Run

IMPORTS = (
    *models.IMPORTS,
    "hopgraph.reports.report",
    "hopgraph.reports.questions",
    "pygraphviz",
)
_QUESTION_COUNT = 20


def _prepare_help(_: int) -> Trial:
    return Trial(command=["--help"], baselines=[Baseline("python", lambda: subprocess.run([sys.executable, "-c", ""]))])


def _prepare_info(shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    floor = Baseline("json", lambda: json.loads((dataset / "manifest.json").read_bytes()))
    return Trial(lambda: hopgraph.info(dataset), ["info", dataset], baselines=[floor])


def _prepare_verify(shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    floor = Baseline("SHA-256", lambda: [hashlib.sha256(f.read_bytes()) for f in dataset.rglob("*") if f.is_file()])
    return Trial(lambda: hopgraph.verify(dataset), ["verify", dataset], baselines=[floor])


def _prepare_diff(shape: Shape, size: int) -> Trial:
    """The second data set lacks the first line of the KB or corpus, and of the dev questions."""
    before, directory, edited_inputs = shape.get_dataset(size), shape.get_directory(size), {}
    for role, path in shape.write_inputs(size).items():
        if role in ("kb", "corpus", "dev"):
            edited_inputs[role] = directory / f"edited-{Path(path).name}"
            edited_inputs[role].write_text(Path(path).read_text().partition("\n")[2])
    after = shape.build(size, "edited", **edited_inputs)
    floor = Baseline("`verify`", lambda: (hopgraph.verify(before), hopgraph.verify(after)))
    return Trial(lambda: hopgraph.diff(before, after), ["diff", before, after], exit_status=1, baselines=[floor])


def _prepare_show_one(shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    last = hopgraph.open(dataset).table("dev", ["id"])["id"][-1].as_py()
    query = "select * from read_parquet(?) where id = ?", [[str(file) for file in dataset.glob("*/part-*")], last]
    floor = Baseline("DuckDB", lambda: duckdb.connect().execute(*query).fetchall())
    return Trial(lambda: list(hopgraph.show(dataset, last)), ["show", dataset, last, "--json"], baselines=[floor])


def _prepare_show_test(shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    return Trial(
        lambda: deque(hopgraph.show(dataset, split="test"), 0),
        ["show", dataset, "--split", "test", "--json"],
        baselines=[Baseline("`to_pylist`", lambda: hopgraph.open(dataset).table("test").to_pylist())],
    )


def _prepare_show_page(shape: Shape, size: int) -> Trial:
    dataset, page = shape.get_dataset(size), shape.get_directory(size) / "show.html"
    first = hopgraph.open(dataset).table("test", ["id"])["id"][0].as_py()
    return Trial(
        lambda: hopgraph.show(dataset, first, html=page),
        ["show", dataset, first, "--html", page],
        baselines=[Baseline("no page", lambda: list(hopgraph.show(dataset, first)))],
    )


def _create_model_baseline(shape: Shape, size: int) -> Baseline:
    def measure_model() -> float:
        return models.measure_prediction(*models.load_test_batches(shape, size))

    return Baseline(
        "model alone", lambda: Measurement(cache_result(shape.get_directory(size) / "model-alone", measure_model))
    )


def _prepare_evaluate(shape: Shape, size: int) -> Trial:
    run, file = shape.get_run(size), shape.get_directory(size) / "predictions.json"
    return Trial(
        lambda: hopgraph.evaluate(run, predictions=file, progress=False),
        ["evaluate", run, "--predictions", file],
        baselines=[_create_model_baseline(shape, size)],
    )


def _prepare_report(shape: Shape, size: int) -> Trial:
    run, page = shape.get_run(size), shape.get_directory(size) / "report.html"
    return Trial(
        lambda: hopgraph.evaluate(run, html=page, progress=False),
        ["evaluate", run, "--html", page],
        baselines=[_create_model_baseline(shape, size)],
    )


def _prepare_predict(shape: Shape, size: int, no_ray: bool = True) -> Trial:
    run, dataset, out = shape.get_run(size), shape.get_dataset(size), shape.get_directory(size) / "answers"
    return Trial(
        lambda: hopgraph.predict(run, dataset, out=out, split="test", no_ray=no_ray, progress=False),
        ["predict", run, dataset, "--out", out, "--split", "test", *["--no-ray"] * no_ray],
        baselines=[_create_model_baseline(shape, size)],
        before=create_remover(out),
    )


def _prepare_score(shape: Shape, size: int) -> Trial:
    gold, file = Path(shape.write_inputs(size)["dev"]), shape.get_directory(size) / "guesses.json"
    ids = hopgraph.open(shape.get_dataset(size)).table("dev", ["id"])["id"].to_pylist()
    guesses = {name: f"entity {index}" for index, name in enumerate(ids)}
    if shape.task == "kb":
        write_records(file, ({"id": name, "top": guess, "answers": [guess]} for name, guess in guesses.items()))
    else:
        facts = {name: [["a title", 0]] for name in guesses}
        file.write_text(json.dumps(guesses if shape.task == "numeric" else {"answer": guesses, "sp": facts}))
    floor = Baseline("reading the gold", lambda: readers.read_questions(shape.task, gold))
    return Trial(lambda: hopgraph.score(shape.task, gold, file), ["score", shape.task, gold, file], baselines=[floor])


def _read_questions(shape: Shape, size: int) -> list[dict]:
    """Return questions with distinct passages, so that no cached annotation is reused."""
    dataset = hopgraph.open(shape.get_dataset(size))
    columns = {"question", "passage", *([] if dataset.side_tables else ["paragraphs"])} & set(dataset.schema.names)
    tables = (dataset.table(split, sorted(columns)) for split in dataset.splits if split != "train")
    rows = [row for table in tables for row in table.slice(0, 10 * _QUESTION_COUNT).to_pylist()]
    return list({row.get("passage", row["question"]): row for row in rows}.values())[:_QUESTION_COUNT]


def _prepare_ask(shape: Shape, size: int) -> Trial:
    """The Python time is the mean per question on a loaded run. The command starts cold, and answers one."""
    run, (first, *questions) = shape.get_run(size), _read_questions(shape, size)
    answerer = hopgraph.load(run)

    def measure_model() -> Measurement:
        model, dataset, batches = models.load_test_batches(shape, size)
        rows = [batches[0].slice(index, 1) for index in range(min(batches[0].num_rows, 4))]
        return Measurement(models.measure_prediction(model, dataset, rows) / len(rows))

    return Trial(
        lambda: Measurement(extrapolate_time(answerer.ask, questions, 0.5)().seconds / len(questions)),
        ["ask", run, "--json"],
        standard_input=json.dumps(first),
        baselines=[Baseline("model alone", measure_model)],
        before=lambda: answerer.ask(first),
    )


def _prepare_answer_page(shape: Shape, size: int) -> Trial:
    run, page, question = (
        shape.get_run(size),
        shape.get_directory(size) / "answer.html",
        _read_questions(shape, size)[0],
    )
    return Trial(
        lambda: hopgraph.ask(run, question, html=page),
        ["ask", run, "--html", page],
        standard_input=json.dumps(question),
        baselines=[Baseline("no page", lambda: hopgraph.ask(run, question))],
    )


def _prepare_train(shape: Shape, size: int, no_ray: bool = True, **options: object) -> Trial:
    dataset, keywords = (
        shape.get_dataset(size),
        shape.get_training_options(size) | {"out": shape.get_directory(size) / "timed-run"} | options,
    )
    settings = [f"--set={name}={value}" for name, value in keywords["settings"].items()]
    flags = {name: value for name, value in keywords.items() if name not in ("settings", "overwrite")}
    return Trial(
        lambda: hopgraph.train(dataset, no_ray=no_ray, progress=False, **keywords),
        ["train", dataset, *format_flags(flags), *settings, "--overwrite", *["--no-ray"] * no_ray],
        baselines=[Baseline("its loop", lambda: Measurement(Run(keywords["out"]).summarize_training()["seconds"]))],
    )


def _prepare_on_ray(prepare: Callable[..., Trial], shape: Shape, size: int) -> Trial:
    """Only the command is timed, and compared with the same command without Ray."""
    local_trial, trial = prepare(shape, size), prepare(shape, size, no_ray=False)

    def run_without_ray() -> Measurement:
        local_trial.before()
        return Measurement(measure_seconds(lambda: run_command(local_trial)))

    command = [*trial.command, "--workers", 2]
    return Trial(command=command, baselines=[Baseline("`--no-ray`", run_without_ray)], before=trial.before)


def list_cases() -> Iterator[Case]:
    """A command's start-up depends on the task alone, so the extreme shapes are timed only through Python."""
    yield Case("`--help`", _prepare_help, (1,), "page")
    yield shapes.KB.create_case("`info`", _prepare_info)
    rows = {
        "`verify`": (_prepare_verify, [shapes.HUB]),
        "`diff`": (_prepare_diff, [shapes.HUB, shapes.CORPUS]),
        "`show ID`": (_prepare_show_one, [shapes.HUB, shapes.PASSAGES, shapes.PARAGRAPHS]),
        "`show --split test`": (_prepare_show_test, []),
        "`show ID --html`": (_prepare_show_page, [shapes.HUB, shapes.PASSAGES, shapes.PARAGRAPHS]),
        "`score`": (_prepare_score, []),
        "`evaluate --predictions`": (_prepare_evaluate, []),
        "`evaluate --html`": (_prepare_report, [shapes.RELATIONS, shapes.HUB, shapes.PASSAGES, shapes.PARAGRAPHS]),
        "`predict --no-ray`": (_prepare_predict, [shapes.HUB]),
        "`ask`": (_prepare_ask, shapes.EXTREME),
        "`ask --html`": (_prepare_answer_page, []),
    }
    for title, (prepare, extreme_shapes) in rows.items():
        yield shapes.KB.create_case(title, prepare)
        for shape in (shapes.NUMERIC, shapes.MULTIHOP):
            yield shape.create_case(
                title, prepare, quick="python", has_command=prepare not in (_prepare_report, _prepare_answer_page)
            )
        for shape in extreme_shapes:
            yield shape.create_case(title, prepare, quick="no", has_command=False)
    for shape in (shapes.METAQA, shapes.DROP_SAMPLE, shapes.HOTPOT_SAMPLE):
        yield shape.create_case("`ask`", _prepare_ask)
    for shape in shapes.TYPICAL:
        yield shape.create_case(
            "`train --no-ray`", _prepare_train, sizes=shape.sizes[:1], quick="all" if shape is shapes.KB else "no"
        )
    for title, prepare in (("`train --workers 2`", _prepare_train), ("`predict --workers 2`", _prepare_predict)):
        on_ray = functools.partial(_prepare_on_ray, prepare)
        yield shapes.KB.create_case(title, on_ray, sizes=shapes.KB.sizes[:1], quick="no", bound_by="Ray's start-up")
