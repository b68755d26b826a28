"""`hopgraph retrieve` on the command line."""

import sys
import textwrap

from graphstore.errors import InputError, validate_integer
from graphstore.io.text_files import MalformedRecordError
from graphstore.text.escaping import escape_line
from hopgraph.cli.questions import parse_question_line, read_question_lines
from hopgraph.cli.render import print_result
from hopgraph.retrieving import load_searcher
from hopgraph.retrieving.base import MAX_RESULTS, Retrieval, parse_question_text

_MAX_TEXT_CHARACTERS = 400


def format_retrieval(retrieval: Retrieval) -> str:
    lines = []
    for number, result in enumerate(retrieval["results"], 1):
        location = [result["file"], *(f"{key} {value}" for key in ("page", "line") if (value := result.get(key)))]
        title = " > ".join([*result.get("headings", ()), result["title"]])
        lines.append(f"[{number}] {title} ({', '.join(filter(None, location))}; score {result['score']:.2f})")
        lines.append(f"    {textwrap.shorten(result['text'], _MAX_TEXT_CHARACTERS, placeholder=' ...')}")
        if via := result["via"]:
            lines.append(f"    via {via['text']!r} in [{via['result'] + 1}]")
    return "\n".join(map(escape_line, lines)) or "no results"


def _format_with_question(retrieval: Retrieval) -> str:
    return f"Q: {escape_line(retrieval['question'])}\n{retrieval.get('error') or format_retrieval(retrieval)}\n"


def retrieve_in_terminal(
    run: str, question: str | None = None, *, as_json: bool, k: int = 5, dataset: str | None = None
) -> None:
    """Print the results for `question`, or for each line of standard input. The parameters are the command's flags.

    A bad line gets no results and an `error`, so that the output stays aligned with the input.
    """
    validate_integer("-k", k, 1, MAX_RESULTS)
    searcher = load_searcher(run, dataset)
    if question is not None:
        print_result(searcher.retrieve(question, k), format_retrieval, as_json)
        return
    for line in read_question_lines():
        try:
            record = parse_question_line(line)
            text = parse_question_text(record if isinstance(record, str) else record.get("question"))
        except (MalformedRecordError, InputError) as error:
            retrieval = Retrieval(question=line.decode(errors="replace"), results=[], error=escape_line(str(error)))
        else:
            retrieval = searcher.retrieve(text, k)
        print_result(retrieval, _format_with_question, as_json)
        sys.stdout.flush()
