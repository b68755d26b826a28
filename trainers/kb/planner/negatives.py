"""Derives unanswerable questions and wrong programs from a labelled question, to train abstention."""

import dataclasses
import random
from collections.abc import Sequence

import numpy as np

from graphstore.kb.programs.language import Program, ProgramError, check_program
from graphstore.kb.programs.rewriting import map_paths, map_values
from graphstore.kb.typed.schema import Path
from graphstore.kb.typed.text import fold_text
from trainers.kb.planner.batching import Example
from trainers.kb.planner.grammar import Actions
from trainers.kb.planner.linking import LITERAL_KINDS, LinkedQuestion
from trainers.kb.planner.traces import Trace, trace_programs

_WRONG_TRACE_RATE = 0.4


def list_omissions(program: Program) -> list[Program]:
    """Return the programs that lack one condition, the ranking or one output of `program`."""
    omissions = [dataclasses.replace(program, ranking=None)] if program.ranking and program.ranking.limit else []
    for index, (_, clauses) in enumerate(program.filters):
        for clause in clauses:
            for condition in [
                condition for condition in clause if condition.comparator != "exists" or len(clauses) == 1
            ]:
                rest = [tuple(other for other in item if other is not condition) for item in clauses]
                remaining = program.filters[index]._replace(clauses=tuple(filter(None, rest)))
                filters = (*program.filters[:index], *[remaining] * any(rest), *program.filters[index + 1 :])
                omissions.append(dataclasses.replace(program, filters=filters))
    for index in range(len(program.outputs)) if program.outputs[1:] else ():
        omissions.append(dataclasses.replace(program, outputs=program.outputs[:index] + program.outputs[index + 1 :]))
    return omissions


def _list_substitutions(question: LinkedQuestion, program: Program, link: int) -> list[Program]:
    """Return `program` with each other link of the same class and kind, or with nothing, in place of `link`."""
    schema = question.catalog.schema
    source, target = schema.links[link][1:3]

    def substitute(block: Program, replacement: Path) -> Program:
        block = map_values(block, lambda value: substitute(value, replacement) if isinstance(value, Program) else value)
        return map_paths(block, lambda path: path[:-1] + replacement if path[-1:] == (link,) else path)

    others = [step for step in schema.steps[source] if step >= 0 and step != link]
    steps = [(step,) for step in others if schema.domains[schema.get_target(step)].kind == schema.domains[target].kind]
    return [substitute(program, replacement) for replacement in (*steps, ())]


def _trace_one(question: LinkedQuestion, programs: list[Program], generator: random.Random) -> list[Trace]:
    """Return the trace of one random program among those of `programs` that are valid for `question`."""
    actions = Actions(question)
    for program in generator.sample(programs, min(len(programs), 8)):
        try:
            check_program(actions.schema, program)
        except ProgramError:
            continue
        if traces := trace_programs(actions, [program]):
            return [generator.choice(traces)]
    return []


def _list_end_links(program: Program) -> set[int]:
    return {
        path[-1]
        for block in program.list_blocks()
        for term in block.list_terms()
        for path in term.paths
        if path and path[-1] >= 0
    }


def create_answerable_example(
    question: LinkedQuestion, programs: Sequence[Program], generator: random.Random
) -> Example | None:
    """Return the example of `question` and its right `programs`, or None if the grammar can spell none of them."""
    if not (traces := trace_programs(Actions(question), programs)):
        return None
    if generator.random() > _WRONG_TRACE_RATE:
        return Example(question, traces)
    wrong, links = list_omissions(programs[0]), sorted(_list_end_links(programs[0]))
    if links and (not wrong or generator.random() < 0.3):
        wrong = _list_substitutions(question, programs[0], generator.choice(links))
    wrong_traces = [
        trace
        for trace in _trace_one(question, wrong, generator)
        if not any(np.array_equal(trace.steps, t.steps) for t in traces)
    ]
    return Example(question, traces, wrong_traces)


def create_unanswerable_example(question: LinkedQuestion, wrong: list[Program], generator: random.Random) -> Example:
    """Return the example of the unanswerable `question`, with one of the programs `wrong`."""
    return Example(question, trace_programs(Actions(question), [None]), _trace_one(question, wrong, generator))


def hide_requirement(question: LinkedQuestion, programs: Sequence[Program], generator: random.Random) -> Example | None:
    """Hide a random column, class or value that all of `programs` need. Return None if there is none to hide."""
    catalog, program = question.catalog, programs[0]
    wrong = list_omissions(program)
    links = [
        link
        for link in sorted(_list_end_links(program))
        if link in catalog.link_items
        and link not in catalog.schema.domains[catalog.schema.links[link].source].label_links
    ]
    texts = [
        v
        for b in program.list_blocks()
        for c in b.iterate_conditions()
        for v in c.values
        if isinstance(v, str) and c.comparator == "="
    ]
    draw = generator.random()
    if texts and (draw < 0.25 or not links):
        text = fold_text(generator.choice(texts))
        spans = [
            item[:2] for item in question.literals if item.domain is not None and fold_text(str(item.value)) == text
        ]
        start, end = spans[0] if spans else (0, 0)
        is_guess = [kind.startswith("similar") for kind in LITERAL_KINDS]
        hidden = question.select_literals(
            [
                item
                for item in question.literals
                if item.domain is None
                or (
                    fold_text(str(item.value)) != text
                    and (is_guess[item.kind] or item.end <= start or item.start >= end)
                )
            ]
        )
    elif links:
        link = generator.choice(links)
        item = catalog.link_items[link]
        is_class = draw > 0.8 and len(catalog.class_items) > 1
        hidden = question.select_items(
            question.items != (catalog.owners[item] if is_class else catalog.targets[item] if draw > 0.6 else item)
        )
        wrong += _list_substitutions(question, program, link)
    else:
        return None
    if not len(hidden.items) or trace_programs(Actions(hidden), programs):
        return None
    return create_unanswerable_example(hidden, wrong, generator)
