"""Runs programs on a whole typed KB with array operations.

The paths of a stage form a tree. Each condition restricts one node of the tree to a mask, and semi-joins from the
leaves to the root propagate the masks. Rows are joined only to aggregate or to output them.
"""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.programs.comparison import COMPARISONS, compare_numbers, compare_texts, compare_with_all
from graphstore.kb.programs.joins import (
    MISSING,
    Bindings,
    Masks,
    find_origins,
    follow_step,
    get_common_prefix,
    join_path,
    reach_distinct,
)
from graphstore.kb.programs.language import (
    TEXT_KINDS,
    Aggregate,
    Clause,
    Condition,
    Constant,
    Program,
    Ranking,
    Term,
    get_term_kind,
)
from graphstore.kb.programs.results import Column, Result
from graphstore.kb.typed.database import SECONDS_PER_DAY, Database
from graphstore.kb.typed.schema import Kind, Path

_ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def _round_numbers(numbers: np.ndarray) -> np.ndarray:
    """Round to 9 decimals where that removes floating-point error, so that 0.1 + 0.2 equals 0.3."""
    rounded = numbers.round(9)
    return np.where(np.abs(rounded - numbers) <= 1e-13 * np.abs(numbers), rounded, numbers)


def _aggregate_groups(aggregate: Aggregate, groups: np.ndarray, numbers: np.ndarray, group_count: int) -> np.ndarray:
    """Return the `aggregate` of the `numbers` of each group. An empty group gives NaN, or a count of 0."""
    is_present = ~np.isnan(numbers)
    groups, numbers = groups[is_present], numbers[is_present]
    counts = np.bincount(groups, minlength=group_count).astype(float)
    if aggregate == "count":
        return counts
    if aggregate in ("min", "max"):
        extremes = np.full(group_count, np.nan)
        (np.fmin if aggregate == "min" else np.fmax).at(extremes, groups, numbers)
        return extremes
    counts[counts == 0] = np.nan
    sums = np.zeros(group_count, np.longdouble)
    np.add.at(sums, groups, numbers.astype(np.longdouble))
    return _round_numbers((sums / (counts if aggregate == "mean" else counts / counts)).astype(float))


def _create_column(kind: Kind, numbers: np.ndarray) -> Column:
    values = pa.array(numbers, pa.float64(), from_pandas=True)
    return Column(kind, values.cast(pa.int64()).cast(pa.timestamp("s")) if kind == "date" else values)


class _Execution:
    """The evaluation of `program`. `roots` are the selected root nodes, and `masks` restrict the other paths."""

    def __init__(self, database: Database, program: Program) -> None:
        self.database, self.schema, self.program = database, database.schema, program
        clauses = [clause for item in program.filters if item.quantifier == "where" for clause in item.clauses]
        aggregated = [clause for clause in clauses if any(condition.term.aggregate for condition in clause)]
        optional_paths = [item.term.path for clause in aggregated for item in clause if self._accepts_no_rows(item)]
        self.masks = self._propagate_masks([item for item in clauses if item not in aggregated], optional_paths)
        selected = self.masks[()]
        for quantifier, other_clauses in program.filters:
            if quantifier != "where":
                selected &= self._propagate_masks(other_clauses)[()] == (quantifier == "with")
        self.roots = np.flatnonzero(selected)
        for clause in aggregated:
            self.roots = self.roots[np.logical_or.reduce([self._test_roots(condition) for condition in clause])]
        if program.ranking:
            self.roots = self._rank_roots(program.ranking)

    def _get_domain(self, path: Path) -> int:
        return self.schema.get_end(self.program.root, path)

    def _get_kind(self, term: Term) -> Kind:
        return get_term_kind(self.schema, self.program.root, term)

    def _select_all(self, path: Path) -> np.ndarray:
        return np.ones(self.database.get_size(self._get_domain(path)), bool)

    def _accepts_no_rows(self, condition: Condition) -> bool:
        if condition.term.aggregate != "count":
            return False
        return isinstance(condition.values[0], Term) or bool(self._compare_numbers(np.zeros(1), condition)[0])

    def _propagate_masks(
        self, clauses: Iterable[Clause], optional_paths: Sequence[Path] = ()
    ) -> dict[Path, np.ndarray]:
        """Return, for each restricted path, the nodes that satisfy the `clauses` on it and below it.

        The root need not have a match through the first to-many step of any of `optional_paths`.
        """
        masks: dict[Path, np.ndarray] = {(): self._select_all(())}
        for clause in clauses:
            tests = [self._test_nodes(condition) for condition in clause]
            prefix = get_common_prefix(*(path for path, _ in tests))
            mask = np.logical_or.reduce([find_origins(self.database, path[len(prefix) :], m) for path, m in tests])
            masks[prefix] = masks.get(prefix, True) & mask
        optional_steps = {self.schema.get_branch(path) or path[:1] for path in optional_paths}
        for length in range(max(map(len, masks)), 0, -1):
            for path in [path for path in masks if len(path) == length and path not in optional_steps]:
                masks[path[:-1]] = masks.get(path[:-1], True) & follow_step(self.database, ~path[-1], masks[path])
        return masks

    def _compare_numbers(self, numbers: np.ndarray, condition: Condition) -> np.ndarray:
        _, comparator, values = condition
        if not isinstance(values[0], Program):
            return compare_numbers(numbers, comparator, cast(Sequence[Constant], values))
        others = run_program(self.database, values[0]).columns[0].values.to_numpy(zero_copy_only=False)
        return compare_with_all(numbers, comparator, others.view(np.int64) if others.dtype.kind == "M" else others)

    def _compare_texts(self, domain: int, condition: Condition) -> np.ndarray:
        database, comparator, (value,) = self.database, condition.comparator, condition.values
        if not isinstance(value, Program):
            return compare_texts(database.get_folded_values(domain), comparator, cast(str, value))
        (column,) = run_program(database, value).columns
        if column.domain == domain and self.schema.is_class(domain):
            matches = np.isin(np.arange(database.get_size(domain)), cast(np.ndarray, column.nodes))
        else:
            texts, others = database.get_folded_values(domain), database.get_folded_values(column.domain)
            matches = pc.is_in(texts, others.take(column.nodes).cast(texts.type)).to_numpy(zero_copy_only=False)
        return matches == (comparator == "=")

    def _compare_paths(self, bindings: Bindings, condition: Condition, paths: Sequence[Path]) -> np.ndarray:
        domains, database = [self._get_domain(path) for path in paths], self.database
        if self._get_kind(condition.term) not in TEXT_KINDS:
            first, second = (database.get_numbers(d).take(bindings[p]) for d, p in zip(domains, paths, strict=True))
        elif domains[0] == domains[1] and self.schema.is_class(domains[0]):
            first, second = (bindings[path] for path in paths)
        else:
            texts = [database.get_folded_values(d).take(bindings[p]) for d, p in zip(domains, paths, strict=True)]
            return pc.equal(*texts).to_numpy(zero_copy_only=False) == (condition.comparator == "=")
        return COMPARISONS[condition.comparator](first, second)

    def _test_nodes(self, condition: Condition) -> tuple[Path, np.ndarray]:
        """Return a path, and the mask of its nodes that satisfy `condition`, which has no aggregate."""
        term, domain = condition.term, self._get_domain(condition.term.path)
        paths = [path for item in condition.terms for path in item.paths]
        if condition.comparator == "exists":
            return term.path, self._select_all(term.path)
        if len(paths) == 1 and self._get_kind(term) in TEXT_KINDS:
            return term.path, self._compare_texts(domain, condition)
        if len(paths) == 1:
            return term.path, self._compare_numbers(self.database.get_numbers(domain), condition)
        prefix = get_common_prefix(*paths)
        mask = ~self._select_all(prefix)
        bindings = self._join_paths({prefix: np.arange(len(mask))}, paths, {})
        if term.operator:
            mask[bindings[prefix][self._compare_numbers(self._compute_numbers(bindings, term), condition)]] = True
        else:
            mask[bindings[prefix][self._compare_paths(bindings, condition, paths)]] = True
        return prefix, mask

    def _test_roots(self, condition: Condition) -> np.ndarray:
        if not condition.term.aggregate:
            return find_origins(self.database, *self._test_nodes(condition))[self.roots]
        numbers, *others = (self._aggregate_term(term) for term in condition.terms)
        if others:
            return COMPARISONS[condition.comparator](numbers, others[0]) & ~np.isnan(numbers + others[0])
        return self._compare_numbers(numbers, condition)

    def _join_paths(self, bindings: Bindings, paths: Iterable[Path], masks: Masks, outer: bool = False) -> Bindings:
        for path in paths:
            bindings = join_path(self.database, bindings, path, masks, outer)
        return bindings

    def _compute_numbers(self, bindings: Bindings, term: Term) -> np.ndarray:
        """Return the value of `term`, ignoring its aggregates, in each row of `bindings`. Text has its sort rank."""
        operands = []
        for path in term.paths:
            domain = self._get_domain(path)
            is_text = self.schema.domains[domain].kind in TEXT_KINDS
            database = self.database
            values = np.array(pc.rank(database.get_folded_values(domain), tiebreaker="dense")) if is_text else None
            values = database.get_numbers(domain) if values is None else values
            operands.append(np.append(values, np.nan).take(bindings[path]))
        if not term.operator:
            return operands[0]
        with np.errstate(all="ignore"):
            numbers = _ARITHMETIC[term.operator](*operands)
        numbers[np.isinf(numbers)] = np.nan
        return _round_numbers(numbers / SECONDS_PER_DAY if self._get_kind(Term(term.path)) == "date" else numbers)

    def _aggregate_term(self, term: Term, is_global: bool = False) -> np.ndarray:
        """Return the aggregate `term` for each of `roots` or, with `is_global`, its one value over all of them."""
        assert term.aggregate, "term must be an aggregate"
        groups = np.zeros(len(self.roots), np.int64) if is_global else np.arange(len(self.roots))
        group_count = 1 if is_global else len(self.roots)
        prefix = get_common_prefix(*term.paths)
        counts_nodes = term.aggregate == "count" and not term.operator
        while prefix and not counts_nodes and not self.schema.is_class(self._get_domain(prefix)):
            prefix = prefix[:-1]
        groups, nodes = reach_distinct(self.database, groups, self.roots, prefix, self.masks)
        if counts_nodes:
            return np.bincount(groups, minlength=group_count).astype(float)
        group_key = (len(self.schema.links),)  # This is no path.
        bindings = self._join_paths({group_key: groups, prefix: nodes}, term.paths, self.masks)
        return _aggregate_groups(
            term.aggregate, bindings[group_key], self._compute_numbers(bindings, term), group_count
        )

    def _measure_roots(self, term: Term) -> np.ndarray:
        """Return the aggregate `term` for each of `roots`, or NaN for a root that has no rows to aggregate."""
        numbers = self._aggregate_term(term)
        is_compared = any(
            item.term == term and self._accepts_no_rows(item) for item in self.program.iterate_conditions()
        )
        return np.where(numbers == 0, np.nan, numbers) if term.aggregate == "count" and not is_compared else numbers

    def _rank_roots(self, ranking: Ranking) -> np.ndarray:
        term, is_descending, limit = ranking
        keys = self._measure_roots(
            term if term.aggregate else term._replace(aggregate="max" if is_descending else "min")
        )
        keys = -keys if is_descending else keys
        indices = np.arange(len(keys)) if limit is None else np.flatnonzero(~np.isnan(keys))
        if limit is not None and limit < len(indices):
            indices = np.flatnonzero(keys <= np.partition(keys, limit - 1)[limit - 1])
        return self.roots[indices[np.argsort(keys[indices], kind="stable")]]

    def _aggregate_output(self, term: Term) -> Column:
        if not term.outer:
            return _create_column(self._get_kind(term), self._aggregate_term(term, is_global=True))
        numbers = self._measure_roots(term)
        return _create_column(
            self._get_kind(term), _aggregate_groups(term.outer, np.zeros(len(numbers), int), numbers, 1)
        )

    def select_outputs(self) -> Result:
        outputs = self.program.outputs
        if not outputs:
            return Result((Column("boolean", pa.array([len(self.roots) > 0])),))
        if all(term.aggregate for term in outputs):
            columns = [self._aggregate_output(term) for term in outputs]
            row_count = int(any(column.values.null_count == 0 for column in columns))
            return Result(tuple(column._replace(values=column.values[:row_count]) for column in columns))
        index_key = (len(self.schema.links),)  # This is no path.
        measures = {term: self._measure_roots(term) for term in outputs if term.aggregate}
        indices = np.flatnonzero(~np.isnan(list(measures.values())).all(0)) if measures else np.arange(len(self.roots))
        paths = [path for term in outputs if not term.aggregate for path in term.paths]
        bindings = self._join_paths({index_key: indices, (): self.roots[indices]}, paths, self.masks, outer=True)
        order = np.argsort(bindings[index_key], kind="stable")
        bindings = {path: nodes.take(order) for path, nodes in bindings.items()}
        cells = []
        for term in outputs:
            if term.aggregate:
                numbers = measures[term].take(bindings[index_key])
                cells.append(np.nan_to_num(numbers) if term.aggregate == "count" else numbers)
            else:
                cells.append(self._compute_numbers(bindings, term) if term.operator else bindings[term.path])
        rows = _find_distinct_rows(cells)
        return Result(tuple(self._get_column(term, column[rows]) for term, column in zip(outputs, cells, strict=True)))

    def _get_column(self, term: Term, cells: np.ndarray) -> Column:
        if term.aggregate or term.operator:
            return _create_column(self._get_kind(term), cells)
        domain = self._get_domain(term.path)
        values = self.database.get_values(domain).take(pa.array(cells, mask=cells == MISSING))
        return Column(self._get_kind(term), values, domain, cells)


def _find_distinct_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the index of the first of each set of equal rows that have a value. Columns hold nodes or numbers."""
    is_missing = [np.isnan(column) if column.dtype.kind == "f" else column == MISSING for column in columns]
    rows = np.flatnonzero(~np.logical_and.reduce(is_missing))
    table = pa.table({str(index): column[rows] for index, column in enumerate(columns)})
    groups = table.append_column("row", pa.array(rows)).group_by(table.column_names, use_threads=False)
    return np.sort(groups.aggregate([("row", "min")])["row_min"].to_numpy())


def run_program(database: Database, program: Program) -> Result:
    """Return the result of the well-typed `program`. Raise `ProgramError` if a join passes the size limit."""
    return _Execution(database, program).select_outputs()


def find_supporting_entities(database: Database, program: Program) -> list[tuple[int, np.ndarray]]:
    """Return `(class, nodes)` for each class on the paths of `program`, with the entities that its result rests on."""
    execution = _Execution(database, program)
    terms = [*program.outputs, *([program.ranking.term] if program.ranking else [])]
    terms += [term for item in program.filters[:1] for clause in item.clauses for c in clause for term in c.terms]
    masks: dict[Path, np.ndarray] = {(): np.isin(np.arange(database.get_size(program.root)), execution.roots)}
    for prefix in sorted({p[: i + 1] for term in terms for p in term.paths for i in range(len(p))}, key=len):
        masks[prefix] = follow_step(database, prefix[-1], masks[prefix[:-1]]) & execution.masks.get(prefix, True)
    nodes = {path: np.flatnonzero(mask) if path else execution.roots for path, mask in masks.items()}
    entities = [(database.schema.get_end(program.root, path), indices) for path, indices in nodes.items()]
    return [(domain, indices) for domain, indices in entities if database.schema.is_class(domain)]
