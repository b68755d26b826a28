"""The terms of a KB, and the relations that are recognized by their labels."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.text.naming import split_local_name

CLASS_RELATIONS = ("type", "instance of", "is a", "isa")
NAMING_RELATIONS = (
    *("name", "full name", "official name", "display name", "label", "pref label", "title"),
    *("alias", "aliases", "alt label", "alternate name", "alternative name", "also known as", "aka"),
    *("nick", "nickname", "synonym", "synonyms", "abbreviation", "acronym"),
)
_SAME_AS = re.compile(r"(?i)(same[ _]?as|exact[ _]?match)$")


class Terms(NamedTuple):
    """Sorted ids, and a mask of those that are RDF terms."""

    ids: pa.Array
    from_rdf: np.ndarray

    @classmethod
    def from_table(cls, table: pa.Table | pa.RecordBatch) -> Terms:
        ids = table["id"]
        return cls(ids if isinstance(ids, pa.Array) else ids.combine_chunks(), np.asarray(table["from_rdf"]))

    def slice_rows(self, start: int, stop: int) -> Terms:
        return Terms(self.ids[start:stop], self.from_rdf[start:stop])

    def to_table(self) -> pa.RecordBatch:
        return pa.record_batch({"id": self.ids, "from_rdf": self.from_rdf})


def match_relation_names(relation_labels: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return a mask of the `relation_labels` whose words equal one of `names`."""
    return np.array([" ".join(split_local_name(label)) in names for label in relation_labels], bool)


def match_same_as_relations(relation_labels: Sequence[str]) -> np.ndarray:
    return np.array([bool(_SAME_AS.search(label)) for label in relation_labels], bool)
