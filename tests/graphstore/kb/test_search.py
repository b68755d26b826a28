import pytest

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.results import normalize_answers
from graphstore.kb.programs.search import MAX_PROGRAMS, find_programs, get_search_space
from graphstore.kb.programs.search_labels import derive_labels
from graphstore.kb.programs.syntax import format_program, parse_program
from graphstore.kb.typed.literals import LiteralFinder

PROGRAMS = {
    "In which city is Fenn?": 'customers | where self = "Fenn" | select city',
    "How many customers are in Norway?": 'customers | where country = "Norway" | select count(self)',
    "Which customers are in Oslo or Graz?": 'customers | where city = "Oslo" or city = "Graz" | select self',
    "Which customers are not in Austria?": 'customers | where country != "Austria" | select self',
    "Which customers have no orders?": "customers | without orders exists | select self",
    "Which products are discontinued?": "products | where discontinued = true | select self",
    "Which products cost between 3 and 8?": "products | where price between 3 and 8 | select self",
    "Which products have a price above the average?": (
        "products | where price > (products | select mean(price)) | select self"
    ),
    "What are the three cheapest products?": "products | bottom 3 by price | select self",
    "Which year had the most orders?": "orders.order_date.year | top 1 by count(order_date.orders) | select self",
    "What is the total quantity of Chai?": 'orders | where product = "Chai" | select sum(quantity)',
    "What is the total revenue in 2020?": "orders | where order_date = 2020 | select sum(quantity * product.price)",
    "Which customers placed more than three orders in 2019?": (
        "customers | where orders.order_date = 2019 and count(orders) > 3 | select self"
    ),
    "Which other products did the customers of Figs order?": (
        'products | where orders.customer.orders.product = "Figs" and self != "Figs" | select self'
    ),
    "Which products have 'oi' in their name?": 'products | where self contains "oi" | select self',
    "Is Fenn in Oslo?": 'customers | where self = "Fenn" and city = "Oslo" | any',
    "How many orders did Yarrow place?": 'orders | where customer = "Yarrow" | select count(self)',
}


def get_answers(database, text):
    return run_program(database, parse_program(database.schema, text)).list_answers()


def find_texts(database, question, answers):
    programs = find_programs(database, question, LiteralFinder(database).find(question), answers)
    return [format_program(database.schema, program) for program in programs]


@pytest.mark.parametrize("question", PROGRAMS)
def test_search_finds_the_intended_program_and_only_correct_ones(shop, question):
    expected = PROGRAMS[question]
    answers = get_answers(shop, expected)
    texts = find_texts(shop, question, answers)
    assert expected in texts
    assert len(texts) <= MAX_PROGRAMS
    assert all(set(normalize_answers(get_answers(shop, text))) == set(normalize_answers(answers)) for text in texts)


def test_incomplete_gold_gives_the_best_program_by_f1(shop):
    expected = 'customers | where orders.product = "Chai" | select self'
    assert expected in find_texts(shop, "Who bought Chai?", [*get_answers(shop, expected), "Nobody"])
    assert find_texts(shop, "Who bought Chai?", ["Nobody"]) == []


def test_results_do_not_depend_on_the_cache(shop):
    question = "Which customers placed more than three orders in 2019?"
    answers = get_answers(shop, PROGRAMS[question])
    get_search_space.cache_clear()
    assert find_texts(shop, question, answers) == find_texts(shop, question, answers)


def test_threshold_is_found_from_several_questions(shop):
    programs = {
        f"Which big customers bought {name}?": f'customers | where orders.product = "{name}" and staff_count > 50'
        for name in ("Chai", "Tofu", "Kelp", "Honey", "Cocoa", "Figs")
    }
    questions = [(question, get_answers(shop, text + " | select self")) for question, text in programs.items()]
    labels = derive_labels(shop, questions)
    assert [(shop.schema.domains[domain].name, value) for domain, value in labels.constants] == [("staff_count", 50)]
    assert all("staff_count > 50" in format_program(shop.schema, items[0]) for items in labels.programs)
