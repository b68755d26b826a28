"""`hopgraph retrieve`. It needs no reader, so this package imports no torch."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphstore.errors import InputError
from graphstore.paths import PathLike
from graphstore.registry import import_reference

if TYPE_CHECKING:
    from hopgraph.asking.model_source import ModelSource
    from hopgraph.retrieving.base import Retrieval, Searcher

SEARCHERS = {"kb": "hopgraph.retrieving.kb:RowSearcher", "multihop": "hopgraph.retrieving.multihop:CorpusSearcher"}
"""The `Searcher` of each task that has something to retrieve."""


def create_searcher(source: ModelSource) -> Searcher:
    if source.task not in SEARCHERS:
        raise InputError(f"retrieve needs a kb data set, or a multihop one with --corpus, and this is {source.task}")
    return import_reference(SEARCHERS[source.task])(source)


def load_searcher(run: PathLike, dataset: PathLike | None = None) -> Searcher:
    from hopgraph.asking.model_source import ModelSource

    return create_searcher(ModelSource(run, dataset, {}))


# The quotes let `inspect.signature(retrieve)` work without the imports above.
def retrieve(
    run: PathLike, question: str | Iterable[str], *, k: int = 5, dataset: PathLike | None = None
) -> "Retrieval | list[Retrieval]":  # noqa: UP037
    """Return the best `k` results for `question`, or a list of such for an iterable of questions.

    `run` is a run or a data set. With a run, `dataset` replaces the run's data set.
    """
    return load_searcher(run, dataset).retrieve(question, k)
