"""The prose of Markdown dialects and HTML, and its division into paragraphs."""

import random

import pytest

from graphstore.errors import InputError
from pipelines.multihop.corpus.chunking import MAX_PARAGRAPH_CHARACTERS
from pipelines.readers.documents.blocks import DocumentError
from pipelines.readers.documents.formats import parse_text
from tests.helpers import write_file
from tests.pipelines.multihop.test_corpus_sources import read_corpus
from tests.pipelines.multihop.test_documents import split_source


def list_texts(source, suffix=".md"):
    return [" ".join(sentences) for *_, sentences in split_source(source, suffix)]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("It is ~~50 euros~~ 75 euros.", "It is 75 euros."),
        ("It is <del>50</del><s>60</s> {--70--}75.", "It is 75."),
        ('It is <span style="text-decoration: line-through">50</span> 75.', "It is 75."),
        ("Use feature/<ticket>-<summary> for a List<String>.", "Use feature/<ticket>-<summary> for a List<String>."),
        ("On the 1<sup>st</sup>, 10<sup>6</sup> m<sup>2</sup> of H<sub>2</sub>O.", "On the 1st, 10^6 m^2 of H2O."),
        ("- [x] Laptops are encrypted\n- [ ] It is tested", "Done: Laptops are encrypted. Not done: It is tested."),
        ("Call os.Exit or ==quit==.[^1]\n\n[^1]: Rarely", "Call os.Exit or quit. [1] [1] Rarely"),
        ("Wear gloves. %%private: the rent%% ^a1b2c3\n\n![[kiln.png|300]]", "Wear gloves."),
        ("##\xa0Tides\n-\xa0High", "High."),
        ("Use `f(){ return 1 }` and g(x){a} for 5 ^2", "Use f(){ return 1 } and g(x){a} for 5 ^2"),
        ("Before <main>inside</main> after", "Before inside after"),
        ('<a href="#top">\n\nIt is hot.', "It is hot."),
        ("It is hot.\n\n[Back to top](#top)", "It is hot."),
        ("---\npublished: 2021\ndraft: false\nweight: 3\ntitle: Tock\n---\n", "The published of Tock is 2021."),
        ("It is 5%% or 6%% of a%%b.", "It is 5%% or 6%% of a%%b."),
        ("A {% comment %}\n\n# Old\n\n{% endcomment %}B {# c #} {/* d */} <!-- e\n\nf --> G.", "A B G."),
        ('{% include "a.html"\n  b: c %}\nAsk {% slack_channel "help" %} {% image "a.png" %} now.', "Ask help now."),
        ("{% if a %}\n- One\n{% endif %}\n- Two {{ site.b }}", "One. Two."),
        ("---\ntitle: Tock\nlayout: page\nsidebar: true\n---\nUse {{ page.title }} daily.", "Use Tock daily."),
        ("Type `{{ a }}` or {% raw %}{{ b }}{% endraw %}.", "Type {{ a }} or {{ b }}."),
        ("Run:\n\n```\n{% a %} <!-- b --> [[c]] <d>\n```", "Run: {% a %} <!-- b --> [[c]] <d>"),
        ("Run:\n\n    echo {{ a }} %%b%%", "Run: echo {{ a }} %%b%%"),
        ("## Contents\n[TOC]\n\n- [Use](#use)\n## Use\nIt [works](a){: .big } well.\n{: .note }", "It works well."),
        ("import A from 'a';\nimport {\n  B,\n} from 'b'\nexport const c = {\n  d: 1,\n};\n\nIt works.", "It works."),
        ("We\nimport wool from 'Norway' and\nexport let alone.", "We import wool from 'Norway' and export let alone."),
        ("<Chart data={{a: x => 1}} />\n\nIt is <Red>very</Red> hot.", "It is very hot."),
        ('!!! warning "Retention"\n\n    It is **kept**\n    long.', "Warning (Retention): It is kept long."),
        ("???+ tip\n    It is kept.", "Tip: It is kept."),
        ('!!! warning "Never share keys."', "Warning (Never share keys.)"),
        (":::note[Ports]\nIt is open.\n:::", "Note (Ports): It is open."),
        ("> [!note] Safety\n> Wear gloves.", "Note (Safety): Wear gloves."),
        ("> [!WARNING]\n> It is hot.", "Warning: It is hot."),
        ('{% hint style="warning" %}\n    It is hot.\n{% endhint %}', "Warning: It is hot."),
        ("<details>\n<summary>Is it free?</summary>\n\nIt is *not*.\n</details>", "Is it free? It is not."),
        ('1. Run it:\n\n    === "Linux"\n\n        Use sudo.\n2. Wait.', "1. Run it: Linux: Use sudo. 2. Wait."),
    ],
)
def test_markdown_yields_only_prose(source, expected):
    assert list_texts(source) == [expected]


@pytest.mark.parametrize(
    "template",
    [
        '=== "Linux"\n\n    {}\n\n=== "Windows"\n\n    {}\n\n',
        '<Tabs>\n  <TabItem value="a" label="Linux">\n    {}\n  </TabItem>\n'
        '    <TabItem label="Windows">\n\n      {}\n    </TabItem>\n</Tabs>\n',
        '{{{{< tabs >}}}}\n{{{{% tab "Linux" %}}}}\n{}\n{{{{% /tab %}}}}\n'
        '{{{{< tab name="Windows" >}}}}\n{}\n{{{{< /tab >}}}}\n{{{{< /tabs >}}}}\n',
        '<div><ul role="tablist"><li role="tab">Linux<li role="tab">Windows</ul><div>\n'
        '<div role="tabpanel">{}</div><div role="tabpanel" hidden>{}</div></div></div>\n\n',
    ],
    ids=["MkDocs", "MDX", "Hugo", "ARIA"],
)
def test_each_tab_has_its_label(template):
    source = template.format("Use the package.", "Use the installer.") + "Then start it."
    assert list_texts(source) == ["Linux: Use the package.", "Windows: Use the installer.", "Then start it."]
    assert [line for line, *_ in split_source(source)] == [
        source.count("\n", 0, source.index(word)) + 1 for word in ("package", "installer", "Then")
    ]


@pytest.mark.parametrize(
    "opening",
    [
        "<!-- todo",
        "<style> is banned.",
        "<script src='a'>",
        "<title>",
        "<del>",
        "<pre>",
        "```",
        "%% a",
        ":::note",
        "{% comment %}",
    ],
)
def test_unclosed_construct_keeps_later_sections(opening):
    source = f"# Kiln\n\nIt is hot.\n\n{opening}\n\n## Glaze\n\nAda mixes it. <!-- a --><style>b</style>"
    assert split_source(source)[-1] == (9, ["Kiln", "Glaze"], ["Ada mixes it."])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<nav>Home</nav><main><p>It is<!-- a --> wet.<script>b</script></main><footer>C</footer>", "It is wet."),
        ("<p>It is</body></html> <b hidden>not</b> wet.", "It is wet."),
        ('<ol start="4"><li>Row<ul><li>Left<li>Right</ul><li>Rest</ol>', "4. Row: Left. Right. 5. Rest."),
        ("<header>It is</header><article><p>wet</article>", "It is wet"),
        ("<main hidden>Old</main><main>It is</main><p>Menu</p><main>wet</main>", "It is wet"),
        ('<main id="app"></main><p>It is wet.', "It is wet."),
        ('<p><a href="#q1">Is it free?</a><div id="q1">It is not.</div>', "Is it free? It is not."),
        ("<details><summary>Fee <s>50</s> 75</summary>Pay it.</details>", "Fee 75: Pay it."),
        ("<table><tr><td>Ida<td>cook<td>Yew<tr><td><td><td></table>", "Ida; cook; Yew."),
        ("<table><tr><th>Ida<td colspan=3>cook<tr><p>It is wet.</p></tr></table>", "It is wet. Ida; cook."),
        ("<dl><dt>Punt<dd>A flat boat</dl>", "Punt: A flat boat."),
        ('<ul><li><input type="checkbox"> It is tested</ul>', "Not done: It is tested."),
        ('<div class="admonition"><p class="admonition-title">Note<p>It is wet.</div>', "Note: It is wet."),
        ("<table><tr><th>Depth<td>4 m<tr><th>Port:<td>Elmsea</table>", "Depth: 4 m. Port: Elmsea."),
        (
            "<table><caption>Tides</caption><tr><th rowspan=2>Port<th colspan=2>Depth<tr><th>low<th>high"
            "<tr><td>Elmsea<td rowspan=2>1<td>4<tr><td>Yew<td><s>5</s> 6</table>",
            "Tides Port: Elmsea; the Depth low of Elmsea is 1; the Depth high of Elmsea is 4. "
            "Port: Yew; the Depth low of Yew is 1; the Depth high of Yew is 6.",
        ),
        ("<table><tr><td><b>Port</b><td><b>Depth</b><tr><td>Yew<td>5</table>", "Port: Yew; the Depth of Yew is 5."),
        ("<table><tr><th>Cooks<td>Tom<br>Ida</table><footer>Quay Ltd</footer>", "Cooks: Tom; Ida."),
        ("<table><tr><td><h2>Tides</h2><p>It is wet.</table>", "It is wet."),
    ],
)
def test_html_yields_only_prose(body, expected):
    assert list_texts(f"<!doctype html><title>Page</title>{body}", ".html") == [expected]


def test_long_header_cell_is_not_truncated():
    long_text = "word " * 60 + "end"
    source = f"<table><tr><td>Port<td>Depth<td>{long_text}<tr><td>Yew<td>5<td>shallow</table>"
    assert list_texts(source, ".html") == [f"Port; Depth; {long_text}. Port: Yew; the Depth of Yew is 5; shallow."]


@pytest.mark.parametrize(
    "source",
    [
        f"---\na: {'x' * 5000}\n---\n" + "{{ a }} b " * 100,
        f"[a]: /{'x' * 5000}\n\n" + "[a] b " * 100,
        f'<a href="{"x" * 5000}">' + "<i>a</i> b " * 100 + "</a>",
    ],
    ids=["variable", "reference", "element"],
)
def test_long_value_is_not_copied_to_each_use(source):
    assert 100 < sum(len(block.text) for block in parse_text(source).blocks) < len(source)


def test_table_of_overlapping_spans_is_refused():
    with pytest.raises(DocumentError, match="span up to 100 positions on average"):
        parse_text("<table>" + "<tr><td colspan=100 rowspan=100>a" * 100 + "</table>")


def test_html_paragraphs_have_headings_and_lines():
    padding = "\n" * 70_000
    source = f"<title>Quay - Wiki</title>\n<h1>Quay<a class='headerlink'>¶</a></h1>\n<p>\nIt is old.{padding}"
    assert split_source(f"{source}<h2>Tides</h2>\n<!--\n--><p>They are high.", ".html") == [
        (4, ["Quay"], ["It is old."]),
        (70_006, ["Quay", "Tides"], ["They are high."]),
    ]


def test_long_list_is_split_between_items_and_repeats_its_lead_in():
    items = [f"Item {number} is here. It has a second sentence." for number in range(60)]
    parts = split_source("Pack these:\n\n" + "".join(f"- {item}\n" for item in items))
    assert len(parts) == 3 and all(sentences[0] == "Pack these:" for *_, sentences in parts)
    assert all(sentences[1] == f"Item {line - 3} is here." for line, _, sentences in parts[1:])
    assert " ".join(sentence for *_, sentences in parts for sentence in sentences[1:]) == " ".join(items)


def test_fragments_and_empty_sections_join_their_neighbours():
    long = "This sentence has many words" + ", and more" * 10 + "."
    source = f"## Fedora\n## Ubuntu\n\n**Steps**\n\n{long}\n\nThat is all!\n\nWhy is that?\n\n{long}"
    assert list_texts(source) == [f"Fedora. Steps {long} That is all!", f"Why is that? {long}"]


@pytest.mark.parametrize("suffix", [".md", ".txt"])
def test_transcript_is_split_at_line_breaks(suffix):
    lines = [f"speaker {number} says something with no full stop" for number in range(300)]
    parts = split_source("\n".join(lines), suffix)
    assert [sentence for *_, sentences in parts for sentence in sentences] == lines
    assert all(sentences[0] == lines[line - 1] for line, _, sentences in parts)
    assert max(len(" ".join(sentences)) for *_, sentences in parts) <= MAX_PARAGRAPH_CHARACTERS


@pytest.mark.parametrize("source", ["word " * 1000, "x" * 5000], ids=["words", "no spaces"])
def test_long_line_is_split(source):
    texts = list_texts(source)
    assert max(map(len, texts)) <= MAX_PARAGRAPH_CHARACTERS
    assert "".join(texts).replace(" ", "") == source.replace(" ", "")


@pytest.mark.parametrize("seed", range(40))
def test_no_word_is_lost_and_lines_are_exact(seed):
    rng = random.Random(seed)
    templates = [
        *("{}.", "{}:", "# {}", "### {}", "- {}", "- a\n  - {}", "7. {}", "> {}", "```\n{}\n```", "[{}](a.md)"),
        *("| a | b |\n|-|-|\n| c | {} |", "!!! note\n    {}", ":::tip\n{}\n:::", "<div>\n{}\n</div>", "<b>{}"),
        *("<!-- a\nb -->\n{}", "{{% a\nb %}}\n{}", "{{% a %}}\n{}\n{{% enda %}}", '!!! note "{}"', "> [!tip] {}"),
    ]
    words = [f"w{number}w" for number in range(30)]
    source = "\n\n".join(rng.choice(templates).format(word + " pad" * rng.choice([0, 5, 30])) for word in words)
    parts = split_source(source)
    assert [word for word in words if word not in str(parts)] == []
    for line, _, sentences in parts:
        if (word := sentences[0].split()[0].strip(".:")) in words and len(sentences) == 1:
            assert word in source.split("\n")[line - 1]


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("a.md", "A.\n\n" + ">" * 101 + " B.", "line 3: Markdown may have up to 100 nested blocks"),
        ("a.md", "".join(f"{' ' * depth}!!! note\n" for depth in range(120)), "Markdown may have up to 100 nested"),
        ("a.txt", "- " * 51 + "B.", "line 1: Markdown may have up to 100 nested blocks"),
        ("a.html", "\n" + "<div>" * 300 + "B.", "line 2: HTML may have up to 256 nested elements"),
    ],
    ids=["quotes", "admonitions", "lists", "elements"],
)
def test_deep_nesting_is_refused(tmp_path, name, source, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write_file(tmp_path / name, source))


def test_readme_files_are_titled_by_their_directories(tmp_path):
    for name in ("pump/README.md", "valve/index.html", "README.md"):
        write_file(tmp_path / name, "Call us if it stops.")
    assert [title for title, _, _ in read_corpus(tmp_path)[0]] == ["README", "pump", "valve"]
