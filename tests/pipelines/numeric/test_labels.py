import random
from fractions import Fraction

import pytest

from graphstore.format.numeric import format_number
from graphstore.text.numbers.grammar import find_numbers
from pipelines.annotation.sentences import find_sentence_starts
from pipelines.numeric.labels import Passage
from pipelines.numeric.nodes import extract_operands
from pipelines.numeric.sums import SumFinder
from tests.reference.numeric import enumerate_sums


@pytest.mark.parametrize("seed", range(30))
def test_find_sums_matches_exhaustive_search(seed):
    rng = random.Random(seed)
    denominators = rng.choice([(1,), (1, 10, 10_000), (1, 3, 7), (3, 10**20)])
    values = [Fraction(rng.randint(-5, 12), rng.choice(denominators)) for _ in range(rng.randint(0, 6))]
    finder = SumFinder(values)
    for size in (0, 1, 2, 3):
        answer = format_number(sum((value * rng.choice((1, -1)) for value in values[:size]), Fraction()))
        actual, is_truncated = finder.find_sums(Fraction(answer))
        assert sorted(map(tuple, actual.tolist())) == sorted(enumerate_sums(values, answer)) and not is_truncated


def test_find_sums_keeps_shorter_sums_when_truncated():
    actual, is_truncated = SumFinder([Fraction(7)] * 100 + [Fraction(1, 3), Fraction(21)]).find_sums(Fraction(21))
    assert (actual.tolist(), is_truncated) == ([[104, 0, 0]], True)


def test_sums_are_exact():
    finder = SumFinder([Fraction("0.1"), Fraction("0.2"), Fraction(10**30 + 7)])
    assert finder.find_sums(Fraction("0.3"))[0].tolist() == [[3, 4, 0]]
    assert finder.find_sums(Fraction(10**30 + 8))[0].tolist() == [[1, 5, 0]]
    assert finder.find_sums(Fraction(10**30 + 9))[0].tolist() == []
    assert SumFinder([7]).find_sums(Fraction(10**30))[0].tolist() == []


@pytest.mark.parametrize(
    ("value", "spelling"),
    [("100", "100"), ("0", "0"), ("-5/2", "-2.5"), ("2/3", "0.667"), ("7/10000", "0.0007"), ("-1/30000", "0")],
)
def test_format_number_formats_fractions(value, spelling):
    assert format_number(Fraction(value)) == spelling


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 45-yard kick", [("45", 45)]),
        ("it cost $2.5 million", [("2.5", Fraction(5, 2)), ("million", 2_500_000)]),
        ("on 4 April 1946", [("4", 4), ("April", 4), ("1946", 1946)]),
        ("in 1343-45", [("1343", 1343), ("45", 1345)]),
        ("with 3:45 left", [("3", 3), ("45", 45)]),
        ("it was ($4,310)", [("4,310", -4310)]),
        ("it was $(12.4) million", [("12.4", Fraction("-12.4")), ("million", -12_400_000)]),
        ("it was (3.2)%", [("3.2", Fraction("-3.2"))]),
        ("it cost \u20b912L", [("12", 12), ("L", 1_200_000)]),
        ("it cost $12L", []),
        ("in FY24Q1", [("24", 2024)]),
        ("on 6-May-14", [("6", 6), ("May", 5), ("14", 2014)]),
        ("twenty-one hens", [("twenty", 21)]),
    ],
)
def test_operand_offsets_match_source_text(text, expected):
    actual = [operand for mention in find_numbers(text) for operand in extract_operands(text, mention)]
    assert [value for *_, value in actual] == [value for _, value in expected]
    assert all(text.startswith(word, start) for (start, *_), (word, _) in zip(actual, expected, strict=True))


@pytest.mark.parametrize(
    ("passage", "answer", "expected"),
    [
        ("the Bay of the Otters, and BAY OF OTTERS", "bay of otters", ["Bay of the Otters", "BAY OF OTTERS"]),
        ("1,000 of 21,000 or 1.5", "1000", ["1,000"]),
        ("a 45-yard kick, 45.5 or 145", "45", ["45"]),
        ("12.5% and 12.5 hens", "12.5%", ["12.5%"]),
        ("57&#160;yards", "160", []),
        ("the goats", "the", []),
        ("to Jose\u0301 Nu\u0301n\u0303ez", "Jos\u00e9 N\u00fa\u00f1ez", ["Jose\u0301 Nu\u0301n\u0303ez"]),
        ("5 goats", "-5", []),
    ],
)
def test_spans_match_whole_words(passage, answer, expected):
    actual = Passage(passage, []).derive_labels("Which?", [[answer]], ["span"])
    assert [passage[start:end] for start, end in actual.passage_spans] == expected


@pytest.mark.parametrize(
    ("answer", "expected_terms"),
    [
        ("-4310", [3, 0, 0]),
        ("-$4,310", [3, 0, 0]),
        ("($4,310)", [3, 0, 0]),
        ("\u22124,310", [3, 0, 0]),
        ("-4034.5", [3, -4, 0]),
        ("-4585.5", [3, 4, 0]),
        ("-3.2%", [5, 0, 0]),
    ],
)
def test_negative_answer_has_signed_sum_and_no_unsigned_span(answer, expected_terms):
    text = "The result was ($4,310) against $(275.50), or (3.2)% of sales."
    values = [str(value) for mention in find_numbers(text) for *_, value in extract_operands(text, mention)]
    derivations = Passage(text, values).derive_labels("What was it?", [[answer]], ["number"])
    assert derivations.sums[0].tolist() == expected_terms
    assert derivations.passage_spans == derivations.counts == []


def test_multi_spans_require_every_phrase_and_do_not_overlap():
    passage = Passage("Ida Fenn met Fenn, then Fenn left.", [])
    actual = passage.derive_labels("Who?", [["Fenn", "Ida Fenn"]], ["spans"])
    assert (actual.multi_spans, actual.passage_spans, len(actual)) == ([(0, 8, 1), (13, 17, 0), (24, 28, 0)], [], 3)
    assert not passage.derive_labels("Who?", [["Fenn", "Bram"]], ["spans"])


@pytest.mark.parametrize(
    "marked",
    [
        "Dr. Fenn paid 2.5 coins. |Was it St. Ida? |\u201cYes!\u201d |J. R. Quill left on Nov. 3.",
        "They led at the half.|In the U.S. Army it rained. |They went to the U.S. |The end.",
        "  A title\n|One line\nwraps here.\n\n|and so on ... and on",
        "",
    ],
)
def test_sentence_starts_splits_at_boundaries(marked):
    text = marked.replace("|", "")
    starts = find_sentence_starts(text)
    assert [text[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)] == marked.split("|")
