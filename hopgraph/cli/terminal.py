"""`hopgraph ask` on the command line: answers as text, and the loop over standard input."""

import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from graphstore.io.storage import StoragePath
from graphstore.io.streams import set_encoding
from graphstore.io.text_files import MalformedRecordError
from graphstore.text.escaping import escape_line
from hopgraph import reports
from hopgraph.asking import load_with_page
from hopgraph.asking.answer import Answer, describe_omitted_facts
from hopgraph.cli.questions import parse_question_line, read_question_lines
from hopgraph.cli.render import format_table, print_result
from hopgraph.reports.formatting import format_count
from trainers.inference.decision import ANSWERED, BAD_QUESTION
from trainers.inference.wording import format_list

if TYPE_CHECKING:
    from hopgraph.asking.answerer import Answerer

_MAX_SHOWN_ANSWERS = 20
_MAX_SHOWN_EVIDENCE = 8
_MAX_EVIDENCE_CHARACTERS = 400


def _format_answers(answer: Answer) -> list[str]:
    score = f"(score {answer['score']:.2f})"
    if not (rows := answer.get("rows")):
        return [f"{format_list(answer['answers'], _MAX_SHOWN_ANSWERS) or 'no results'}  {score}"]
    table = [list(map(escape_line, row)) for row in [answer["columns"], *rows[:_MAX_SHOWN_ANSWERS]]]
    shown = f"the first {_MAX_SHOWN_ANSWERS} of " * (len(rows) > _MAX_SHOWN_ANSWERS)
    return [*format_table(table), f"{shown}{format_count(len(rows), 'row')}  {score}"]


def format_answer(answer: Answer) -> str:
    if answer["status"] == ANSWERED:
        lines = _format_answers(answer)
        lines.append(f"  why: {answer['explanation']}")
    else:
        lines = [f"no answer: {answer['explanation']}"]
    for number, item in enumerate(answer["evidence"][:_MAX_SHOWN_EVIDENCE], 1):
        text = " ".join(item.get("sentences") or [item["text"]])
        shown = text[:_MAX_EVIDENCE_CHARACTERS] + " ..." * (len(text) > _MAX_EVIDENCE_CHARACTERS)
        lines.append(f"  [{number}] {shown} ({item['source']})")
    hidden_count = max(len(answer["evidence"]) - _MAX_SHOWN_EVIDENCE, 0)
    if omitted_count := answer.get("omitted_facts"):
        lines.append(
            f"  {describe_omitted_facts(hidden_count + omitted_count)}"
            + f"; --json has {hidden_count:,} of them" * (hidden_count > 0)
        )
    elif hidden_count:
        lines.append(f"  and {hidden_count:,} more; see --json")
    lines += [f"  note: {note}" for note in answer["notes"]]
    return "\n".join(map(escape_line, lines))


def _format_question_and_answer(answer: Answer) -> str:
    return f"Q: {escape_line(answer['question'])}\n{format_answer(answer)}\n"


def _answer_lines(answerer: Answerer, context: StoragePath | None) -> Iterator[Answer]:
    """Answer each line of standard input, a question or a JSON record, before reading the next."""
    shared_context = answerer.read_context(context) if context else None
    for line in read_question_lines():
        try:
            question = parse_question_line(line)
        except MalformedRecordError as error:
            answer = answerer.create_blank_answer(line.decode(errors="replace"))
            answer.update(status=BAD_QUESTION, explanation=str(error))
            yield answer
        else:
            yield from answerer.iterate_answers([question], shared_context)


def answer_in_terminal(
    run: str,
    question: str | None = None,
    *,
    as_json: bool,
    context: str | None = None,
    encoding: str | None = None,
    html: str | None = None,
    overwrite: bool = False,
    dataset: str | None = None,
    settings: Mapping[str, object] | None = None,
) -> None:
    """Print the answer to `question`, or to each line of standard input. The parameters are the flags of `ask`."""
    file = None if context is None else set_encoding(StoragePath.from_path(context), encoding)
    # Questions may be redirected from a file.
    sources = [file, StoragePath("/dev/stdin") if question is None else None]
    answerer, page = load_with_page(run, html, overwrite, sources, dataset, settings)
    page_answers, total = [], 0
    is_piped = question is None and not sys.stdin.isatty()
    for answer in _answer_lines(answerer, file) if question is None else [answerer.ask(question, file)]:
        print_result(answer, _format_question_and_answer if is_piped else format_answer, as_json)
        sys.stdout.flush()
        total += 1
        if page and total <= reports.MAX_QUESTIONS:
            page_answers.append(answer)
    if page and page_answers:
        page.write_bytes(reports.render_answer_page(*page_answers, total=total).encode())
        print(escape_line(f"hopgraph: wrote {html}"), file=sys.stderr)
