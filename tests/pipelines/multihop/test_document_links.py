"""The links that authors write become edges between paragraphs."""

import random

import pyarrow as pa
import pytest

from graphstore.corpus.index import Corpus, CorpusLinks
from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Link, Match
from hopgraph.asking.multihop_context import read_paragraphs
from pipelines.build import partitioning
from pipelines.multihop.corpus.articles import REFERENCE
from pipelines.multihop.corpus.links import build_address_table, resolve_references
from tests.helpers import write_file
from tests.pipelines.multihop.helpers import build
from tests.pipelines.multihop.test_corpus_sources import create_tar

TARGETS = {
    "teams/t7.md": "# Copper Squad\n\nThe lead is Imke Sarn.\n\n## Night & Day {#shifts}\n\nThey take turns. ^turns\n",
    "teams/README.md": "There are two teams.\n\n## Setup\n\nInstall it first.\n\n## Setup\n\nInstall it again.\n",
    "Old Wool Shed.md": "---\naliases: [OWS]\npermalink: /shed/\nredirect_from:\n  - /old/barn\n---\nIt is old.\n",
    "site/faq.html": '<title>FAQ</title><p>It is free.</p>\n<h2 id="q2">Why?</h2>\n<p>Nobody would pay.</p>',
}
TEAM, SHIFTS = ["teams/t7.md:3", "teams/t7.md:7"], ["teams/t7.md:7"]
SHED = ["Old Wool Shed.md:2", "Old Wool Shed.md:7"]


def list_edges(directory, source):
    """Return `(anchor_text, location)` for each link from `source`, which is saved as services/a.md."""
    for name, content in (TARGETS | {"services/a.md": source}).items():
        write_file(directory / name, content)
    records, (locations, links) = read_paragraphs(directory)
    texts = ["".join(record["sentences"]) for record in records]
    return [
        (texts[link.source][link.start : link.end], "{file}:{line}".format_map(locations[link.target]))
        for link in links
    ]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("[this group](../teams/t7.md)", TEAM),
        ("[this *group*](<../teams/T7.md> 'Title')", TEAM),
        ("[this group](../teams/t7.md#night--day)", SHIFTS),
        ("[this group](../teams/t7.html?a=b#shifts)", SHIFTS),
        ("[this group](../teams/t7.md#missing)", TEAM),
        ("[this group](../../teams/t7/)", TEAM),
        ("[this group](..\\teams\\t7.md)", TEAM),
        ("[this group](/teams/t7)", TEAM),
        ("[this group](/docs/teams/t7)", TEAM),
        ("[this group](../teams/#setup-1)", ["teams/README.md:9"]),
        ("[this group](../Old%20Wool%20Shed.md)", SHED),
        ("[this group](/shed/)", SHED),
        ("[this group](/old/barn)", SHED),
        ("[this group](../site/faq.html#q2)", ["site/faq.html:3"]),
        ("[this group][r]\n\n[r]: ../teams/t7.md#shifts\n\n", SHIFTS),
        ('[this group][r]\n\n[r]: {% page "/t7/" %}\n\n', TEAM),
        ('[this\ngroup]({% page\n"/teams/t7/#shifts" %})', SHIFTS),
        ("[this group]({% link teams/t7.md %})", TEAM),
        ('[this group]({{< ref "t7.md#shifts" >}})', SHIFTS),
        ('[this group]({{% relref path="../teams/t7" %}})', TEAM),
        ("[this group]({{ site.baseurl }}/teams/t7/)", TEAM),
        ("[this group]({{ '/shed/' | relative_url }})", SHED),
        ('<a href="{% page "/shed" %}">this group</a>', SHED),
        ('<Link to="/shed">this group</Link>', SHED),
        ("[[t7|this group]]", TEAM),
        ("[[copper squad#Night & Day|this group]]", SHIFTS),
        ("[[t7#^turns|this group]]", SHIFTS),
        ("[[OWS|this group]]", SHED),
        ("\n\n| A | B |\n|-|-|\n| x | [[teams/t7\\|this group]] |\n\n", TEAM),
        ("\n\n!!! note\n    See [this group](/shed).\n\n", SHED),
        ("[this group](https://example.com/teams/t7.md)", []),
        ("[this group](../other/t7.md)", []),
        ("~~[this group](../teams/t7.md)~~ <!-- [[t7]] --> `[[t7]]`", []),
    ],
)
def test_link_leads_to_its_page_or_section(tmp_path, markup, expected):
    assert list_edges(tmp_path, f"It prints  bills. It is run by {markup}") == [("this group", end) for end in expected]


def test_links_in_headings_front_matter_and_the_same_page(tmp_path):
    source = '---\nowner: "[[t7#shifts|Imke]]"\n---\nSee [below](#barn) now.\n\n## [Barn](/shed)\n\nIt is old.'
    expected = [("Imke", SHIFTS[0]), ("below", "services/a.md:8"), *(("It is old.", end) for end in SHED)]
    assert list_edges(tmp_path, source) == expected


def test_link_to_a_long_page_leads_to_its_first_paragraphs(tmp_path):
    write_file(tmp_path / "long.md", "".join(f"This is paragraph {99 - number}.\n\n" for number in range(50)))
    expected = [("long", f"long.md:{2 * index + 1}") for index in range(MAX_PARAGRAPHS_PER_NAME)]
    assert list_edges(tmp_path, "Read [[long]] first.") == expected


@pytest.mark.parametrize("seed", range(5))
def test_resolution_over_partitions_matches_dictionary_lookup(seed):
    rng = random.Random(seed)
    addresses = [rng.sample(range(8), rng.randrange(4)) for _ in range(200)]
    references = [[(0, n, 9, rng.sample(range(20), 3)) for n in range(rng.randrange(3))] for _ in range(20)]
    expected = []
    for source, items in enumerate(references, 5):
        for *span, candidates in items:
            matches = ([index for index, keys in enumerate(addresses) if key in keys] for key in candidates)
            targets = next(filter(None, matches), [])[:MAX_PARAGRAPHS_PER_NAME]
            expected += [Link(source, *span, target, Match.HYPERLINK) for target in targets if target != source]
    column = pa.array(addresses, pa.large_list(pa.uint64()))
    tables = [(build_address_table(column[start : start + 70]), start) for start in range(0, 200, 70)]
    actual = resolve_references(pa.array(references, pa.large_list(REFERENCE)), 5, tables)
    assert list(map(tuple, actual.tolist())) == expected


def test_build_stores_links_of_a_tar_in_several_partitions(tmp_path, monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 4000)
    source = "# Setup\n\nAsk [Copper Squad](../teams/t7.md#shifts) at the Old Wool Shed. Do [this](/teams#setup)."
    members = {name: text.encode() for name, text in (TARGETS | {"services/a.md": source}).items()}
    build(tmp_path / "data", corpus=write_file(tmp_path / "d.tar", create_tar(members)), workers=1)
    dataset = Dataset(tmp_path / "data")
    corpus = Corpus.from_dataset(dataset)
    assert (tmp_path / "data/corpus/paragraphs.arrow").is_dir()
    paragraph_ids = range(len(corpus))
    locations = [f"{item.file.removeprefix('d.tar/')}:{item.line}" for item in corpus.get_sources(paragraph_ids)]
    source_id = locations.index("services/a.md:3")
    assert corpus.get_headings([source_id]) == [["services/"]]
    assert corpus.get_sources([source_id])[0].file == "d.tar/services/a.md"
    links = CorpusLinks(dataset.root, dataset.files).get_outgoing_links([source_id]).tolist()
    assert {(locations[target], match) for *_, target, match in links} == {
        ("teams/t7.md:7", Match.HYPERLINK),
        ("teams/README.md:5", Match.HYPERLINK),
        ("teams/t7.md:3", Match.TITLE),
        *((end, Match.TITLE) for end in SHED),
    }
