"""`ask` returns the answers that `--max-fanout` and `--max-nodes` leave out of a stored graph."""

import itertools
import random

import numpy as np
import pytest

import hopgraph
from graphstore.kb.walks import enumerate_walks
from hopgraph.cli.terminal import format_answer
from tests.helpers import build_kb, train_in_process
from tests.hopgraph.asking.helpers import assert_commands_agree
from tests.pipelines.kb.test_extraction import make_index
from trainers.inference.decision import TRUNCATION_NOTE
from trainers.inference.kb.expansion import GraphExpander
from trainers.kb.walker.model import Walker

LIST_QUESTION = "Who works on Kestrel?"


def format_staff(team, product, names):
    rows = (f"{name}|team|{team}\n{name}|city|Town {index % 2}\n" for index, name in enumerate(names))
    return f"{team}|product|{product}\n" + "".join(rows)


def build_company(directory, run, hub_size, extra_triples="", **options):
    """Kestrel has one team of 3 and one of `hub_size`. Returns the loaded model and the names of both teams."""
    names = [f"Person {index:05d}" for index in range(hub_size + 3)]
    triples = format_staff("Platform", "Kestrel", names[:3]) + format_staff("Support", "Kestrel", names[3:])
    triples += format_staff("Research", "Lantern", ["Ida Fenn"]) + extra_triples
    dataset, _ = build_kb(directory, triples, like=run, workers=1, **options)
    return hopgraph.load(run, dataset=dataset), names


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory, triples, questions = tmp_path_factory.mktemp("company"), "", ""
    for index in range(40):
        names = [f"Worker {index}{letter}" for letter in "abc"]
        triples += format_staff(f"Team {index}", f"Product {index}", names)
        questions += f"who works on [Product {index}]\t{'|'.join(names)}\n"
        questions += f"which product does [{names[0]}] work on\tProduct {index}\n"
        questions += f"which team makes [Product {index}]\tTeam {index}\n"
        questions += f"who works on [Product {index}] and lives in [Town 1]\t{names[1]}\n"
    dataset, _ = build_kb(directory, triples, train=questions, max_fanout=25, workers=1)
    for model in ("walker", "rdas"):
        settings = {"evaluations": 1, "batch_size": 32, "learning_rate": 0.01}
        train_in_process(dataset, directory / model, model=model, epochs=20, settings=settings)
    return {model: directory / model for model in ("walker", "rdas")}


@pytest.mark.parametrize("model", ["walker", "rdas"])
@pytest.mark.parametrize(("hub_size", "options"), [(26, {}), (400, {}), (20, {"max_nodes": 2}), (10_500, {})])
def test_list_and_count_include_all_hub_members(runs, tmp_path, model, hub_size, options):
    answerer, names = build_company(tmp_path, runs[model], hub_size, **options)
    listed, counted = answerer.ask([LIST_QUESTION, "How many people work on Kestrel?"])
    assert (sorted(listed["answers"]), listed["notes"], counted["answers"]) == (names, [], [str(len(names))])
    assert {node["label"] for node in listed.graph["nodes"]} >= set(names)
    fact_count = len(names) + 2
    assert len(listed["evidence"]) + listed["omitted_facts"] == fact_count
    assert listed.evidence_text.endswith(f"({listed['omitted_facts']:,} more facts are omitted)")
    assert f"{fact_count - 8:,} more facts are omitted" in format_answer(listed)


@pytest.mark.parametrize("model", ["walker", "rdas"])
def test_list_is_found_when_only_a_hub_leads_to_it(runs, tmp_path, model):
    names = [f"Member {index:03d}" for index in range(403)]
    answerer, _ = build_company(tmp_path, runs[model], 1, format_staff("Sales", "Ledgerline", names))
    assert sorted(answerer.ask("Who works on Ledgerline?")["answers"]) == names


def test_yes_no_and_conjunction_include_hub_members(runs, tmp_path):
    answerer, names = build_company(tmp_path, runs["walker"], 400)
    answers = answerer.ask([f"Does {names[-1]} work on Kestrel?", "Does Ida Fenn work on Kestrel?"])
    assert [answer["answers"] for answer in answers] == [["yes"], ["no"]]
    assert sorted(answerer.ask("who works on [Kestrel] and lives in [Town 1]")["answers"]) == [names[1], *names[4::2]]


def test_evaluate_scores_expanded_answers_with_batched_model_calls(runs, tmp_path, monkeypatch):
    names = [f"Person {index:05d}" for index in range(43)]
    lines = f"{LIST_QUESTION}\t{'|'.join(names)}\nHow many people work on Kestrel?\t{len(names)}\n" * 10
    build_company(tmp_path, runs["walker"], 40, test=lines)
    questions = [line.partition("\t")[0] for line in lines.splitlines()]
    _, result = assert_commands_agree(runs["walker"], tmp_path / "dataset", questions, tmp_path / "predictions")
    assert (result["full"], result["abstention_rate"], result["answered"]["full"]) == (0, 0, 1)

    batch_sizes, predict = [], Walker.predict
    monkeypatch.setattr(
        Walker, "predict", lambda self, rows, explain: batch_sizes.append(len(rows)) or predict(self, rows, explain)
    )
    hopgraph.evaluate(runs["walker"], tmp_path / "dataset", progress=False)
    assert len(batch_sizes) > 1 and min(batch_sizes) >= 10


def test_batched_search_expands_only_graphs_that_lack_answers(runs, tmp_path, monkeypatch):
    answerer, names = build_company(tmp_path, runs["walker"], 40)
    questions = [
        "which team makes [Kestrel]",
        "who works on [Kestrel] and lives in [Town 1]",
        "who works on [Lantern]",
        f"which product does [{names[0]}] work on",
        "who works on [Kestrel]",
    ]
    expected = [answerer.ask(question)["answers"] for question in questions]
    assert list(map(len, expected)) == [2, 21, 1, 1, 43]
    scored_counts, expanded_questions = [], []
    score_paths, expand_graph = Walker.score_paths, GraphExpander._expand_graph

    def count_scored_graphs(self, graphs, best_scores):
        scored_counts.append(len(graphs))
        return score_paths(self, graphs, best_scores)

    def record_expansion(self, original, *arguments):
        expanded_questions.extend(original.graph.questions)
        return expand_graph(self, original, *arguments)

    monkeypatch.setattr(Walker, "score_paths", count_scored_graphs)
    monkeypatch.setattr(GraphExpander, "_expand_graph", record_expansion)
    assert [answer["answers"] for answer in answerer.ask(questions)] == expected
    assert len(scored_counts) == 1 and scored_counts[0] > len(expanded_questions)
    assert expanded_questions == [questions[1], questions[4]]


@pytest.mark.parametrize(
    "limit", ["trainers.inference.kb.expansion.MAX_ADDED_ENTITIES", "graphstore.kb.walks.MAX_SCANNED_TRIPLES"]
)
def test_truncated_list_is_marked_and_not_counted(runs, tmp_path, monkeypatch, limit, declining_planner):
    monkeypatch.setattr(limit, 50)
    answerer, names = build_company(tmp_path, runs["walker"], 400)
    listed, counted = answerer.ask([LIST_QUESTION, "How many people work on Kestrel?"])
    assert set(listed["answers"]) < set(names)
    assert (listed["truncated"], listed["notes"]) == (True, [TRUNCATION_NOTE])
    assert TRUNCATION_NOTE in listed.evidence_text
    assert (counted["status"], counted["answers"]) == ("unsupported", [])


@pytest.mark.parametrize("seed", range(3))
def test_walk_tree_matches_exhaustive_enumeration(seed):
    rng = random.Random(seed)
    triples = sorted({(rng.randrange(12), rng.randrange(2), rng.randrange(12)) for _ in range(40)})
    adjacency = make_index(triples, [f"entity {index:02d}" for index in range(12)]).adjacency
    topics = sorted({triples[0][0], triples[-1][0]})
    edges = [(h, 2 * r, t) for h, r, t in triples] + [(t, 2 * r + 1, h) for h, r, t in triples]
    levels = [{((topic,), topic) for topic in topics}]
    for _ in range(3):
        pairs = itertools.product(levels[-1], edges)
        levels.append({((*path, (s, t == path[0])), t) for (path, end), (h, s, t) in pairs if h == end})
    tree, paths = enumerate_walks(adjacency, np.array(topics), 3, None), []
    for entity, parent, step in zip(tree.entities.tolist(), tree.parents, tree.steps.tolist(), strict=True):
        paths.append((entity,) if parent < 0 else (*paths[parent], (step, entity == paths[parent][0])))
    assert sorted(zip(paths, tree.entities.tolist(), strict=True)) == sorted(set().union(*levels))
    assert set(map(tuple, tree.get_triples(tree.entities).T.tolist())) <= set(triples)
