"""The operations on node sets that the label search applies. They depend on the KB alone, so results are cached."""

import functools
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import compute_offsets
from graphstore.kb.programs import drafts
from graphstore.kb.programs.comparison import COMPARISONS, compare_numbers, compare_texts
from graphstore.kb.programs.drafts import Draft
from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.joins import find_origins, follow_step, get_step_edges, reach_distinct
from graphstore.kb.programs.language import (
    OPERATORS,
    ORDERED_KINDS,
    TEXT_KINDS,
    Aggregate,
    Comparator,
    Condition,
    Constant,
    Program,
    Ranking,
    Term,
)
from graphstore.kb.programs.results import normalize_answers
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.schema import Path, Step
from graphstore.text.english import STOP_WORDS
from graphstore.text.naming import split_local_name, stem_word

type NodeSet = int
"""Bit `i` is set if the set has node `i`."""
type MoveKind = Literal["step", "negation", "ranking", "comparison", "having", "exclusion"]

_CACHE_BYTES = 1 << 27
_MAX_OPERANDS = 6
_MAX_SPARSE_NODES = 32
_MAX_WEIGHT, _NODES_PER_WEIGHT = 20, 1_500
_BRIDGE_SAMPLE_SIZE = 50


class Move(NamedTuple):
    """Maps a set of nodes to one of the domain `target`."""

    kind: MoveKind
    target: int
    apply: Callable[[NodeSet], NodeSet]
    extend: Callable[[Draft], Draft]
    words: int = 0
    """The `word_bits` of the schema words that it refers to."""
    extra_cost: int = 0
    is_grouping: bool = False
    """Whether it ranks or filters the nodes of another domain by an aggregate of the set."""
    is_indirect: bool = False
    """Whether its measure is other than a column of the nodes."""


class Measure(NamedTuple):
    """A number for each node of `root`. With `group_path`, it aggregates a set from which that path leads to `root`."""

    root: int
    term: Term
    group_path: Path = ()


def pack_mask(mask: np.ndarray) -> NodeSet:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def get_stem(word: str) -> str:
    """Return a prefix that derived words share too, such as `populous` and `population`."""
    return stem_word(word)[:5]


@functools.lru_cache(1 << 14)
def _stem_name(name: str) -> frozenset[str]:
    return frozenset(get_stem(word) for word in split_local_name(name) if word not in STOP_WORDS)


def _reverse(path: Path) -> Path:
    return tuple(~step for step in reversed(path))


class SearchSpace:
    def __init__(self, database: Database) -> None:
        self.database, self.schema = database, database.schema
        max_size = max((domain.size for domain in self.schema.domains), default=0)
        self.apply = functools.lru_cache(_CACHE_BYTES // (max_size // 4 + 500))(lambda function, nodes: function(nodes))
        """Calls the function of a move, or of an output, on a node set."""
        cache_arrays = functools.lru_cache(max(64, _CACHE_BYTES // (8 * max_size + 500)))
        self.get_keys, self._get_pairs = cache_arrays(self._compute_keys), cache_arrays(self._compute_pairs)
        self._get_adjacency = cache_arrays(self._create_adjacency)
        self.get_mask = functools.lru_cache(64)(self._unpack_nodes)
        self._get_group_keys = functools.lru_cache(16)(self._compute_group_keys)
        self.get_matches = functools.lru_cache(1_024)(self._find_matches)
        self.get_answers = functools.lru_cache(1_024)(self._compute_answers)
        self.get_moves, self.get_outputs = functools.cache(self._list_moves), functools.cache(self._list_outputs)
        self.get_measures, self.get_weight = functools.cache(self._list_measures), functools.cache(self._compute_weight)
        self.get_words, self.get_rankings = functools.cache(self._collect_words), functools.cache(self._list_rankings)
        stems = {stem for name, *_ in (*self.schema.links, *self.schema.domains) for stem in _stem_name(str(name))}
        self.word_bits = {stem: 1 << index for index, stem in enumerate(sorted(stems))}

    def get_universe(self, domain: int) -> NodeSet:
        return (1 << self.database.get_size(domain)) - 1

    def _unpack_nodes(self, domain: int, nodes: NodeSet) -> np.ndarray:
        size = self.database.get_size(domain)
        packed = np.frombuffer(nodes.to_bytes(size // 8 + 1, "little"), np.uint8)
        return np.unpackbits(packed, count=size, bitorder="little").view(bool)

    def _compute_weight(self, domain: int) -> int:
        """Return the work of one operation on a set of `domain`, relative to that in a small KB."""
        sizes = [self.schema.domains[self.schema.get_target(step)].size for step in self.schema.steps[domain]]
        return min(1 + max([self.schema.domains[domain].size, *sizes]) // _NODES_PER_WEIGHT, _MAX_WEIGHT)

    def _collect_words(self, root: int, *paths: Path) -> int:
        """Return the `word_bits` of the links and classes on `paths`, or of `root` if they are empty."""
        schema, stems = self.schema, set() if any(paths) else set(_stem_name(self.schema.domains[root].name))
        for step in itertools.chain(*paths):
            origin, target = (_stem_name(schema.domains[schema.get_target(item)].name) for item in (~step, step))
            stems |= (_stem_name(schema.links[max(step, ~step)].name) - origin) | target
        return sum(self.word_bits[stem] for stem in stems)

    def _compute_answers(self, program: Program) -> frozenset[str]:
        return frozenset(normalize_answers(run_program(self.database, program).list_answers()))

    def _find_matches(self, root: int, condition: Condition) -> NodeSet:
        """Return the nodes of `root` that satisfy `condition`."""
        database, (term, comparator, values) = self.database, condition
        domain, constants = (
            self.schema.get_end(root, term.path),
            [v for v in values if not isinstance(v, Term | Program)],
        )
        if not constants:
            (column,) = run_program(database, drafts.create_draft(root, condition).program).columns
            return pack_mask(np.isin(np.arange(database.get_size(root)), np.asarray(column.nodes)))
        if isinstance(constants[0], str):
            mask = compare_texts(database.get_folded_values(domain), comparator, constants[0])
        else:
            mask = compare_numbers(database.get_numbers(domain), comparator, constants)
        return pack_mask(find_origins(database, term.path, mask))

    def _compute_keys(self, root: int, term: Term) -> np.ndarray:
        """Return the aggregate `term` for each node of `root`, or NaN."""
        nodes, numbers = run_program(self.database, Program(root, outputs=(Term(), term))).columns
        keys, values = np.full(self.database.get_size(root), np.nan), numbers.values
        keys[nodes.nodes] = (values.cast(pa.int64()) if numbers.kind == "date" else values).to_numpy(False)
        return keys

    def _compute_pairs(self, root: int, path: Path) -> tuple[np.ndarray, np.ndarray]:
        nodes = np.arange(self.database.get_size(root))
        return reach_distinct(self.database, nodes, nodes, path, {})

    def _compute_group_keys(self, measure: Measure, nodes: NodeSet) -> np.ndarray:
        root, term, group_path = measure
        back, length = _reverse(group_path), len(group_path)
        rows_domain, size = self.schema.get_end(root, back), self.database.get_size(root)
        groups, rows = self._get_pairs(root, back)
        is_selected = self.get_mask(rows_domain, nodes)[rows]
        groups, rows = groups[is_selected], rows[is_selected]
        totals = counts = np.bincount(groups, minlength=size)
        if term.aggregate != "count":
            row_term = Term(term.path[length:], "sum", term.operator, term.operand[length:])
            totals = np.bincount(groups, np.nan_to_num(self.get_keys(rows_domain, row_term)[rows]), size)
        return np.where(counts > 0, totals / (counts.clip(1) if term.aggregate == "mean" else 1), np.nan)

    def list_columns(self, domain: int, *kinds: str) -> list[Step]:
        """Return the columns of `domain` that have one of `kinds`."""
        schema = self.schema
        return [s for s in schema.steps[domain] if s >= 0 and schema.domains[schema.get_target(s)].kind in kinds]

    def _list_quantities(self, domain: int, *kinds: str) -> list[Step]:
        columns = self.list_columns(domain, *kinds) if self.schema.is_class(domain) else []
        return [column for column in columns if not self.schema.links[column].is_key]

    def _list_relations(self, domain: int) -> list[Step]:
        return [step for step in self.schema.steps[domain] if self.schema.is_class(self.schema.get_target(step))]

    def _list_arithmetic(self, domain: int) -> Iterator[Term]:
        numbers, dates = (self._list_quantities(domain, kind)[:_MAX_OPERANDS] for kind in ORDERED_KINDS)
        for (first, second), operator in itertools.product(itertools.permutations(numbers, 2), OPERATORS):
            if first < second or operator in "-/":
                yield Term((first,), None, operator, (second,))
        yield from (Term((first,), None, "-", (second,)) for first, second in itertools.permutations(dates, 2))

    def _list_products(self, domain: int) -> list[Term]:
        """Return the products of a column of `domain` with another, or with one of a row that it refers to."""
        operands = [
            (step, column)
            for step in self._list_relations(domain)
            if self.schema.is_single_valued((step,))
            for column in self._list_quantities(self.schema.get_target(step), "number")
        ]
        pairs = itertools.product(self._list_quantities(domain, "number")[:_MAX_OPERANDS], operands[:_MAX_OPERANDS])
        own_products = [term for term in self._list_arithmetic(domain) if term.operator == "*"]
        return own_products + [Term((column,), None, "*", operand) for column, operand in pairs]

    def _list_routes(self, domain: int) -> list[Path]:
        """Return the paths of up to two steps from `domain` to a class, and those through a date column."""
        schema = self.schema
        routes: list[Path] = [(step,) for step in self._list_relations(domain)]
        if not routes and not schema.is_class(domain):
            date = schema.links[part := schema.get_column(domain)].source
            routes = [(~part, ~schema.get_column(date))]
        return routes + [
            (*route, step)
            for route in routes
            for step in self._list_relations(schema.get_end(domain, route))
            if step != ~route[-1]
        ]

    def is_group_column(self, domain: int) -> bool:
        """Whether several rows share the values of the column `domain`."""
        link = self.schema.links[column := self.schema.get_column(domain)]
        return not self.schema.is_class(link.source) or 1 < self.database.get_size(domain) < len(
            self.database.get_edges(column).heads
        )

    def _list_aggregates(self, root: int, route: Path) -> Iterator[Term]:
        rows = self.schema.get_end(root, route)
        yield Term(route, "count")
        for column, aggregate in itertools.product(self._list_quantities(rows, "number"), ("sum", "mean")):
            yield Term((*route, column), aggregate)  # type: ignore[arg-type]
        for term in self._list_products(rows):
            yield Term(route + term.path, "sum", "*", route + term.operand)

    def _list_measures(self, domain: int) -> list[Measure]:
        """Return the measures of the nodes of `domain`, and those that aggregate them."""
        schema = self.schema
        if not schema.is_class(domain) and not self.is_group_column(domain):
            return []
        routes, is_class = self._list_routes(domain), schema.is_class(domain)
        terms = [
            Term((*route, column))
            for route in [(), *routes]
            if len(route) < 2 or schema.is_single_valued(route)
            for column in self._list_quantities(schema.get_end(domain, route), *ORDERED_KINDS)
        ]
        terms += self._list_arithmetic(domain)
        terms += [Term((s,), "count") for s in self.list_columns(domain, "text") if not schema.is_single_valued((s,))]
        for route in routes:
            terms += () if schema.is_single_valued(route[:1]) else self._list_aggregates(domain, route)
        group_paths: list[Path] = [route for route in routes if not schema.is_single_valued(_reverse(route)[:1])]
        for column in self.list_columns(domain, "text", "number", "date"):
            target = schema.get_target(column)
            group_paths += [(column,)] * self.is_group_column(target) + [
                (column, part) for part in self.list_columns(target, "number")
            ]
        return [Measure(domain, term) for term in terms] + [
            Measure(schema.get_end(domain, path), term, path)
            for path in (group_paths if is_class else ())
            for term in self._list_aggregates(schema.get_end(domain, path), _reverse(path))
        ]

    def _get_measure_keys(self, measure: Measure, default: Aggregate, nodes: NodeSet) -> np.ndarray:
        root, term, group_path = measure
        if group_path:
            return self._get_group_keys(measure, nodes)
        keys = self.get_keys(root, term if term.aggregate else term._replace(aggregate=default))
        return np.where(self.get_mask(root, nodes), keys, np.nan)

    def _rank_nodes(self, measure: Measure, is_descending: bool, limit: int, nodes: NodeSet) -> NodeSet:
        keys = self._get_measure_keys(measure, "max" if is_descending else "min", nodes)
        keys = -keys if is_descending else keys
        present = keys[keys == keys]
        if not len(present):
            return 0
        return pack_mask(keys <= (present.min() if limit == 1 else np.sort(present)[:limit][-1]))

    def _filter_nodes(self, measure: Measure, comparator: Comparator, value: Constant, nodes: NodeSet) -> NodeSet:
        keys = self._get_measure_keys(measure, "max", nodes)
        if measure.term.aggregate != "count":
            return pack_mask(compare_numbers(keys, comparator, [value]))
        matches = pack_mask(compare_numbers(np.nan_to_num(keys), comparator, [value]))
        return matches if measure.group_path else matches & nodes

    def create_measure_move(self, measure: Measure, test: Ranking | Condition) -> Move:
        """Return the move that ranks or filters by `measure`, which is the term of `test`."""
        root, term, group_path = measure
        kind: MoveKind = "ranking" if isinstance(test, Ranking) else "having"
        if isinstance(test, Ranking):
            apply = partial(self._rank_nodes, measure, test.is_descending, test.limit or 1)
        else:
            apply = partial(self._filter_nodes, measure, test.comparator, test.values[0])  # type: ignore[arg-type]
        cost = max(len(term.path) - 1 - (term.aggregate == "count"), 0) + 2 * bool(term.operator)
        cost += bool(group_path) + (term.aggregate == "mean") + (not self.schema.is_class(root))
        paths = [path[-1:] for path in term.paths] if term.aggregate else term.paths
        words = self.get_words(root, *paths) | (self.get_words(root) if group_path else 0)
        extend = partial(drafts.apply_measure, self.schema, test, group_path)
        return Move(
            kind,
            root,
            apply,
            extend,
            words,
            cost,
            bool(group_path),
            bool(term.aggregate or term.path[1:] or term.operator),
        )

    def _compare_nodes(
        self, domain: int, column: Step, comparator: Comparator, is_mean: bool, nodes: NodeSet
    ) -> NodeSet:
        keys = self.get_keys(domain, Term((column,), "max"))
        others = keys[self.get_mask(domain, nodes) & (keys == keys)]
        if not len(others):
            return 0
        bound = others.mean() if is_mean else others.max() if comparator == ">" else others.min()
        return pack_mask(COMPARISONS[comparator](keys, bound))

    def _follow(self, domain: int, step: Step, nodes: NodeSet) -> NodeSet:
        if nodes.bit_count() > _MAX_SPARSE_NODES:
            return pack_mask(follow_step(self.database, step, self.get_mask(domain, nodes)))
        offsets, destinations = self._get_adjacency(step)
        mask = np.zeros(self.database.get_size(self.schema.get_target(step)), bool)
        while nodes:
            node = nodes.bit_length() - 1
            mask[destinations[offsets[node] : offsets[node + 1]]] = True
            nodes ^= 1 << node
        return pack_mask(mask)

    def _create_adjacency(self, step: Step) -> tuple[np.ndarray, np.ndarray]:
        origins, destinations = get_step_edges(self.database, step)
        counts = np.bincount(origins, minlength=self.database.get_size(self.schema.get_target(~step)))
        return compute_offsets(counts), destinations[np.argsort(origins, kind="stable")].astype(np.intp)

    def _match_texts(self, domain: int, root: int, path: Path, nodes: NodeSet) -> NodeSet:
        texts, others = (self.database.get_folded_values(d) for d in (self.schema.get_end(root, path), domain))
        mask = pc.is_in(texts, others.filter(self.get_mask(domain, nodes)).cast(texts.type))
        return pack_mask(find_origins(self.database, path, np.asarray(mask)))

    @functools.cached_property
    def _bridges(self) -> list[tuple[int, int]]:
        """The text columns of which many values are labels of a class, although no relation joins them."""
        schema, bridges = self.schema, []
        for column, link in enumerate(schema.links):
            if schema.domains[link.target].kind == "text" and column not in schema.domains[link.source].label_links:
                values = self.database.get_folded_values(link.target)
                sample = values[:: len(values) // _BRIDGE_SAMPLE_SIZE + 1]
                for domain in schema.classes:
                    labels = self.database.get_folded_values(domain)
                    if 2 * len(labels.filter(pc.is_in(labels, sample.cast(labels.type))).unique()) > len(sample):
                        bridges.append((column, domain))
        return bridges

    def _list_moves(self, domain: int) -> list[Move]:
        schema, moves = self.schema, list[Move]()
        for step in schema.steps[domain]:
            target, link = schema.get_target(step), schema.links[max(step, ~step)]
            is_unusual = step < 0 and not schema.is_class(domain)
            is_unusual |= step >= 0 and schema.domains[link.source].label_links == (step,)
            follow = partial(self._follow, domain, step), partial(drafts.follow, schema, step)
            moves.append(Move("step", target, *follow, self.get_words(domain, (step,)), is_unusual))
        for column, other in self._bridges:
            link = schema.links[column]
            for source, root, path in ((link.target, other, ()), (other, link.source, (column,))):
                if source == domain:
                    match = (
                        partial(self._match_texts, domain, root, path),
                        partial(drafts.match_values, root, Term(path)),
                    )
                    moves.append(Move("step", root, *match, self.get_words(root, path) | self.get_words(root)))
        if schema.domains[domain].kind in TEXT_KINDS:
            moves.append(
                Move("negation", domain, self.get_universe(domain).__xor__, partial(drafts.complement, schema))
            )
        for column in self._list_quantities(domain, *ORDERED_KINDS):
            means = (False, True) if column in self.list_columns(domain, "number") else (False,)
            for comparator, is_mean in itertools.product(("<", ">"), means):
                output = Term((column,), "mean" if is_mean else None)
                extend = partial(drafts.match_values, domain, Term((column,)), comparator=comparator, output=output)  # type: ignore[arg-type]
                apply = partial(self._compare_nodes, domain, column, comparator, is_mean)  # type: ignore[arg-type]
                moves.append(Move("comparison", domain, apply, extend, self.get_words(domain, (column,)), is_mean))
        return moves

    def _list_rankings(self, domain: int, limit: int) -> list[Move]:
        return [
            self.create_measure_move(measure, Ranking(measure.term, is_descending, limit))
            for measure in self.get_measures(domain)
            for is_descending in (True, False)
        ]

    def _aggregate_nodes(self, domain: int, term: Term, nodes: NodeSet) -> float:
        """Return the output `term` of `nodes`. Without an aggregate, it is that of the only node."""
        aggregate = term.outer or term.aggregate
        inner = term.aggregate if term.outer or aggregate in ("min", "max") else "sum"
        keys = self.get_keys(domain, term._replace(aggregate=inner, outer=None))[self.get_mask(domain, nodes)]
        keys = keys[keys == keys]
        if not len(keys) or (len(keys) > 1) != bool(aggregate):
            return np.nan
        return round(float(getattr(keys, aggregate or "sum")()), 2)

    def _list_outputs(self, domain: int) -> list[tuple[Term, Callable[[NodeSet], float]]]:
        """Return the outputs that compute one number from a set of `domain`, each with its function."""
        if not self.schema.is_class(domain):
            return []
        aggregates: tuple[Aggregate, ...] = ("sum", "mean", "min", "max")
        terms = [Term((c,), aggregate) for c in self._list_quantities(domain, "number") for aggregate in aggregates]
        arithmetic = dict.fromkeys([*self._list_arithmetic(domain), *self._list_products(domain)])
        terms += [term._replace(aggregate=a) for term in arithmetic for a in (None, *aggregates[:2])]
        terms += [Term((s,), "count", outer="mean") for s in self._list_relations(domain) if s < 0]
        return [(term, partial(self._aggregate_nodes, domain, term)) for term in terms]
