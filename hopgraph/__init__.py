"""Question answering over graphs. Each command of `hopgraph` is a function of the same name here."""

import logging

from hopgraph import shadowing

shadowing.check_shadowed_packages()

from graphstore.errors import HopgraphError, InputError  # noqa: E402
from graphstore.text.escaping import escape_log_record  # noqa: E402
from hopgraph.api.annotate import annotate  # noqa: E402
from hopgraph.api.build import build  # noqa: E402
from hopgraph.api.dataset import open  # noqa: E402
from hopgraph.api.diff import diff  # noqa: E402
from hopgraph.api.inspect import info, show, verify  # noqa: E402
from hopgraph.api.predict import predict  # noqa: E402
from hopgraph.api.score import evaluate, score  # noqa: E402
from hopgraph.api.train import train  # noqa: E402
from hopgraph.asking import ask, load  # noqa: E402
from hopgraph.demo.run import demo  # noqa: E402
from hopgraph.retrieving import retrieve  # noqa: E402
from hopgraph.service import serve  # noqa: E402

logging.getLogger("hopgraph").addFilter(escape_log_record)

__all__ = [
    "HopgraphError",
    "InputError",
    "annotate",
    "ask",
    "build",
    "demo",
    "diff",
    "evaluate",
    "info",
    "load",
    "open",
    "predict",
    "retrieve",
    "score",
    "serve",
    "show",
    "train",
    "verify",
]
