import datetime
import random

import numpy as np
import pyarrow as pa
import pytest

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.joins import get_common_prefix
from graphstore.kb.programs.language import (
    AGGREGATES,
    OPERATORS,
    Condition,
    Filter,
    Period,
    Program,
    ProgramError,
    Ranking,
    Term,
    check_program,
    get_term_kind,
    list_comparators,
)
from graphstore.kb.programs.syntax import format_program, parse_program
from graphstore.kb.typed.database import Edges, InMemoryDatabase
from graphstore.kb.typed.schema import Domain, Link, create_schema
from tests.reference.programs import convert_value, load_sqlite, run_in_sqlite

TEXTS = ["Ada", "ada", "Béa", "bea", "Cy O'Dell", 'say "hi"', "zed"]
VALUES = {
    "text": sorted(TEXTS),
    "number": [-2.0, 0.0, 0.5, 1.0, 2.0, 3.0],
    "boolean": [False, True],
    "date": [
        datetime.datetime(*parts) for parts in ((2019, 12, 31, 23), (2020, 1, 1), (2020, 2, 29), (2021, 2, 1, 12))
    ],
}
PERIODS = [Period(2019), Period(2019, 12, 31), Period(2020), Period(2020, 2), Period(2021, 2, 1)]


def create_database(rng):
    """Return three classes with repeated labels, missing values, multi-valued links and cycles."""
    domains = [Domain(name, "class", rng.randint(1, 6)) for name in ("a", "b b", "self")]
    values = {index: pa.array(rng.choices(TEXTS, k=domain.size)) for index, domain in enumerate(domains)}
    links, edges = [], {}
    for source in range(3):
        for kind in ["class", "number", *rng.choices(["class", *VALUES], k=2)]:
            target = rng.randrange(3) if kind == "class" else len(domains)
            size, is_single_valued = len(VALUES.get(kind) or values[target]), rng.random() < 0.7
            counts = rng.choices([0, 1, 1, 1] if is_single_valued else [0, 1, 2], k=domains[source].size)
            pairs = sorted(
                {(head, rng.randrange(size)) for head, count in enumerate(counts) for _ in range(count)} or {(0, 0)}
            )
            heads, tails = np.array(pairs, np.int32).T.copy()
            if kind != "class":
                used, tails = np.unique(tails, return_inverse=True)
                values[target] = pa.array(VALUES[kind], pa.timestamp("s") if kind == "date" else None).take(used)
                domains.append(Domain(f"{kind}{len(links)}", kind, len(used)))
            edges[len(links)] = Edges(heads, tails.astype(np.int32))
            links.append(Link(f"{kind}{len(links)}", source, target, is_single_valued))
    return InMemoryDatabase(create_schema(domains, links), values, edges)


class ProgramSampler:
    def __init__(self, schema, rng):
        self.schema, self.rng = schema, rng

    def sample_path(self, root):
        path = ()
        for _ in range(self.rng.choice([0, 1, 1, 1, 2, 2, 3])):
            path += (self.rng.choice(self.schema.steps[self.schema.get_end(root, path)]),)
        return path

    def sample_valid(self, sample, check):
        while True:
            try:
                check(item := sample())
            except ProgramError:
                continue
            return item

    def sample_term(self, root, is_aggregate=False):
        rng, has_operator = self.rng, self.rng.random() < 0.15

        def sample():
            arithmetic = (rng.choice(OPERATORS), self.sample_path(root)) if has_operator and rng.random() < 0.99 else ()
            return Term(self.sample_path(root), rng.choice(AGGREGATES) if is_aggregate else None, *arithmetic)

        return self.sample_valid(sample, lambda term: get_term_kind(self.schema, root, term))

    def sample_condition(self, root, depth, is_aggregate=False):
        rng, term = self.rng, self.sample_term(root, is_aggregate)
        kind = get_term_kind(self.schema, root, term)
        constants = PERIODS if kind == "date" else VALUES.get(kind, TEXTS)
        source = rng.choice(["constant"] * 4 + ["term"] * (not is_aggregate) + ["program"] * (depth < 2))

        def sample():
            comparator = rng.choice(list_comparators(kind))
            indices = sorted(rng.sample(range(len(constants)), {"exists": 0, "between": 2}.get(comparator, 1)))
            values = [constants[index] for index in indices]
            if comparator == "between" and kind == "date" and values[0].year == values[1].year:
                values[1] = Period(2022)
            if len(values) == 1 and source != "constant" and rng.random() < 0.9:
                values = [self.sample_term(root) if source == "term" else self.sample_program(depth + 1)]
            return Condition(term, comparator, tuple(values))

        return self.sample_valid(
            sample, lambda item: check_program(self.schema, Program(root, (Filter("where", ((item,),)),)))
        )

    def sample_clauses(self, root, depth, counts):
        rng = self.rng
        return [
            tuple(self.sample_condition(root, depth) for _ in range(rng.choice([1, 1, 1, 2])))
            for _ in range(rng.choice(counts))
        ]

    def sample_program(self, depth=0):
        rng, schema = self.rng, self.schema
        root = rng.choice(schema.classes) if rng.random() < 0.8 else rng.randrange(len(schema.domains))
        where = self.sample_clauses(root, depth, [0, 0, 1, 1, 2] if not depth else [0, 0, 1])
        where += [(self.sample_condition(root, depth, True),)] if rng.random() < 0.15 else []
        filters = [Filter("where", tuple(where))] if where else []
        if rng.random() < 0.2:
            filters.append(Filter(rng.choice(["with", "without"]), tuple(self.sample_clauses(root, depth, [1, 1, 2]))))
        ranking = None
        if rng.random() < 0.3:
            term = self.sample_term(root, rng.random() < 0.5)
            if get_term_kind(schema, root, term) in ("number", "date"):
                ranking = Ranking(term, rng.random() < 0.5, rng.choice([1, 1, 2, None]))
        output_count = 1 if depth else rng.choice([0, 1, 1, 1, 1, 2, 2])
        outputs = [self.sample_term(root, rng.random() < 0.35) for _ in range(output_count)]
        if output_count == 1 and outputs[0].aggregate in ("count", "sum") and rng.random() < 0.3:
            outputs = [outputs[0]._replace(outer=rng.choice(["mean", "min", "max"]))]
        return Program(root, tuple(filters), ranking, tuple(outputs))


def has_unspecified_sharing(schema, program):
    """Whether a clause has branches that other terms follow too. The executor tests such branches independently."""
    terms = program.list_terms()
    for clause in (clause for item in program.filters for clause in item.clauses if not clause[0].term.aggregate):
        own_terms = [term for condition in clause for term in condition.terms]
        paths = [path for term in own_terms for path in term.paths]
        length = len(get_common_prefix(*paths))
        other_paths = [path for term in terms if not any(term is own for own in own_terms) for path in term.paths]
        branches = {path[: length + 1] for path in paths if len(path) > length}
        if branches & {path[: length + 1] for path in other_paths}:
            return True
    return any(has_unspecified_sharing(schema, subprogram) for subprogram in program.list_subprograms())


def normalize_rows(rows):
    def normalize_cell(cell):
        return repr(round(float(cell), 6) + 0.0 if isinstance(cell, int | float) else convert_value(cell))

    return sorted(tuple(map(normalize_cell, row)) for row in rows)


@pytest.mark.parametrize("seed", range(8))
def test_executor_agrees_with_sqlite_and_programs_round_trip(seed):
    rng = random.Random(seed)
    database = create_database(rng)
    schema, connection, differences, row_count = database.schema, load_sqlite(database), [], 0
    for _ in range(50):
        while has_unspecified_sharing(schema, program := ProgramSampler(schema, rng).sample_program()):
            pass
        text = format_program(schema, program)
        assert parse_program(schema, text) == program, text
        actual = normalize_rows(run_program(database, program).list_rows())
        expected = normalize_rows(run_in_sqlite(connection, schema, program))
        row_count += len(expected)
        differences += [f"{text}\n  {actual}\n  {expected}"] * (actual != expected)
    connection.close()
    assert not differences, "\n".join(differences)
    assert row_count > 20


def test_count_of_zero_does_not_waive_a_condition_on_a_parent(shop):
    programs = [
        parse_program(shop.schema, f'orders | where customer.city = "Oslo" {suffix} | select count(self)')
        for suffix in ("", "and count(customer.orders) < 1000")
    ]
    assert run_program(shop, programs[0]).list_rows() == run_program(shop, programs[1]).list_rows()
