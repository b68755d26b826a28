"""The view of a question that a program answers: its result table, and the source rows of each class."""

import itertools
from operator import itemgetter

from hopgraph.reports.formatting import format_count
from hopgraph.reports.question_view import QuestionView, Record, Table, apply_marks


def build_program_view(question: str, explanation: Record) -> QuestionView:
    """`explanation` has the keys that `ask` gives for a program."""
    view = QuestionView(apply_marks(question, ()), program=explanation["program"])
    if rows := explanation.get("rows"):
        view.open_tables.append(Table.from_rows("The result", explanation["columns"], rows, len(rows)))
    for name, group in itertools.groupby(explanation["evidence"], itemgetter("table")):
        items = list(group)
        columns = list(dict.fromkeys(column for item in items for column in item["cells"]))
        cells = [[item["label"], *(item["cells"].get(key, "") for key in columns), item["source"]] for item in items]
        view.open_tables.append(Table(f"Source rows: {name}", ["", *columns, "source"], cells, len(cells)))
    if omitted_count := explanation["omitted_facts"]:
        view.caption = f"Not shown: {format_count(omitted_count, 'more source row')}."
    return view
