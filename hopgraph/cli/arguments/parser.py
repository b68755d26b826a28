"""The parser class and the flags that several commands share."""

import argparse
from typing import Any, NoReturn

from graphstore.errors import InputError

_NON_REPEATABLE_FLAGS = ("context", "columns")
"""Repeating one of these is an error, because the user expects both values to apply.

For other flags the last value takes precedence, so that a script can override them.
"""


class _StoreAction(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, value: object, *_: object
    ) -> None:
        if self.dest in _NON_REPEATABLE_FLAGS and (previous_value := getattr(namespace, self.dest, value)) != value:
            raise argparse.ArgumentError(self, f"takes one value, and was given both '{previous_value}' and '{value}'")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # Omit absent flags from the namespace, so that defaults are defined only in the API functions.
        super().__init__(argument_default=argparse.SUPPRESS, allow_abbrev=False, **keywords)
        self.register("action", None, _StoreAction)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


type Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def add_command(commands: Subparsers, name: str, summary: str, json: bool = True) -> argparse.ArgumentParser:
    """Add the subcommand `name` to `commands`, with `summary` as its help and, if `json` is set, a --json flag."""
    parser = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON instead of text")
    return parser


def add_html(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument("--html", metavar="FILE", help=help)
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace an output file that hopgraph did not write, or that was edited",
    )


def add_encoding(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument("--encoding", metavar="NAME", help=f"the encoding of {subject} (default: utf-8)")


def _parse_setting(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, found {text!r}")
    return key.strip().replace("-", "_"), value


def add_settings(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--set", dest="settings", type=_parse_setting, action="append", metavar="KEY=VALUE", help=f"{help}; may repeat"
    )
