"""`hopgraph ask` and `hopgraph.load`. Each task's module connects its graph builder to its predictor."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from graphstore.errors import InputError
from graphstore.paths import PathLike
from graphstore.registry import import_reference
from hopgraph import reports
from hopgraph.asking.aliases import Question, Reasoner

if TYPE_CHECKING:
    from graphstore.format.dataset import Dataset
    from graphstore.io.output_file import OutputFile
    from graphstore.io.storage import StoragePath
    from hopgraph.asking.answer import Answer
    from hopgraph.asking.answerer import Answerer
    from hopgraph.asking.model_source import ModelSource
    from trainers.inference.predictor import Predictor
    from trainers.model import Model
    from trainers.training.run import Run


def create_reasoner(dataset: Dataset) -> Reasoner:
    return import_reference(f"{__name__}.{dataset.task}:ANSWERER").create_reasoner(dataset)


def create_predictor(model: Model, run: Run | None, dataset: Dataset) -> Predictor:
    """Return the predictor for the stored rows of `dataset`, to which `model` of `run` is bound."""
    return import_reference(f"{__name__}.{dataset.task}:ANSWERER").create_predictor(model, run, dataset)


# The quotes let `inspect.signature(load)` work without importing `Answerer`, which imports torch.
def load(run: PathLike, *, dataset: PathLike | None = None, settings: Mapping[str, object] | None = None) -> "Answerer":  # noqa: UP037
    """Load `run` to answer questions. `dataset` has the KB or the corpus, and defaults to the run's data set.

    `run` may also be a `kb` or `multihop` data set, which is queried with an untrained model and `settings`.
    """
    return load_with_page(run, None, False, [], dataset=dataset, settings=settings)[0]


def _list_input_files(
    model_source: ModelSource, sources: Iterable[StoragePath | None], html: PathLike
) -> list[StoragePath]:
    from graphstore.io.storage import StoragePath
    from pipelines.registry import get_build_task

    files = model_source.run.list_files() if model_source.run else []
    with contextlib.suppress(InputError):  # A run that reads text does not need its data set.
        files += model_source.dataset.list_files()
    for source in filter(None, sources):
        if not source.is_directory():
            files.append(source)
        elif StoragePath.from_path(html).exists():  # A new file is not an input, and listing a directory may be slow.
            files += get_build_task(model_source.task).source_files(source)
    return files


def load_with_page(
    run: PathLike,
    html: PathLike | None,
    overwrite: bool,
    sources: Iterable[StoragePath | None],
    dataset: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> tuple[Answerer, OutputFile | None]:
    """Validate `html`, then load the model. `sources` are the files and directories of the context and questions."""
    from hopgraph.asking.model_source import ModelSource

    model_source = ModelSource(run, dataset, settings or {})
    page = (
        None
        if html is None
        else reports.prepare_page_file(html, _list_input_files(model_source, sources, html), overwrite)
    )
    return import_reference(f"{__name__}.{model_source.task}:ANSWERER")(model_source), page


def ask(
    run: PathLike,
    question: Question | Iterable[Question],
    *,
    context: object = None,
    encoding: str | None = None,
    dataset: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
) -> "Answer | list[Answer]":  # noqa: UP037
    """Return `load(run, dataset=dataset, settings=settings).ask(question, context)`, and write its page to `html`.

    As on the command line, a `context` string that names a file is read, with `encoding`.
    """
    from graphstore.io.storage import StoragePath
    from graphstore.io.streams import set_encoding
    from hopgraph.asking.context import is_path_like

    if isinstance(context, str) and (is_path_like(context) or os.path.exists(context)):
        context = StoragePath.from_path(context)
    context_path = None
    if isinstance(context, os.PathLike | StoragePath):
        context = context_path = set_encoding(StoragePath.from_path(context), encoding)
    answerer, page = load_with_page(run, html, overwrite, [context_path], dataset=dataset, settings=settings)
    result = answerer.ask(question, context)
    if page:
        page.write_bytes(reports.render_answer_page(*(result if isinstance(result, list) else [result])).encode())
    return result
