"""The arguments of `build`."""

import argparse
import dataclasses

from hopgraph.cli.arguments.parser import Subparsers, add_command
from pipelines.registry import TASKS, get_options_class


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Beam's own options follow --, as in: -- --runner=PortableRunner --job_endpoint=HOST:PORT"
    parser.add_argument("--recipe", metavar="FILE", help="take the task, options and files from a recipe or a data set")
    parser.add_argument("--inputs", metavar="DIR", help="where the recipe's files are (default: here)")
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local worker processes (default: one a core, or 1 for small inputs)"
    )
    parser.add_argument("--reuse", metavar="DATASET", help="take unchanged work from an earlier build")
    parser.add_argument("--overwrite", action="store_true", help="replace another build in the directory")
    parser.add_argument("--no-wait", action="store_true", help="submit the job to a remote runner, and exit")


def _add_input_flag(parser: argparse.ArgumentParser, role: str, help: str) -> None:
    parser.add_argument(f"--{role}", nargs="+", action="extend", metavar="FILE", help=help)


def add_commands(commands: Subparsers) -> None:
    build = add_command(commands, "build", "turn raw files into a data set")
    build.add_argument("--out", default=None, metavar="DATASET", help="the directory to write")
    _add_shared_flags(build)
    task_parsers = build.add_subparsers(dest="task")
    for task in TASKS:
        options_class = get_options_class(task)
        parser = add_command(task_parsers, task, f"build a data set of {options_class.ABOUT}")
        if options_class.SOURCE:
            _add_input_flag(parser, options_class.SOURCE, options_class.SOURCE_HELP)
        for split in ("train", "dev", "test"):
            _add_input_flag(parser, split, f"questions of the {split} split")
        parser.add_argument("--out", required=True, metavar="DATASET", help="the directory to write")
        for field in dataclasses.fields(options_class):
            default = f" (default: {field.default})" if field.default is not None and field.default is not False else ""
            parser.add_argument(
                "--" + field.name.replace("_", "-"), **field.metadata | {"help": field.metadata["help"] + default}
            )
        parser.add_argument("--like", metavar="DATASET|RUN", help="take the options that are not given from there")
        _add_shared_flags(parser)
