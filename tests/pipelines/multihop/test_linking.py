import random

import pytest

from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME, TitleIndex, build_title_table, merge_title_tables
from graphstore.format.multihop import QUESTION, Match
from graphstore.text.english import INDEX_STOP_WORDS
from graphstore.text.words import TokenizedTexts
from pipelines.multihop.linking import contexts as linking
from pipelines.multihop.linking.contexts import link_contexts
from pipelines.multihop.linking.mentions import is_stop_word
from pipelines.multihop.paragraphs import make_paragraph
from tests.reference import linking as reference


def find_linked_titles(text, *titles):
    """Return `(mention_text, title, match)` for each link from the sentence `text` to one of `titles`."""
    paragraphs = [make_paragraph("Zzz", [text]), *(make_paragraph(title, []) for title in titles)]
    [links] = link_contexts([("?", paragraphs)])
    return [(paragraphs[0].text[link.start : link.end], titles[link.target - 1], link.match) for link in links]


@pytest.mark.parametrize(
    ("text", "title", "span", "match"),
    [
        ("She sang at the CAFE ZOLA in May.", "Café Zola", "CAFE ZOLA", Match.TITLE),
        ("\U0001f3ad Cafe\u0301 Zola\u0301 shut.", "Cafe Zola", "Cafe\u0301 Zola\u0301", Match.TITLE),
        ("He left Lodz.", "Łódź", "Lodz", Match.TITLE),
        ("Rope & Anchor stands here.", "Rope &amp; Anchor", "Rope & Anchor", Match.TITLE),
        ("Try Rope &amp; Anchor's ale.", "Rope & Anchor", "Rope &amp; Anchor", Match.TITLE),
        ("Try Rope and Anchor.", "Rope &amp; Anchor", "Rope and Anchor", Match.NAME),
        ("She wrote Mill Pond.", "Mill Pond (film)", "Mill Pond", Match.NAME),
        ("See Mill Pond (film).", "Mill Pond (film)", "Mill Pond (film)", Match.TITLE),
        ("It was by Ada M. Fenwick.", "Ada Fenwick", "Ada M. Fenwick", Match.SPELLING),
        ("It was by Tschaikovsky.", "Tchaikovsky", "Tschaikovsky", Match.SPELLING),
        ("They are glass blowers.", "Glass blower", "glass blowers", Match.SPELLING),
        ("He played for Harwick Town once.", "Harwick Town F.C.", "Harwick Town", Match.SHORT_FORM),
        ("She was born in Elmsea.", "Elmsea, Norfolk", "Elmsea", Match.SHORT_FORM),
        ('"It" is her best book.', "It (novel)", "It", Match.NAME),
        ("She wrote It in 1986.", "It", "It", Match.TITLE),
        ("He drummed for The Who.", "The Who", "The Who", Match.TITLE),
    ],
)
def test_linker_returns_mention_span_and_match_type(text, title, span, match):
    assert find_linked_titles(text, title) == [(span, title, match)]


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("It is where Ada left it.", "It"),
        ("The road leads to The Hague, by the sea.", "The"),
        ("Ada met heavy rain.", "Heavy (film)"),
        ("Ada walked on the moor.", "Moor Herald"),
        ("Ada went to Oxfordshire.", "Ford"),
        ("Ada was born in 19845.", "1984"),
        ("Ada shouted!!!", "!!!"),
        ("", ""),
    ],
)
def test_linker_ignores_false_matches(text, title):
    assert find_linked_titles(text, title) == []


def test_linker_prefers_longest_title_and_links_all_namesakes():
    assert [title for _, title, _ in find_linked_titles("Take Mill Pond Road.", "Mill Pond", "Mill Pond Road")] == [
        "Mill Pond Road"
    ]
    assert len(find_linked_titles("She liked Mill Pond.", "Mill Pond (film)", "Mill Pond (novel)")) == 2
    assert (
        len(find_linked_titles("She liked Mill Pond.", *(f"Mill Pond ({n})" for n in range(100))))
        == MAX_PARAGRAPHS_PER_NAME
    )


def test_lowercase_question_matches_qualified_title():
    [[link]] = link_contexts([("Who made heavy?", [make_paragraph("Heavy (film)", [])])])
    assert link == (QUESTION, 0, 9, 14, 0, Match.NAME)


def test_title_index_looks_up_whole_names():
    index = TitleIndex(build_title_table(["Mill Pond (film)", "Mill Pond", "Mill", "Rope &amp; Anchor", "?"]))
    names = ["mill  pond", "Mill Pond (film)", "Pond", "Mill Pond Road", "Rope and Anchor", "", "?"]
    assert index.look_up(names) == [[1, 0], [0], [], [], [3], [], []]
    assert index.look_up([]) == []


def test_nested_titles_yield_bounded_hits_per_word():
    titles = [" ".join(["mill"] * length) for length in range(1, 201)]
    index, words = TitleIndex(build_title_table(titles)), TokenizedTexts(["mill " * 1000])
    hits = index.scan(words, words.text_of)
    assert len(hits.start_indices) <= 5 * len(words)
    assert sorted(hits.targets[hits.start_indices == 0]) == [0, 1, 2, 3, 199]
    assert index.look_up([titles[9], titles[199]]) == [[9], [199]]


WORDS = (
    "Mill mill Mills Pond Ponder Fenwick Fennwick Senwick Zoë ZOE Zoe\u0308 It it The the of A 1984 Jo film and Harbour"
)


def generate_context(rng):
    def generate_phrase(max_words, gaps):
        return "".join(rng.choice(WORDS.split()) + rng.choice(gaps) for _ in range(rng.randint(0, max_words))).strip()

    def generate_sentence():
        return generate_phrase(7, [" "] * 6 + [", ", "-", ' "', '" ', " (", ") ", " & ", " xxxxxxxxx "])

    titles = [
        generate_phrase(3, [" ", " ", " &amp; "]) + rng.choice(["", "", " (film)"]) for _ in range(rng.randint(0, 4))
    ]
    return generate_sentence(), [
        make_paragraph(title, [generate_sentence() for _ in range(rng.randint(0, 3))]) for title in titles
    ]


def test_linker_matches_reference_for_any_batch_size(monkeypatch):
    rng = random.Random(0)
    contexts = [generate_context(rng) for _ in range(250)]
    expected = [reference.link_context(*context) for context in contexts]
    assert {link.match for links in expected for link in links} == set(Match) - {Match.HYPERLINK, Match.SHARED_NAME}
    for size in (1, linking.CHARACTER_BATCH_SIZE):
        monkeypatch.setattr(linking, "CHARACTER_BATCH_SIZE", size)
        for context, actual_links, expected_links in zip(contexts, link_contexts(contexts), expected, strict=True):
            assert actual_links == expected_links, context


def test_stop_word_table_has_no_collisions():
    assert is_stop_word(TokenizedTexts(sorted(INDEX_STOP_WORDS)).keys).all()


@pytest.mark.parametrize("seed", range(10))
def test_merged_title_tables_equal_the_table_of_all_titles(seed):
    rng = random.Random(seed)
    titles = [" ".join(rng.choices(["Mill", "Pond", "(inn)", "&"], k=rng.randint(0, 3))) for _ in range(400)]
    starts = range(0, len(titles), size := rng.randint(1, 300))
    tables = [build_title_table(titles[start : start + size]) for start in starts]
    assert merge_title_tables(tables, starts).equals(build_title_table(titles))
