import itertools
import json
import pickle
import re

import pytest

import hopgraph
from hopgraph import reports
from hopgraph.demo.samples import multihop
from tests.helpers import build_kb, build_numeric, format_json_lines, run_cli, write_file

TASKS = ("kb", "numeric", "multihop")
PASSAGE = "The barn held 40 goats and 15 hens in 1946."


@pytest.fixture(scope="module")
def markup(server):
    """Text with syntax that is significant in HTML, SVG, Graphviz, Jinja or a srcdoc attribute."""
    return f"</script></title><script>ran=1</script><img src={server.url}/x>\"'&amp; \\N {{{{7*7}}}} -->"


def train_one_epoch(dataset):
    run, settings = dataset.parent / "run", {"evaluations": 2, "batch_size": 1}
    hopgraph.train(dataset, out=run, encoder="scratch", epochs=1, settings=settings, no_ray=True, progress=False)
    return run


@pytest.fixture(scope="module")
def kb(markup, walker_run, tmp_path_factory):
    directory, ship = tmp_path_factory.mktemp("kb"), f"Auk {markup}"
    triples = [(ship, "home_port", "Ashwick"), (ship, "carries", f"tea {markup}"), (ship, f"is {markup}", ship)]
    triples += [("Ashwick", "on_island", "Holm"), ("Tern", "carries", "wax")]
    topic_answer_pairs = {
        "right": (ship, "Ashwick"),
        "missed": (ship, "Holm"),
        "absent": (ship, "wax"),
        "rejected": (f"Nobody {markup}", "Holm"),
    }
    questions = [
        {"id": name, "question": f"where is [{topic}] based", "topics": [topic], "answers": [answer]}
        for name, (topic, answer) in topic_answer_pairs.items()
    ]
    facts = "".join("|".join(triple) + "\n" for triple in triples)
    files = {
        "kb": write_file(directory / "kb.txt", facts),
        "test": write_file(directory / "q.jsonl", format_json_lines(questions)),
    }
    hopgraph.build("kb", out=directory / "dataset", hops=2, workers=1, progress=False, **files)
    return directory / "dataset", walker_run, [questions[0], questions[-1]], None


@pytest.fixture(scope="module")
def numeric(markup, tmp_path_factory):
    cases = {
        "sum": (f"{PASSAGE} {markup}", f"How many more goats? {markup}", ["25"]),
        "absent": (PASSAGE, "How many legs do the goats have?", ["160"]),
        "span": (f"Ida Fenn wrote {markup} twice.", "What did Ida Fenn write?", [markup]),
        "empty": ("", "How many goats?", ["0"]),
    }
    keys = ("id", "passage", "question", "answers")
    records = [dict(zip(keys, (name, *case), strict=True)) for name, case in cases.items()]
    dataset, _ = build_numeric(tmp_path_factory.mktemp("numeric"), train=records, test=records, workers=1)
    return dataset, train_one_epoch(dataset), [cases["sum"][1]], cases["sum"][0]


@pytest.fixture(scope="module", name="multihop")
def multihop_case(markup, tmp_path_factory):
    directory = tmp_path_factory.mktemp("multihop")
    paragraphs = [*multihop.CONTEXT, {"title": markup, "text": f"Dell Garth wrote {markup}"}]
    facts = [["Hardy Comet (ship)", 1], ["Dell Garth", 0]]
    base_record = {"question": f"{multihop.QUESTIONS[0]} {markup}", "paragraphs": paragraphs, "answers": ["Coldmouth"]}
    records = [
        base_record | {"id": "bridge", "supporting_facts": facts, "type": markup},
        base_record | {"id": "absent", "supporting_facts": [facts[0], [f"Lost {markup}", 0]], "answers": ["Kiln Bay"]},
    ]
    file = write_file(directory / "q.jsonl", format_json_lines(records))
    hopgraph.build("multihop", train=file, test=file, out=directory / "dataset", workers=1, progress=False)
    return directory / "dataset", train_one_epoch(directory / "dataset"), [base_record["question"]], paragraphs


def get_texts(tab, selector):
    return tab.locator(selector).all_text_contents()


def get_outcome_ids(tab, outcome):
    subtitles = get_texts(tab, f"[id$='-{outcome}'] + .lead + .cards .about")
    return [line.split()[0] for line in subtitles]


def assert_boxes_are_readable(tab):
    for boxes in tab.evaluate(
        """[...document.querySelectorAll('.diagram')].map(diagram => [...diagram.querySelectorAll('.box')].map(
            box => ({...box.getBoundingClientRect().toJSON(), unscaled: box.offsetHeight})
        ))"""
    ):
        assert all(box["height"] >= 0.74 * box["unscaled"] for box in boxes)
        for a, b in itertools.combinations(boxes, 2):
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("task", TASKS)
def test_pages_escape_markup_and_make_no_requests(task, request, visit, server, markup, tmp_path, capfd):
    dataset, run, questions, context = request.getfixturevalue(task)
    capfd.readouterr()
    hopgraph.show(dataset, html=tmp_path / "show.html")
    assert capfd.readouterr() == ("", "")  # Graphviz writes its warnings directly to standard error.
    hopgraph.evaluate(run, dataset, html=tmp_path / "evaluate.html", progress=False)
    write_file(
        tmp_path / "ask.html", reports.render_answer_page(*hopgraph.load(run, dataset=dataset).ask(questions, context))
    )
    for command in ("show", "evaluate", "ask"):
        tab = visit(tmp_path / f"{command}.html")
        assert any(markup in question for question in get_texts(tab, ".question"))
        assert tab.locator(".diagram .box").count() and not tab.locator("script, img").count()
        assert tab.evaluate("window.ran") is None
        assert tab.events == server.requested_paths == []
        assert_boxes_are_readable(tab)
    assert "None" not in tab.inner_text("main")


def test_content_security_policy_blocks_injected_markup(kb, visit, server, tmp_path):
    injected_markup = f"<script>ran=1</script><img src={server.url}/a><link rel=stylesheet href={server.url}/b>"
    tab = visit(
        write_file(tmp_path / "page.html", hopgraph.show(kb[0]).page().replace("<main>", "<main>" + injected_markup))
    )
    assert tab.evaluate("window.ran") is None and server.requested_paths == []
    assert sum("Content Security Policy" in event for event in tab.events) >= 3


def test_report_groups_wrong_answers_by_cause(kb, visit, markup, tmp_path, capsys):
    status, out, _ = run_cli(capsys, "evaluate", kb[1], kb[0], "--json", "--html", tmp_path / "page.html")
    assert status == 0 and json.loads(out)["hits_at_1"] == 0.25
    tab = visit(tmp_path / "page.html")
    assert get_texts(tab, ".tiles b") == ["25.0%"] * 3
    assert get_texts(tab, ".shares-key b") == ["1"] * 4
    for outcome in ("right", "missed", "absent"):
        assert get_outcome_ids(tab, outcome) == [outcome]
    assert get_texts(tab, "#kb-rejected + .lead + div td")[:2] == ["rejected", f"where is [Nobody {markup}] based"]
    by_type = dict(zip(*(get_texts(tab, f".shares ~ div td:nth-child({n})") for n in (1, 3)), strict=True))
    assert (by_type["one answer, 1 hop away"], by_type["one answer, 2 hops away"]) == ("100.0%", "0.0%")
    assert get_texts(tab, ".scored td")[:3] == ["test", "3", "1"] and "1 unknown topic" in tab.inner_text(".facts")
    assert tab.locator(".charts svg").count() == 2 and "Hits@1" in get_texts(tab, ".charts text")

    missed = "#kb-missed + .lead + .cards article > figure"
    assert get_texts(tab, f"{missed} :is(.wrong, .gold) span") == ["Ashwick", "Holm"]
    assert get_texts(tab, f"{missed} .model .label") == ["home_port"]
    assert get_texts(tab, f"{missed} .toward-gold .label") == ["on_island"]


@pytest.mark.parametrize("task", TASKS[1:])
def test_report_distinguishes_uncovered_answers_from_misses(task, request, visit, tmp_path):
    dataset, run, _, _ = request.getfixturevalue(task)
    result = hopgraph.evaluate(run, dataset, html=tmp_path / "page.html", progress=False)
    tab = visit(tmp_path / "page.html")
    assert get_outcome_ids(tab, "absent") == ["absent"]
    assert len(get_outcome_ids(tab, "right")) == result["em"] * result["rows"]
    assert get_texts(tab, ".shares ~ div td:first-child") == list(result["by_type"])
    assert "scores are too high" in tab.inner_text(".note")


def test_numeric_page_colours_mentions_and_draws_sum(numeric, visit, markup, tmp_path):
    hopgraph.show(numeric[0], "sum", split="test", html=tmp_path / "page.html")
    tab = visit(tmp_path / "page.html")
    assert get_texts(tab, ".text p") == [f"{PASSAGE} {markup}"]
    assert get_texts(tab, ".text .for-gold .NUMBER") == ["40", "15"] and "1946" in get_texts(tab, ".text .DATE")
    colour = "part => getComputedStyle(part).backgroundColor"
    assert len({tab.locator(f".text {kind}").first.evaluate(colour) for kind in ("p", ".NUMBER", ".DATE")}) == 3
    assert sorted(get_texts(tab, ".toward-gold .label")) == ["+ 40", "\N{MINUS SIGN} 15"]
    assert get_texts(tab, ".box.gold span") == ["25"]


def test_multihop_page_draws_chain_and_supporting_sentences(multihop, visit, tmp_path):
    hopgraph.show(multihop[0], "bridge", split="test", html=tmp_path / "page.html")
    tab = visit(tmp_path / "page.html")
    assert sorted(get_texts(tab, ".toward-gold .label")) == ["\u201cDell Garth\u201d", "\u201cHardy Comet\u201d"]
    support = {
        "".join(text.locator(".gold-support").all_text_contents()).strip() for text in tab.locator(".text").all()
    }
    assert support == {"", "Her master is Dell Garth.", "Dell Garth was born in Coldmouth."}
    assert get_texts(tab, ".text .for-gold") == ["Coldmouth"]


def test_ask_page_draws_predicted_path(walker_run, visit, tmp_path, capsys):
    question = "on which island was [Noble Otter] built"
    _, out, _ = run_cli(capsys, "ask", walker_run, question, "--json", "--html", tmp_path / "page.html")
    answer, tab = json.loads(out), visit(tmp_path / "page.html")
    assert get_texts(tab, "article > figure .model .label") == ["built_at", "on_island"]
    assert get_texts(tab, "article > figure .box.answer span") == get_texts(tab, ".chip.answer") == answer["answers"]
    assert get_texts(tab, ".question .topic") == ["Noble Otter"]


def test_large_graph_shows_paths_first_and_large_split_is_truncated(visit, tmp_path, capsys, caplog):
    facts = [f"Hub|ran|show {n}\nshow {n}|cast|actor {n}\n" for n in range(20)]
    facts += [f"actor {n % 20}|likes {n % 7}|thing {n}\n" for n in range(600)]
    questions = "what is liked by [Hub]\tthing 3|thing 10\n" + "who is in [Alone]\tactor\n" * reports.MAX_QUESTIONS
    kb = "".join(facts) + "Alone|cast|actor\n"
    dataset, _ = build_kb(tmp_path, kb, test=questions, hops=3, max_fanout=1000, workers=1)
    status, out, _ = run_cli(capsys, "show", dataset, "--html", tmp_path / "page.html")
    assert (status, out) == (0, "") and "the first 50 of 51 rows" in caplog.text

    tab = visit(tmp_path / "page.html")
    assert tab.locator(".folded").count() == 50 and "The first 50 of 51 questions" in tab.inner_text(".lead")
    paths, full_graph = tab.locator(".folded").first.locator(".diagram").all()
    assert paths.locator(".gold span").all_text_contents() == ["thing 10", "thing 3"]
    assert paths.locator(".box").count() <= 12
    assert sum(map(int, full_graph.locator(".box b").all_text_contents())) == 640
    assert_boxes_are_readable(tab)
    tab.set_viewport_size({"width": 380, "height": 700})
    assert_boxes_are_readable(tab)


def test_notebook_isolates_embedded_pages(kb, visit, server, markup, tmp_path):
    dataset, run, questions, _ = kb
    rows, scores = hopgraph.show(dataset), hopgraph.evaluate(run, dataset, progress=False)
    results = (rows, scores, hopgraph.load(run, dataset=dataset).ask(questions[0]))
    notebook = "<style>.question { display: none }</style><h1>Cell</h1>" + "".join(
        result._repr_html_() for result in results
    )
    tab = visit(write_file(tmp_path / "notebook.html", '<meta charset="utf-8">' + notebook))
    assert tab.evaluate("[...document.body.children].map(part => part.tagName)") == ["H1", *["IFRAME"] * 3]
    assert tab.evaluate("getComputedStyle(document.body).margin") == "8px"
    frames = tab.main_frame.child_frames
    for frame in frames:
        assert markup in frame.inner_text(".question") and frame.is_visible(".question")
    report = next(frame for frame in frames if frame.locator(".tiles").count())
    report.click("a[href='#kb-absent']")
    report.wait_for_selector("#kb-absent:target")
    assert tab.events == server.requested_paths == []

    assert [row["id"] for row in rows] == ["right", "missed", "absent"]
    assert type(copy := pickle.loads(pickle.dumps(scores))) is dict and copy == json.loads(json.dumps(scores))


def test_page_is_deterministic_and_preserves_user_files(kb, tmp_path, capsys):
    dataset, run, _, _ = kb
    user_file, page = write_file(tmp_path / "index.html", "<!DOCTYPE html>\n<p>mine"), tmp_path / "new/page.html"
    for command in (["show", dataset], ["evaluate", run, dataset]):
        for target, expected_message in ((user_file, "not a recorded output"), (tmp_path, "is a directory")):
            status, _, error = run_cli(capsys, *command, "--html", target)
            assert status == 2 and expected_message in error
        (first,) = {run_cli(capsys, *command, "--html", page)[0] or page.read_text() for _ in range(2)}
        assert not re.search(rf"{re.escape(str(run.parent))}|https?://(?!127\.0\.0\.1)", first)
    assert user_file.read_text().endswith("mine")
    assert run_cli(capsys, "evaluate", run, dataset, "--html", page, "--predictions", page)[0] == 2
