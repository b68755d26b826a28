"""Converts between programs and their one-line text."""

import functools
import json
import re
from typing import cast

from graphstore.errors import format_excerpt
from graphstore.kb.programs.language import (
    AGGREGATES,
    EQUALITIES,
    INEQUALITIES,
    OPERATORS,
    SUBSTRING_TESTS,
    Aggregate,
    Clause,
    Comparator,
    Condition,
    Filter,
    Operator,
    Period,
    Program,
    ProgramError,
    Quantifier,
    Ranking,
    Term,
    Value,
    check_program,
    get_term_kind,
)
from graphstore.kb.typed.schema import Kind, Path, Schema, Step

MAX_PROGRAM_TOKENS = 1_000
MAX_NESTING = 8
MAX_PATH_LENGTH = 12

_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*"|`(?:[^`]|``)*`|\d{4}-\d\d(?:-\d\d)?|\d+(?:\.\d+)?(?:e[+-]?\d+)?(?!\w)|\w+|[<>!]=|\S', re.DOTALL
)
_NAME = re.compile(r"[^\W\d]\w*")
_RESERVED_NAMES = ("self", "true", "false")


def quote_name(name: str) -> str:
    return name if _NAME.fullmatch(name) and name not in _RESERVED_NAMES else f"`{name.replace('`', '``')}`"


def format_step(schema: Schema, step: Step) -> str:
    """Return the name of a link or, for a backward step, of its source, with `[link]` if that alone is ambiguous."""
    if step >= 0:
        return quote_name(schema.links[step].name)
    link = schema.links[~step]
    name = schema.domains[link.source].name
    names = [
        schema.links[other].name if other >= 0 else schema.domains[schema.get_target(other)].name
        for other in schema.steps[link.target]
    ]
    is_ambiguous = names.count(name) > 1 or link.source == link.target
    return quote_name(name) + (f"[{quote_name(link.name)}]" if is_ambiguous else "")


def format_domain(schema: Schema, domain: int) -> str:
    if schema.is_class(domain):
        return quote_name(schema.domains[domain].name)
    link = schema.links[schema.get_column(domain)]
    return f"{format_domain(schema, link.source)}.{quote_name(link.name)}"


def format_term(schema: Schema, term: Term) -> str:
    paths = [".".join(format_step(schema, step) for step in path) or "self" for path in term.paths]
    text = f" {term.operator} ".join(paths)
    for aggregate in filter(None, (term.aggregate, term.outer)):
        text = f"{aggregate}({text})"
    return text


def _format_value(schema: Schema, value: Value) -> str:
    match value:
        case Program():
            return f"({format_program(schema, value)})"
        case Term():
            return format_term(schema, value)
        case Period():
            return str(value)
        case float() if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
    return json.dumps(value, ensure_ascii=False)


def _format_clause(schema: Schema, clause: Clause, is_alone: bool) -> str:
    text = " or ".join(
        f"{format_term(schema, term)} {comparator} {' and '.join(_format_value(schema, v) for v in values)}".rstrip()
        for term, comparator, values in clause
    )
    return text if is_alone or len(clause) == 1 else f"({text})"


def format_program(schema: Schema, program: Program) -> str:
    stages = [format_domain(schema, program.root)]
    for quantifier, clauses in program.filters:
        stages.append(f"{quantifier} " + " and ".join(_format_clause(schema, c, len(clauses) == 1) for c in clauses))
    if program.ranking:
        term, is_descending, limit = program.ranking
        count = "" if limit is None else f" {limit}"
        words = ("ascending", "descending") if limit is None else ("bottom", "top")
        stages.append(f"{words[is_descending]}{count} by {format_term(schema, term)}")
    outputs = ", ".join(format_term(schema, term) for term in program.outputs)
    return " | ".join([*stages, f"select {outputs}" if outputs else "any"])


class _Parser:
    """A recursive-descent parser of `text`."""

    def __init__(self, schema: Schema, text: str) -> None:
        self.schema, self.tokens, self.index = schema, _TOKEN.findall(text), 0
        if len(self.tokens) > MAX_PROGRAM_TOKENS:
            raise ProgramError(f"the program has {len(self.tokens):,} tokens; the limit is {MAX_PROGRAM_TOKENS:,}")

    def peek(self, offset: int = 0) -> str:
        return self.tokens[self.index + offset] if self.index + offset < len(self.tokens) else ""

    def create_error(self, expected: str) -> ProgramError:
        actual = format_excerpt(self.peek()) if self.peek() else "the end of the program"
        return ProgramError(f"expected {expected} at token {self.index + 1}, but found {actual}")

    def accept(self, *tokens: str) -> str | None:
        token = self.peek()
        self.index += token in tokens
        return token if token in tokens else None

    def expect(self, *tokens: str) -> str:
        if (token := self.accept(*tokens)) is None:
            raise self.create_error(" or ".join(map(repr, tokens)))
        return token

    def parse_choice(self, kind: str, choices: dict[str, int]) -> int:
        """Parse a name, with any `[link]`, and return its entry in `choices`."""
        token_count = 4 if self.peek(1) == "[" else 1
        tokens = self.tokens[self.index : self.index + token_count]
        name = "".join(quote_name(t[1:-1].replace("``", "`")) if t[0] == "`" else t for t in tokens)
        if name not in choices:
            raise self.create_error(f"{kind} ({format_excerpt(', '.join(choices), 2_000)})")
        self.index += token_count
        return choices[name]

    def parse_step(self, domain: int) -> Step:
        schema, steps = self.schema, self.schema.steps[domain]
        choices = {format_step(schema, step): step for step in steps}
        if self.peek(1) == "[":
            sources = {step: quote_name(schema.domains[schema.get_target(step)].name) for step in steps if step < 0}
            choices = {f"{name}[{format_step(schema, ~step)}]": step for step, name in sources.items()}
        return self.parse_choice(f"a step from {format_domain(schema, domain)}", choices)

    def parse_path(self, root: int) -> Path:
        path = [] if self.accept("self") else [self.parse_step(root)]
        while self.accept("."):
            path.append(self.parse_step(self.schema.get_end(root, tuple(path))))
        if len(path) > MAX_PATH_LENGTH:
            raise ProgramError(f"a path has {len(path)} steps; the limit is {MAX_PATH_LENGTH}")
        return tuple(path)

    def parse_term(self, root: int) -> Term:
        aggregates: list[Aggregate] = []
        while self.peek(1) == "(" and self.peek() in AGGREGATES and len(aggregates) < 2:
            aggregates.insert(0, cast(Aggregate, self.peek()))
            self.index += 2
        path = self.parse_path(root)
        operator = cast(Operator | None, self.accept(*OPERATORS))
        operand = self.parse_path(root) if operator else ()
        for _ in aggregates:
            self.expect(")")
        aggregate, outer = [*aggregates, None, None][:2]
        return Term(path, aggregate, operator, operand, outer)

    def parse_value(self, root: int, kind: Kind, depth: int) -> Value:
        if self.accept("("):
            program = self.parse_program(depth + 1)
            self.expect(")")
            return program
        sign = -1 if self.accept("-") else 1
        token = self.peek()
        if sign < 0 and not (token[:1].isdigit() and kind != "date"):
            raise self.create_error("a number after '-'")
        if not (token[:1].isdigit() or token[:1] == '"' or token in ("true", "false")):
            return self.parse_term(root)
        value: Value
        try:
            if not token[0].isdigit():
                value = json.loads(token, strict=False)
            elif kind == "date":
                value = Period(*map(int, token.split("-")))
                value.get_bounds()
            else:
                value = sign * (int(token) if token.isdigit() and 15 < len(token) < 20 else float(token))
        except ValueError, OverflowError:
            raise self.create_error(f"a value of kind {kind}") from None
        self.index += 1
        return value

    def parse_condition(self, root: int, depth: int) -> Condition:
        term = self.parse_term(root)
        comparator = cast(Comparator, self.expect(*EQUALITIES, *INEQUALITIES, *SUBSTRING_TESTS, "exists"))
        parse_value = functools.partial(self.parse_value, root, get_term_kind(self.schema, root, term), depth)
        values = [] if comparator == "exists" else [parse_value()]
        if comparator == "between":
            self.expect("and")
            values.append(parse_value())
        return Condition(term, comparator, tuple(values))

    def parse_clauses(self, root: int, depth: int) -> tuple[Clause, ...]:
        clauses: list[Clause] = []
        has_bare_alternatives = False
        while not clauses or self.accept("and"):
            is_parenthesized, conditions = self.accept("("), [self.parse_condition(root, depth)]
            while self.accept("or"):
                conditions.append(self.parse_condition(root, depth))
            if is_parenthesized:
                self.expect(")")
            has_bare_alternatives |= len(conditions) > 1 and not is_parenthesized
            clauses.append(tuple(conditions))
        if has_bare_alternatives and len(clauses) > 1:
            raise ProgramError("beside 'and', the alternatives of 'or' need parentheses")
        return tuple(clauses)

    def parse_ranking(self, root: int, word: str) -> Ranking:
        limit = None
        if word in ("top", "bottom"):
            if not re.fullmatch(r"[1-9][0-9]{0,9}", self.peek()):
                raise self.create_error("a positive count")
            limit = int(self.expect(self.peek()))
        self.expect("by")
        return Ranking(self.parse_term(root), word in ("top", "descending"), limit)

    def parse_program(self, depth: int) -> Program:
        if depth > MAX_NESTING:
            raise ProgramError(f"subprograms are nested more than {MAX_NESTING} deep")
        schema = self.schema
        root = self.parse_choice("a class", {format_domain(schema, domain): domain for domain in schema.classes})
        while self.accept("."):
            columns = [
                step for step in schema.steps[root] if not schema.is_class(schema.get_target(step)) and step >= 0
            ]
            root = self.parse_choice("a column", {format_step(schema, s): schema.get_target(s) for s in columns})
        filters: list[Filter] = []
        ranking = None
        while True:
            self.expect("|")
            words = () if ranking else ("where", "with", "without", "top", "bottom", "ascending", "descending")
            word = self.expect(*words, "select", "any")
            if word in ("select", "any"):
                break
            if word not in ("where", "with", "without"):
                ranking = self.parse_ranking(root, word)
                continue
            clauses = self.parse_clauses(root, depth)
            if word == "where" and filters and filters[0].quantifier == "where":
                clauses = filters.pop(0).clauses + clauses
            filters.insert(0 if word == "where" else len(filters), Filter(cast(Quantifier, word), clauses))
        outputs: list[Term] = []
        while word == "select" and (not outputs or self.accept(",")):
            outputs.append(self.parse_term(root))
        return Program(root, tuple(filters), ranking, tuple(outputs))


def parse_program(schema: Schema, text: str) -> Program:
    """Return the well-typed program that `text` spells. Raise `ProgramError` otherwise."""
    parser = _Parser(schema, text)
    program = parser.parse_program(0)
    if parser.peek():
        raise parser.create_error("the end of the program")
    check_program(schema, program)
    return program
