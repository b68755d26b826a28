"""The syntax tree of programs, and their type rules. docs/programs.md defines the semantics."""

import datetime
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from graphstore.errors import InputError
from graphstore.kb.typed.schema import Kind, Path, Schema

type Aggregate = Literal["count", "sum", "mean", "min", "max"]
type Operator = Literal["+", "-", "*", "/"]
type Comparator = Literal[
    "=", "!=", "<", "<=", ">", ">=", "between", "contains", "lacks", "starts", "ends", "exists"
]  # fmt: skip
type Quantifier = Literal["where", "with", "without"]

AGGREGATES: tuple[Aggregate, ...] = ("count", "sum", "mean", "min", "max")
OPERATORS: tuple[Operator, ...] = ("+", "-", "*", "/")
EQUALITIES: tuple[Comparator, ...] = ("=", "!=")
INEQUALITIES: tuple[Comparator, ...] = ("<", "<=", ">", ">=", "between")
SUBSTRING_TESTS: tuple[Comparator, ...] = ("contains", "lacks", "starts", "ends")
TEXT_KINDS: tuple[Kind, ...] = ("class", "text")
ORDERED_KINDS: tuple[Kind, ...] = ("number", "date")


class ProgramError(InputError):
    """A program is malformed, ill-typed or too large to run."""


class Period(NamedTuple):
    """A year, a month or a day."""

    year: int
    month: int | None = None
    day: int | None = None

    def get_bounds(self) -> tuple[datetime.date, datetime.date]:
        """Return its first day and its last day."""
        first = datetime.date(self.year, self.month or 1, self.day or 1)
        if self.day or (self.month or 12) == 12:
            return first, first if self.day else datetime.date(self.year, 12, 31)
        return first, first.replace(month=first.month + 1) - datetime.timedelta(1)

    def __str__(self) -> str:
        return "-".join([f"{self.year:04}", *(f"{part:02}" for part in self[1:] if part)])


class Term(NamedTuple):
    """`outer(aggregate(path operator operand))`, where all but `path` are optional. Paths start at the root."""

    path: Path = ()
    aggregate: Aggregate | None = None
    operator: Operator | None = None
    operand: Path = ()
    outer: Aggregate | None = None
    """Aggregates the value of `aggregate` over all root nodes. Only an output may have it."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return (self.path, self.operand) if self.operator else (self.path,)


type Constant = str | float | bool | Period
type Value = Constant | Term | Program


class Condition(NamedTuple):
    term: Term
    comparator: Comparator
    values: tuple[Value, ...] = ()
    """None for `exists`, two for `between`, and otherwise one."""

    @property
    def terms(self) -> list[Term]:
        return [self.term, *(value for value in self.values if isinstance(value, Term))]


type Clause = tuple[Condition, ...]
"""Holds if any of its conditions does."""


class Filter(NamedTuple):
    quantifier: Quantifier
    clauses: tuple[Clause, ...]


class Ranking(NamedTuple):
    term: Term
    is_descending: bool
    limit: int | None = None
    """Keeps this many root nodes and those tied with the last. None only sorts."""


@dataclass(frozen=True)
class Program:
    root: int
    """A domain. A column's domain groups its rows by value."""
    filters: tuple[Filter, ...] = ()
    """At most one `where`, which comes first."""
    ranking: Ranking | None = None
    outputs: tuple[Term, ...] = (Term(),)
    """Empty for a yes-or-no question."""

    def iterate_conditions(self) -> Iterator[Condition]:
        return (condition for _, clauses in self.filters for clause in clauses for condition in clause)

    def list_terms(self) -> list[Term]:
        """Return the terms of the outputs, the conditions and the ranking, without those of subprograms."""
        terms = [*self.outputs, *(term for condition in self.iterate_conditions() for term in condition.terms)]
        return [*terms, self.ranking.term] if self.ranking else terms

    def list_subprograms(self) -> list[Program]:
        return [value for item in self.iterate_conditions() for value in item.values if isinstance(value, Program)]

    def list_blocks(self) -> list[Program]:
        """Return this program, and then its subprograms at every depth."""
        return [self, *(block for subprogram in self.list_subprograms() for block in subprogram.list_blocks())]


def get_term_kind(schema: Schema, root: int, term: Term) -> Kind:
    """Return the kind of the values of `term`. Raise `ProgramError` if it is ill-typed."""
    domain = schema.domains[schema.get_end(root, term.path)]
    kind = domain.kind
    if term.operator:
        other = schema.domains[schema.get_end(root, term.operand)]
        if not (kind == other.kind == "number" or (kind == other.kind == "date" and term.operator == "-")):
            raise ProgramError(f"{domain.name!r} {term.operator} {other.name!r} needs two numbers, or two dates and -")
        kind = "number"
    for aggregate in filter(None, (term.aggregate, term.outer)):
        if aggregate != "count" and kind not in (ORDERED_KINDS if aggregate in ("min", "max") else ("number",)):
            raise ProgramError(f"{aggregate} does not apply to {domain.name!r}, whose kind is {kind}")
        kind = "number" if aggregate == "count" else kind
    return kind


def list_comparators(kind: Kind) -> tuple[Comparator, ...]:
    """Return the comparators that apply to values of `kind`."""
    specific = SUBSTRING_TESTS if kind in TEXT_KINDS else INEQUALITIES if kind in ORDERED_KINDS else ()
    return (*EQUALITIES, *specific, "exists")


def _get_value_kind(schema: Schema, root: int, value: Value) -> Kind:
    match value:
        case Program(outputs=(output,)):
            check_program(schema, value)
            return get_term_kind(schema, value.root, output)
        case Program():
            raise ProgramError("a subprogram must select exactly one column")
        case Term():
            return get_term_kind(schema, root, value)
        case Period():
            return "date"
        case bool():
            return "boolean"
    return "text" if isinstance(value, str) else "number"


def _check_condition(schema: Schema, root: int, condition: Condition, quantifier: Quantifier) -> None:
    term, comparator, values = condition
    kind, name = get_term_kind(schema, root, term), schema.domains[schema.get_end(root, term.path)].name
    if comparator not in list_comparators(kind) or (comparator == "exists" and (term.aggregate or term.operator)):
        raise ProgramError(f"{comparator} does not apply to {name!r}, whose kind is {kind}")
    if term.aggregate and quantifier != "where":
        raise ProgramError(f"an aggregate can be compared after where, and not after {quantifier}")
    for value in values:
        value_kind = _get_value_kind(schema, root, value)
        if value_kind != kind and not (value_kind in TEXT_KINDS and kind in TEXT_KINDS):
            raise ProgramError(f"{name!r}, whose kind is {kind}, cannot be compared with a value of kind {value_kind}")
        if isinstance(value, Term | Program) and comparator in (*SUBSTRING_TESTS, "between"):
            raise ProgramError(f"{comparator} takes constants")
        if isinstance(value, Term) and (
            value.operator or term.operator or bool(value.aggregate) != bool(term.aggregate)
        ):
            raise ProgramError(
                "two terms can be compared if both or neither are aggregates, and neither has arithmetic"
            )


def check_program(schema: Schema, program: Program) -> None:
    """Raise `ProgramError` unless `program` is well typed in `schema`."""
    for term in program.list_terms():
        get_term_kind(schema, program.root, term)
        if term.outer and program.outputs != (term,):
            raise ProgramError("a nested aggregate must be the only output")
    for quantifier, clauses in program.filters:
        for condition in (condition for clause in clauses for condition in clause):
            _check_condition(schema, program.root, condition, quantifier)
