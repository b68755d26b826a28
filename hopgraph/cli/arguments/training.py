"""The arguments of `train` and `predict`."""

import argparse

from hopgraph.cli.arguments.parser import Subparsers, add_command, add_settings
from trainers.registry import MODELS


def _add_compute_flags(parser: argparse.ArgumentParser, workers_help: str) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help=workers_help)
    parser.add_argument(
        "--gpus-per-worker",
        type=float,
        metavar="G",
        help="0, a fraction such as 0.5, or 1 (default: 1 if there are GPUs)",
    )
    parser.add_argument("--ray-address", metavar="A", help="a Ray cluster: auto, or HOST:PORT (default: a private Ray)")
    parser.add_argument("--no-ray", action="store_true", help="work in this process")


def _add_predict_command(commands: Subparsers) -> None:
    parser = add_command(commands, "predict", "answer every question of a data set, into Parquet files")
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory to write, or to resume")
    parser.add_argument("--split", metavar="NAME", help="(default: every split)")
    _add_compute_flags(parser, "(default: one a GPU, or one a core up to 8 a machine)")
    parser.add_argument("--overwrite", action="store_true", help="replace the predictions in the directory")


def add_commands(commands: Subparsers) -> None:
    _add_train_command(commands)
    _add_predict_command(commands)


def _add_train_command(commands: Subparsers) -> None:
    parser = add_command(commands, "train", "train a model on a data set, or resume the same run")
    models = "; ".join(f"{task}: {', '.join(names)}" for task, names in MODELS.items())
    parser.add_argument("dataset", metavar="DATASET")
    parser.add_argument(
        "--model", metavar="NAME", help=f"{models}; or your own package.module:Class (default: the task's first)"
    )
    parser.add_argument("--out", required=True, metavar="RUN", help="the directory to write")
    parser.add_argument("--epochs", type=int, metavar="N", help="passes over the data (default: chosen from its size)")
    parser.add_argument(
        "--max-minutes", type=float, metavar="M", help="fit the schedule into this time, if it is shorter"
    )
    parser.add_argument(
        "--checkpoint-minutes", type=float, metavar="M", help="save at least this often, for resuming (default: 5)"
    )
    parser.add_argument("--seed", type=int, metavar="S", help="(default: 0)")
    parser.add_argument(
        "--encoder", metavar="NAME", help="a hub model, a local directory or scratch; for kb, word vectors"
    )
    add_settings(parser, "a hyper-parameter")
    _add_compute_flags(parser, "data-parallel workers (default: one a GPU, or one a machine)")
    parser.add_argument("--overwrite", action="store_true", help="replace the run in the directory")
