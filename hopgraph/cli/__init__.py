"""The `hopgraph` command: parses the arguments, calls the API function of the same name, and prints its result."""

import io
import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import hopgraph
from graphstore.errors import HopgraphError, InputError
from graphstore.machine import limit_openmp_spin_count
from graphstore.text.escaping import escape_document, escape_line
from hopgraph.cli import render
from hopgraph.cli.arguments import create_parser
from hopgraph.cli.diff import print_diff
from pipelines.registry import TASKS

_TEXT_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "demo": render.format_demo,
    "build": render.format_build,
    "info": render.format_info,
    "show": render.format_row,
    "train": render.format_training,
    "evaluate": render.format_evaluation,
    "predict": render.format_prediction,
    "score": render.format_evaluation,
    "annotate": render.format_annotation,
}


def _parse_arguments(arguments: list[str]) -> dict[str, Any]:
    beam_options = {}
    needs_task = not any(argument.startswith(("--help", "--recipe")) for argument in arguments)
    if arguments[:1] == ["build"] and arguments[1:] and arguments[1].startswith("--") and needs_task:
        raise InputError(f"name the task first, as in: hopgraph build {next(iter(TASKS))} {arguments[1]} ...")
    if arguments[:1] == ["build"] and "--" in arguments:
        separator_index = arguments.index("--")
        arguments, beam_options = arguments[:separator_index], {"beam_options": arguments[separator_index + 1 :]}
    return vars(create_parser().parse_args(arguments)) | beam_options


def _run_command(keywords: dict[str, Any]) -> int:
    command, as_json = keywords.pop("command"), keywords.pop("json", False)
    if "settings" in keywords:
        keywords["settings"] = dict(keywords["settings"])
    if command == "ask":
        from hopgraph.cli.terminal import answer_in_terminal

        answer_in_terminal(as_json=as_json, **keywords)
        return 0
    if command == "retrieve":
        from hopgraph.cli.retrieve import retrieve_in_terminal

        retrieve_in_terminal(as_json=as_json, **keywords)
        return 0
    if command == "diff":
        return print_diff(as_json=as_json, **keywords)
    result = getattr(hopgraph, command)(**keywords)
    if command == "serve":
        return 0
    if "html" in keywords:
        print(f"hopgraph: wrote {escape_line(keywords['html'])}", file=sys.stderr)
        if command == "show" and not as_json:
            return 0
    if command == "verify":
        print("\n".join(map(escape_line, result)) or "every file matches the manifest")
        return 1 if result else 0
    for item in result if command in ("show", "annotate") else [result]:
        render.print_result(item, _TEXT_FORMATTERS[command], as_json)
    return 0


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_document(super().format(record))


def _print_traceback(_: object, error: BaseException, __: object) -> None:
    print(escape_document("".join(traceback.format_exception(error))), end="", file=sys.stderr)


def _configure_error_output() -> None:
    """Escape control characters in tracebacks, and in the logs and warnings of libraries."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("hopgraph: %(message)s"))
    logging.basicConfig(handlers=[handler])
    if handler in logging.root.handlers:  # Otherwise the calling program has configured its own error output.
        logging.captureWarnings(True)
        sys.excepthook = _print_traceback


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv[1:]`) and return its exit status."""
    limit_openmp_spin_count()
    _configure_error_output()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        exit_status = _run_command(_parse_arguments(list(sys.argv[1:] if arguments is None else arguments)))
        sys.stdout.flush()
        return exit_status
    except BrokenPipeError:  # As in `hopgraph show | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (HopgraphError, OSError) as error:
        print(f"hopgraph: {escape_line(str(error))}", file=sys.stderr)
        return error.exit_status if isinstance(error, HopgraphError) else 1
    except KeyboardInterrupt:
        print("hopgraph: interrupted; the same command resumes from the completed work", file=sys.stderr)
        return 128 + signal.SIGINT
