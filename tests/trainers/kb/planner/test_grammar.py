import random

import pytest

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import Program, ProgramError, check_program
from graphstore.kb.programs.rewriting import resolve_contradictions
from graphstore.kb.programs.syntax import format_program, parse_program
from pretraining.planner.spider import create_row_set
from trainers.kb.planner import linking
from trainers.kb.planner.catalog import Catalog
from trainers.kb.planner.grammar import KEYWORD_ACTIONS, Actions, Choice, resume_growth
from trainers.kb.planner.linking import link_question
from trainers.kb.planner.negatives import hide_requirement, list_omissions
from trainers.kb.planner.traces import trace_programs


def test_the_trace_of_a_program_grows_a_program_with_the_same_result(corpus, lexicon):
    traced_count = question_count = 0
    for _, database, labels in corpus[::25]:
        catalog = Catalog(database, lexicon)
        for question, program, _ in [label for label in labels[::3] if label.is_answerable]:
            actions = Actions(link_question(catalog, question))
            traces = trace_programs(actions, [program])
            question_count, traced_count = question_count + 1, traced_count + bool(traces)
            expected_rows = create_row_set(run_program(database, program).list_rows())
            for trace in traces:
                grown = resume_growth(actions, trace.steps[:, 2].tolist())
                assert create_row_set(run_program(database, grown).list_rows()) == expected_rows, question
    assert traced_count > 0.97 * question_count > 100


def test_random_choices_give_a_runnable_program_or_a_type_error(clinic, lexicon):
    schema, generator, run_count = clinic.database.schema, random.Random(0), 0
    actions = Actions(link_question(Catalog(clinic.database, lexicon), "Ola Berg in Oslo, 3 visits in March 2021"))
    for _ in range(400):
        history = []
        while isinstance(outcome := resume_growth(actions, history), Choice) and len(history) < 60:
            if not (options := list(outcome.list_options())):
                break
            endings = [action for action in options if action in map(KEYWORD_ACTIONS.get, ("end", "stop", "plain"))]
            history.append(generator.choice(endings if endings and generator.random() < 0.6 else options))
        if isinstance(outcome, Program):
            try:
                check_program(schema, outcome)
            except ProgramError:
                continue
            assert parse_program(schema, format_program(schema, outcome)) == outcome
            assert len(run_program(clinic.database, outcome).columns) == max(len(outcome.outputs), 1)
            run_count += 1
    assert run_count > 100


def test_a_large_schema_is_cut_to_the_items_that_the_question_suggests(clinic, lexicon, monkeypatch):
    monkeypatch.setattr(linking, "MAX_ITEMS", 8)
    question, program, _ = clinic.questions[1]
    linked = link_question(Catalog(clinic.database, lexicon), question)
    assert len(linked.items) <= 8
    assert trace_programs(Actions(linked), [program])


@pytest.mark.parametrize("seed", range(8))
def test_a_question_whose_requirement_is_hidden_is_labelled_as_an_abstention(clinic, lexicon, seed):
    question, program, _ = clinic.questions[1]
    example = hide_requirement(
        link_question(Catalog(clinic.database, lexicon), question), [program], random.Random(seed)
    )
    assert not trace_programs(Actions(example.question), [program])
    assert [trace.steps[:, 2].tolist() for trace in example.right_traces] == [[KEYWORD_ACTIONS["abstain"]]]


def test_an_omission_lacks_one_condition_or_the_ranking(clinic):
    schema = clinic.database.schema
    program = parse_program(schema, "visits | where fee > 1 and visit_date = 2021 | top 1 by fee | select self")
    assert {format_program(schema, other) for other in list_omissions(program)} == {
        "visits | where fee > 1 and visit_date = 2021 | select self",
        "visits | where visit_date = 2021 | top 1 by fee | select self",
        "visits | where fee > 1 | top 1 by fee | select self",
    }


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ('city = "Oslo" and city = "Bergen"', 'city = "Oslo" or city = "Bergen"'),
        ('allergies = "nuts" and allergies = "latex"', 'allergies = "nuts" | with allergies = "latex"'),
        ('city = "Oslo" and city != "Bergen"', 'city = "Oslo" and city != "Bergen"'),
    ],
)
def test_two_equalities_on_one_path_become_satisfiable(clinic, conditions, expected):
    schema = clinic.database.schema
    program = resolve_contradictions(schema, parse_program(schema, f"patients | where {conditions} | select self"))
    assert format_program(schema, program) == f"patients | where {expected} | select self"
