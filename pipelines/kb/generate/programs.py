"""Samples programs over a typed KB, and words them as questions."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import Aggregate, Filter, Program, ProgramError, Ranking, Term, check_program
from graphstore.kb.programs.rewriting import replace_where_clauses
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.schema import DATE_PARTS, Path
from pipelines.kb.generate.conditions import ConditionSampler, Restriction, SamplingError, create_filter
from pipelines.kb.generate.phrasing import QuestionTemplateSampler, Step
from pipelines.kb.generate.vocabulary import add_article, pluralize

MAX_ANSWERS = 500
_ATTEMPTS_PER_TEMPLATE = 8
_MAX_CLASS_WEIGHT = 10
_MAX_WORDINGS = 4
_MAX_FAILURES = 20
"""After this many templates in a row give no new question, the KB has no more."""
_ATTRIBUTES = ("category", "text", "quantity", "date", "year", "identifier")
_REQUESTS = ("list", "show", "what are", "give me", "find", "name", "show me", "tell me")
_AGGREGATE_WORDS: dict[Aggregate, tuple[str, ...]] = {
    "sum": ("total", "total", "combined", "overall"),
    "mean": ("average", "average", "mean"),
    "min": ("lowest", "minimum", "smallest"),
    "max": ("highest", "maximum", "largest"),
}
_AGGREGATE_CHOICES: tuple[Aggregate, ...] = ("sum", "sum", "sum", "sum", "mean", "mean", "mean", "min", "max")
_QUESTION_START = re.compile(r"(wh\w+|how|is|are|do|does|did|(in|on|for|of) wh\w+)\b|for each")

type Question = tuple[str, Program]


class GeneratedQuestion(NamedTuple):
    question: str
    program: Program
    answers: list[str]


def _create_program(root: int, filters: Sequence[Filter], *outputs: Term, ranking: Ranking | None = None) -> Program:
    others = tuple(item for item in filters if item.quantifier != "where")
    clauses = [clause for item in filters if item.quantifier == "where" for clause in item.clauses]
    return replace_where_clauses(Program(root, others, ranking, outputs), clauses)


def _list_filters(restrictions: Sequence[Restriction]) -> list[Filter]:
    return [item.filter for item in restrictions]


def _describe(noun: str, restrictions: Sequence[Restriction]) -> str:
    adjectives = [item.adjective for item in restrictions if item.adjective]
    modifiers = sorted((item.modifier for item in restrictions if not item.adjective), key=len)
    for index in range(1, len(modifiers)):
        if modifiers[index].split()[0] in ("with", "whose") and modifiers[index - 1].split()[0] in ("with", "whose"):
            modifiers[index] = f"and {modifiers[index]}"
    return " ".join([*adjectives, noun, *modifiers])


class _QuestionSampler(ConditionSampler):
    """Each `_ask_` method samples one kind of question about the class `domain`."""

    @functools.cached_property
    def _weighted_classes(self) -> list[int]:
        """Each class, repeated more often if it has more columns and relations."""
        return [d for d in self.schema.classes for _ in range(min(len(self.schema.steps[d]), _MAX_CLASS_WEIGHT))]

    def _sample_restrictions(self, domain: int, weights: Sequence[float], is_plain: bool = False) -> list[Restriction]:
        """Sample `i` restrictions with probability `weights[i]`, each on another column or relation."""
        sample = self.sample_row_restriction if is_plain else self.sample_restriction
        restrictions = [sample(domain) for _ in range(self.rng.choices(range(len(weights)), weights)[0])]
        if len({item.filter.clauses[0][0].term.path[:1] for item in restrictions}) < len(restrictions):
            raise SamplingError
        return restrictions

    def _sample_plural(self, domain: int) -> str:
        return pluralize(self.words.sample_class_noun(domain))

    def _require_named(self, domain: int) -> None:
        if not self.is_named(domain):
            raise SamplingError

    def _sample_attribute(self, domain: int) -> tuple[Path, str]:
        """Return a column of `domain`, a related class or one of its columns, and a noun for it."""
        route = self.sample_route(domain, True) if self.words.draw_bool(0.3) else ()
        target = self.schema.get_end(domain, route)
        if route and self.words.draw_bool(0.6):
            self._require_named(target)
            return route, self.words.sample_path_noun(route)
        column = self.sample_column(target, *_ATTRIBUTES)
        noun = self.words.sample_link_noun(column)
        return (*route, column), f"{noun} of the {self.words.sample_path_noun(route)}" if route else noun

    def _ask_about_entity(self, domain: int) -> Question:
        words, (label, name) = self.words, self.sample_entity(domain)
        path = self.sample_route(domain) if words.draw_bool(0.45) else ()
        target = self.schema.get_end(domain, path)
        if path and (words.draw_bool(0.5) or not self.schema.is_single_valued(path)):
            self._require_named(target)
        else:
            name = (
                words.choose(
                    f"the {words.sample_path_noun(path)} of {name}", f"{name}'s {words.sample_path_noun(path)}"
                )
                if path
                else name
            )
            path = (*path, self.sample_column(target, *_ATTRIBUTES))
        program = _create_program(domain, [create_filter((), "=", label)], Term(path))
        noun, end = words.sample_path_noun(path), self.schema.get_end(domain, path)
        is_direct = len(path) == 1 or not self.schema.is_class(end)
        if (path[-1] < 0 and end == domain) or (is_direct and words.draw_bool(0.3)):
            wh_words = ["when"] if self.schema.domains[end].kind == "date" else []
            class_names = [words.sample_class_noun(end)] if self.schema.is_class(end) else []
            step = Step(words.get_phrases(max(path[-1], ~path[-1])), path[-1] < 0, class_names, wh_words)
            return QuestionTemplateSampler(self.rng).sample_question(step, name), program
        if self.schema.is_single_valued(path):
            forms = (f"what is the {noun} of {name}", f"what is {name}'s {noun}", f"what {noun} does {name} have")
            return words.choose(*forms, *forms[:2], f"{words.choose(*_REQUESTS[3:])} the {noun} of {name}"), program
        plural = pluralize(noun)
        if self.schema.is_class(end) and words.draw_bool(0.3):
            return f"how many {plural} does {name} have", dataclasses.replace(program, outputs=(Term(path, "count"),))
        return words.choose(
            f"which {plural} does {name} have", f"{words.choose(*_REQUESTS)} the {plural} of {name}"
        ), program

    def _ask_for_rows(self, domain: int) -> Question:
        self._require_named(domain)
        words, plural = self.words, self._sample_plural(domain)
        restrictions = self._sample_restrictions(domain, (0.03, 0.7, 0.25, 0.02))
        program = _create_program(domain, _list_filters(restrictions), Term())
        if restrictions and restrictions[-1].predicate and words.draw_bool(0.65):
            subject = _describe(plural, restrictions[:-1])
            return f"{words.choose('which', 'which', 'what')} {subject} {restrictions[-1].predicate}", program
        determiner = words.choose("the", "the", "all", "all the")
        return f"{words.choose(*_REQUESTS)} {determiner} {_describe(plural, restrictions)}", program

    def _ask_for_columns(self, domain: int) -> Question:
        attributes = dict(self._sample_attribute(domain) for _ in range(self.rng.choice((1, 1, 1, 2, 2, 3))))
        if self.schema.domains[domain].label_links and self.words.draw_bool(0.25):
            attributes = {(): "name", **attributes}
        restrictions = self._sample_restrictions(domain, (0.2, 0.65, 0.15))
        *others, last = attributes.values()
        nouns = f"{', '.join(others)} and {last}" if others else last if " of " in last else pluralize(last)
        phrase = _describe(self._sample_plural(domain), restrictions)
        text = f"{self.words.choose(*_REQUESTS)} the {nouns} of {self.words.choose('the', 'all', '')} {phrase}"
        return text, _create_program(domain, _list_filters(restrictions), *map(Term, attributes))

    def _ask_for_count(self, domain: int) -> Question:
        words, plural = self.words, self._sample_plural(domain)
        restrictions = self._sample_restrictions(domain, (0.08, 0.65, 0.27))
        phrase, filters = _describe(plural, restrictions), _list_filters(restrictions)
        if words.draw_bool(0.12):
            path = (self.sample_column(domain, "category"),)
            values = f"{words.choose('different', 'distinct', '')} {pluralize(words.sample_path_noun(path))}"
            text = f"how many {values} do the {phrase} have"
            return text, _create_program(domain, filters, Term(path, "count"))
        forms = [
            f"how many {phrase} are there",
            f"{words.choose('count the', 'what is the number of', 'number of')} {phrase}",
        ]
        if restrictions and restrictions[-1].predicate:
            forms += [f"how many {_describe(plural, restrictions[:-1])} {restrictions[-1].predicate}"] * 4
        return words.choose(*forms), _create_program(domain, filters, Term((), "count"))

    def _sample_quantity(self, domain: int) -> Term:
        """Return a numeric column of `domain`, or arithmetic between two."""
        quantities = self.get_columns(domain)["quantity"]
        paths: list[Path] = [(column,) for column in quantities]
        for route in self.get_routes(domain):
            if self.schema.is_single_valued(route) and len(route) == 1:
                paths += [(*route, c) for c in self.get_columns(self.schema.get_end(domain, route))["quantity"]]
        pairs = (
            (price, (column,)) for price in paths for column in quantities if self.words.is_revenue(price[-1], column)
        )
        if (pair := next(pairs, None)) and self.words.draw_bool(0.5):
            return Term(pair[0], None, "*", pair[1])
        first = self.choose(quantities)
        if self.words.draw_bool(0.06):
            second = self.choose([column for column in quantities if column != first])
            return Term((first,), None, self.choose(("+", "-", "/")), (second,))
        return Term((first,))

    def _sample_aggregate(self, term: Term, *options: Aggregate) -> Aggregate:
        """Choose among `options`, but do not add ages, ratings or rates."""
        words = {*self.words.get_words(term.path[-1])}
        is_additive = term.operator or not words & {
            "age",
            "rating",
            "rate",
            "price",
            "height",
            "level",
            "discount",
            "rank",
        }
        return self.choose([option for option in options if option != "sum" or is_additive])

    def _ask_for_aggregate(self, domain: int) -> Question:
        words, term = self.words, self._sample_quantity(domain)
        restrictions = self._sample_restrictions(domain, (0.2, 0.55, 0.25), is_plain=True)
        count = self.rng.choice((1,) * 9 + (2,))
        aggregates = list(dict.fromkeys(self._sample_aggregate(term, *_AGGREGATE_CHOICES) for _ in range(count)))
        noun, phrase = words.sample_term_noun(term), _describe(self._sample_plural(domain), restrictions)
        adjectives = " and ".join(words.choose(*_AGGREGATE_WORDS[aggregate]) for aggregate in aggregates)
        opening = words.choose("what is", "what is", "what was", "give me", "find")
        forms = [f"{opening} the {adjectives} {noun} {words.choose('of', 'of the', 'for', 'of all')} {phrase}"] * 2
        if aggregates == ["sum"]:
            amount = f"{'many' if noun.endswith('s') else 'much'} {noun}"
            forms.append(f"how {amount} do the {phrase} have {words.choose('in total', 'altogether', '')}")
        if (
            len(restrictions) == 1
            and restrictions[0].modifier.split()[0] in ("of", "for", "in", "from", "during")
            and not restrictions[0].adjective
        ):
            forms += (
                [f"what is the {adjectives} {noun} {restrictions[0].modifier}"]
                * 3
                * (term.operator == "*" or not self.is_named(domain))
            )
        outputs = [term._replace(aggregate=aggregate) for aggregate in aggregates]
        return words.choose(*forms), _create_program(domain, _list_filters(restrictions), *outputs)

    def _ask_for_sales(self, domain: int) -> Question:
        """Ask for the units or the money of the rows that refer to an entity, without naming those rows."""
        words, term, route = self.words, self._sample_quantity(domain), self.sample_route(domain, True)
        if not words.is_unit_count((term.operand or term.path)[-1]) or term.operator not in (None, "*"):
            raise SamplingError
        label, name = self.sample_entity(self.schema.get_end(domain, route))
        filters, suffix = [create_filter(route, "=", label)], ""
        if words.draw_bool(0.4):
            other_route = self.sample_route(domain, True) if words.draw_bool(0.8) else ()
            inner = self.sample_time_comparison(self.schema.get_end(domain, other_route))
            filters, suffix = [*filters, self.restrict_related(other_route, inner)], inner.modifier
        forms = (
            f"how many units of {name} {words.choose('were sold', 'did we sell', 'were ordered')}",
            f"how many units did {name} account for",
        )
        if term.operator:
            forms = (
                f"how much {words.choose('revenue', 'money')} did {name} {words.choose('bring in', 'generate')}",
                f"what were the total sales for {name}",
            )
        return f"{words.choose(*forms)} {suffix}", _create_program(domain, filters, term._replace(aggregate="sum"))

    def _ask_for_duration(self, domain: int) -> Question:
        first = self.sample_column(domain, "date")
        second = self.choose([column for column in self.get_columns(domain)["date"] if column > first])
        restrictions = self._sample_restrictions(domain, (0.5, 0.5), is_plain=True)
        span = f"between the {self.words.sample_link_noun(first)} and the {self.words.sample_link_noun(second)}"
        text = f"what is the average number of days {span} of {_describe(self._sample_plural(domain), restrictions)}"
        return text, _create_program(domain, _list_filters(restrictions), Term((second,), "mean", "-", (first,)))

    def _sample_limit(self) -> int:
        return self.rng.choice((2, 3, 3, 5, 5, 10)) if self.words.draw_bool(0.2) else 1

    def _ask_for_extreme(self, domain: int) -> Question:
        words, limit, is_high = self.words, self._sample_limit(), self.words.draw_bool(0.65)
        is_time = words.draw_bool(0.25)
        term = Term((self.sample_column(domain, "date", "year"),)) if is_time else self._sample_quantity(domain)
        restrictions = self._sample_restrictions(domain, (0.55, 0.4, 0.05), is_plain=True)
        noun = words.sample_class_noun(domain) if limit == 1 else self._sample_plural(domain)
        number, scale = (
            words.spell_number(float(limit)) * (limit > 1),
            None if term.operator else words.find_scale(term.path[0]),
        )
        superlatives = (
            (("earliest", "first"), ("latest", "most recent"))
            if is_time
            else (("lowest", "smallest"), ("highest", "largest"))
        )
        key, subject = (
            f"the {words.choose(*superlatives[is_high])} {words.sample_term_noun(term)}",
            _describe(noun, restrictions),
        )
        phrase = f"the {number} {subject} with {key}"
        if is_adjective := bool(scale) and words.draw_bool(0.6):
            phrase = f"the {number} {scale.superlatives[is_high]} {subject}"  # type: ignore[union-attr]
        ranking, filters = Ranking(term, is_high, limit), _list_filters(restrictions)
        if words.draw_bool(0.3) or not self.is_named(domain):
            path, attribute = self._sample_attribute(domain)
            return f"what is the {attribute} of {phrase}", _create_program(domain, filters, Term(path), ranking=ranking)
        program = _create_program(domain, filters, Term(), ranking=ranking)
        if limit == 1 and words.draw_bool(0.12):
            route = self.sample_route(domain, False)
            related = pluralize(words.sample_path_noun(route))
            return f"how many {related} does {phrase} have", dataclasses.replace(
                program, outputs=(Term(route, "count"),)
            )
        if not is_adjective and words.draw_bool(0.6):
            return f"which {number} {subject} {'has' if limit == 1 else 'have'} {key}", program
        openings = ("what is", "which is", "name") if limit == 1 else ("what are", "list", "name")
        return f"{words.choose(*openings)} {phrase}", program

    def _sample_grouping(self, domain: int) -> tuple[int, str, Term, str, list[Filter]]:
        """Return a root and its noun, an aggregate of `domain` for each root and its phrase, and the filters."""
        words, schema = self.words, self.schema
        route: Path = self.sample_route(domain) if words.draw_bool(0.7) else ()
        if not route or words.draw_bool(0.2):
            column = self.sample_column(schema.get_end(domain, route), "category", "category", "year", "date")
            route = (
                *route,
                column,
                *[step for step in schema.steps[schema.get_target(column)] if step >= 0][words.draw_bool(0.3) :][:1],
            )
        root, back = schema.get_end(domain, route), tuple(~step for step in reversed(route))
        if root == domain or schema.is_single_valued(back) or (schema.is_class(root) and not self.is_named(root)):
            raise SamplingError
        restrictions = self._sample_restrictions(domain, (0.65, 0.35), is_plain=True)
        if any(
            item.filter.quantifier != "where" or item.filter.clauses[0][0].term.path[:1] == route[:1]
            for item in restrictions
        ):
            raise SamplingError
        noun, phrase = words.sample_path_noun(route), _describe(self._sample_plural(domain), restrictions)
        if len(route) > 1 and not schema.is_class(root):
            owner = words.sample_path_noun(route[:-1])
            is_implied = noun in DATE_PARTS and [route[-2]] == self.get_columns(domain)["date"][:1]
            noun = noun if is_implied else f"{owner.removesuffix(' date')} {noun}"
        filters = [self.restrict_related(back, item) for item in restrictions]
        if not self.get_columns(domain)["quantity"] or words.draw_bool(0.45 if self.is_named(domain) else 0.1):
            return root, noun, Term(back, "count"), phrase, filters
        term = self._sample_quantity(domain)
        aggregate = self._sample_aggregate(term, "sum", "sum", "mean")
        is_implied = aggregate == "sum" and words.draw_bool(0.4)
        measure = f"{'' if is_implied else words.choose(*_AGGREGATE_WORDS[aggregate])} {words.sample_term_noun(term)}"
        if restrictions or words.draw_bool(0.4):
            measure += f" of {phrase}"
        operand = back + term.operand if term.operator else ()
        return root, noun, Term(back + term.path, aggregate, term.operator, operand), measure, filters

    def _ask_for_top_group(self, domain: int) -> Question:
        words, (root, noun, term, phrase, filters) = self.words, self._sample_grouping(domain)
        limit, is_high = self._sample_limit(), words.draw_bool(0.8)
        superlatives = (
            (("fewest", "least number of"), ("most", "most", "largest number of"))
            if term.aggregate == "count"
            else (("lowest",), ("highest", "largest"))
        )
        key, number = f"the {words.choose(*superlatives[is_high])} {phrase}", words.spell_number(float(limit))
        forms = [f"which {noun} {words.choose('has', 'had')} {key}"] * 3 + [
            f"{words.choose(*_REQUESTS[3:], 'what is')} the {noun} with {key}"
        ]
        if limit > 1:
            forms = [f"which {number} {pluralize(noun)} have {key}", f"list the {number} {pluralize(noun)} with {key}"]
            measure = f"number of {phrase}" if term.aggregate == "count" else phrase
            forms += [f"what are the top {number} {pluralize(noun)} by {measure}"] * is_high
        elif is_high and term.aggregate == "count" and not self.schema.is_class(root):
            forms += [
                f"what is the most {words.choose('common', 'frequent')} {noun} {words.choose('of', 'among')} {phrase}"
            ] * 2
        return words.choose(*forms), _create_program(root, filters, Term(), ranking=Ranking(term, is_high, limit))

    def _ask_for_each_group(self, domain: int) -> Question:
        words, (root, noun, term, phrase, filters) = self.words, self._sample_grouping(domain)
        measure = f"number of {phrase}" if term.aggregate == "count" else phrase
        if term.aggregate == "count" and words.draw_bool(0.2):
            return f"what is the average {measure} per {noun}", _create_program(
                root, filters, term._replace(outer="mean")
            )
        forms = [
            f"show the {measure} {words.choose('for each', 'by')} {noun}",
            f"for each {noun}, what is the {measure}",
        ]
        forms += [f"how many {phrase} does each {noun} have"] * 2 * (term.aggregate == "count")
        return words.choose(*forms), _create_program(root, filters, Term(), term)

    def _ask_for_order(self, domain: int) -> Question:
        self._require_named(domain)
        column, is_descending = self.sample_column(domain, "quantity", "date", "year"), self.words.draw_bool(0.5)
        restrictions, noun = self._sample_restrictions(domain, (0.5, 0.5), True), self.words.sample_link_noun(column)
        orders = (
            (f"in descending order of {noun}", f"by {noun}, highest first")
            if is_descending
            else (f"in ascending order of {noun}", f"sorted by {noun}")
        )
        text = f"list the {_describe(self._sample_plural(domain), restrictions)} {self.words.choose(*orders)}"
        return text, _create_program(
            domain, _list_filters(restrictions), Term(), ranking=Ranking(Term((column,)), is_descending)
        )

    def _ask_for_both(self, domain: int) -> Question:
        self._require_named(domain)
        route = self.sample_route(domain, False)
        (first, first_name), (second, second_name) = (
            self.sample_entity(self.schema.get_end(domain, route)) for _ in range(2)
        )
        if first == second:
            raise SamplingError
        filters = [create_filter(route, "=", first), create_filter(route, "=", second, quantifier="with")]
        text = f"which {self._sample_plural(domain)} have both {first_name} and {second_name}"
        return text, _create_program(domain, filters, Term())

    def _ask_yes_or_no(self, domain: int) -> Question:
        restriction, noun = self.sample_row_restriction(domain), self.words.sample_class_noun(domain)
        program = _create_program(domain, [restriction.filter], Term())
        verb, _, rest = restriction.predicate.partition(" ")
        if verb not in ("are", "were", "have") or self.words.draw_bool(0.3):
            restrictions = [restriction, *self._sample_restrictions(domain, (0.3, 0.7), is_plain=True)]
            if len({item.filter.clauses[0][0].term.path[:1] for item in restrictions}) < len(restrictions):
                raise SamplingError
            forms = (
                f"are there any {_describe(pluralize(noun), restrictions)}",
                f"is there {add_article(_describe(noun, restrictions))}",
            )
            return self.words.choose(*forms), _create_program(domain, _list_filters(restrictions))
        label, name = self.sample_entity(domain)
        if self.words.draw_bool(0.4):
            label = self.choose(run_program(self.database, program).columns[0].values[:MAX_ANSWERS].to_pylist())
            name = f"{noun * label.isdecimal()} {self.spell_text(label)}"
        text = {"are": f"is {name} {rest}", "were": f"was {name} {rest}", "have": f"does {name} have {rest}"}[verb]
        return text, _create_program(domain, [create_filter((), "=", label), restriction.filter])

    def sample_template(self) -> Callable[[int], Question]:
        weights = {
            self._ask_about_entity: 20,
            self._ask_for_rows: 19,
            self._ask_for_columns: 8,
            self._ask_for_count: 15,
            self._ask_for_aggregate: 12,
            self._ask_for_extreme: 10,
            self._ask_for_top_group: 10,
            self._ask_for_each_group: 3,
            self._ask_yes_or_no: 4,
            self._ask_for_order: 1,
            self._ask_for_both: 1,
            self._ask_for_duration: 0.5,
            self._ask_for_sales: 3,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def sample_question(self, template: Callable[[int], Question]) -> GeneratedQuestion:
        """Raise `SamplingError` or `ProgramError` unless the result is informative."""
        text, program = template(self.choose(self._weighted_classes))
        check_program(self.schema, program)
        result, limit = run_program(self.database, program), program.ranking and program.ranking.limit
        is_aggregate = any(term.aggregate for term in program.outputs)
        if not 0 < result.row_count <= (limit + 2 if limit else MAX_ANSWERS) or (
            limit and not is_aggregate and result.row_count < limit
        ):
            raise SamplingError
        if (
            (answers := list(dict.fromkeys(result.list_answers()))) == ["0"]
            and is_aggregate
            and self.words.draw_bool(0.9)
        ):
            raise SamplingError
        text = " ".join(text.split())
        end = "?" if _QUESTION_START.match(text) else "."
        return GeneratedQuestion(
            text if self.words.draw_bool(0.15) else text[0].upper() + text[1:] + end, program, answers
        )


def iterate_questions(database: Database, seed: int) -> Iterator[GeneratedQuestion]:
    """Yield distinct questions over `database`, which depend only on it and on `seed`, until it has no more."""
    sampler, seen, failure_count = _QuestionSampler(database, random.Random(seed)), set[str](), 0
    wording_counts = collections.Counter[Program]()
    while (failure_count := failure_count + 1) <= _MAX_FAILURES:
        template = sampler.sample_template()
        for _ in range(_ATTEMPTS_PER_TEMPLATE):
            with contextlib.suppress(SamplingError, ProgramError):
                generated = sampler.sample_question(template)
                if (key := generated.question.lower().rstrip("?.")) not in seen and wording_counts[
                    generated.program
                ] < _MAX_WORDINGS:
                    seen.add(key)
                    wording_counts[generated.program] += 1
                    failure_count = 0
                    break
        if not failure_count:
            yield generated


def generate_questions(database: Database, count: int, seed: int) -> list[Question]:
    """Return up to `count` distinct questions over `database`, each with its program."""
    return [(item.question, item.program) for item in itertools.islice(iterate_questions(database, seed), count)]
