"""Converts Spider's SQL to programs, which serve as labels."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from graphstore.kb.programs.language import (
    TEXT_KINDS,
    Clause,
    Condition,
    Filter,
    Period,
    Program,
    ProgramError,
    Ranking,
    Term,
    Value,
    check_program,
    get_term_kind,
)
from graphstore.kb.programs.rewriting import collect_prefixes, get_where_clauses, list_paths, replace_where_clauses
from graphstore.kb.typed.schema import Path
from pipelines.kb.relational.in_memory import RelationalDatabase

_AGGREGATES = {exp.Count: "count", exp.Sum: "sum", exp.Avg: "mean", exp.Min: "min", exp.Max: "max"}
_OPERATORS = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
_COMPARATORS = {exp.EQ: "=", exp.NEQ: "!=", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.In: "="}


class Location(NamedTuple):
    """A row variable of a query, and one of its columns unless `link` is None."""

    variable: str
    link: int | None = None


def _split_operands(node: exp.Expr | None, operator: type[exp.Connector]) -> list[exp.Expr]:
    node = node and (node.this if isinstance(node, exp.Where | exp.Having) else node).unnest()
    return list(node.flatten()) if isinstance(node, operator) else [node] if node else []


class _Query:
    """One SELECT, as a tree of row variables that relations join."""

    def __init__(self, database: RelationalDatabase, select: exp.Select) -> None:
        self.database, self.schema, self.select = database, database.schema, select
        self.columns = {
            (table.lower(), column.lower()): link for (table, column), link in database.column_links.items()
        }
        classes = {self.schema.domains[domain].name.lower(): domain for domain in self.schema.classes}
        joins = select.args.get("joins", [])
        tables = [select.args["from_"].this, *(join.this for join in joins)]
        self.domains = {table.alias_or_name.lower(): classes[table.name.lower()] for table in tables}
        self.parents: dict[tuple[str, int], str] = {}
        self.conditions = []
        parts = [part for join in joins for part in _split_operands(join.args.get("on"), exp.And)]
        for part in [*parts, *_split_operands(select.args.get("where"), exp.And)]:
            if not (part == exp.true() or self._join_variables(part)):
                self.conditions.append(part)
        self.root = Location("")

    def _find_column(self, node: exp.Expr) -> tuple[str, str] | None:
        variables = [node.table.lower()] if isinstance(node, exp.Column) and node.table else self.domains
        names = [(variable, node.name.lower()) for variable in variables] if isinstance(node, exp.Column) else []
        return next((name for name in names if (self._get_table(name[0]), name[1]) in self.columns), None)

    def _get_table(self, variable: str) -> str:
        return self.schema.domains[self.domains[variable]].name.lower()

    def _join_variables(self, node: exp.Expr) -> bool:
        """Record `node` as a join if it is one."""
        if (
            not isinstance(node, exp.EQ)
            or not (left := self._find_column(node.left))
            or not (right := self._find_column(node.right))
        ):
            return False
        for (child, column), (other, other_column) in itertools.permutations([left, right]):
            link, references = self.columns[self._get_table(child), column]
            if references and tuple(map(str.lower, references)) == (self._get_table(other), other_column):
                self.parents[child, link] = other
                return True
        first, second = (self.columns[self._get_table(variable), column] for variable, column in (left, right))
        if first.references and first.references == second.references:
            self.parents[right[0], second.link] = self._get_parent(left[0], first.link)
            return True
        return False

    def _get_parent(self, variable: str, link: int) -> str:
        parent = self.parents.setdefault((variable, link), f"{variable} {link}")
        self.domains[parent] = self.schema.links[link].target
        return parent

    def locate(self, node: exp.Expr) -> Location:
        """Return the location of the column `node`. That of a foreign key is the column that it refers to."""
        variable, column = self._find_column(node.unnest()) or ("", "")
        while (found := self.columns[self._get_table(variable), column]).references:
            variable, column = self._get_parent(variable, found.link), found.references[1].lower()
        return Location(variable, found.link)

    def find_path(self, location: Location) -> Path:
        if location == self.root:
            return ()
        paths = {self.root.variable: () if self.root.link is None else (~self.root.link,)}
        for _, ((child, link), parent) in itertools.product(self.domains, self.parents.items()):
            for origin, step, destination in ((child, link, parent), (parent, ~link, child)):
                if origin in paths:
                    paths.setdefault(destination, (*paths[origin], step))
        return paths[location.variable] + (() if location.link is None else (location.link,))

    def get_row_variable(self) -> str:
        """Return the variable that distinguishes the rows of the join."""
        variables = [variable for variable in self.domains if variable not in self.parents.values()]
        return max(variables, key=lambda variable: len(self.find_path(Location(variable))))

    def convert_term(self, node: exp.Expr) -> Term:
        node = node.unalias().unnest()
        if type(node) in _OPERATORS:
            left, right = (self.find_path(self.locate(side)) for side in (node.this, node.expression))
            return Term(left, None, _OPERATORS[type(node)], right)
        if type(node) not in _AGGREGATES:
            return Term(self.find_path(self.locate(node)))
        is_distinct = isinstance(node.this, exp.Distinct)
        argument = node.this.expressions[0] if is_distinct else node.this
        if not isinstance(node, exp.Count):
            return self.convert_term(argument)._replace(aggregate=_AGGREGATES[type(node)])
        if not is_distinct:
            return Term(self.find_path(Location(self.get_row_variable())), "count")
        location = self.locate(argument)
        is_entity = self.is_key(location) or self.schema.domains[self.domains[location.variable]].label_links == (
            location.link,
        )
        return Term(self.find_path(Location(location.variable) if is_entity else location), "count")

    def is_key(self, location: Location) -> bool:
        """Whether the column at `location` identifies a row by itself."""
        steps = self.schema.steps[self.domains[location.variable]]
        return [step for step in steps if step >= 0 and self.schema.links[step].is_key] == [location.link]

    def _convert_value(self, node: exp.Expr, term: Term) -> Value:
        if isinstance(node, exp.Subquery):
            return next(convert_query(self.database, node.unnest()))
        if self._find_column(node):
            return self.convert_term(node)
        text = node.name if isinstance(node, exp.Column | exp.Literal) else node.sql()
        kind = get_term_kind(self.schema, self.get_root_domain(), term)
        if kind == "date":
            return Period(*map(int, re.findall(r"\d+", text)[:3]))
        if kind == "boolean":
            return text.lower() in ("1", "t", "y", "true", "yes")
        return text if kind in TEXT_KINDS else float(text)

    def convert_condition(self, node: exp.Expr) -> Condition:
        is_negated = isinstance(node, exp.Not) or bool(node.args.get("negate"))
        node = node.this.unnest() if isinstance(node, exp.Not) else node.unnest()
        term = self.convert_term(node.this)
        if is_negated and not (
            isinstance(node, exp.In) or re.fullmatch("%.*%", str(node.expression and node.expression.name))
        ):
            raise ProgramError("only membership and containment can be negated")
        if isinstance(node, exp.Between):
            return Condition(
                term, "between", tuple(self._convert_value(node.args[end], term) for end in ("low", "high"))
            )
        if isinstance(node, exp.Like):
            pattern = node.expression.name
            tests = {(True, True): "contains", (False, True): "starts", (True, False): "ends", (False, False): "="}
            return Condition(
                term, "lacks" if is_negated else tests[pattern[0] == "%", pattern[-1] == "%"], (pattern.strip("%"),)
            )
        value = self._convert_value(node.args["query"] if isinstance(node, exp.In) else node.expression, term)
        return Condition(term, "!=" if is_negated else _COMPARATORS[type(node)], (value,))

    def _convert_membership(self, node: exp.Expr) -> Filter | None:
        """Return the filter for a test of whether a key of the root is among those of a plain subquery."""
        test = node.this.unnest() if isinstance(node, exp.Not) else node
        if not isinstance(test, exp.In) or not isinstance(select := test.args["query"].unnest(), exp.Select):
            return None
        location, inner = self.locate(test.this), _Query(self.database, select)
        if any(select.args.get(name) for name in ("group", "limit")) or isinstance(select.expressions[0], exp.AggFunc):
            return None
        inner_location = inner.locate(select.expressions[0])
        if (
            location.variable != self.root.variable
            or inner_location.link != location.link
            or self.root.link is not None
        ):
            return None
        clauses = get_where_clauses(inner.convert(Location(inner_location.variable)))
        return Filter("with" if test is node else "without", clauses) if clauses else None

    def get_root_domain(self) -> int:
        return self.domains[self.root.variable] if self.root.link is None else self.schema.links[self.root.link].target

    def list_roots(self, prefers_values: bool = False) -> list[Location]:
        """Return the plausible roots, best first."""
        group, order = self.select.args.get("group"), self.select.args.get("order")
        outputs = [node.unalias().unnest() for node in self.select.expressions]
        if not group and not prefers_values:
            nodes = [*(order.expressions if order and self.select.args.get("limit") else ()), *outputs]
            column = nodes[0].find(exp.Column)
            self.root = Location(next(iter(self.domains)))
            return [Location(self.locate(column).variable if column else self.get_row_variable())]
        location = self.locate(group.expressions[0] if group else outputs[0])
        plain = [self.locate(node) for node in outputs if isinstance(node, exp.Column)]
        labels = self.schema.domains[self.domains[location.variable]].label_links
        is_counted = bool(group) and location.variable not in self.parents.values()
        is_entity = self.is_key(location) or (not is_counted and (location.link in labels or plain[1:]))
        return [location, Location(location.variable)][:: -1 if is_entity else 1]

    def convert(self, root: Location) -> Program:
        self.root, arguments = root, self.select.args
        outputs = tuple(map(self.convert_term, self.select.expressions))
        filters, clauses = [], list[Clause]()
        for node in [*self.conditions, *_split_operands(arguments.get("having"), exp.And)]:
            if membership := self._convert_membership(node):
                filters.append(membership)
            else:
                clauses.append(tuple(map(self.convert_condition, _split_operands(node, exp.Or))))
        ranking = None
        if arguments.get("order"):
            key, limit = arguments["order"].expressions[0], arguments.get("limit")
            ranking = Ranking(
                self.convert_term(key.this), bool(key.args.get("desc")), limit and int(limit.expression.name)
            )
        elif not arguments.get("group") and len({bool(term.aggregate) for term in outputs}) > 1:
            extreme = next(term for term in outputs if term.aggregate in ("min", "max"))
            ranking = Ranking(extreme._replace(aggregate=None), extreme.aggregate == "max", 1)
            outputs = tuple(term._replace(aggregate=None) for term in outputs)
        if arguments.get("group") and not ranking and all(term.aggregate for term in outputs):
            raise ProgramError("the groups are not among the outputs")
        if any(term.aggregate for term in outputs) and not all(
            t.aggregate or self.schema.is_single_valued(t.path) for t in outputs
        ):
            raise ProgramError("an output has several values in a group")
        program = replace_where_clauses(Program(self.get_root_domain(), tuple(filters), ranking, outputs), clauses)
        ends = [self.find_path(Location(variable)) for variable in self.domains]
        used = collect_prefixes(list_paths(dataclasses.replace(program, filters=program.filters[: bool(clauses)])))
        for path in sorted(ends, key=len, reverse=True):
            if path not in used and not self.schema.is_single_valued(path) and self.schema.is_class(program.root):
                clauses.append((Condition(Term(path), "exists"),))
                used |= collect_prefixes([path])
        return replace_where_clauses(program, clauses)


def _convert_set_operation(database: RelationalDatabase, query: exp.SetOperation) -> Iterator[Program]:
    left, right = (_Query(database, side.unnest()) for side in (query.left, query.right))
    right_roots = right.list_roots(prefers_values=True)
    for root in left.list_roots(prefers_values=True):
        first = left.convert(root)
        second = right.convert(next(item for item in right_roots if (item.link is None) == (root.link is None)))
        clauses, other_clauses = get_where_clauses(first), get_where_clauses(second)
        is_plain = first.root == second.root and len(second.filters) == bool(other_clauses) == 1 and not second.ranking
        if isinstance(query, exp.Union):
            if is_plain and len(clauses) == len(other_clauses) == 1:
                yield replace_where_clauses(first, [clauses[0] + other_clauses[0]])
        elif is_plain and not any(condition.term.aggregate for condition in second.iterate_conditions()):
            quantifier = "with" if isinstance(query, exp.Intersect) else "without"
            yield dataclasses.replace(first, filters=(*first.filters, Filter(quantifier, other_clauses)))
        else:
            subprogram = dataclasses.replace(second, outputs=second.outputs[:1])
            condition = Condition(first.outputs[0], "=" if isinstance(query, exp.Intersect) else "!=", (subprogram,))
            yield replace_where_clauses(first, [*clauses, (condition,)])


def convert_query(database: RelationalDatabase, query: exp.Expr) -> Iterator[Program]:
    if isinstance(query, exp.SetOperation):
        yield from _convert_set_operation(database, query)
    elif isinstance(source := query.args["from_"].this, exp.Subquery):
        (_,) = [node for node in query.expressions if isinstance(node, exp.Count)]
        for program in convert_query(database, source.unnest()):
            yield dataclasses.replace(program, outputs=(Term((), "count"),))
    else:
        select = _Query(database, query)
        for root in select.list_roots():
            with contextlib.suppress(ProgramError):
                yield select.convert(root)


def convert_sql(database: RelationalDatabase, sql: str) -> list[Program]:
    """Return the well-typed readings of `sql`, best first. There are none if the language cannot express it."""
    programs = []
    errors = (LookupError, ValueError, AttributeError, RuntimeError, ProgramError, sqlglot.errors.SqlglotError)
    with contextlib.suppress(*errors):
        for program in convert_query(database, sqlglot.parse_one(sql.rstrip("; "), "sqlite")):
            check_program(database.schema, program)
            programs.append(program)
    return programs
