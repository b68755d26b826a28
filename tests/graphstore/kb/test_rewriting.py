"""Parsing and rewriting keep the meaning of a program."""

import pytest

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import ProgramError
from graphstore.kb.programs.rewriting import resolve_contradictions, simplify_program
from graphstore.kb.programs.syntax import parse_program
from tests.pipelines.kb.relational.helpers import load_tables


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return load_tables(
        tmp_path_factory.mktemp("tables"),
        customers="id,name\n1,Ashby\n2,Birk\n3,\n",
        orders="id,customer_id,placed\n1234567890123456789,1,2020-03-01\n1234567890123456790,1,2020-07-01\n",
    )


@pytest.mark.parametrize("rewrite", [simplify_program, resolve_contradictions])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("customers | without name exists | select id", [(3,)]),
        ("customers | where orders exists | select count(self), count(orders)", [(1, 2)]),
        ("orders | where placed = 2020 and placed = 2020-03 | select count(self)", [(1,)]),
        ("orders | where id = 1234567890123456789 | select count(self)", [(1,)]),
    ],
)
def test_rewritten_program_has_the_same_result(database, rewrite, text, expected):
    program = rewrite(database.schema, parse_program(database.schema, text))
    assert run_program(database, program).list_rows() == expected


@pytest.mark.parametrize("condition", ["id > -customer.id", "placed > -2020", 'customer = -"Birk"'])
def test_minus_sign_needs_a_number(database, condition):
    with pytest.raises(ProgramError, match="expected a number after '-'"):
        parse_program(database.schema, f"orders | where {condition} | any")
