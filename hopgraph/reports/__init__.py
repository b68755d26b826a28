"""Self-contained HTML pages, with no scripts and no external resources. Rendering libraries are imported lazily."""

import html
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from graphstore.paths import PathLike

if TYPE_CHECKING:
    from graphstore.io.output_file import OutputFile
    from graphstore.io.storage import StoragePath
    from hopgraph.reports.questions import GraphAnswer

MAX_QUESTIONS = 50
"""The maximum number of questions on a page of `show` or `ask`."""


def prepare_page_file(path: PathLike, inputs: Collection[StoragePath], overwrite: bool) -> OutputFile:
    """Validate the value of `--html`. `inputs` are the files that the command reads."""
    from graphstore.io.output_file import prepare_output_file
    from graphstore.io.overwrite import OverwritePolicy

    return prepare_output_file(path, "--html", (".html", ".htm"), OverwritePolicy(overwrite, inputs))


def render_answer_page(*answers: GraphAnswer, total: int = 0) -> str:
    """Render `answers`, results of `ask`. `total` is the full count, if they are only the first results."""
    from hopgraph.reports.questions import render_answers

    return render_answers(answers[:MAX_QUESTIONS], total or len(answers))


def embed_in_notebook(page: str) -> str:
    """Wrap `page` in a sandboxed iframe, which isolates its styles from the notebook's."""
    # Without a base element, fragment links would resolve against the notebook's URL.
    escaped_page = html.escape(page.replace("<head>", '<head><base href="about:srcdoc">', 1))
    style = "width:100%;height:720px;border:1px solid #dde1e7;border-radius:8px;resize:vertical;box-sizing:border-box"
    return f'<iframe sandbox title="hopgraph" style="{style}" srcdoc="{escaped_page}"></iframe>'


class Result(dict[str, Any]):
    """The `content` that `--json` prints. A notebook displays the HTML that `page` returns."""

    def __init__(self, content: Mapping[str, Any], page: Callable[[], str]) -> None:
        super().__init__(content)
        self.page = page

    def _repr_html_(self) -> str:
        return embed_in_notebook(self.page())

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return dict, (dict(self),)


class Rows(Iterator[dict[str, Any]]):
    """The `rows` that `--json` prints. A notebook displays the HTML that `page` returns, without consuming them."""

    def __init__(self, rows: Iterator[dict[str, Any]], page: Callable[[], str]) -> None:
        self._rows, self.page = rows, page

    def __next__(self) -> dict[str, Any]:
        return next(self._rows)

    def _repr_html_(self) -> str:
        return embed_in_notebook(self.page())
