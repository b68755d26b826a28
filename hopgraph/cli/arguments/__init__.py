"""The argument parser. Each flag is a keyword parameter of the API function that its command calls."""

import argparse

from hopgraph.cli.arguments import annotating, asking, building, inspecting, scoring, serving, training
from hopgraph.cli.arguments.parser import Parser, add_command


class _VersionAction(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        import importlib.metadata

        print("hopgraph", importlib.metadata.version("hopgraph"))
        parser.exit()


def create_parser() -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = Parser(prog="hopgraph", description="Question answering over graphs.")
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    demo = add_command(commands, "demo", "build, train and answer on a small synthetic sample")
    demo.add_argument("--out", metavar="DIR", help="(default: hopgraph-demo)")
    demo.add_argument("--overwrite", action="store_true", help="replace files of the demo that were edited")

    for module in (building, inspecting, training, scoring, asking, serving, annotating):
        module.add_commands(commands)
    return parser
