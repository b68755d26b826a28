"""The labelled questions that `planner` is pretrained on, and the random variations of them in each batch."""

import functools
import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import Program
from graphstore.kb.programs.rewriting import collect_prefixes, list_paths
from graphstore.kb.typed.schema import Schema
from graphstore.text.naming import stem_word
from pipelines.kb.generate.programs import generate_questions
from pretraining.planner.corpus import CORPUS_DIRECTORY, LabelledDatabase, LabelledQuestion, read_corpus_file
from pretraining.planner.spider import create_row_set, read_spider
from pretraining.planner.sql import convert_sql
from trainers.kb.planner.batching import Example, QuestionBatch, TraceBatch, batch_questions, batch_traces
from trainers.kb.planner.catalog import ITEM_KINDS, Catalog
from trainers.kb.planner.linking import LinkedQuestion, link_question
from trainers.kb.planner.negatives import create_answerable_example, create_unanswerable_example, hide_requirement
from trainers.kb.planner.tokens import Lexicon

_HIDING_RATE, _MODIFIER_RATE, _LOWER_CASE_RATE, _DISTRACTOR_DROP_RATE = 0.08, 0.03, 0.05, 0.92
_GROUP_COUNT, _KEPT_COLUMN_COUNT = 8, 9


def read_corpus() -> list[LabelledDatabase]:
    errors: list[str] = []
    databases = [item for path in sorted(CORPUS_DIRECTORY.glob("*.txt")) for item in read_corpus_file(path, errors)]
    if errors:
        raise ValueError("\n".join(errors))
    return databases


def read_spider_labels(directory: Path, generated_count: int) -> Iterator[LabelledDatabase]:
    """Yield each train database with its convertible questions and `generated_count` generated ones."""
    for name, database, records in read_spider(directory, "train"):
        questions = [LabelledQuestion(*pair) for pair in generate_questions(database, generated_count, 0)]
        for question, sql, rows in records:
            if programs := convert_sql(database, sql):
                gold = create_row_set(rows)
                matches = (p for p in programs if create_row_set(run_program(database, p).list_rows()) == gold)
                questions.append(
                    LabelledQuestion(question, next(matches, programs[0]) if programs[1:] else programs[0])
                )
        yield LabelledDatabase(name, database, questions)


class _Entry(NamedTuple):
    catalog: Catalog
    label: LabelledQuestion


def _collect_modifiers(catalogs: Sequence[Catalog]) -> list[str]:
    """Return the words that can restrict a noun in some database: boolean columns, and lower-case categories."""
    words = set()
    for catalog in catalogs:
        names = [
            name
            for name, (kind, _) in zip(catalog.names, catalog.features, strict=True)
            if ITEM_KINDS[kind] == "boolean"
        ]
        words |= {name.removeprefix("is ") for name in names}
        words |= {value for values, _ in catalog.categories.values() if len(values) < 8 for value in values}
    return sorted(word for word in words if re.fullmatch("[a-z]{5,}", word))


_link_question = functools.cache(link_question)


def _drop_distractors(question: LinkedQuestion, program: Program, generator: random.Random) -> LinkedQuestion:
    """Drop random columns that neither the question nor `program` suggests, which varies the schema and saves time."""
    catalog, matches = question.catalog, question.matches.max(0)
    is_needed = np.isin(catalog.domains[question.items], list_domains(catalog.schema, program))
    is_kept = is_needed | (catalog.features[question.items, 0] < 2) | (matches[:, :2] > 1).any(1) | (matches[:, 2] > 2)
    others = np.flatnonzero(~is_kept).tolist()
    is_kept[
        generator.sample(others, min(len(others), generator.randint(_KEPT_COLUMN_COUNT // 2, 2 * _KEPT_COLUMN_COUNT)))
    ] = True
    return question.select_items(is_kept)


def list_domains(schema: Schema, program: Program) -> list[int]:
    """Return the domains that `program` and its subprograms pass through."""
    blocks = program.list_blocks()
    return [schema.get_end(block.root, path) for block in blocks for path in collect_prefixes(list_paths(block))]


class TrainingBatches:
    """An endless random stream of batches of `batch_size` examples from `databases`."""

    def __init__(self, databases: Sequence[LabelledDatabase], lexicon: Lexicon, batch_size: int) -> None:
        catalogs = [Catalog(item.database, lexicon) for item in databases]
        self.entries = [
            _Entry(c, label) for c, item in zip(catalogs, databases, strict=True) for label in item.questions
        ]
        self.modifiers, self.batch_size = _collect_modifiers(catalogs), batch_size

    def _add_modifier(self, catalog: Catalog, text: str, program: Program, generator: random.Random) -> Example | None:
        """Restrict a class that `text` names with a word that resembles nothing in the database."""
        stems = {stem_word(catalog.names[item]) for item in catalog.class_items.values()}
        if not (starts := [word.start() for word in re.finditer(r"\w+", text) if stem_word(word[0]) in stems]):
            return None
        start = generator.choice(starts)
        question = link_question(catalog, f"{text[:start]}{generator.choice(self.modifiers)} {text[start:]}")
        grades = question.matches[question.token_spans[:, 1].searchsorted(start, "right")].max(0)
        return (
            None if grades[:2].any() or grades[2] > 3 else create_unanswerable_example(question, [program], generator)
        )

    def create_example(self, entry: _Entry, generator: random.Random) -> Example | None:
        catalog, (text, program, is_answerable) = entry
        text = text.lower() if generator.random() < _LOWER_CASE_RATE else text
        draw = generator.random()
        if program and is_answerable and draw < _MODIFIER_RATE:
            return self._add_modifier(catalog, text, program, generator)
        question = _link_question(catalog, text)
        if not (program and is_answerable):
            return create_unanswerable_example(question, [program] if program else [], generator)
        if generator.random() < _DISTRACTOR_DROP_RATE:
            question = _drop_distractors(question, program, generator)
        example = create_answerable_example(question, [program], generator)
        return hide_requirement(question, [program], generator) if example and draw > 1 - _HIDING_RATE else example

    def __iter__(self) -> Iterator[tuple[QuestionBatch, TraceBatch]]:
        generator, examples = random.Random(0), list[Example]()
        while True:
            for entry in generator.sample(self.entries, len(self.entries)):
                examples += filter(None, [self.create_example(entry, generator)])
                if len(examples) == _GROUP_COUNT**2 * self.batch_size:
                    batches = list(_group_by_shape(examples, self.batch_size))
                    for batch in generator.sample(batches, len(batches)):
                        yield batch_questions([example.question for example in batch]), batch_traces(batch)
                    examples = []


def _group_by_shape(examples: list[Example], batch_size: int) -> Iterator[list[Example]]:
    """Batch examples with similar traces and then similar schema sizes, which need little padding."""

    def get_trace_shape(example: Example) -> tuple[int, int]:
        traces = [*example.right_traces, *example.wrong_traces]
        return len(traces), max(len(trace.steps) for trace in traces)

    examples = sorted(examples, key=get_trace_shape)
    for start in range(0, len(examples), _GROUP_COUNT * batch_size):
        group = sorted(examples[start : start + _GROUP_COUNT * batch_size], key=lambda item: item.question.matches.size)
        yield from (group[index : index + batch_size] for index in range(0, len(group), batch_size))
