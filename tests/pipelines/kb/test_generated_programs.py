import pytest

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import Period
from graphstore.kb.programs.syntax import format_program, parse_program
from graphstore.kb.typed.literals import LiteralFinder
from pipelines.kb.generate.programs import generate_questions
from pipelines.kb.generate.vocabulary import pluralize, singularize
from pipelines.kb.relational.in_memory import load_database
from tests.graphstore.kb.conftest import shop  # noqa: F401


@pytest.fixture(scope="module")
def questions(shop):  # noqa: F811
    return generate_questions(shop, 400, 2)


def test_questions_are_distinct_answerable_and_seeded(shop, questions):  # noqa: F811
    assert len({question for question, _ in questions}) == 400
    assert generate_questions(shop, 50, 2) == questions[:50] != generate_questions(shop, 50, 1)
    for _, program in questions:
        assert parse_program(shop.schema, format_program(shop.schema, program)) == program
        assert run_program(shop, program).row_count


def test_questions_mention_their_constants(shop, questions):  # noqa: F811
    finder = LiteralFinder(shop)
    for question, program in questions:
        values = [value for condition in program.iterate_conditions() for value in condition.values]
        expected = {value for value in values if isinstance(value, str | float | Period)}
        assert expected <= {mention.value for mention in finder.find(question)}, question


def test_programs_cover_the_language_and_aggregate_no_id(shop, questions):  # noqa: F811
    text = "\n".join(format_program(shop.schema, program) for _, program in questions)
    constructs = ["top 1", "bottom", "scending", "without", "| with ", " or ", "between", "contains", "!=", "| any"]
    constructs += ["count(", "sum(", "mean(", " * ", "> (", "= true", "self, ", ".year"]
    assert [construct for construct in constructs if construct not in text] == []
    assert "_id)" not in text


def test_small_database_gives_fewer_questions(tmp_path):
    (table := tmp_path / "pets.csv").write_text("id,name\n1,Rex\n")
    assert 0 < len(generate_questions(load_database([table]), 500, 0)) < 500


@pytest.mark.parametrize(("singular", "plural"), [("city", "cities"), ("address", "addresses"), ("person", "people")])
def test_nouns_are_inflected(singular, plural):
    assert (pluralize(singular), pluralize(plural), singularize(plural)) == (plural, plural, singular)
