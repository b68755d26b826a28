"""The arguments of `annotate`."""

from hopgraph.cli.arguments.parser import Subparsers, add_command, add_encoding
from pipelines.annotation.ner import BACK_ENDS, DEFAULT_BACK_END


def add_commands(commands: Subparsers) -> None:
    annotate = add_command(commands, "annotate", "find the typed numbers and the entities in each line of a text file")
    annotate.add_argument("file", metavar="FILE")
    add_encoding(annotate, "FILE")
    annotate.add_argument("--ner", metavar="NAME", help=f"{', '.join(BACK_ENDS)} (default: {DEFAULT_BACK_END})")
    annotate.add_argument(
        "--ner-model", metavar="MODEL", help="a local model directory or, for transformers, a hub model"
    )
