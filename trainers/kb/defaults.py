"""Chooses the default model of a `kb` data set. This module does not import torch."""

from graphstore.format import kb
from graphstore.format.dataset import Dataset

RDF_LAYOUTS = frozenset({"turtle", "ntriples", "nquads", "trig", "rdfxml", "jsonld"})


def select_default_model(dataset: Dataset) -> str | None:
    """Return `planner` if the KB of `dataset` states its types, as a database and RDF do."""
    layouts = {entry["layout"] for entry in dataset.manifest["inputs"] if entry["role"] == "kb"}
    return "planner" if kb.TYPED_SCHEMA in dataset.files or layouts & RDF_LAYOUTS else None
