"""Questions with a slot for each topic, and their forms: from `planner`'s corpus, and from templates."""

import random
import re
from collections.abc import Iterator, Sequence

from graphstore.kb.programs.language import Period, Program, Term
from graphstore.kb.typed.schema import Schema
from graphstore.text.naming import split_name_words
from pipelines.kb.generate.phrasing import Phrases, QuestionTemplateSampler, Step
from pretraining.planner.corpus import LabelledDatabase
from trainers.inference.kb.question_forms import SLOTS
from trainers.inference.kb.router import QuestionForm

type Example = tuple[str, QuestionForm]

_UNLINKED_RATE = 0.08
"""The fraction of names that stay in the text, as a name that the KB lacks does."""
_A, _B, _C = SLOTS[:3]
_COUNT_OPENINGS = (
    *("how many",) * 6, "what is the number of", "number of", "count the", "count all", "what is the total number of",
    "tell me how many", "count of",
)  # fmt: skip
_RESTRICTIONS = (
    "but not {}", "except {}", "other than {}", "apart from {}", "excluding {}", "without {}", "before {}", "after {}",
    "since {}", "between {} and {}", "earlier than {}", "later than {}", "more than {}", "less than {}", "over {}",
    "under {}", "{} or later", "at least {}", "first", "last", "most recently", "the most", "the least", "the longest",
)  # fmt: skip
_RANKINGS = (
    "oldest", "youngest", "newest", "latest", "earliest", "largest", "biggest", "smallest", "highest", "lowest",
    "longest", "shortest", "best", "worst", "average", "most common", "most recent",
)  # fmt: skip


def classify_program(program: Program) -> QuestionForm | None:
    """Return the form of a question with `program`, or None if the program does not determine it."""
    conditions, outputs = list(program.iterate_conditions()), program.outputs
    if any(item.comparator == "=" and isinstance(item.values[0], Program) for item in conditions):
        return None  # "The same director as X" is a path, and "the director with the most films" is not.
    quantifiers = {item.quantifier for item in program.filters}
    if (
        program.ranking
        or "without" in quantifiers
        or any(len(clause) > 1 for item in program.filters for clause in item.clauses)
        or any(item.comparator not in ("=", "exists") or item.term != Term(item.term.path) for item in conditions)
        or any(term.operator or term.outer or term.aggregate not in (None, "count") for term in outputs)
        or (len(outputs) > 1 and any(term.aggregate for term in outputs))
        or not conditions
    ):
        return QuestionForm.OTHER
    if len(outputs) > 1 or not all(
        item.values and type(item.values[0]) in (str, float, int, Period) for item in conditions
    ):
        return None
    return QuestionForm.YES_NO if not outputs else QuestionForm.COUNT if outputs[0].aggregate else QuestionForm.PATH


def _mask_constants(text: str, program: Program, rng: random.Random) -> tuple[str, bool]:
    """Return `text` with slots for the constants of `program`, and whether it states all of them."""
    is_complete = True
    for value in (value for condition in program.iterate_conditions() for value in condition.values):
        if isinstance(value, Program):
            text = _mask_constants(text, value, rng)[0]
        elif not isinstance(value, Term):
            spelling = f"{value:g}" if isinstance(value, float) else str(value)
            masked, count = re.subn(rf"(?i)(?<!\w){re.escape(spelling)}(?!\w)", _A, text, count=1)
            is_complete &= bool(count)
            text = text if rng.random() < (_UNLINKED_RATE if isinstance(value, str) else 0.4) else masked
    return text, is_complete


def _create_example(text: str, form: QuestionForm) -> Example:
    """Only the KB tells whether "how many" asks for a stored number or for a count, so both are `COUNT`."""
    return text, QuestionForm.COUNT if form == QuestionForm.PATH and "how many" in text.lower() else form


def iterate_corpus_examples(databases: Sequence[LabelledDatabase], rng: random.Random) -> Iterator[Example]:
    for text, program, is_answerable in (question for database in databases for question in database.questions):
        if program and is_answerable and (form := classify_program(program)) is not None:
            masked, is_complete = _mask_constants(text, program, rng)
            if is_complete or form == QuestionForm.OTHER:
                yield _create_example(masked, form)


class TemplateExamples:
    """Samples the questions of `--generate` for the names in `schemas`, and rewrites them into the other forms."""

    def __init__(self, schemas: Sequence[Schema], rng: random.Random) -> None:
        self._rng, self._templates = rng, QuestionTemplateSampler(rng)
        links = sorted({link.name for schema in schemas for link in schema.links})
        phrases = [Phrases.from_label(name) for name in links]
        self._phrases = [phrases, [item for item in phrases if item.head_verbs or item.tail_verbs]]
        self._classes = sorted({" ".join(split_name_words(s.domains[d].name)) for s in schemas for d in s.classes})

    def _sample_step(self) -> Step:
        rng = self._rng
        return Step(
            rng.choice(rng.choice(self._phrases)), rng.random() < 0.4, rng.sample(self._classes, rng.randrange(2))
        )

    def _sample_source(self) -> str:
        source = _A
        for _ in range(self._rng.choice((0, 0, 0, 1, 1, 2))):
            source = self._templates.sample_noun_phrase(self._sample_step(), source)
        return source

    def _sample_path(self) -> str:
        templates, step, draw = self._templates, self._sample_step(), self._rng.random()
        if draw < 0.1:
            text = templates.sample_shared_value_question(step, _A)
            text = text.replace("which ", self._rng.choice(("which ", "which other ")), 1)
            return text.replace(" as ", f" {self._rng.choice(('as', 'as', 'of', 'with'))} ")
        if draw < 0.22:
            return templates.sample_request(templates.sample_intersection_phrase([step, self._sample_step()], [_A, _B]))
        return templates.sample_question(step, self._sample_source())

    def _sample_count(self) -> str:
        rng, opening = self._rng, self._rng.choice(_COUNT_OPENINGS)
        if (
            match := re.match(r"(?:which|what) (?!is|was|are|were|do|did|has)|who ", text := self._sample_path())
        ) is None:
            return f"{opening} {rng.choice(self._classes)} {rng.choice(('does', 'did'))} {_A} have"
        return f"{opening} {'people ' * (match[0] == 'who ')}{text[match.end() :]}"

    def _sample_yes_no(self) -> str:
        rng, step = self._rng, self._sample_step()
        if (verbs := step.phrases.head_verbs + step.phrases.tail_verbs) and rng.random() < 0.7:
            auxiliary = rng.choice(("is", "was", "does", "does", "did", "has"))
            return f"{auxiliary} {_B} {rng.choice(verbs)} {self._sample_source()}"
        return f"{rng.choice(('is', 'was'))} {_B} {self._templates.sample_noun_phrase(step, _A)}"

    def _restrict_question(self, text: str) -> str:
        """Add a negation, a ranking, an alternative or a comparison to `text`."""
        rng, draw = self._rng, self._rng.random()
        negation = rng.choice((" not", " not", "n't", " never"))
        rewrites = (
            (0.35, r"(?<=.)\b(is|was|are|were|does|do|did|has)\b", rf"\1{negation}"),
            (0.45, rf"\b(does|did|is|was) {_A} (?=\w)", rf"\1 {_A} {rng.choice(('not', 'never'))} "),
            (0.45, rf"^(\w+ {_B}|who) (?=\w)", rf"\1 {rng.choice(('not', 'never', 'does not', 'no longer'))} "),
            (0.65, r"\bthe (?!same|number|total)", f"the {rng.choice(_RANKINGS)} "),
            (0.73, _A, f"{_A} or {_C}"),
        )
        for threshold, pattern, replacement in rewrites:
            if draw < threshold and (rewritten := re.sub(pattern, replacement, text, count=1)) != text:
                return rewritten
        return f"{text} {rng.choice(_RESTRICTIONS).replace('{}', rng.choice((_C, _C, str(rng.randrange(1900, 2030)))))}"

    def sample_example(self) -> Example:
        [form] = self._rng.choices(list(QuestionForm)[:3], (7, 2, 1.5))
        text = " ".join((self._sample_path, self._sample_count, self._sample_yes_no)[form]().split())
        if self._rng.random() < 0.25:
            text, form = self._restrict_question(text), QuestionForm.OTHER
        return _create_example(self._templates.add_noise(text), form)
