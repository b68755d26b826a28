"""Runs a program by compiling it to SQL for SQLite, according to docs/programs.md.

Each domain is a table `d(id, value)`, and each link a table `l(head, tail)`. Dates are ISO text.
"""

import itertools
import os
import sqlite3

from graphstore.kb.programs.language import Period, Program, Term, get_term_kind
from graphstore.kb.typed.text import fold_text

_FUNCTIONS = {"count": "COUNT", "sum": "SUM", "mean": "AVG", "min": "MIN", "max": "MAX"}
_SUBSTRING_TESTS = {
    "contains": "instr({0}, {1}) > 0",
    "lacks": "instr({0}, {1}) = 0",
    "starts": "instr({0}, {1}) = 1",
    "ends": "substr({0}, -length({1})) = {1}",
}


def convert_value(value):
    return value.isoformat(" ") if hasattr(value, "isoformat") else value


def load_sqlite(database):
    connection, schema = sqlite3.connect(":memory:"), database.schema
    connection.create_function("fold", 1, lambda text: text and fold_text(text), deterministic=True)
    date_parts = {link.target: index for index, link in enumerate(schema.links) if not schema.is_class(link.source)}
    for index in range(len(schema.domains)):
        connection.execute(f"CREATE TABLE d{index} (id INTEGER PRIMARY KEY, value)")
        if index not in date_parts:
            rows = enumerate(map(convert_value, database.get_values(index).to_pylist()))
            connection.executemany(f"INSERT INTO d{index} VALUES (?, ?)", rows)
    for index, link in enumerate(schema.links):
        connection.execute(f"CREATE TABLE l{index} (head, tail)")
        if link.target in date_parts:
            part = f"CAST(strftime('{'%Y' if link.name == 'year' else '%m'}', value) AS INTEGER)"
            connection.execute(f"INSERT INTO l{index} SELECT id, {part} FROM d{link.source}")
            connection.execute(f"INSERT INTO d{link.target} SELECT DISTINCT tail, tail FROM l{index}")
        else:
            edges = zip(*(ends.tolist() for ends in database.get_edges(index)), strict=True)
            connection.executemany(f"INSERT INTO l{index} VALUES (?, ?)", edges)
    return connection


def _quote(value):
    return "'" + value.replace("'", "''") + "'" if isinstance(value, str) else repr(value)


def _list_prefixes(paths):
    return sorted({path[:length] for path in paths for length in range(1, len(path) + 1)}, key=lambda p: (len(p), p))


class _Scope:
    """The outer join of `paths` from the root node `root_alias`, with one alias for each prefix."""

    def __init__(self, compiler, root_alias, paths):
        self.compiler, self.aliases, self.sql = compiler, {(): root_alias}, "(SELECT 1)"
        for path in _list_prefixes(paths):
            self.aliases[path] = alias = compiler.create_alias()
            step, end = path[-1], compiler.get_end(path)
            origin, destination = ("head", "tail") if step >= 0 else ("tail", "head")
            self.sql += (
                f" LEFT JOIN l{max(step, ~step)} {alias}l ON {alias}l.{origin} = {self.aliases[path[:-1]]}.id"
                f" LEFT JOIN d{end} {alias} ON {alias}.id = {alias}l.{destination}"
            )

    def compile_term(self, term):
        """Return the value of `term` in a joined row, without its aggregates."""
        values = [f"{self.aliases[path]}.value" for path in term.paths]
        if not term.operator:
            return values[0]
        if self.compiler.get_kind(Term(term.path)) == "date":
            values = [f"unixepoch({value}) / 86400.0" for value in values]
        return f"ROUND((1.0 * {values[0]}) {term.operator} ({values[1]}), 9)"

    def compile_condition(self, condition):
        term, comparator, values = condition
        node = f"{self.aliases[term.path]}.id"
        if comparator == "exists":
            return f"{node} IS NOT NULL"
        if isinstance(values[0], Term):
            operands = [self.compile_term(item) for item in (term, values[0])]
            if (end := self.compiler.get_end(term.path)) == self.compiler.get_end(values[0].path) and (
                self.compiler.schema.is_class(end)
            ):
                operands = [node, f"{self.aliases[values[0].path]}.id"]
            elif self.compiler.get_kind(term) in ("class", "text"):
                operands = [f"fold({operand})" for operand in operands]
            return f" {comparator} ".join(operands)
        return self.compiler.compile_comparison(self.compile_term(term), node, condition)

    def compile_clauses(self, clauses):
        return " AND ".join(f"({' OR '.join(map(self.compile_condition, clause))})" for clause in clauses) or "1"


def _list_paths(clauses):
    return [path for clause in clauses for condition in clause for term in condition.terms for path in term.paths]


class _Compiler:
    def __init__(self, connection, schema, program, counter):
        self.connection, self.schema, self.program, self.counter = connection, schema, program, counter
        where = [clause for item in program.filters if item.quantifier == "where" for clause in item.clauses]
        self.having = [clause for clause in where if any(condition.term.aggregate for condition in clause)]
        self.where = [clause for clause in where if clause not in self.having]

    def create_alias(self):
        return f"t{next(self.counter)}"

    def get_end(self, path):
        return self.schema.get_end(self.program.root, path)

    def get_kind(self, term):
        return get_term_kind(self.schema, self.program.root, term)

    def compile_comparison(self, operand, node, condition):
        term, comparator, values = condition
        is_text = self.get_kind(term) in ("class", "text")
        operand = f"fold({operand})" if is_text else operand
        if isinstance(program := values[0], Program):
            inner = _Compiler(self.connection, self.schema, program, self.counter)
            sql, end = inner.compile_outputs(), inner.get_end(program.outputs[0].path)
            if comparator not in ("=", "!="):
                return f"{operand} {comparator} (SELECT {'MAX' if '>' in comparator else 'MIN'}(c0) FROM ({sql}))"
            column = "fold(c0)" if is_text else "c0"
            if is_text and end == self.get_end(term.path) and self.schema.is_class(end):
                operand, column = node, "n0"
            negation = "NOT" if comparator == "!=" else ""
            return f"({operand} IS NOT NULL AND {operand} {negation} IN (SELECT {column} FROM ({sql})))"
        if isinstance(values[0], Period):  # Comparing a prefix of the ISO text compares with the whole period.
            operands = [f"substr({operand}, 1, {len(str(value))})" for value in values]
            constants = [_quote(str(value)) for value in values]
        else:
            operands, constants = [operand] * 2, [_quote(fold_text(v) if is_text else v) for v in values]
        if comparator == "between":
            return f"({operands[0]} >= {constants[0]} AND {operands[1]} <= {constants[1]})"
        return _SUBSTRING_TESTS.get(comparator, f"{{0}} {comparator} {{1}}").format(operands[0], constants[0])

    def _compile_rows(self, root, term):
        """Return the distinct rows that the aggregate `term` covers for the root node `root`, as `(id, v)`."""
        scope = _Scope(self, root, [*term.paths, *_list_paths(self.where)])
        holder = tuple(os.path.commonprefix(term.paths))  # noqa: RUF071
        counts_nodes = term.aggregate == "count" and not term.operator
        while holder and not counts_nodes and not self.schema.is_class(self.get_end(holder)):
            holder = holder[:-1]
        nodes = [path for path in _list_prefixes(term.paths) if len(path) > len(holder)]
        identity = " || ',' || ".join(f"{scope.aliases[path]}.id" for path in [holder, *nodes])
        source = f"FROM {scope.sql} WHERE {scope.compile_clauses(self.where)}"
        return f"SELECT DISTINCT {identity} id, {scope.compile_term(term)} v {source}"

    def _compile_aggregate(self, root, term):
        return f"(SELECT {_FUNCTIONS[term.aggregate]}(v) FROM ({self._compile_rows(root, term)}))"

    def _compile_measure(self, root, term):
        sql = self._compile_aggregate(root, term)
        keeps_zero = any(item.term == term and self._accepts_zero(item) for (item,) in self.having)
        return f"NULLIF({sql}, 0)" if term.aggregate == "count" and not keeps_zero else sql

    def _compile_existence(self, root, clauses):
        scope = _Scope(self, root, _list_paths(clauses))
        return f"EXISTS (SELECT 1 FROM {scope.sql} WHERE {scope.compile_clauses(clauses)})"

    def _accepts_zero(self, condition):
        if condition.term.aggregate != "count":
            return False
        return self.connection.execute(f"SELECT {self.compile_comparison('0', None, condition)}").fetchone()[0]

    def _list_required_clauses(self, output_paths):
        """Omit the clauses that only restrict the rows of a count that may be 0."""
        counted_paths = [item.term.path for (item,) in self.having if self._accepts_zero(item)]
        branches = {self.schema.get_branch(path) or path[:1] for path in counted_paths}
        branches -= set(_list_prefixes(output_paths))
        return [
            clause
            for clause in self.where
            if not all(branches.intersection(_list_prefixes([path])) for path in _list_paths([clause]))
        ]

    def _compile_roots(self):
        """Return the selected root nodes as `(id, value)`."""
        root = self.create_alias()
        tests = [self._compile_existence(root, self._list_required_clauses([]))]
        tests += [
            f"{'NOT' * (quantifier == 'without')} {self._compile_existence(root, clauses)}"
            for quantifier, clauses in self.program.filters
            if quantifier != "where"
        ]
        for (condition,) in self.having:
            tests.append(self.compile_comparison(self._compile_aggregate(root, condition.term), None, condition))
        source = f"FROM d{self.program.root} {root} WHERE {' AND '.join(tests)}"
        if not self.program.ranking or not self.program.ranking.limit:
            return f"SELECT id, value {source}"
        term, is_descending, limit = self.program.ranking
        key = self._compile_measure(
            root, term._replace(aggregate=term.aggregate or ("max" if is_descending else "min"))
        )
        ranks = (
            f"SELECT *, RANK() OVER (ORDER BY k {'DESC' * is_descending}) r FROM (SELECT id, value, {key} k {source})"
        )
        return f"SELECT id, value FROM ({ranks} WHERE k IS NOT NULL) WHERE r <= {limit}"

    def _compile_global_aggregate(self, roots, term):
        root = self.create_alias()
        if term.outer:
            return f"(SELECT {_FUNCTIONS[term.outer]}({self._compile_measure(root, term)}) FROM ({roots}) {root})"
        rows = self._compile_rows(root, term).replace("FROM (SELECT 1)", f"FROM ({roots}) {root}", 1)
        return f"(SELECT {_FUNCTIONS[term.aggregate]}(v) FROM ({rows}))"

    def compile_outputs(self):
        """Return a query with the value `cI` and the node `nI` of each output."""
        outputs, roots, root = self.program.outputs, self._compile_roots(), self.create_alias()
        if not outputs:
            return f"SELECT EXISTS ({roots}) c0"
        if all(term.aggregate for term in outputs):
            cells = [self._compile_global_aggregate(roots, term) for term in outputs]
            query, required = "SELECT " + ", ".join(f"{cell} c{i}" for i, cell in enumerate(cells)), range(len(cells))
        else:
            plain_paths = [path for term in outputs if not term.aggregate for path in term.paths]
            scope, cells = _Scope(self, root, plain_paths + _list_paths(self.where)), []
            for index, term in enumerate(outputs):
                value = self._compile_measure(root, term) if term.aggregate else scope.compile_term(term)
                node = "NULL" if term.aggregate or term.operator else f"{scope.aliases[term.path]}.id"
                cells.append(f"{value} c{index}, {node} n{index}")
            source = scope.sql.replace("(SELECT 1)", f"({roots}) {root}", 1)
            condition = scope.compile_clauses(self._list_required_clauses(plain_paths))
            query = f"SELECT {', '.join(cells)} FROM {source} WHERE {condition}"
            query += "".join(
                f" AND {scope.aliases[p]}.id IS NOT NULL" for p in _list_prefixes(plain_paths) if p[-1] < 0
            )
            required = [i for i, term in enumerate(outputs) if term.aggregate] or range(len(outputs))
        return f"SELECT DISTINCT * FROM ({query}) WHERE {' OR '.join(f'c{i} IS NOT NULL' for i in required)}"


def run_in_sqlite(connection, schema, program):
    """Return the rows of `program`, in any order. A clause with an aggregate must have no alternative."""
    sql = _Compiler(connection, schema, program, itertools.count()).compile_outputs()
    columns = ", ".join(f"c{index}" for index in range(len(program.outputs) or 1))
    return connection.execute(f"SELECT {columns} FROM ({sql})").fetchall()
