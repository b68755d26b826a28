"""The arguments of `info`, `verify`, `show` and `diff`."""

from hopgraph.api.diff import DEFAULT_SAMPLE_SIZE
from hopgraph.cli.arguments.parser import Subparsers, add_command, add_html
from hopgraph.reports import MAX_QUESTIONS


def add_commands(commands: Subparsers) -> None:
    add_command(commands, "info", "describe a data set").add_argument("dataset", metavar="DATASET")
    add_command(commands, "verify", "check a data set's checksums", json=False).add_argument(
        "dataset", metavar="DATASET"
    )

    show = add_command(commands, "show", "print questions with their graphs")
    show.add_argument("dataset", metavar="DATASET")
    show.add_argument("id", nargs="?", metavar="ID", help="(default: every row)")
    show.add_argument("--split", metavar="NAME", help="(default: every split)")
    add_html(show, f"draw the rows, up to {MAX_QUESTIONS}, on a self-contained page")

    diff = add_command(commands, "diff", "compare two data sets, and exit with status 1 if they differ")
    diff.add_argument(
        "before", metavar="BEFORE", help="the earlier data set; records that only it has are listed as removed"
    )
    diff.add_argument("after", metavar="AFTER", help="the later data set; records that only it has are listed as added")
    listing = diff.add_mutually_exclusive_group()
    listing.add_argument(
        "--sample", type=int, metavar="N", help=f"list up to N changes of each type (default: {DEFAULT_SAMPLE_SIZE})"
    )
    listing.add_argument("--all", action="store_true", help="print every change, one per line, instead of a summary")
