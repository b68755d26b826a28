"""The arguments of `ask` and `retrieve`."""

from hopgraph.cli.arguments.parser import Subparsers, add_command, add_encoding, add_html, add_settings


def add_commands(commands: Subparsers) -> None:
    ask = add_command(commands, "ask", "answer a question, with the reason and the evidence")
    ask.add_argument(
        "run", metavar="RUN|DATASET", help="a run; or a kb or multihop data set, to ask it with no training"
    )
    ask.add_argument("question", nargs="?", metavar="QUESTION", help="(default: one a line, from standard input)")
    ask.add_argument(
        "--context",
        metavar="FILE",
        help="numeric: the passage, as text; multihop: paragraphs, as text, Markdown, JSON or a directory of these",
    )
    add_encoding(ask, "--context")
    ask.add_argument("--dataset", metavar="DATASET", help="take the KB or the corpus from here (default: the run's)")
    add_html(ask, "also write a page that draws the reasoning")
    add_settings(ask, "with no run, a setting of the untrained model, such as encoder or ranker")

    retrieve = add_command(commands, "retrieve", "list the best evidence for a question, with its sources")
    retrieve.add_argument("run", metavar="RUN|DATASET", help="a data set, or a run that was trained on one")
    retrieve.add_argument("question", nargs="?", metavar="QUESTION", help="(default: one a line, from standard input)")
    retrieve.add_argument("-k", type=int, metavar="N", help="the number of results (default: 5)")
    retrieve.add_argument("--dataset", metavar="DATASET", help="with a run, search this data set (default: the run's)")
