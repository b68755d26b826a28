"""The arguments of `evaluate` and `score`."""

from hopgraph.cli.arguments.parser import Subparsers, add_command, add_encoding, add_html
from pipelines.registry import TASKS


def add_commands(commands: Subparsers) -> None:
    evaluate = add_command(commands, "evaluate", "score a run, and write its predictions")
    evaluate.add_argument("run", metavar="RUN", help="a run; or a kb or multihop data set, with no training")
    evaluate.add_argument(
        "dataset", nargs="?", metavar="DATASET", help="(default: the one that the run was trained on)"
    )
    evaluate.add_argument("--split", metavar="NAME", help="(default: test, or else dev)")
    evaluate.add_argument(
        "--predictions", metavar="FILE", help="write a prediction for every question, as .json or .jsonl"
    )
    add_html(evaluate, "write a self-contained report: scores, training curves, and wrong answers by cause")

    score = add_command(commands, "score", "score a predictions file against a question file")
    score.add_argument("task", choices=list(TASKS))
    score.add_argument("gold", metavar="GOLD")
    score.add_argument("predictions", metavar="PREDICTIONS")
    score.add_argument("--format", metavar="NAME", help="layout of GOLD, where it is not recognised")
    score.add_argument("--columns", metavar="FIELD=COLUMN,...", help="the columns of GOLD that have unusual names")
    add_encoding(score, "GOLD")
    score.add_argument("--dataset", metavar="DATASET", help="kb: resolve the gold answers in this data set's KB")
