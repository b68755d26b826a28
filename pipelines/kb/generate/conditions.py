"""Samples conditions on the rows of a typed KB, with their wording."""

import collections
import datetime
import functools
import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graphstore.kb.programs.language import Comparator, Condition, Filter, Period, Program, Quantifier, Term, Value
from graphstore.kb.programs.rewriting import map_paths
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.schema import Path, Step
from graphstore.text.english import PREPOSITIONS
from pipelines.kb.generate.vocabulary import Vocabulary, add_article, pluralize

_MAX_VALUE_LENGTH = 50
_MAX_ROUTE_LENGTH = 3
_IDENTIFIER_WORDS = frozenset(("id", "key", "code", "zip", "phone", "fax", "extension", "isbn", "ssn", "url", "path"))
_PLACE_WORDS = frozenset(("city", "country", "state", "region", "location", "town", "continent", "county", "district"))
_COMPARISONS: dict[Comparator, tuple[str, ...]] = {
    ">": ("more than {}", "over {}", "above {}", "greater than {}"),
    "<": ("less than {}", "under {}", "below {}"),
    ">=": ("at least {}", "{} or more"),
    "<=": ("at most {}", "{} or less", "no more than {}"),
    "=": ("{}", "exactly {}"),
    "between": ("between {} and {}", "from {} to {}"),
}
_TIME_COMPARISONS: dict[Comparator, tuple[str, ...]] = {
    "=": ("in {}", "in {}", "during {}"),
    ">": ("after {}",),
    "<": ("before {}",),
    ">=": ("since {}", "in {} or later"),
    "<=": ("in {} or earlier", "up to {}"),
    "between": _COMPARISONS["between"],
}
_COMPARATOR_WEIGHTS = (5, 4, 1.5, 1, 1, 1.5)


class SamplingError(Exception):
    """The schema or the data lack what the sampled construct needs, so the caller samples another."""


class Restriction(NamedTuple):
    filter: Filter
    modifier: str
    """Follows a noun: "with a price above 10"."""
    predicate: str = ""
    """Follows a plural subject: "have a price above 10"."""
    adjective: str = ""
    """Precedes a noun. The last two may be empty."""


def create_filter(path: Path, comparator: Comparator, *values: Value, quantifier: Quantifier = "where") -> Filter:
    return Filter(quantifier, ((Condition(Term(path), comparator, values),),))


def _restrict_by_possession(filter_: Filter, possession: str) -> Restriction:
    return Restriction(filter_, f"with {possession}", f"have {possession}")


def _restrict_by_state(filter_: Filter, state: str, adjective: str = "") -> Restriction:
    return Restriction(filter_, state, f"are {state}", adjective)


class ConditionSampler:
    def __init__(self, database: Database, rng: random.Random) -> None:
        self.database, self.schema, self.rng = database, database.schema, rng
        self.words = Vocabulary(self.schema, rng)
        self.get_columns, self.get_routes = functools.cache(self._group_columns), functools.cache(self._list_routes)

    def choose[T](self, options: Sequence[T]) -> T:
        if not options:
            raise SamplingError
        return self.rng.choice(options)

    def call_weighted[T](self, weights: Iterable[tuple[Callable[[int], T], float]], domain: int) -> T:
        functions, numbers = zip(*weights, strict=True)
        return self.rng.choices(functions, numbers)[0](domain)

    def _get_role(self, column: Step) -> str:
        link, words = self.schema.links[column], self.words.get_words(column)
        _, kind, size, _ = self.schema.domains[link.target]
        edge_count, values = len(self.database.get_edges(column).heads), self.database.get_values(link.target)
        if column in self.schema.domains[link.source].label_links or not size:
            return "label"
        if link.is_key or words[-1] in _IDENTIFIER_WORDS or (kind == "number" and words[-1] in ("number", "no")):
            return "identifier"
        if kind == "number" and values[0].as_py() > 1000 and values[-1].as_py() < 2100 and "year" in words:
            return "year"
        if kind == "text":
            return "category" if 1 < size < 0.8 * edge_count else "text"
        return "quantity" if kind == "number" else kind

    def _group_columns(self, domain: int) -> dict[str, list[Step]]:
        columns = collections.defaultdict(list)
        for step in self.schema.steps[domain]:
            if step >= 0 and not self.schema.is_class(self.schema.get_target(step)):
                columns[self._get_role(step)].append(step)
        return columns

    def sample_column(self, domain: int, *roles: str) -> Step:
        return self.choose([column for role in roles for column in self.get_columns(domain)[role]])

    def is_named(self, domain: int) -> bool:
        """Whether the rows of `domain` have labels of their own, unlike those of a junction table."""
        links = [self.schema.links[step] for step in self.schema.steps[domain] if step >= 0]
        has_label_columns = any(self.schema.domains[other].label_links for other in self.schema.classes)
        return bool(self.schema.domains[domain].label_links) or not (has_label_columns or any(x.is_key for x in links))

    def _list_routes(self, domain: int) -> list[Path]:
        """Return the shortest paths to other classes that their last step identifies, and all single steps."""
        schema, reached = self.schema, {domain}
        routes: list[Path] = []
        frontier: list[Path] = [()]
        for _ in range(_MAX_ROUTE_LENGTH):
            frontier = [
                (*path, step)
                for path in frontier
                for step in schema.steps[schema.get_end(domain, path)]
                if schema.is_class(target := schema.get_target(step))
                and (not path or target not in reached)
                # Rows that only share a parent are unrelated.
                and not (step < 0 and path and schema.is_single_valued(path[-1:]))
            ]
            counts = collections.Counter(
                path[-1] if path[-1] >= 0 else ~schema.get_target(path[-1]) for path in frontier
            )
            frontier = [
                path for path in frontier if counts[path[-1] if path[-1] >= 0 else ~schema.get_target(path[-1])] == 1
            ]
            reached.update(schema.get_end(domain, path) for path in frontier)
            routes += frontier
            frontier = [path for path in frontier if schema.get_end(domain, path) != domain]
        return routes

    def sample_route(self, domain: int, is_single_valued: bool | None = None) -> Path:
        routes = [r for r in self.get_routes(domain) if is_single_valued in (None, self.schema.is_single_valued(r))]
        return self.choose([route for route in routes for _ in range(1 + _MAX_ROUTE_LENGTH - len(route))])

    def sample_value(self, column: Step) -> str | float | datetime.datetime:
        tails = self.database.get_edges(column).tails
        return self.database.get_values(self.schema.get_target(column))[tails[self.choose(range(len(tails)))]].as_py()

    def spell_text(self, text: object) -> str:
        spelling = str(text).replace("_", " ").strip()
        if len(spelling) > _MAX_VALUE_LENGTH or not re.search(r"\w", spelling) or re.search(r"\n|://|^_:", str(text)):
            raise SamplingError
        return spelling

    def sample_entity(self, domain: int) -> tuple[str, str]:
        """Return the label of a row of `domain`, and a phrase for that row."""
        labels = self.database.get_values(domain)
        label = labels[self.choose(range(len(labels) * self.is_named(domain)))].as_py()
        noun, spelling = self.words.sample_class_noun(domain), self.spell_text(label)
        if any(map(str.isdecimal, spelling)) and " " not in spelling:
            return label, f"{noun} {spelling}"
        return label, self.words.choose(*[spelling] * 8, f"the {noun} {spelling}", f"the {noun} named {spelling}")

    def _sample_equality(self, domain: int) -> Restriction:
        words, column = self.words, self.sample_column(domain, "category", "category", "category", "text")
        noun, values = words.sample_link_noun(column), [str(self.sample_value(column))]
        values += [str(self.sample_value(column))] * words.draw_bool(0.12)
        comparator: Comparator = "!=" if len(values) == 1 and words.draw_bool(0.12) else "="
        filter_ = Filter("where", (tuple(Condition(Term((column,)), comparator, (v,)) for v in dict.fromkeys(values)),))
        text = " or ".join(map(self.spell_text, dict.fromkeys(values)))
        if _PLACE_WORDS & {*words.get_words(column)} and words.draw_bool(0.75):
            *events, _ = words.get_words(column)
            prepositions = ("in", "in", "from", "located in") if comparator == "=" else ("outside", "not in")
            if not events:
                return _restrict_by_state(filter_, f"{words.choose(*prepositions)} {text}")
        if comparator == "!=":
            return Restriction(filter_, f"whose {noun} is not {text}", f"have {add_article(noun)} other than {text}")
        restriction = _restrict_by_possession(
            filter_, words.choose(f"{noun} {text}", f"the {noun} {text}", f"{text} as {noun}")
        )
        if words.draw_bool(0.35):
            return restriction._replace(modifier=f"whose {noun} is {text}")
        is_adjective = column in self.get_columns(domain)["category"] and len(text) > 2 and words.draw_bool(0.4)
        return restriction._replace(predicate=f"are {text}", adjective=text) if is_adjective else restriction

    def sample_comparison(
        self, sample_bound: Callable[[], float | Period], forms: dict[Comparator, tuple[str, ...]] = _COMPARISONS
    ) -> tuple[Comparator, list[float | Period], str]:
        """Return a comparator, its values from `sample_bound`, and their wording from `forms`."""
        comparator = self.rng.choices(list(forms), _COMPARATOR_WEIGHTS)[0]
        values = sorted({sample_bound() for _ in range(1 + (comparator == "between"))})
        if comparator == "between" and len(values) < 2:
            raise SamplingError
        spell = self.words.spell_period if isinstance(values[0], Period) else self.words.spell_number
        return comparator, values, self.words.choose(*forms[comparator]).format(*map(spell, values))  # type: ignore[arg-type]

    def _sample_number_comparison(self, domain: int) -> Restriction:
        column, digits = self.sample_column(domain, "quantity"), self.rng.choice((1, 2))
        noun, scale = self.words.sample_link_noun(column), self.words.find_scale(column)
        comparator, values, text = self.sample_comparison(lambda: float(f"{self.sample_value(column):.{digits}g}"))
        filter_ = create_filter((column,), comparator, *values)
        if scale and comparator in ("<", ">") and self.words.draw_bool(0.4):
            bound = self.words.spell_number(values[0])  # type: ignore[arg-type]
            return _restrict_by_state(filter_, f"{scale.comparatives[comparator == '>']} than {bound}")
        if re.search(r"\w[^su]s\b", noun):
            return _restrict_by_possession(filter_, f"{text} {noun}")
        has_preposition = text.split()[0] in PREPOSITIONS
        restriction = _restrict_by_possession(filter_, f"{add_article(noun)} {'' if has_preposition else 'of'} {text}")
        return restriction._replace(modifier=f"whose {noun} is {text}") if self.words.draw_bool(0.3) else restriction

    def sample_time_comparison(self, domain: int) -> Restriction:
        words, column = self.words, self.sample_column(domain, "date", "year")
        part_count = self.rng.choices((1, 2, 3), (6, 2, 1))[0]

        def sample_bound() -> float | Period:
            value = self.sample_value(column)
            return Period(*value.timetuple()[:part_count]) if isinstance(value, datetime.datetime) else float(value)

        comparator, values, text = self.sample_comparison(sample_bound, _TIME_COMPARISONS)
        text = re.sub("^(in|during) ", "on ", text) if isinstance(values[0], Period) and values[0].day else text
        filter_, participle = create_filter((column,), comparator, *values), words.sample_participle(column)
        times = self.get_columns(domain)["date"] + self.get_columns(domain)["year"]
        if participle and words.draw_bool(0.8):
            return Restriction(
                filter_, f"{participle} {text}", f"{'' if participle == 'died' else 'were'} {participle} {text}"
            )
        if column == min(times) and not participle and words.draw_bool(0.8):
            return Restriction(filter_, text)
        return _restrict_by_possession(filter_, f"{add_article(words.sample_link_noun(column))} {text}")

    def _sample_flag(self, domain: int) -> Restriction:
        column, value = self.sample_column(domain, "boolean"), self.words.draw_bool(0.7)
        name = " ".join(self.words.get_words(column)).removeprefix("is ").removesuffix(" yn")
        filter_ = create_filter((column,), "=", value)
        if name.startswith("has "):
            return _restrict_by_possession(filter_, name[4:] if value else f"no {name[4:]}")
        return (
            Restriction(filter_, f"marked as {name}", f"are {name}", name)
            if value
            else _restrict_by_state(filter_, f"not {name}")
        )

    def _sample_substring_test(self, domain: int) -> Restriction:
        column = self.sample_column(domain, "label", "text")
        parts = re.findall(r"[^\W\d_]{3,}", value) if isinstance(value := self.sample_value(column), str) else []
        noun, word = self.words.sample_link_noun(column), self.choose(parts)
        tests: list[tuple[Comparator, str, str]] = [
            ("contains", word, self.words.choose("contains", "includes", "mentions")),
            ("contains", word, "contains"),
            ("starts", parts[0][0], self.words.choose("starts with", "begins with")),
            ("ends", parts[-1][-3:], "ends with"),
            ("lacks", word, "does not contain"),
        ]
        comparator, text, verb = self.choose(tests)
        quoted = self.words.choose(f"'{text}'", f'"{text}"')
        return Restriction(
            create_filter((column,), comparator, text),
            f"whose {noun} {verb} {quoted}",
            f"have {add_article(noun)} that {verb} {quoted}",
        )

    def _sample_existence(self, domain: int) -> Restriction:
        if self.words.draw_bool(0.7):
            path = self.sample_route(domain, False)
            noun = pluralize(self.words.sample_path_noun(path))
        else:
            path = (self.sample_column(domain, "text", "category", "date", "identifier"),)
            noun = self.words.sample_path_noun(path)
        if self.words.draw_bool(0.2):
            return _restrict_by_possession(create_filter(path, "exists"), f"any {noun}")
        filter_ = create_filter(path, "exists", quantifier="without")
        choose = self.words.choose
        return Restriction(
            filter_,
            choose(f"with no {noun}", f"without any {noun}"),
            choose(f"have no {noun}", f"do not have any {noun}"),
        )

    def _sample_relative_comparison(self, domain: int) -> Restriction:
        words, column = self.words, self.sample_column(domain, "quantity")
        noun, scale, is_high = words.sample_link_noun(column), words.find_scale(column), words.draw_bool(0.65)
        other, subprogram = words.choose("average", "the average"), Program(domain, outputs=(Term((column,), "mean"),))
        if words.draw_bool(0.5):
            label, other = self.sample_entity(domain)
            subprogram = Program(domain, (create_filter((), "=", label),), outputs=(Term((column,)),))
        filter_ = create_filter((column,), ">" if is_high else "<", subprogram)
        if scale and words.draw_bool(0.6):
            return _restrict_by_state(filter_, f"{scale.comparatives[is_high]} than {other}")
        return _restrict_by_possession(filter_, f"a {'higher' if is_high else 'lower'} {noun} than {other}")

    def _sample_date_order(self, domain: int) -> Restriction:
        first = self.sample_column(domain, "date")
        second = self.choose([column for column in self.get_columns(domain)["date"] if column != first])
        comparator, word = self.choose([(">", "after"), ("<", "before")])
        first_noun, second_noun = map(self.words.sample_link_noun, (first, second))
        filter_ = create_filter((first,), comparator, Term((second,)))  # type: ignore[arg-type]
        return _restrict_by_possession(filter_, f"{add_article(first_noun)} {word} the {second_noun}")

    def _sample_shared_value(self, domain: int) -> Restriction:
        label, name = self.sample_entity(domain)
        is_column = self.words.draw_bool(0.5)
        path = (self.sample_column(domain, "category"),) if is_column else self.sample_route(domain, True)
        subprogram = Program(domain, (create_filter((), "=", label),), outputs=(Term(path),))
        clauses = create_filter(path, "=", subprogram).clauses + create_filter((), "!=", label).clauses
        return _restrict_by_possession(
            Filter("where", clauses), f"the same {self.words.sample_path_noun(path)} as {name}"
        )

    def sample_own_restriction(self, domain: int) -> Restriction:
        """Sample a condition on a column of `domain`."""
        columns = self.get_columns(domain)
        weights = {
            self._sample_equality: 5 * bool(columns["category"]) + 1,
            self._sample_number_comparison: 4 * bool(columns["quantity"]),
            self.sample_time_comparison: 4 * bool(columns["date"] or columns["year"]),
            self._sample_flag: 1.5 * bool(columns["boolean"]),
            self._sample_substring_test: 0.5,
        }
        return self.call_weighted(weights.items(), domain)

    def _sample_related_entity(self, domain: int) -> Restriction:
        words, route = self.words, self.sample_route(domain)
        label, name = self.sample_entity(target := self.schema.get_end(domain, route))
        phrases, noun = words.get_phrases(max(route[-1], ~route[-1])), words.sample_path_noun(route)
        filter_ = create_filter(route, "=", label)
        if not self.schema.is_single_valued(route) and words.draw_bool(0.2):
            if words.draw_bool(0.6):
                return Restriction(filter_._replace(quantifier="without"), f"without {name}", f"do not have {name}")
            other_label, other_name = self.sample_entity(target)
            clauses = ((*filter_.clauses[0], Condition(Term(route), "=", (other_label,))),)
            return _restrict_by_possession(Filter("where", clauses), f"{name} or {other_name}")
        verbs = phrases.head_verbs if route[-1] >= 0 else phrases.tail_verbs
        if verbs and len(route) == 1 and words.draw_bool(0.5):
            verb = words.choose(*verbs)
            is_state = verb.split()[0] in PREPOSITIONS or re.match(r"\w+(ed|en|de|rn) \w+$", verb)
            return (
                _restrict_by_state(filter_, f"{verb} {name}")
                if is_state
                else Restriction(filter_, f"that {verb} {name}", f"{verb} {name}")
            )
        if target != domain and noun == words.sample_class_noun(target) and words.draw_bool(0.7):
            prepositions = ("in", "from") if noun in _PLACE_WORDS else ("of", "for", "from", "with")
            return Restriction(filter_, f"{words.choose(*prepositions)} {name}")
        spelling = self.spell_text(label)
        return Restriction(
            filter_,
            words.choose(f"whose {noun} is {spelling}", f"with {noun} {spelling}"),
            f"have the {noun} {spelling}",
        )

    def restrict_related(self, route: Path, restriction: Restriction) -> Filter:
        """Return the filter of `restriction`, applied to the rows at the end of `route`."""
        return map_paths(Program(0, (restriction.filter,)), lambda path: route + path).filters[0]

    def _sample_related_restriction(self, domain: int) -> Restriction:
        route = self.sample_route(domain)
        inner = self.sample_own_restriction(self.schema.get_end(domain, route))
        noun, filter_ = self.words.sample_path_noun(route), self.restrict_related(route, inner)
        if self.schema.is_single_valued(route):
            phrase = add_article(f"{inner.adjective} {noun}" if inner.adjective else f"{noun} {inner.modifier}")
            return Restriction(filter_, f"{self.words.choose('of', 'with', 'from', 'for')} {phrase}", f"have {phrase}")
        phrase = f"{inner.adjective} {pluralize(noun)}" if inner.adjective else f"{pluralize(noun)} {inner.modifier}"
        if self.words.draw_bool(0.25):
            return _restrict_by_possession(filter_._replace(quantifier="without"), f"no {phrase}")
        return _restrict_by_possession(filter_, phrase)

    def _sample_count_comparison(self, domain: int) -> Restriction:
        route = self.sample_route(domain, False)
        rows = self.schema.get_end(domain, route)
        max_count = max(3, min(2 * self.database.get_size(rows) // (self.database.get_size(domain) or 1), 50))
        comparator, values, text = self.sample_comparison(lambda: float(self.rng.randint(2, max_count)))
        clauses: tuple[tuple[Condition, ...], ...] = ((Condition(Term(route, "count"), comparator, tuple(values)),),)
        phrase = f"{text} {pluralize(self.words.sample_path_noun(route))}"
        if self.words.draw_bool(0.3):
            inner = self.sample_own_restriction(rows)
            clauses, phrase = self.restrict_related(route, inner).clauses + clauses, f"{phrase} {inner.modifier}"
        return _restrict_by_possession(Filter("where", clauses), phrase)

    def sample_row_restriction(self, domain: int) -> Restriction:
        """Sample a condition that has no aggregate and no subprogram."""
        weights = {self.sample_own_restriction: 5, self._sample_related_entity: 4, self._sample_related_restriction: 1}
        return self.call_weighted(weights.items(), domain)

    def sample_restriction(self, domain: int) -> Restriction:
        weights = {
            self.sample_row_restriction: 20,
            self._sample_related_restriction: 1.5,
            self._sample_count_comparison: 2.5,
            self._sample_existence: 3,
            self._sample_relative_comparison: 1.5,
            self._sample_shared_value: 0.7,
            self._sample_date_order: 0.7,
        }
        return self.call_weighted(weights.items(), domain)
