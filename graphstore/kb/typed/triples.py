"""The typed view of a KB of triples. docs/kb.md describes its classes, columns and relations."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.format import kb
from graphstore.format.schema import SideTableSource
from graphstore.kb.typed.database import Edges, InMemoryDatabase, Source, TypedViewLimitError
from graphstore.kb.typed.schema import Domain, Kind, Link, create_schema
from graphstore.kb.typed.triple_classes import (
    EntityClass,
    Triples,
    find_object_classes,
    find_stated_classes,
    get_file_stem,
    infer_classes,
)
from graphstore.kb.typed.triple_values import parse_numbers, parse_values
from graphstore.text.naming import make_name_unique

MAX_TRIPLES = 10_000_000
MAX_LINKS = 10_000

_MIN_MEMBER_FRACTION = 0.25
"""A relation leads to a class if this fraction of its objects have facts or a type. Otherwise it is a column."""
_MAX_TARGETS = 3
_MIN_DUPLICATE_EDGES = 20
"""Smaller relations may have the same pairs by chance."""


class _Candidate(NamedTuple):
    """A link from the class `source`, before it has a unique name."""

    name: str
    source: int
    edges: Edges
    target: int | None = None
    """A class, or None for a column of `values` of `kind`."""
    kind: Kind = "class"
    values: pa.Array | None = None

    @property
    def is_single_valued(self) -> bool:
        return bool(np.diff(self.edges.heads).all())


def check_triple_count(count: int) -> None:
    if count > MAX_TRIPLES:
        raise TypedViewLimitError(
            f"the KB has {count:,} triples, and programs run on at most {MAX_TRIPLES:,}; use walker"
        )


def _read_triples(tables: SideTableSource) -> Triples:
    table = tables.side_table(kb.TRIPLES)
    check_triple_count(len(table))
    heads, relations, tails = (table[name].to_numpy() for name in ("head", "relation", "tail"))
    order = np.argsort(relations.astype(np.int64) << 32 | heads, kind="stable")
    entity_table, relation_table = (
        pa.record_batch({name: part[name].combine_chunks() for name in part.column_names})
        for part in map(tables.side_table, (kb.ENTITIES, kb.RELATIONS))
    )
    return Triples(entity_table, relation_table, heads[order], relations[order], tails[order])


def _create_edges(heads: np.ndarray, tails: np.ndarray) -> Edges:
    pairs = np.unique(heads.astype(np.int64) << 32 | tails)
    return Edges((pairs >> 32).astype(np.int32), (pairs & 0xFFFFFFFF).astype(np.int32))


def _cover_entities(classes: Sequence[EntityClass], entities: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield few, small `classes`, each with a mask of those of `entities` that it adds to the cover."""
    masks, is_left = [item.mask[entities] for item in classes], np.ones(len(entities), bool)
    while (counts := [int(np.count_nonzero(mask & is_left)) for mask in masks]) and any(counts):
        tied = [index for index, count in enumerate(counts) if count == max(counts)]
        best = min(tied, key=lambda index: np.count_nonzero(classes[index].mask)) if tied[1:] else tied[0]
        yield best, masks[best] & is_left
        is_left &= ~masks[best]


def _find_subjects(triples: Triples) -> np.ndarray:
    """Return a mask of the entities that have facts. An object whose only fact is its label is a value."""
    counts = np.bincount(triples.heads, minlength=triples.entity_count)
    is_object = np.bincount(triples.tails, minlength=triples.entity_count) > 0
    single = np.flatnonzero((counts == 1)[triples.heads] & is_object[triples.heads] & triples.is_literal[triples.tails])
    heads, tails = triples.heads[single], triples.tails[single]
    counts[heads[np.asarray(pc.equal(triples.get_labels(heads), triples.get_labels(tails)))]] = 0
    return counts > 0


def _add_objects(triples: Triples, classes: list[EntityClass], is_subject: np.ndarray) -> tuple[set[int], set[int]]:
    """Add the objects of the relations between classes to `classes`.

    Return those relations, and the ones among them whose objects are numbers, which may equal keys by chance.
    """
    is_typed = np.logical_or.reduce([np.zeros_like(is_subject), *(item.mask for item in classes if item.is_stated)])
    original = [dataclasses.replace(item, mask=item.mask.copy()) for item in classes]
    linking, numeric, names = set[int](), set[int](), collections.defaultdict(list)
    bounds = triples.relations.searchsorted(np.arange(len(triples.relation_table) + 1))
    for relation, (start, stop) in enumerate(itertools.pairwise(bounds.tolist())):
        objects = np.unique(triples.tails[start:stop])
        objects = objects[~triples.is_literal[objects]]
        fraction = is_subject[objects].mean() if len(objects) else 0
        is_mixed = any(item.is_mixed and item.mask[objects].any() for item in original)
        if triples.is_type_relation[relation] or (fraction < _MIN_MEMBER_FRACTION and not is_mixed):
            continue
        if not is_typed[objects].any() and not parse_numbers(triples.get_labels(objects[:100])).null_count:
            if fraction < 1:
                continue
            numeric.add(relation)
        linking.add(relation)
        typed_cover = list(itertools.islice(_cover_entities(classes, objects[is_typed[objects]]), _MAX_TARGETS + 1))
        if len(typed_cover) > _MAX_TARGETS:
            classes.append(EntityClass(triples.relation_labels[relation], np.zeros_like(is_subject)))
            classes[-1].mask[objects] = True
        else:
            target = next(_cover_entities(original, objects))[0]
            classes[target].mask[objects[~is_typed[objects]]] = True
            if relation not in numeric:
                names[target].append((len(objects), triples.relation_labels[relation]))
    for index, candidates in names.items():
        count, name = max(candidates)
        # The objects of "manager" are too few of the staff to name them.
        if not classes[index].name and 2 * count >= np.count_nonzero(classes[index].mask):
            classes[index].name = name
    return linking, numeric


def _create_columns(
    triples: Triples, name: str, source: int, heads: np.ndarray, tails: np.ndarray, rows: np.ndarray
) -> Iterator[_Candidate]:
    """Yield the column of the entities `heads` and `tails`, and a text column of the values that lack its kind.

    `rows` has the node of each of `heads` in the class `source`.
    """
    objects, indices, counts = np.unique(tails, return_inverse=True, return_counts=True)
    texts = triples.get_labels(objects)
    is_repeated = np.asarray(pc.equal(triples.get_labels(heads), texts.take(indices)))
    if is_repeated.all() and triples.is_literal[objects].all():
        return
    if is_repeated.mean() > 0.5 and not triples.is_literal[objects].any():  # Only ids distinguish `sameAs` objects.
        texts = triples.entity_table["id"].take(objects)
    kind, values = parse_values(texts, counts)
    is_valid = np.asarray(values.is_valid())
    for part_kind, part, mask in ((kind, values, is_valid), ("text", texts, ~is_valid)):
        if mask.any():
            distinct, is_kept = part.filter(mask).unique().sort(), mask[indices]
            edges = _create_edges(rows[is_kept], pc.index_in(part, distinct).take(indices[is_kept]).to_numpy())
            yield _Candidate(name, source, edges, None, part_kind, distinct)


def _list_links(
    triples: Triples, classes: list[EntityClass], members: list[np.ndarray], linking: set[int], numeric: set[int]
) -> Iterator[_Candidate]:
    for source, entity_class in enumerate(classes):
        selected = np.flatnonzero(entity_class.mask[triples.heads] & entity_class.has_links)
        for group in np.split(selected, np.flatnonzero(np.diff(triples.relations[selected])) + 1)[: len(selected)]:
            relation, heads, tails = int(triples.relations[group[0]]), triples.heads[group], triples.tails[group]
            name, rows = triples.relation_labels[relation], members[source].searchsorted(heads)
            is_constant = len(group) == len(members[source]) * len(np.unique(tails))
            if triples.is_type_relation[relation] and entity_class.is_stated and is_constant:
                continue
            is_value = triples.is_literal[tails] | (relation not in linking or relation in numeric)
            if is_value.any():
                yield from _create_columns(triples, name, source, heads[is_value], tails[is_value], rows[is_value])
            for target, mask in _cover_entities(classes, tails) if relation in linking else ():
                edges = _create_edges(rows[mask], members[target].searchsorted(tails[mask]))
                yield _Candidate(name, source, edges, target)


def _drop_duplicates(links: list[_Candidate]) -> list[_Candidate]:
    """Keep one of the relations with the same or the reversed pairs, preferably one with few targets per node."""
    seen, dropped = set[tuple[int, int, bytes]](), set[int]()
    relations = [
        (-len(np.unique(link.edges.heads)), len(link.name), index, link.target)
        for index, link in enumerate(links)
        if link.target is not None and len(link.edges.heads) >= _MIN_DUPLICATE_EDGES
    ]
    for _, _, index, target in sorted(relations):
        source, edges = links[index].source, links[index].edges
        if (source, target, np.stack(edges).tobytes()) in seen:
            dropped.add(index)
        seen.add((source, target, np.stack(edges).tobytes()))
        seen.add((target, source, np.stack(_create_edges(edges.tails, edges.heads)).tobytes()))
    return [link for index, link in enumerate(links) if index not in dropped]


def _reserve_name(name: str, used: set[str]) -> str:
    """Return `name`, with a number if it is in `used`, and add the result to `used`."""
    used.add(unique := make_name_unique(name, used))
    return unique


class TripleDatabase(InMemoryDatabase):
    """The typed view of the entity, relation and triple tables of `tables`.

    Args:
        tables: The side tables of a KB.
        files: The names of the KB's files.
        columns_by_file: The column names of those of `files` that are wide tables.
    """

    def __init__(
        self, tables: SideTableSource, files: Sequence[str], columns_by_file: Mapping[str, Sequence[str]]
    ) -> None:
        triples = _read_triples(tables)
        classes, is_subject = find_stated_classes(triples), _find_subjects(triples)
        is_untyped = np.logical_and.reduce([is_subject, *(~item.mask for item in classes)])
        classes += infer_classes(triples, is_untyped, columns_by_file)
        linking, numeric = _add_objects(triples, classes, is_subject)
        default_name = get_file_stem(files[0]) if len(files) == len(classes) == 1 else "entity"
        is_column = ~triples.is_type_relation & ~np.isin(np.arange(len(triples.relation_table)), list(linking))
        for entity_class, relations in () if columns_by_file else find_object_classes(triples, is_column):
            classes.append(entity_class)
            linking.update(relations)
        self._members = members = [np.flatnonzero(item.mask) for item in classes]
        self._ids, self._files = triples.entity_table["id"], [item.file or ", ".join(files) for item in classes]
        candidates = list(itertools.islice(_list_links(triples, classes, members, linking, numeric), MAX_LINKS + 1))
        if len(candidates) > MAX_LINKS:
            raise TypedViewLimitError(
                f"the classes of the KB have more than {MAX_LINKS:,} columns and relations; use walker"
            )
        candidates = _drop_duplicates(candidates)

        class_names, link_names = set[str](), [set[str]() for _ in classes]
        domains = [
            Domain(_reserve_name(item.name or default_name, class_names), "class", len(entities))
            for item, entities in zip(classes, members, strict=True)
        ]
        values, links = dict(enumerate(map(triples.get_labels, members))), []
        name_counts = collections.Counter((item.source, item.name) for item in candidates)
        for item in candidates:
            name, target = item.name, item.target
            if target is not None and name_counts[item.source, name] > 1:
                name = f"{name} {domains[target].name}"
            elif item.kind == "text" and name in link_names[item.source]:
                name = f"{name} text"
            name = _reserve_name(name, link_names[item.source])
            if target is None:
                values[target := len(domains)] = item.values
                domains.append(Domain(name, item.kind, len(values[target])))
            links.append(Link(name, item.source, target, item.is_single_valued))
        super().__init__(create_schema(domains, links), values, dict(enumerate(item.edges for item in candidates)))

    def get_ids(self, domain: int, nodes: np.ndarray) -> list[str]:
        return self._ids.take(self._members[domain][nodes]).to_pylist()

    def get_sources(self, domain: int, nodes: np.ndarray) -> list[Source]:
        return [Source(self._files[domain], None)] * len(nodes)
