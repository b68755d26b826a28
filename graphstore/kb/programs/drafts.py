"""Composes programs from the operations of a bottom-up search."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from graphstore.kb.programs.language import Clause, Comparator, Condition, Filter, Program, Ranking, Term
from graphstore.kb.programs.rewriting import collect_prefixes, get_where_clauses, move_root, replace_where_clauses
from graphstore.kb.typed.schema import Path, Schema, Step


class Draft(NamedTuple):
    """The nodes that `path` reaches from the root nodes of `program`, whose outputs are ignored."""

    program: Program
    path: Path = ()

    def select(self, term: Term) -> Program:
        """Return the program that outputs `term`, whose paths start at these nodes."""
        operand = self.path + term.operand if term.operator else ()
        return dataclasses.replace(self.program, outputs=(term._replace(path=self.path + term.path, operand=operand),))


def create_draft(root: int, *conditions: Condition) -> Draft:
    return Draft(replace_where_clauses(Program(root), [(condition,) for condition in conditions]))


def _list_branches(schema: Schema, clauses: tuple[Clause, ...]) -> set[Path]:
    """Return the prefixes of the paths of `clauses` up to their first to-many step."""
    paths = [path for clause in clauses for condition in clause for term in condition.terms for path in term.paths]
    return {branch for path in paths if (branch := schema.get_branch(path))}


def _is_plain(program: Program) -> bool:
    return not program.ranking and not any(condition.term.aggregate for condition in program.iterate_conditions())


def _nest(schema: Schema, draft: Draft, comparator: Comparator = "=") -> Program:
    """Return the program whose root nodes are compared with those of `draft`, as a subprogram."""
    program, path = draft
    if len(path) == 1 and comparator == "=" and schema.is_single_valued((~path[0],)):
        condition = Condition(Term((~path[0],)), "=", (Draft(program).select(Term()),))
    else:
        condition = Condition(Term(), comparator, (draft.select(Term()),))
    return create_draft(schema.get_end(program.root, path), condition).program


def _move_root(schema: Schema, program: Program, path: Path) -> Program | None:
    """Return `move_root`'s result, without the test for the old root if a condition implies it."""
    if not path or not (moved := move_root(schema, program, path)):
        return None if path else program
    clauses = get_where_clauses(moved)
    paths = [clause[0].term.path for clause in clauses if len(clause) == 1 and clause[0].comparator != "exists"]
    implied = {(Condition(Term(prefix), "exists"),) for prefix in collect_prefixes(paths)}
    return replace_where_clauses(moved, [clause for clause in clauses if clause not in implied])


def _reroot(schema: Schema, draft: Draft) -> Program:
    """Return an unranked program whose root nodes are those of `draft`."""
    return (not draft.program.ranking and _move_root(schema, draft.select(Term()), draft.path)) or _nest(schema, draft)


def _isolate(schema: Schema, program: Program, path: Path) -> Program:
    """Turn `where` into `with` if it would otherwise restrict the rows on `path`."""
    clauses = get_where_clauses(program)
    if schema.get_branch(path) not in _list_branches(schema, clauses):
        return program
    if not _is_plain(program):
        return _nest(schema, Draft(program))
    return dataclasses.replace(program, filters=(Filter("with", clauses), *program.filters[1:]))


def follow(schema: Schema, step: Step, draft: Draft) -> Draft:
    program, path = draft
    if step < 0 and path and path[-1] >= 0 and not schema.is_class(schema.get_end(program.root, path)):
        return match_values(schema.get_target(step), Term((~step,)), draft)
    if not schema.get_branch(path):
        isolated = _isolate(schema, program, (*path, step))
        program = _nest(schema, Draft(program)) if isolated is not program and program.ranking else isolated
    return Draft(program, (*path, step))


def match_values(root: int, term: Term, draft: Draft, comparator: Comparator = "=", output: Term = Term()) -> Draft:  # noqa: B008
    """Return the nodes of `root` whose `term` compares with the `output` of `draft`."""
    return create_draft(root, Condition(term, comparator, (draft.select(output),)))


def exclude(text: str, draft: Draft) -> Draft:
    clauses = [*get_where_clauses(draft.program), (Condition(Term(draft.path), "!=", (text,)),)]
    return Draft(replace_where_clauses(draft.program, clauses), draft.path)


def complement(schema: Schema, draft: Draft) -> Draft:
    program = _reroot(schema, draft)
    clauses = get_where_clauses(program)
    if len(program.filters) != 1 or not clauses or not _is_plain(program):
        return Draft(_nest(schema, draft, "!="))
    condition, *others = program.iterate_conditions()
    if not others and condition.comparator == "=" and schema.is_single_valued(condition.term.path):
        return create_draft(program.root, condition._replace(comparator="!="))
    return Draft(Program(program.root, (Filter("without", clauses),)))


def intersect(schema: Schema, first: Draft, second: Draft) -> Draft:
    programs = [_reroot(schema, draft) for draft in (first, second)]
    clauses, other_clauses = map(get_where_clauses, programs)
    filters = [item for program in programs for item in program.filters if item.quantifier != "where"]
    if _list_branches(schema, clauses) & _list_branches(schema, other_clauses):
        if not _is_plain(programs[1]):
            other_clauses = get_where_clauses(_nest(schema, second))
        else:
            filters, other_clauses = [*filters, Filter("with", other_clauses)], ()
    return Draft(replace_where_clauses(Program(programs[0].root, tuple(filters)), clauses + other_clauses))


def unite(first: Draft, second: Draft) -> Draft:
    """Return the union of two drafts that have one clause each."""
    clause = (*first.program.iterate_conditions(), *second.program.iterate_conditions())
    return Draft(Program(first.program.root, (Filter("where", (clause,)),)))


def apply_measure(schema: Schema, test: Ranking | Condition, group_path: Path, draft: Draft) -> Draft:
    """Rank or filter the nodes of `draft` by `test`.

    With `group_path`, apply it to the nodes at the end of that path instead, and aggregate only the nodes of `draft`.
    """
    if not group_path:
        program = _isolate(schema, _reroot(schema, draft), test.term.path)
    elif not (moved := _move_root(schema, Draft(rows := _reroot(schema, draft)).select(Term()), group_path)):
        back = tuple(~step for step in reversed(group_path))
        condition = Condition(Term(back), "=", (Draft(rows).select(Term()),))
        program = create_draft(schema.get_end(rows.root, group_path), condition).program
    else:
        program = moved
    if isinstance(test, Ranking):
        return Draft(dataclasses.replace(program, ranking=test))
    return Draft(replace_where_clauses(program, [*get_where_clauses(program), (test,)]))


def list_forms(schema: Schema, draft: Draft, output: Term | None) -> Iterator[Program]:
    """Yield equivalent programs that output `output` of `draft`, or that test for any node if `output` is None."""
    if output is None:
        yield dataclasses.replace(_reroot(schema, draft), outputs=())
        return
    yield (program := draft.select(output))
    path = draft.path
    while path and not schema.is_class(schema.get_end(program.root, path)):
        path = path[:-1]
    if path and (moved := _move_root(schema, program, path)):
        yield moved
