"""What `kb` inference needs from the build side. `trainers` cannot import `pipelines`, so the caller passes it in."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa

from graphstore.kb.extraction import Adjacency


class Rewording(NamedTuple):
    """A request for the graph and the prediction of a question that is derived from the one in `original_row`."""

    original_row: pa.RecordBatch
    text: str
    mentions: dict[int, tuple[int, int]]
    """Maps each topic entity to its span in `text`."""

    @property
    def size(self) -> int:
        return len(self.original_row["nodes"][0])


class RelationPhrases(Protocol):
    @property
    def nouns(self) -> Sequence[str]: ...

    @property
    def head_verbs(self) -> Sequence[str]:
        """Verbs whose subject is the head of the triple."""

    @property
    def tail_verbs(self) -> Sequence[str]: ...


class KnowledgeBase(Protocol):
    """A KB with its graph builder and entity linker. `hops`, `max_fanout` and `max_nodes` are its build options."""

    hops: int
    max_fanout: int
    max_nodes: int

    @property
    def adjacency(self) -> Adjacency | None:
        """None if each question has its own triples, of which only those in its row are available."""

    def build_rows(self, rewordings: Sequence[Rewording]) -> pa.RecordBatch:
        """Return the rows of `rewordings`, with each one's index as `position`. A rejected one has no row."""

    def describe_unknown_name(self, name: str) -> tuple[str, Sequence[str]]:
        """Return the linker's message for `name`, and the most similar entity names."""

    def get_relation_phrases(self, label: str) -> RelationPhrases: ...
