"""Training examples from the public train files, half of the SQuAD 2.0 articles, and `policies.toml`."""

import itertools
import json
import operator
import random
import tomllib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.multihop_common import read_questions, read_squad_questions
from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import Paragraph
from hopgraph.asking.multihop_context import read_paragraphs
from pipelines.build.in_memory import build_rows, parse_question
from pipelines.multihop.graphs import MultihopGraphBuilder
from pipelines.readers.records import Record
from trainers.multihop.batching import Question, decode_labels, decode_questions
from trainers.multihop.chain.comparison import extract_dates
from trainers.multihop.linear import Features

_DATE_WORDINGS = (
    ("start", operator.lt, ("is older", "was born first", "was born earlier", "is the oldest", "came first")),
    ("start", operator.gt, ("is younger", "was born later", "is newer", "was born more recently", "is the youngest")),
    ("start", operator.lt, ("Was {} or {} born earlier?", "Is {} older than {}?", "Was {} born before {}?")),
    ("start", operator.gt, ("Was {} or {} born later?", "Is {} younger than {}?", "Was {} born after {}?")),
    ("end", operator.lt, ("died first", "died earlier", "passed away first", "Did {} die before {}?")),
    ("end", operator.gt, ("died later", "died last", "died more recently", "Did {} die after {}?")),
    ("duration", operator.gt, ("lived longer", "had the longer life")),
    ("start", operator.eq, ("Were {} and {} born in the same year?",)),
    ("end", operator.eq, ("Did {} and {} die in the same year?",)),
)
"""A date, the comparison of its two years that means yes or the first option, and predicates or whole questions."""
_QUESTIONS_PER_TEMPLATE = 16


@dataclass
class Example:
    question: Question
    answers: list[str]
    """Empty if the question is unanswerable."""
    gold: list[int]
    """The indices of the paragraphs that the question was written for."""
    has_complete_gold: bool = True
    """False if `gold` has only the paragraphs that contain the answer."""

    def list_distractors(self, count: int) -> list[int]:
        """Return the `count` paragraphs outside `gold` that overlap most with the question."""
        order = (-self.question.overlap.paragraph_scores).argsort(kind="stable").tolist()
        return [index for index in order if index not in self.gold][:count]


def _build_examples(records: Sequence[Record]) -> list[Example]:
    rows, _ = build_rows("multihop", MultihopGraphBuilder(), dict(enumerate(records)))
    questions = decode_questions(rows)
    labels = decode_labels(rows, questions)
    return [Example(question, [gold.answer], gold.paragraphs) for question, gold in zip(questions, labels, strict=True)]


def _link_question(text: str, paragraphs: Sequence[object]) -> tuple[Question, list[int]]:
    """Return the question's graph, and the index in `paragraphs` of each of its nodes."""
    record = parse_question("multihop", json.dumps({"question": text, "paragraphs": paragraphs}))
    rows, _ = build_rows("multihop", MultihopGraphBuilder(), {0: record})
    return decode_questions(rows)[0], rows["origins"][0].as_py()


def read_multihop_examples(path: str) -> list[Example]:
    """Return the questions of the public file at `path` that have two gold paragraphs, in a seeded order."""
    examples = [example for example in _build_examples(read_questions(path)) if len(example.gold) == 2]
    return random.Random(0).sample(examples, len(examples))


def iterate_squad_examples(article_count: int) -> Iterator[Example]:
    """Yield the training questions: the first `article_count` with their whole article, the rest with a paragraph."""
    for index, item in enumerate(read_squad_questions(is_held_out=False)):
        texts = item.article if index < article_count else [item.paragraph]
        question, origins = _link_question(item.question, [{"title": item.title, "text": text} for text in texts])
        yield Example(question, item.answers, [origins.index(texts.index(item.paragraph))])


def iterate_policy_examples() -> Iterator[Example]:
    for page in tomllib.loads(Path(__file__).with_name("policies.toml").read_text())["pages"]:
        paragraphs, sources = read_paragraphs(page["text"])
        for text, answer in page["questions"].items():
            question, origins = _link_question(text, paragraphs)
            question.headings = [sources.locations[origin].get("headings", ()) for origin in origins]
            is_span = bool(answer) and question.answer_form != "yes_no"
            gold = [index for index, item in enumerate(question.paragraphs) if is_span and answer in item.text]
            yield Example(question, [answer] if answer else [], gold, has_complete_gold=False)


def _sample_pair(
    dated: Sequence[tuple[Paragraph, Features]],
    name: str,
    compare: Callable[[int, int], bool],
    expected: bool,
    is_misleading: bool,
    rng: random.Random,
) -> Sequence[Paragraph]:
    """Sample two of `dated` whose years `name` compare as `expected` and, if `is_misleading`, whose starts do not."""
    while True:
        pair, dates = zip(*rng.sample(dated, 2), strict=True)
        (first, second), starts = ([int(item[key]) for item in dates] for key in (name, "start"))
        is_tie = first == second and compare is not operator.eq
        if compare(first, second) == expected and not is_tie and not (is_misleading and compare(*starts) == expected):
            return pair


def generate_date_comparisons(examples: Sequence[Example]) -> list[Example]:
    """Fill templates with random pairs of the paragraphs in `examples` that have a range of dates."""
    paragraphs = {item.title: item for example in examples for item in example.question.paragraphs}
    dated = [(item, dates) for item in paragraphs.values() if "end" in (dates := extract_dates(item.text, ()))]
    rng, records = random.Random(0), []
    for name, compare, wordings in _DATE_WORDINGS:
        for wording, index in itertools.product(wordings, range(_QUESTIONS_PER_TEMPLATE)):
            selected = index % 2
            pair = _sample_pair(dated, name, compare, not selected, name != "start" and index % 4 > 0, rng)
            template = wording if "{}" in wording else f"{rng.choice(('Who', 'Which'))} {wording}, {{}} or {{}}?"
            names = [strip_title_qualifier(item.title) for item in pair]
            fields = {
                "question": template.format(*names),
                "answer": names[selected] if " or " in template else ("yes", "no")[selected],
                "paragraphs": [{"title": item.title, "text": item.text, "is_supporting": True} for item in pair],
            }
            records.append(parse_question("multihop", json.dumps(fields)))
    return _build_examples(records)
