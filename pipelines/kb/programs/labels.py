"""The stages that label questions with programs."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.kb.lookup import RaggedArray
from graphstore.kb.programs.language import Comparator
from graphstore.kb.programs.search import Search
from graphstore.kb.programs.search_labels import find_thresholds
from graphstore.kb.programs.search_terms import Threshold
from graphstore.kb.programs.syntax import format_domain, format_program
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.literals import LiteralFinder
from pipelines.build.job import Job
from pipelines.build.plan import read_plan, read_questions
from pipelines.build.results import SideTables
from pipelines.build.shards import ShardStatistics
from pipelines.kb.generate.programs import iterate_questions
from pipelines.kb.index.opening import read_side_column
from pipelines.kb.options import Options
from pipelines.kb.programs.opening import open_typed_kb
from pipelines.kb.questions import make_record
from pipelines.readers.records import Record

_MAX_SAMPLE_SIZE = 20_000


def generate_records(database: Database, options: Options) -> list[Record]:
    """Return up to `options.generate` questions over `database`, each with its program and its answers."""
    records = []
    questions = itertools.islice(iterate_questions(database, options.seed), options.generate)
    for line, (question, program, answers) in enumerate(questions, 1):
        text = format_program(database.schema, program)
        # `path` makes `--split` keep the wordings of one program together.
        fields = {"id": f"synthetic-{line}", "line": line, "synthetic": True, "program": text, "path": [text]}
        records.append(make_record(question, {}, answers) | fields)
    if not records:
        raise InputError("--generate found no question to ask: the knowledge base has no row with a name or a value")
    return records


def add_constants(job: Job[Options], side_tables: SideTables) -> SideTables:
    """Return `side_tables` with the thresholds of the train questions in its summary, if `job` stores programs."""
    summary = {key: value for key, value in side_tables.summary.items() if key != kb.CONSTANTS}
    if not job.question_splits or not (database := open_typed_kb(job, side_tables)):
        return dataclasses.replace(side_tables, summary=summary)

    def find_constants() -> dict[str, list[kb.StoredConstant]]:
        plan = read_plan(job)
        positions = np.arange(min(sum(plan["counts_by_split"].get("train", ())), _MAX_SAMPLE_SIZE))
        rows = (
            read_questions(job, plan, "train", positions).select(["question", "answers", "program"]).to_pylist()
            if len(positions)
            else []
        )
        questions = [(row["question"], row["answers"]) for row in rows if row["answers"] and not row["program"]]
        thresholds = find_thresholds(database, LiteralFinder(database), questions) if questions else []
        return {
            kb.CONSTANTS: [
                kb.StoredConstant(
                    column=format_domain(database.schema, domain), value=value, comparator=comparator, stems=list(stems)
                )
                for domain, value, comparator, stems in thresholds
            ]
        }

    return dataclasses.replace(side_tables, summary=summary | job.run_step("constants", find_constants))


class ProgramLabeller:
    """Finds programs over `database`. For RDF, `entity_labels` has the label of each entity."""

    def __init__(
        self, database: Database, constants: Sequence[kb.StoredConstant], entity_labels: pa.Array | None
    ) -> None:
        self._database, self._entity_labels = database, entity_labels
        self._get_finder = functools.cache(lambda: LiteralFinder(database))
        domains = {format_domain(database.schema, domain): domain for domain in range(len(database.schema.domains))}
        self._thresholds = [
            Threshold(
                domains[item["column"]], item["value"], cast(Comparator, item["comparator"]), tuple(item["stems"])
            )
            for item in constants
        ]

    def _search_programs(self, question: str, answers: list[str], entities: list[int]) -> tuple[list[str], bool]:
        if self._entity_labels is not None:  # An answer may be an IRI or an alias, and programs give labels.
            pairs = zip(answers, entities, strict=True)
            answers = [answer if entity < 0 else self._entity_labels[entity].as_py() for answer, entity in pairs]
        mentions = self._get_finder().find(question)
        programs, is_exact = Search(self._database, question, mentions, answers, self._thresholds).create_labels()
        return [format_program(self._database.schema, program) for program in programs], is_exact

    def find_programs(
        self, questions: pa.RecordBatch, answer_entities: RaggedArray, statistics: ShardStatistics
    ) -> tuple[pa.Array, np.ndarray]:
        """Return the `programs` column of `questions` and a mask of the derivable ones, which `statistics` counts."""
        programs: list[list[str]] = []
        is_derivable, is_labelled = np.zeros(len(questions), bool), np.asarray(questions["answers"].is_valid())
        for index, row in enumerate(questions.select(["question", "answers", "program"]).to_pylist()):
            found, is_derivable[index] = ([row["program"]], True) if row["program"] else ([], False)
            if is_labelled[index] and not found:
                entities = answer_entities.values[slice(*answer_entities.offsets[index : index + 2])].tolist()
                found, is_derivable[index] = self._search_programs(row["question"], row["answers"], entities)
            programs.append(found)
        statistics.count(searched=is_labelled.sum(), derivable=is_derivable.sum())
        underivable_rows = np.flatnonzero(is_labelled & ~is_derivable)
        statistics.warn(questions, underivable_rows, "no_program", "no program gives exactly these answers")
        return pa.array(programs, kb.PROGRAMS.type), is_derivable


def create_labeller(job: Job[Options], side_tables: SideTables) -> ProgramLabeller | None:
    """Return the labeller for the result of `add_constants`, or None if `job` stores no programs."""
    if not (database := open_typed_kb(job, side_tables)):
        return None
    files = side_tables.files_by_path
    labels = None if kb.TYPED_SCHEMA in files else read_side_column(job.out, files, kb.ENTITIES, "label")
    return ProgramLabeller(database, side_tables.summary[kb.CONSTANTS], labels)
