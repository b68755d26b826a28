"""The number grammar. The labels of `cases.jsonl` and the sentence files are model-labelled."""

import random
import re
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from num2words import num2words

from graphstore.text.numbers import cardinals
from graphstore.text.numbers.grammar import find_numbers
from graphstore.text.numbers.mention import NUMBER_TYPES, Date
from tests.helpers import read_json_lines

TEST_DIRECTORY = Path(__file__).parent
SENTENCES = [
    line.replace("<TAB>", "\t").replace("<LF>", "\n").replace("<BAR>", "|")
    for name in ("sentences.txt", "financial_sentences.txt")
    for line in (TEST_DIRECTORY / name).read_text("utf-8").splitlines()
    if line and line[0] != "#"
]
MARKED = re.compile(r"\[([^|]+)\|(?:([A-Z]+)\|)?([^|\]]*)(?:\|([^\]]*))?\]")


def extract_mentions(text):
    return [(text[mention.start : mention.end], mention.type, mention.value) for mention in find_numbers(text)]


def extract_values(text):
    return [mention.value for mention in find_numbers(text)]


@pytest.mark.parametrize("case", read_json_lines(TEST_DIRECTORY / "cases.jsonl"), ids=lambda case: case["kind"])
def test_find_numbers_matches_labelled_cases(case):
    expected = [
        (label["text"], label["type"], None if label["value"] is None else Fraction(str(label["value"])))
        for label in case["mentions"]
    ]
    assert extract_mentions(case["text"]) == expected


@pytest.mark.parametrize("marked", SENTENCES, ids=lambda marked: MARKED.sub(r"\1", marked)[:40])
def test_find_numbers_returns_spans_types_values_and_dates(marked):
    text, labels = MARKED.sub(r"\1", marked), MARKED.findall(marked)
    assert extract_mentions(text) == [
        (span, type_ or "NUMBER", Fraction(value) if value else None) for span, type_, value, _ in labels
    ]
    dates = [Date(*(int(part) if part else None for part in date.split(","))) if date else None for *_, date in labels]
    assert [mention.date for mention in find_numbers(text)] == dates


def generate_numbers(seed):
    rng = random.Random(seed)
    dense = [rng.randrange(10 ** rng.randint(1, 18)) for _ in range(600)]
    sparse = [int("".join(rng.choices("00000125", k=rng.randint(1, 14)))) for _ in range(600)]
    return [*range(1100), *dense, *sparse]


@pytest.mark.parametrize(
    "transform", [str, str.upper, lambda words: words.replace(",", "").replace(" and ", " ").replace("-", " ")]
)
def test_spelled_cardinals_round_trip(transform):
    for number in generate_numbers(0):
        words = transform(num2words(number))
        assert extract_mentions(f"They counted {words} birds.") == [(words, "NUMBER", number)]
        assert extract_values(f"It is minus {words}.") == [-number]


def test_spelled_ordinals_round_trip():
    for number in generate_numbers(1):
        for words in num2words(number, to="ordinal"), num2words(number, to="ordinal_num"):
            assert extract_mentions(f"She was the {words} visitor.") == [(words, "ORDINAL", number)]


def test_spelled_years_and_decimals_round_trip():
    for year in range(1001, 2100):
        words = num2words(year, to="year")
        assert extract_mentions(f"It opened in {words}.") == [(words, "DATE", year)]
    rng = random.Random(2)
    for _ in range(500):
        digits = f"{rng.randrange(10 ** rng.randint(1, 7))}.{rng.randrange(1, 100):02}"
        assert extract_values(f"It is {num2words(digits)}.") == [Fraction(digits)]


def test_numerals_round_trip_exactly():
    for number in generate_numbers(3):
        assert extract_values(f"{number:,} birds cost ${number:,}.07 million") == [number, number * 10**6 + 70_000]


def test_word2number_receives_only_groups_below_100(monkeypatch):
    arguments, convert = [], cardinals.w2n.word_to_num
    monkeypatch.setattr(cardinals.w2n, "word_to_num", lambda words: arguments.append(words) or convert(words))
    cardinals._parse_word_group.cache_clear()
    assert extract_values("two million one thousand and forty-two") == [2_001_042]
    assert set(arguments) == {"two", "one", "forty two"}


def test_random_text_yields_ordered_mentions_with_valid_offsets():
    fragments = [fragment for marked in SENTENCES for fragment in re.findall(r"\w+|\S", MARKED.sub(r"\1", marked))]
    fragments = [fragment for fragment in fragments if len(fragment) <= 3 or find_numbers(fragment)]
    fragments += ["\u0130", "\U0001f3c8", "e\u0301", "\u200b", "\u0663", "\u2460", "\u00b2", "\t", "0", "9" * 120]
    rng = random.Random(4)
    for _ in range(6000):
        sampled_tokens = rng.choices(fragments, k=rng.randint(1, 9))
        text = "".join(fragment + rng.choice(["", " ", " ", "-"]) for fragment in sampled_tokens)
        position = 0
        for mention in find_numbers(text):
            assert position <= mention.start < mention.end <= len(text), text
            assert text[mention.start : mention.end] == text[mention.start : mention.end].strip(), text
            assert mention.type in NUMBER_TYPES
            assert mention.value is None or abs(mention.value) < 1e300
            position = mention.end


def test_mentions_do_not_span_cells_or_paragraphs():
    assert extract_values("twenty\tfive\t3\t-4\t12\t000") == [20, 5, 3, -4, 12, 0]
    assert extract_values("page twenty\n\nfive came") == [20, 5]
    assert extract_values("twenty\nfive came") == [25]


@pytest.mark.parametrize("text", ["", " ", "The road was quiet."])
def test_text_without_numbers_has_no_mentions(text):
    assert find_numbers(text) == []


@pytest.mark.parametrize("separator", [" ", ", ", "\t", " | ", "\n", ";"])
def test_find_numbers_parses_table_of_5000_numbers(separator):
    table = random.Random(5).choices(range(100_000), k=2500) + list(range(2500))
    assert extract_values(separator.join(map(str, table))) == table


@pytest.mark.parametrize("numeral", ["7" * 10_000, "1" + ",000" * 3333, "0." + "3" * 10_000])
def test_10000_digit_numeral_has_span_and_null_value(numeral):
    assert extract_mentions(f"It is {numeral} now.") == [(numeral, "NUMBER", None)]
    assert extract_mentions(f"${numeral} million") == [(f"${numeral} million", "MONEY", None)]


@pytest.mark.parametrize(
    "unit",
    [
        "1,",
        "1.",
        "111 ",
        "one ",
        "million ",
        "one hundred and ",
        "point one ",
        "1-",
        "1/",
        "a half and ",
        "1 over ",
        "(12) ",
        "Q1 ",
        "1, 2 and 3 yards, ",
        "of 1 and 2 yards and ",
    ],
)
def test_call_count_is_linear_in_text_length(unit):
    def count_calls(text):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            find_numbers(text)
        finally:
            sys.setprofile(None)
        return len(events)

    count_calls(unit * 300)  # Caches fill.
    assert count_calls(unit * 1200) < 4.5 * count_calls(unit * 300)
