"""Rewrites programs to equivalent ones, so that a model sees one form of each meaning."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from graphstore.kb.programs.joins import get_common_prefix
from graphstore.kb.programs.language import Clause, Condition, Filter, Period, Program, Term, Value
from graphstore.kb.typed.schema import Path, Schema


def map_terms(program: Program, convert: Callable[[Term], Term]) -> Program:
    """Apply `convert` to each term of `program`, but not of its subprograms."""
    program = map_values(program, lambda value: convert(value) if isinstance(value, Term) else value)
    ranking = program.ranking and program.ranking._replace(term=convert(program.ranking.term))
    program = map_conditions(program, lambda condition: condition._replace(term=convert(condition.term)))
    return dataclasses.replace(program, ranking=ranking, outputs=tuple(map(convert, program.outputs)))


def map_conditions(program: Program, convert: Callable[[Condition], Condition]) -> Program:
    filters = [
        Filter(quantifier, tuple(tuple(map(convert, clause)) for clause in clauses))
        for quantifier, clauses in program.filters
    ]
    return dataclasses.replace(program, filters=tuple(filters))


def map_values(program: Program, convert: Callable[[Value], Value]) -> Program:
    return map_conditions(program, lambda item: item._replace(values=tuple(map(convert, item.values))))


def map_paths(program: Program, convert: Callable[[Path], Path]) -> Program:
    return map_terms(
        program,
        lambda term: term._replace(path=convert(term.path), operand=convert(term.operand) if term.operator else ()),
    )


def get_where_clauses(program: Program) -> tuple[Clause, ...]:
    return next((clauses for quantifier, clauses in program.filters if quantifier == "where"), ())


def replace_where_clauses(program: Program, clauses: Sequence[Clause]) -> Program:
    others = tuple(item for item in program.filters if item.quantifier != "where")
    return dataclasses.replace(program, filters=(Filter("where", tuple(clauses)), *others) if clauses else others)


def list_paths(program: Program) -> list[Path]:
    return [path for term in program.list_terms() for path in term.paths]


def collect_prefixes(paths: Iterable[Path]) -> set[Path]:
    return {path[:length] for path in [(), *paths] for length in range(len(path) + 1)}


def move_root(schema: Schema, program: Program, new_root: Path) -> Program | None:
    """Return `program` with its root at the end of `new_root`, or None if that would change its result."""
    if not new_root:
        return program
    output_kinds = {bool(term.aggregate) for term in program.outputs}
    if (
        (program.ranking and (program.ranking.limit or program.ranking.term.aggregate))
        or any(item.quantifier != "where" for item in program.filters)
        or any(condition.term.aggregate for condition in program.iterate_conditions())
        or any(term.outer for term in program.outputs)
        or len(output_kinds) > 1
    ):
        return None

    def convert_path(path: Path) -> Path:
        length = len(get_common_prefix(path, new_root))
        return (*(~step for step in reversed(new_root[length:])), *path[length:])

    prefixes = collect_prefixes(list_paths(program))
    if len(set(map(convert_path, prefixes))) < len(prefixes):
        return None
    moved = dataclasses.replace(map_paths(program, convert_path), root=schema.get_end(program.root, new_root))
    existence = (Condition(Term(convert_path(())), "exists"),)
    return _drop_implied_conditions(replace_where_clauses(moved, [*get_where_clauses(moved), existence]))


def _drop_implied_conditions(program: Program) -> Program:
    """Drop each `exists` whose path another condition or an output follows too."""
    clauses = list(dict.fromkeys(get_where_clauses(program)))
    for clause in [clause for clause in clauses if len(clause) == 1 and clause[0].comparator == "exists"]:
        others = [other for other in clauses if other is not clause]
        terms = [term for other in others if len(other) == 1 and not other[0].term.aggregate for term in other[0].terms]
        path = clause[0].term.path
        if program.ranking and program.ranking.limit:
            terms.append(program.ranking.term)
        else:
            # An aggregate does not restrict the root nodes of another aggregate.
            is_shared = all(path in collect_prefixes(term.paths) for term in program.outputs if term.aggregate)
            terms += [term for term in program.outputs if is_shared or not term.aggregate]
        if path in collect_prefixes(other for term in terms for other in term.paths) and (not path or path[-1] < 0):
            clauses = others
    return replace_where_clauses(program, clauses)


def _merge_independent_filters(schema: Schema, program: Program) -> Program:
    """Move each `with` into `where`, unless they would then share rows."""

    def collect_branches(terms: Iterable[Term]) -> set[Path]:
        return {path[:1] for term in terms for path in term.paths if not schema.is_single_valued(path)}

    for item in [item for item in program.filters if item.quantifier == "with"]:
        where = get_where_clauses(program)
        shared_terms = replace_where_clauses(dataclasses.replace(program, filters=()), where).list_terms()
        if not collect_branches(shared_terms) & collect_branches(Program(0, (item,), outputs=()).list_terms()):
            others = tuple(other for other in program.filters if other is not item)
            program = replace_where_clauses(dataclasses.replace(program, filters=others), where + item.clauses)
    return program


def _replace_label_column(schema: Schema, term: Term) -> Term:
    """Refer to an entity instead of the text column that is its label."""
    if term.aggregate or not term.path or term.path[-1] < 0:
        return term
    link = schema.links[term.path[-1]]
    is_label = schema.domains[link.source].label_links == term.path[-1:] and schema.domains[link.target].kind == "text"
    return term._replace(path=term.path[:-1]) if is_label else term


def simplify_program(schema: Schema, program: Program) -> Program:
    """Return the preferred form of `program`, with the same root."""
    # An entity exists even if its label column has no value.
    tested = {condition.term for condition in program.iterate_conditions() if condition.comparator == "exists"}
    program = map_terms(program, lambda term: term if term in tested else _replace_label_column(schema, term))
    return _drop_implied_conditions(_merge_independent_filters(schema, program))


def _are_overlapping(first: Value, second: Value) -> bool:
    """Whether both values are periods with a day in common."""
    if not (isinstance(first, Period) and isinstance(second, Period)):
        return False
    starts, ends = zip(first.get_bounds(), second.get_bounds(), strict=True)
    return max(starts) <= min(ends)


def resolve_contradictions(schema: Schema, program: Program) -> Program:
    """Rewrite `x = a and x = b`, which no row satisfies: to `or` if a root has one `x`, and otherwise to `with`."""
    program = map_values(
        program, lambda item: resolve_contradictions(schema, item) if isinstance(item, Program) else item
    )
    clauses, extra_filters, first_indices = list[Clause](), list[Filter](), dict[Term, int]()
    for clause in dict.fromkeys(get_where_clauses(program)):
        term, comparator, values = clause[0]
        is_equality = comparator == "=" and not (clause[1:] or term.aggregate or isinstance(values[0], Term | Program))
        index = first_indices.setdefault(term, len(clauses)) if is_equality else len(clauses)
        if index == len(clauses) or any(_are_overlapping(values[0], item.values[0]) for item in clauses[index]):
            clauses.append(clause)
        elif schema.is_single_valued(term.path):
            clauses[index] += clause
        else:
            extra_filters.append(Filter("with", (clause,)))
    return replace_where_clauses(dataclasses.replace(program, filters=(*program.filters, *extra_filters)), clauses)
