"""Finds the classes of a KB of triples: from its type statements, or else from the relations of each subject."""

import collections
import functools
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
from scipy.sparse import csgraph

from graphstore.kb.typed.triple_values import parse_values
from graphstore.text.naming import split_local_name, split_name_words
from graphstore.text.words import mix_keys

MAX_CLASSES = 48
"""Further types remain the values of a column."""
MAX_INFERRED_CLASSES = 24
"""Subjects that form more groups are too sparsely described to classify, and become one class."""
_MAX_SUBCLASS_DEPTH = 8
_MIN_SHARED_RELATIONS = 0.6
_MIN_SHARED_OBJECTS, _MIN_SHARED_FRACTION = 10, 0.1
_TYPE_IDS = r"rdf-syntax-ns#type$|/prop/direct/P31$|type\.object\.type$|^(?i:rdf:type|instance[ _]?of|is[ _]?a)$"
_SUBCLASS_IDS = r"/prop/direct/P279$|(?i:sub[ _]?class[ _]?of)$"


@dataclass(frozen=True)
class Triples:
    """The side tables of a KB. `heads`, `relations` and `tails` are row indices, sorted by relation and head."""

    entity_table: pa.RecordBatch
    relation_table: pa.RecordBatch
    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    @property
    def entity_count(self) -> int:
        return len(self.entity_table)

    @functools.cached_property
    def relation_labels(self) -> list[str]:
        return self.relation_table["label"].to_pylist()

    @functools.cached_property
    def is_type_relation(self) -> np.ndarray:
        return self.match_relations(_TYPE_IDS)

    @functools.cached_property
    def is_literal(self) -> np.ndarray:
        return np.asarray(pc.equal(self.entity_table["type"], "literal"))

    def match_relations(self, pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(self.relation_table["id"], pattern))

    def get_labels(self, entities: np.ndarray) -> pa.Array:
        return self.entity_table["label"].take(entities)

    def create_matrix(self, is_selected: np.ndarray) -> sparse.csc_array:
        """Return the boolean [head, tail] matrix of the relations that `is_selected` marks."""
        mask = is_selected[self.relations]
        ends = self.heads[mask], self.tails[mask]
        return sparse.csc_array((np.ones(mask.sum(), bool), ends), shape=(self.entity_count,) * 2)


@dataclass
class EntityClass:
    name: str
    """Empty until a relation that leads to an inferred class names it."""
    mask: np.ndarray
    """Marks the members among all entities."""
    is_stated: bool = False
    is_mixed: bool = False
    """Whether it holds all untyped subjects, of whatever kind."""
    has_links: bool = True
    """False for a class of objects, of which a few may share a name with a subject of another class."""
    file: str = ""


def find_stated_classes(triples: Triples) -> list[EntityClass]:
    """Return the largest types, with the instances of their subclasses. Types with the same members are one class."""
    direct = closure = triples.create_matrix(triples.is_type_relation)
    superclasses = triples.create_matrix(triples.match_relations(_SUBCLASS_IDS))
    for _ in range(_MAX_SUBCLASS_DEPTH if direct.nnz and superclasses.nnz else 0):
        closure = sparse.csc_array(direct + closure @ superclasses)
    closure.sort_indices()
    sizes, is_direct = np.diff(closure.indptr), np.diff(direct.indptr) > 0
    # A superclass of everything, such as owl:Thing, would only repeat all links.
    types = np.flatnonzero(is_direct | ((sizes > 0) & (sizes < len(np.unique(direct.indices)))))
    types_by_members: dict[bytes, list[int]] = {}
    for type_ in types[np.argsort(-sizes[types], kind="stable")][: 8 * MAX_CLASSES].tolist():
        members = closure.indices[closure.indptr[type_] : closure.indptr[type_ + 1]]
        types_by_members.setdefault(members.astype(np.int32).tobytes(), []).append(type_)
    classes = []
    for member_bytes, same_types in list(types_by_members.items())[:MAX_CLASSES]:
        named_types = [type_ for type_ in same_types if is_direct[type_]] or same_types
        names = list(dict.fromkeys(triples.get_labels(np.array(named_types)).to_pylist()))
        mask = np.zeros(triples.entity_count, bool)
        mask[np.frombuffer(member_bytes, np.int32)] = True
        classes.append(EntityClass(" ".join(names[:2]), mask, True))
    return classes


def _list_signatures(triples: Triples, is_subject: np.ndarray) -> list[tuple[frozenset[int], np.ndarray]]:
    """Return each set of relations that some of the entities in `is_subject` have, and those entities."""
    mask = is_subject[triples.heads] & (
        (np.diff(triples.heads, prepend=-1) != 0) | (np.diff(triples.relations, prepend=-1) != 0)
    )
    heads, relations = triples.heads[mask], triples.relations[mask]
    keys = np.zeros(triples.entity_count, np.uint64)
    np.add.at(keys, heads, mix_keys(relations.astype(np.uint64) + np.uint64(1)))
    subjects = np.flatnonzero(is_subject)
    subjects = subjects[np.argsort(keys[subjects], kind="stable")]
    starts = np.unique(keys[subjects], return_index=True)[1]
    signatures: dict[int, set[int]] = {subject: set() for subject in subjects[starts].tolist()}
    is_example = np.isin(heads, subjects[starts])
    for head, relation in zip(heads[is_example].tolist(), relations[is_example].tolist(), strict=True):
        signatures[head].add(relation)
    return list(zip(map(frozenset, signatures.values()), np.split(subjects, starts[1:]), strict=False))


def _find_namespace(labels: Sequence[str]) -> str:
    """Return the type that most relation `labels` name, such as `artist` for `music.artist.genre`, or ''."""
    prefixes = [split_name_words(label)[: -len(split_local_name(label))] for label in labels]
    counts = collections.Counter(" ".join(words[1:] or words) for words in prefixes)
    return counts.most_common(1)[0][0] if counts else ""


def infer_classes(
    triples: Triples, is_subject: np.ndarray, columns_by_file: Mapping[str, Sequence[str]]
) -> list[EntityClass]:
    """Group the entities in `is_subject` by their relations. Each wide table of `columns_by_file` starts a group."""
    labels, files = triples.relation_labels, list(columns_by_file)
    groups = [{index for index, label in enumerate(labels) if label in columns_by_file[file]} for file in files]
    members: list[list[np.ndarray]] = [[] for _ in groups]
    signatures = _list_signatures(triples, is_subject)
    for signature, entities in sorted(signatures, key=lambda item: -len(item[0]) * len(item[1])):
        overlaps = [(len(signature & group) / min(len(signature), len(group) or 1), -len(group)) for group in groups]
        best = max(range(len(groups)), key=overlaps.__getitem__, default=None)
        if best is None or overlaps[best][0] < _MIN_SHARED_RELATIONS:
            if (best := len(groups)) == len(files) + MAX_INFERRED_CLASSES:
                return [EntityClass("entity", is_subject.copy(), is_mixed=True)]
            groups.append(set())
            members.append([])
        groups[best] |= signature
        members[best].append(entities)
    classes = []
    for group, parts, file in zip(groups, members, files + [""] * len(groups), strict=False):
        if parts:
            mask = np.zeros(triples.entity_count, bool)
            mask[np.concatenate(parts)] = True
            name = get_file_stem(file) or _find_namespace([labels[index] for index in sorted(group)])
            classes.append(EntityClass(name, mask, file=file))
    return classes


def find_object_classes(triples: Triples, is_candidate: np.ndarray) -> list[tuple[EntityClass, list[int]]]:
    """Return a class for each group of the relations in `is_candidate` that share objects, with those relations."""
    mask = is_candidate[triples.relations] & ~triples.is_literal[triples.tails]
    ends, shape = (triples.relations[mask], triples.tails[mask]), (len(is_candidate), triples.entity_count)
    objects = sparse.csr_array((np.ones(mask.sum(), bool), ends), shape=shape).astype(np.int32)
    shared, sizes = sparse.coo_array(objects @ objects.T), np.diff(objects.indptr)
    minimum = _MIN_SHARED_FRACTION * np.minimum(sizes[shared.row], sizes[shared.col])
    shared.data = shared.data >= np.maximum(minimum, _MIN_SHARED_OBJECTS)
    shared.eliminate_zeros()
    groups, classes = csgraph.connected_components(shared)[1], []
    for group in np.flatnonzero(np.bincount(groups) > 1):
        relations = sorted(np.flatnonzero(groups == group).tolist(), key=lambda relation: -sizes[relation])
        counts = objects[relations].sum(0)
        if parse_values(triples.get_labels(np.flatnonzero(counts)), counts[counts > 0])[0] == "text":
            name = " or ".join(triples.relation_labels[relation] for relation in relations[:3])
            classes.append((EntityClass(name, counts > 0, has_links=False), relations))
    return classes


def get_file_stem(file: str) -> str:
    return posixpath.basename(file).partition(".")[0]
