"""The return type of `ask`."""

import functools
from collections.abc import Callable
from typing import Any

from hopgraph import reports
from trainers.inference.decision import TRUNCATION_NOTE


class Answer(dict[str, Any]):
    """The JSON of `ask --json`. The graph is labelled lazily, since that takes longer than answering."""

    view: Callable[[], dict[str, object]] | None = None

    @functools.cached_property
    def graph(self) -> dict[str, object] | None:
        """The question's row in the format of `show`, or None if it has no graph."""
        if self.view is None:
            return None
        return {"id": self.get("id"), "split": None, "question": self["question"]} | self.view() | {"answers": []}

    @property
    def evidence_text(self) -> str:
        """The evidence as numbered lines with their sources, for a language model's prompt."""
        lines = [
            f"[{number}] {' > '.join([*item.get('headings', ()), item['text']])} ({item['source']})"
            for number, item in enumerate(self["evidence"], 1)
        ]
        if omitted_count := self.get("omitted_facts"):
            lines.append(f"({describe_omitted_facts(omitted_count)})")
        if self.get("truncated"):
            lines.append(f"({TRUNCATION_NOTE})")
        return "\n".join(lines)

    def __getstate__(self) -> dict[str, object]:
        """Pickle the labelled graph instead of `view`, which references the open data set."""
        return {"graph": self.graph}

    def _repr_html_(self) -> str:
        return reports.embed_in_notebook(reports.render_answer_page(self))


def describe_omitted_facts(count: int) -> str:
    return f"{count:,} more {'fact is' if count == 1 else 'facts are'} omitted"
