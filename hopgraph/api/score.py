"""`hopgraph evaluate` and `score`."""

import json
import logging
from typing import TYPE_CHECKING, Any

from graphstore.errors import InputError, format_excerpt
from graphstore.paths import PathLike
from graphstore.registry import import_reference
from hopgraph import reports
from hopgraph.asking import create_predictor
from hopgraph.dataset_differences import list_dataset_differences
from hopgraph.progress import create_progress_bar
from pipelines.registry import get_build_task
from trainers.registry import get_scoring

if TYPE_CHECKING:
    from graphstore.format.dataset import Dataset
    from graphstore.io.storage import StoragePath
    from hopgraph.asking.model_source import ModelSource
    from hopgraph.reports.report import Report
    from trainers.training.run import Run

log = logging.getLogger("hopgraph")

_GOLD_MODULES = {"kb": "hopgraph.api.kb_gold"}
"""The tasks whose gold answers depend on a data set, and the module that resolves them."""


def evaluate(
    run: PathLike,
    dataset: PathLike | None = None,
    *,
    split: str | None = None,
    predictions: PathLike | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> reports.Result:
    """Score the best checkpoint of `run` on `split` (default: test, else dev) of `dataset` (default: the run's).

    `run` may also be a `kb` or `multihop` data set, on which the untrained model is scored.
    The metrics and the file `predictions` use the best guess for each question. `abstention_rate` is the fraction of
    questions that `ask` does not answer, and `answered` has the row count and the metrics of its answers. A metric is
    None without gold answers. The report is written to `html`, and a notebook displays it.
    """
    from graphstore.format.dataset import Dataset
    from graphstore.io.output_file import prepare_output_file
    from graphstore.io.overwrite import OverwritePolicy, get_file_identity
    from hopgraph.asking.model_source import ModelSource, is_dataset
    from trainers.metrics.scoring import PREDICTION_SUFFIXES
    from trainers.training.run import Run

    source: Run | ModelSource
    if dataset is None and is_dataset(run):
        source = ModelSource(run, None, {})
        source.require_model()
        opened_dataset, inputs = source.dataset, source.dataset.list_files()
    else:
        source = Run(run)
        opened_dataset = source.open_training_dataset() if dataset is None else Dataset(dataset)
        inputs = [*source.list_files(), *opened_dataset.list_files()]
    page_file = None if html is None else reports.prepare_page_file(html, inputs, overwrite)
    predictions_file = None
    if predictions is not None:
        policy = OverwritePolicy(overwrite, inputs)
        predictions_file = prepare_output_file(predictions, "--predictions", PREDICTION_SUFFIXES, policy)
        if (
            page_file
            and not page_file.is_stream
            and get_file_identity(page_file) == get_file_identity(predictions_file)
        ):
            raise InputError("--predictions and --html name the same file")
    report = create_evaluation_report(source, opened_dataset, split, predictions_file, progress)
    if page_file:
        page_file.write_bytes(report.render_page().encode())
    return reports.Result(report.result, report.render_page)


def create_evaluation_report(
    source: Run | ModelSource,
    opened_dataset: Dataset,
    split: str | None,
    predictions_file: StoragePath | None,
    progress: bool,
) -> Report:
    """Evaluate the model of `source` on `split` of `opened_dataset`, and write its guesses to `predictions_file`."""
    from trainers.training.run import METRICS, Run

    if split is None:
        split = next((name for name in ("test", "dev") if name in opened_dataset.splits), None)
        if split is None:
            raise InputError(
                f"{opened_dataset.root} has no test or dev split; name a split with --split, or another DATASET"
            )
    row_count = sum(shard["rows"] for shard in opened_dataset.list_shards(split))
    run = source if isinstance(source, Run) else None
    notes = list(list_dataset_differences(run.description["dataset"], opened_dataset, split)) if run else []
    for note in notes:
        log.warning(note)

    from hopgraph.reports.outcomes import Outcomes
    from hopgraph.reports.report import Report
    from trainers.inference.evaluation import PredictedBatch, evaluate_split, load_model

    if isinstance(source, Run):
        model, name, description = load_model(source, opened_dataset), source.root.name, dict(source.description)
    else:
        model, name, description = source.load_model(), f"untrained {source.model_name}", {"model": source.model_name}
        model.bind(opened_dataset)
    predictor = create_predictor(model, run, opened_dataset)
    outcomes = Outcomes(opened_dataset, model.needs_graph)
    with create_progress_bar("evaluate", progress, total=row_count, unit=" questions") as progress_bar:

        def record_batch(batch: PredictedBatch) -> None:
            outcomes.add(batch)
            progress_bar.update(0 if batch.is_recovered else batch.rows.num_rows)

        result = evaluate_split(predictor, opened_dataset, split, predictions_file, record_batch)
    if predictions_file and (gold_module := _GOLD_MODULES.get(opened_dataset.task)):
        import_reference(f"{gold_module}:record_dataset")(opened_dataset)
    training = run.read_metrics() if run and (run.root / METRICS).is_file() else []
    return Report(name, description, training, opened_dataset, result, outcomes, notes)


def score(
    task: str,
    gold: PathLike,
    predictions: PathLike,
    *,
    format: str | None = None,
    columns: str | None = None,
    encoding: str | None = None,
    dataset: PathLike | None = None,
) -> dict[str, Any]:
    """Score the file `predictions` against the question file `gold`. A question with no prediction counts as wrong.

    `format`, `columns` and `encoding` describe `gold`, as in `build`.
    For `kb`, the KB of `dataset` resolves the gold answers.
    """
    from graphstore.format.dataset import Dataset
    from graphstore.format.schema import SPLITS
    from graphstore.io.storage import StoragePath
    from graphstore.io.streams import set_encoding
    from pipelines.build.questions import deduplicate_ids, fill_default_ids, read_records
    from pipelines.readers.inputs import FileSplit

    build_task, scorer, file = (
        get_build_task(task),
        get_scoring(task),
        set_encoding(StoragePath.from_path(gold), encoding),
    )
    gold_module = _GOLD_MODULES.get(task)
    if not gold_module and dataset is not None:
        raise InputError(f"--dataset applies to score {', '.join(_GOLD_MODULES)}, not {task}")
    opened_dataset = None if dataset is None else Dataset(dataset)
    if opened_dataset and opened_dataset.task != task:
        raise InputError(f"--dataset {opened_dataset.root} is a {opened_dataset.task} data set, not {task}")
    gold_split = FileSplit(file, build_task.question_layout(file, format, columns), "gold", 0)
    records = list(read_records(build_task, gold_split, skip_bad=True, labels_only=True))
    if error := next((json.loads(record["broken"]) for record in records if "broken" in record), None):
        raise InputError(f"{gold_split.describe_location(error['line'])}: {error['detail']}")
    predicted = scorer.read_predictions(StoragePath.from_path(predictions))
    # The default id of a question contains the name of the split that it was built into.
    input_ids, numbers = [record.get("id") for record in records], range(1, len(records) + 1)
    id_candidates = (deduplicate_ids(fill_default_ids(split, input_ids, numbers).to_pylist()) for split in SPLITS)
    ids = max(id_candidates, key=lambda names: len(predicted.keys() & names))
    has_ids = any(record.get("id") for record in records)
    if predicted and predicted.keys().isdisjoint(ids):
        problem = f"no id in {predictions}, such as {next(iter(predicted))!r}, is that of a question in {gold}"
        if not has_ids:
            raise InputError(problem)
        log.warning(problem)  # The official scorers give 0.
    if not has_ids and (extra_count := len(predicted.keys() - ids)):
        raise InputError(
            f"{gold} has no ids, so its questions are matched by their position, but {extra_count:,} of the "
            "predictions are for positions beyond it; give all the questions of the split in one file"
        )
    for name, record in zip(ids, records, strict=True):
        # Other tools add no suffix to a repeated id, so its one prediction applies to each of the questions.
        if (shared := predicted.get(record.get("id") or name)) and not shared.get("question"):
            predicted.setdefault(name, shared)
        if (question := predicted.get(name, {}).get("question")) not in (None, record["question"]):
            raise InputError(
                f"{gold}, line {record['line']}: this is not the question of prediction {name!r}, "
                f"{format_excerpt(str(question))}"
            )
    labelled = {name: record for name, record in zip(ids, records, strict=True) if record["answers"] is not None}
    if gold_module:
        labelled, predicted = import_reference(f"{gold_module}:resolve_gold")(file, opened_dataset, labelled, predicted)
    scores = [
        scorer.score_record(record, predicted[name]) if name in predicted else scorer.score_missing_prediction(record)
        for name, record in labelled.items()
    ]
    if missing_count := len(labelled.keys() - predicted.keys()):
        log.warning(
            f"{missing_count} questions have no prediction and count as wrong; for one part of a --split, use evaluate"
        )
    return {"rows": len(records), **scorer.summarize_scores(scores)}
