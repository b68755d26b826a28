import copy
import json
import subprocess
import sys

import pyarrow as pa
import pytest

import hopgraph
from graphstore.format.dataset import Dataset
from tests.helpers import build_kb, format_json_lines, read_json_lines, run_cli, write_file
from tests.hopgraph.asking.helpers import ask_lines, assert_commands_agree, assert_graphs_match_build, read_test_rows

pytestmark = pytest.mark.usefixtures("declining_planner")

ISLAND_QUESTION = "on which island was [Fair Auk] built"


@pytest.fixture(scope="module")
def walker(walker_run):
    return hopgraph.load(walker_run)


@pytest.fixture(scope="module")
def facts(sample_files):
    return {tuple(line.split("|")) for line in sample_files["kb"].read_text().splitlines()}


def assert_paths_lead_to_answers(answer, facts):
    nodes, edges = answer.graph["nodes"], answer.graph["edges"]
    assert {path["answer"] for path in answer["reasoning"]["paths"]} == set(answer["answers"][:20])
    for path in answer["reasoning"]["paths"]:
        node = 0
        for edge, triple in zip(path["edges"], path["triples"], strict=True):
            source, target, relation = edges[edge].values()
            assert triple == [nodes[source]["label"], relation, nodes[target]["label"]]
            node = {source: target, target: source}[node]
        assert (node, nodes[node]["label"]) == (path["node"], path["answer"])
    assert {(item["head"], item["relation"], item["tail"]) for item in answer["evidence"]} <= facts


def test_ask_matches_build_and_evaluate(walker, walker_run, sample, facts, tmp_path):
    answers = assert_graphs_match_build(walker, sample, read_test_rows(sample, "question"))
    hopgraph.evaluate(walker_run, predictions=tmp_path / "predicted.jsonl", progress=False)
    for answer, predicted in zip(answers, read_json_lines(tmp_path / "predicted.jsonl"), strict=True):
        assert answer["answers"] == predicted["answers"]
        assert [path["triples"] for path in answer["reasoning"]["paths"]] == predicted["paths"][:20]
        assert_paths_lead_to_answers(answer, facts)


def test_answer_has_path_and_evidence(walker, walker_run, facts, capsys):
    port = next(tail for head, relation, tail in facts if (head, relation) == ("Fair Auk", "built_at"))
    island = next(tail for head, _, tail in facts if head == port)
    answer = walker.ask(ISLAND_QUESTION)
    assert (answer["status"], answer["answers"]) == ("answered", [island])
    assert answer["explanation"] == f"Fair Auk --built_at--> {port} --on_island--> {island}"
    assert answer.evidence_text == (
        f"[1] Fair Auk | built_at | {port} (kb.txt)\n[2] {port} | on_island | {island} (kb.txt)"
    )
    assert copy.deepcopy(answer).graph == answer.graph
    assert json.loads(run_cli(capsys, "ask", walker_run, "--json", ISLAND_QUESTION)[1]) == answer
    assert run_cli(capsys, "ask", walker_run, ISLAND_QUESTION)[1].startswith(f"{island}  (score ")
    backwards = walker.ask("which other ships were built in the same port as [Fair Auk]")
    assert backwards["explanation"] == f"Fair Auk --built_at--> {port} <--built_at-- {backwards['answers'][0]}"


def test_html_shows_each_answer_and_overwrites_only_its_output(walker_run, tmp_path, capsys, monkeypatch):
    lines = f"{ISLAND_QUESTION}\nwho is [<script>]\nwhat is the colour of [Fair Auk]\n{{".encode()
    first, *_ = ask_lines(capsys, monkeypatch, lines, walker_run, "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(text in page for text in (*first["answers"], "built_at", "&lt;script&gt;", "the colour of"))
    assert "<script" not in page
    assert first["answers"][0] in hopgraph.ask(walker_run, ISLAND_QUESTION, html=tmp_path / "page.html")._repr_html_()
    assert "the colour of" not in (tmp_path / "page.html").read_text()
    with pytest.raises(hopgraph.InputError, match="not a recorded output"):
        hopgraph.ask(walker_run, ISLAND_QUESTION, html=write_file(tmp_path / "mine.html", "<p>mine"))


def test_html_is_limited_to_first_answers(walker_run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("hopgraph.reports.MAX_QUESTIONS", 2)
    ask_lines(capsys, monkeypatch, f"{ISLAND_QUESTION}\n".encode() * 3, walker_run, "--html", tmp_path / "page.html")
    assert "The first 2 of 3 questions" in (tmp_path / "page.html").read_text()


def test_rdas_explains_with_shortest_routes(sample, facts, tmp_path):
    settings = {"positive_weight": 100, "evaluations": 1}
    hopgraph.train(sample, out=tmp_path, model="rdas", epochs=1, settings=settings, no_ray=True, progress=False)
    answer = hopgraph.ask(tmp_path, ISLAND_QUESTION)
    assert not answer["reasoning"]["walked"]
    assert "picks no path" in answer["explanation"]
    assert_paths_lead_to_answers(answer, facts)


def test_linking_needs_no_brackets_and_suggests_names(walker):
    assert walker.ask("On which island was Fair Auk built?")["answers"] == walker.ask(ISLAND_QUESTION)["answers"]
    for question in ("on which island was [Fair Awk] built", "On which island was Faire Awk built?"):
        answer = walker.ask(question)
        assert (answer["status"], answer["answers"], answer.graph) == ("unknown_entity", [], None)
        assert answer["suggestions"][0] == "Fair Auk"
        assert "'Fair Auk'" in answer["explanation"]


def test_reasoning_has_one_walk_per_topic(sample):
    build_reasoning = hopgraph.asking.create_reasoner(Dataset(sample))
    lists = {"nodes": [0, 1, 2, 3], "distances": [0, 0, 1, 1], "heads": [2, 1, 3], "tails": [0, 3, 2]}
    lists |= {"relations": [0, 1, 2], "mention_starts": [0, 0], "mention_ends": [0, 0]}
    row = pa.RecordBatch.from_pylist([{"question": "?", **lists}])
    a, b, c, d = Dataset(sample).side_table("kb/entities.parquet")["label"].to_pylist()[:4]
    (path,) = build_reasoning(row, {"entities": [2], "answers": [c], "path_edges": [[0, 1, 2]]})["paths"]
    assert path["text"] == f"{a} <--built_at-- {c}; {b} --carries--> {d} --home_port--> {c}"


def test_ask_abstains_on_unseen_words(walker):
    answer = walker.ask("what is the colour of [Fair Auk]")
    assert (answer["status"], answer["answers"], answer["score"], answer["evidence"]) == ("unsupported", [], 0, [])
    assert "'colour'" in answer["explanation"]
    assert "Fair Auk has built_at, carries, home_port" in answer["explanation"]
    assert walker.ask("Fair Auk?")["explanation"].startswith("the question asks nothing")
    assert walker.ask("on which remote island was [Fair Auk] built")["notes"] == ["the model has never seen 'remote'"]


def test_count_equals_number_of_answers(walker):
    ships = walker.ask("which ships are based in Gullwick")["answers"]
    for question in ("How many ships are based in Gullwick?", "what is the number of ships based in Gullwick"):
        answer = walker.ask(question)
        assert (answer["answers"], answer["found"]) == ([str(len(ships))], ships)


def test_count_includes_hub_members_and_skips_stored_quantity(walker_run, tmp_path):
    hub = "".join(f"Ship {name}|built_at|Oldport\n" for name in ("Ash", "Elm", "Fir", "Oak"))
    extra = "Ship Ash|built_at|Newport\nShip Yew|built_at|Newport\nShip Yew|carries|1,200\n"
    dataset, _ = build_kb(tmp_path, hub + extra, like=walker_run, max_fanout=2, workers=1)
    questions = ["how many other ships were built in the same port as Ship Ash", "how many does Ship Yew carry"]
    counted, stored = hopgraph.ask(walker_run, questions, dataset=dataset)
    assert counted["answers"] == ["4"]
    assert stored["guess"]["answers"] == ["1,200"] and "leads to the carries, which may not" in stored["explanation"]


def test_ask_abstains_on_unlinked_name(walker):
    questions = [
        "How many ships based in Gullwick were built in Paris?",
        "which ships based in [Gullwick] visit Ashquay",
    ]
    unknown, unmarked = walker.ask(questions)
    assert (unknown["status"], unknown["answers"]) == ("unknown_entity", [])
    assert unknown["explanation"].startswith("'Paris' is not in")
    assert unmarked["answers"] == [] and "in brackets" in unmarked["explanation"]


def test_abstention_lists_relations_of_each_topic(walker):
    explanation = walker.ask("what is the colour of [Fair Auk] in [Gullwick]")["explanation"]
    assert "; Fair Auk has built_at, carries, home_port;" in explanation
    assert "; Gullwick has on_island, and is the built_at, home_port of others" in explanation


def test_yes_no_answers_match_facts(walker, facts):
    ports = sorted((head, tail) for head, relation, tail in facts if relation == "home_port")[:8]
    pairs = [(ship, port) for ship, _ in ports for port in dict.fromkeys(port for _, port in ports[:3])]
    answers = walker.ask(f"Is {ship} based in {port}?" for ship, port in pairs)
    assert [answer["answers"] for answer in answers] == [["yes" if pair in ports else "no"] for pair in pairs]
    assert answers[0]["explanation"].count("home_port") == 1 and ports[0][1] in answers[0]._repr_html_()


@pytest.mark.parametrize(
    ("question", "reason"),
    [
        ("Is Fair Auk based in Gullwick or Ashquay?", "no program"),
        ("Is Fair Auk a ship?", "cannot be settled"),
        ("Was Fair Auk sunk in Gullwick?", "never seen 'sunk'"),
        ("which ships aren't based in Gullwick", "no program"),
        ("what is the oldest ship based in Gullwick", "no program"),
        ("what is the size of the home port of Fair Auk", "never seen 'size'"),
        ("what does Gullwick carry", "no path"),
        ("which ships are based in Fair Auk", "no path"),
    ],
)
def test_ask_abstains_without_matching_path(walker, question, reason):
    answer = walker.ask(question)
    assert answer["status"] == "unsupported" and reason in answer["explanation"], answer


def test_inline_triples_replace_the_kb(walker):
    graph = [["Fair Auk", "built_at", "Oldport"], ["Oldport", "on_island", "Ultima"], ["Oldport", "has", ""]]
    inline, plain, unknown, foreign = walker.ask(
        [
            {"question": "On which island was Fair Auk built?", "graph": graph},
            ISLAND_QUESTION,
            {"question": ISLAND_QUESTION, "graph": graph[1:]},
            {"question": ISLAND_QUESTION, "graph": [["Fair Auk", "zz", "b"]]},
        ]
    )
    assert (inline["answers"], inline["notes"], len(inline.graph["nodes"])) == (["Ultima"], [], 3)
    assert inline["evidence"][0]["source"] == "the question's graph"
    assert plain == walker.ask(ISLAND_QUESTION)
    assert (unknown["status"], foreign["status"]) == ("unknown_entity", "bad_question")


def test_other_dataset_uses_its_build_options(walker_run, tmp_path, caplog):
    kb = "Zephyr|built_at|Oldport\nOldport|on_island|Ultima\nMistral|carries|figs\n"
    dataset, _ = build_kb(tmp_path, kb, hops=3, workers=1)
    answered, missing = hopgraph.ask(
        walker_run, ["on which island was [Zephyr] built", "on which island was [Mistral] built"], dataset=dataset
    )
    assert answered["answers"] == ["Ultima"]
    assert (missing["status"], missing["answers"]) == ("unsupported", [])
    assert missing["explanation"].endswith("fits it; Mistral has carries")
    assert "--hops 3" in caplog.text


def test_stdin_loop_continues_after_bad_lines(walker_run, capsys, monkeypatch):
    record = json.dumps({"id": 7, "question": "where is it based", "topics": ["Fair Auk"]})
    lines = [f"\ufeff{ISLAND_QUESTION}", "", "who is [Nobody]", "{broken", "\udcff", '{"id": 1}', "x" * 20_000, record]
    answers = ask_lines(capsys, monkeypatch, "\r\n".join(lines).encode(errors="surrogateescape"), walker_run)
    assert [answer["status"] for answer in answers] == ["answered", "unknown_entity", *["bad_question"] * 4, "answered"]
    assert (answers[0]["question"], answers[-1]["id"]) == (ISLAND_QUESTION, "7")


def test_bad_question_raises_only_when_single(walker):
    for question in ("", None, "\ud800 [Fair Auk]"):
        with pytest.raises(hopgraph.InputError):
            walker.ask(question)
    assert [answer["status"] for answer in walker.ask(iter(["", ISLAND_QUESTION]))] == ["bad_question", "answered"]
    assert walker.ask([]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent q", "no such directory"),
        ("DATA q --dataset DATA", "--dataset goes with a run"),
        ("RUN q --context DATA", "takes no --context"),
        ("RUN q --set width=3", "a run keeps the settings"),
        ("RUN q --dataset RUN", "not a data set"),
    ],
)
def test_invalid_arguments_exit_with_status_2(sample, walker_run, capsys, arguments, message):
    paths = {"DATA": sample, "RUN": walker_run}
    status, output, errors = run_cli(capsys, "ask", *(paths.get(word, word) for word in arguments.split()))
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_ask_imports_no_unused_engine(walker_run):
    arguments = ["ask", str(walker_run), ISLAND_QUESTION]
    code = f"from hopgraph.cli import main; import sys; main({arguments!r}); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--built_at-->" in output
    assert not set(output.split()) & {"apache_beam", "ray", "transformers", "rdflib"}


def test_evaluate_and_predict_abstain_like_ask(walker_run, sample_files, facts, tmp_path):
    port = next(tail for head, relation, tail in facts if (head, relation) == ("Fair Auk", "home_port"))
    other_port = min(tail for _, relation, tail in facts if relation == "home_port" and tail != port)
    ship_count = sum((relation, tail) == ("home_port", "Gullwick") for _, relation, tail in facts)
    cases = [
        ("where is [Fair Auk] based", port, "answered"),
        ("where is [Fair Auk] based", other_port, "answered"),
        ("How many ships are based in Gullwick?", str(ship_count), "answered"),
        (f"Is Fair Auk based in {port}?", "Yes", "answered"),
        (f"Is Fair Auk based in {other_port}?", "no", "answered"),
        ("what is the colour of [Fair Auk]", "red", "unsupported"),
        ("which ships aren't based in Gullwick", "Fair Auk", "unsupported"),
        ("Is Fair Auk a ship?", "yes", "unsupported"),
        ("How many ships based in Gullwick were built in Paris?", "0", "unknown_entity"),
        ("where is [Fair Awk] based", port, "unknown_entity"),
        ("where is it based", port, "unknown_entity"),
    ]
    records = [{"question": question, "answers": [answer]} for question, answer, _ in cases]
    dataset, _ = build_kb(tmp_path, sample_files["kb"], test=format_json_lines(records), like=walker_run, workers=1)
    answers, result = assert_commands_agree(walker_run, dataset, records, tmp_path / "predictions")
    assert [answer["status"] for answer in answers] == [status for *_, status in cases]
    assert result["answered"] == {"rows": 5, "hits_at_1": 4 / 5, "full": 4 / 5, "f1": 4 / 5}
    assert result["full"] == 1 / len(cases)  # A best guess is always a set of entities.


def test_evaluate_uses_only_the_inline_triples_of_each_question(walker_run, tmp_path):
    question = "how many other ships were built in the same port as [Ash]"
    records = [
        {"question": question, "graph": [[ship, "built_at", "Oldport"] for ship in ships], "answers": [count]}
        for ships, count in ((["Ash", "Elm"], "1"), (["Ash", "Fir", "Oak"], "2"))
    ]
    records.append({"question": "where is [Ash] based", "graph": [["Ash", "carries", "figs"]], "answers": ["figs"]})
    test_file = write_file(tmp_path / "test.jsonl", format_json_lines(records))
    hopgraph.build("kb", test=test_file, out=tmp_path / "data", like=walker_run, workers=1, progress=False)
    answers, result = assert_commands_agree(walker_run, tmp_path / "data", records, tmp_path / "predictions")
    assert [answer["answers"] for answer in answers] == [["1"], ["2"], []]
    assert result["answered"]["full"] == 1
