import pyarrow as pa
import pytest

from graphstore.kb.programs.language import Period
from graphstore.kb.typed.database import InMemoryDatabase
from graphstore.kb.typed.literals import MAX_MENTIONS, LiteralFinder
from graphstore.kb.typed.schema import Domain, Link, create_schema

CLASSES = {
    "people": ["Albert Einstein", "Gödel, Kurt", "Ida O'Brien", "Will", "Ida Fenn", "Ida Fenn"],
    "shops": ["Alfreds Futterkiste", "Smith & Sons", "The House of Tea", "Chai", "Up"],
    "orders": ["10248", "4", "45"],
}
COLUMNS = {
    "country": ["Germany", "IN", "Italy", "U.S.A.", "UK"],
    "category": ["Beverages", "Chai", "Dairy product", "E-mail"],
    "grade": ["A", "A+", "A-"],
    "sex": ["F", "M"],
    "code": [f"Part {number}" for number in range(500)],
}
NAMES = [*CLASSES, *COLUMNS]


@pytest.fixture(scope="module")
def finder():
    texts = CLASSES | COLUMNS
    domains = [Domain(name, "class" if name in CLASSES else "text", len(texts[name])) for name in NAMES]
    schema = create_schema(domains, [Link(name, 0, NAMES.index(name)) for name in COLUMNS])
    return LiteralFinder(InMemoryDatabase(schema, dict(enumerate(map(pa.array, texts.values()))), {}))


def describe_mentions(finder, question):
    return [
        (question[start:end], value, None if domain is None else NAMES[domain], match)
        for start, end, value, domain, match in finder.find(question)
    ]


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("who is albert einstein's boss", ("albert einstein", "Albert Einstein", "people", "exact")),
        ("Who is Ida OBrien?", ("Ida OBrien", "Ida O'Brien", "people", "exact")),
        ("Who sells to Smith and Sons?", ("Smith and Sons", "Smith & Sons", "shops", "exact")),
        ("who lives in the usa", ("usa", "U.S.A.", "country", "exact")),
        ("orders by email", ("email", "E-mail", "category", "exact")),
        ("Who placed order 10248?", ("10248", "10248", "orders", "exact")),
        ("Who lives in IN?", ("IN", "IN", "country", "exact")),
        ("who has grade a", ("a", "A", "grade", "exact")),
        ("Who got an A+?", ("A+", "A+", "grade", "exact")),
        ("Name a beverage", ("beverage", "Beverages", "category", "inflected")),
        ("List dairy products", ("dairy products", "Dairy product", "category", "inflected")),
        ("List Italian shops", ("Italian", "Italy", "country", "inflected")),
        ("Where was Einstein born?", ("Einstein", "Albert Einstein", "people", "partial")),
        ("Where was Einstein born?", ("Einstein", "Einstein", None, "partial")),
        ("Where was Kurt Godel born?", ("Kurt Godel", "Gödel, Kurt", "people", "partial")),
        ("what did alfreds buy", ("alfreds", "Alfreds Futterkiste", "shops", "partial")),
        ("Who is in the United Kingdom?", ("United Kingdom", "UK", "country", "partial")),
        ("Who is female?", ("female", "F", "sex", "partial")),
        ("Who is Albret Einstien?", ("Albret Einstien", "Albert Einstein", "people", "misspelled")),
        ("Who lives in Gremany?", ("Gremany", "Germany", "country", "misspelled")),
        ("Whose name has 'ei n' in Ida's shop?", ("ei n", "ei n", None, "quoted")),
    ],
)
def test_text_is_found(finder, question, expected):
    assert expected in describe_mentions(finder, question)


def test_each_domain_gives_one_reading(finder):
    assert describe_mentions(finder, "Did Ida Fenn buy Chai?") == [
        ("Ida Fenn", "Ida Fenn", "people", "exact"),
        ("Chai", "Chai", "shops", "exact"),
        ("Chai", "Chai", "category", "exact"),
    ]


@pytest.mark.parametrize("question", ["", "?", "Who will be in a shop of the people?", "Is it above 4.5?", "Any part?"])
def test_function_words_and_parts_of_numerals_are_not_values(finder, question):
    assert [mention for mention in finder.find(question) if mention.domain is not None] == []


def test_brackets_exclude_nested_readings(finder):
    assert describe_mentions(finder, "who owns [Part 45]") == [("Part 45", "Part 45", "code", "exact")]
    assert describe_mentions(finder, "who owns [Up]") == [("Up", "Up", "shops", "exact")]


def test_mention_count_is_bounded(finder):
    assert len(finder.find(" ".join(COLUMNS["code"]))) == MAX_MENTIONS


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("over $1,200 or under -5", {1200, -5}),
        ("twice, or a dozen times, or the third", {2, 12, 3}),
        ("above 5k or 1.5 million", {5000, 5, 1_500_000, 1.5}),
        ("at least 20%", {20, 0.2}),
        ("in 1997", {1997, Period(1997)}),
        ("on 4 July 2019 or 2020-02-29", {Period(2019, 7, 4), Period(2020, 2, 29)}),
        ("on 03/04/2019", {Period(2019, 3, 4), Period(2019, 4, 3)}),
        ("between March and May 1997", {3, Period(1997, 3), Period(1997, 5)}),
        ("in the 1990s", {1990, 1999, Period(1990), Period(1999)}),
        ("in the eighties", {1980, 1989, Period(1980), Period(1989)}),
        ("in Q2 1997", {1997, Period(1997), Period(1997, 4), Period(1997, 6)}),
        ("in the last quarter of 1997", {1997, Period(1997), Period(1997, 10), Period(1997, 12)}),
        ("in june", {6}),
        ("on 29 February 1900", set()),
    ],
)
def test_numbers_and_periods_are_found(finder, question, expected):
    assert {item.value for item in finder.find(question) if item.match in ("number", "period")} == expected
