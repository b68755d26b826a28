"""Samples the English words for the classes, columns and values of a typed KB."""

import functools
import random
import re
from typing import NamedTuple

from graphstore.kb.programs.language import Period, Term
from graphstore.kb.programs.results import format_cell
from graphstore.kb.typed.schema import Path, Schema, Step
from graphstore.text.english import MONTH_NAMES, PREPOSITIONS
from graphstore.text.naming import split_local_name, stem_word
from pipelines.kb.generate.phrasing import Phrases
from pipelines.kb.names.lexicon import find_entries

_SMALL_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_PLURALS = {"person": "people", "child": "children", "man": "men", "woman": "women"}
_PLURALS |= {word: word for word in ("staff", "series", "species", "personnel", "equipment", "aircraft")}
_SINGULARS = {plural: singular for singular, plural in _PLURALS.items()} | {"movies": "movie"}
_BROAD_WORDS = ("address", "date", "time", "day", "title", "name", "unit", "category", "type", "state", "number")
"""Their synonyms in the lexicon are too loose for the name of a column."""
_PRICE = re.compile(r"price|cost|rate|fee")
_QUANTITY = re.compile(r"quantity|qty|units|hours|amount|stock")


class Scale(NamedTuple):
    """The adjectives for the low and for the high values of a column."""

    comparatives: tuple[str, str]
    superlatives: tuple[str, str]


_SCALES = {
    pattern: Scale(*(tuple(pair.split("/")) for pair in words.split(",")))  # type: ignore[arg-type]
    for pattern, words in {
        "price|cost|fee": "cheaper/more expensive,cheapest/most expensive",
        "age": "younger/older,youngest/oldest",
        "birth|born|dob|birthdate|birthday": "older/younger,oldest/youngest",
        "height": "shorter/taller,shortest/tallest",
        "elevation|altitude": "lower/higher,lowest/highest",
        "length|duration|milliseconds|minutes|runtime|distance": "shorter/longer,shortest/longest",
        "weight|mass": "lighter/heavier,lightest/heaviest",
        "size|area|population|capacity|bytes": "smaller/larger,smallest/largest",
        "speed": "slower/faster,slowest/fastest",
        "salary|wage|pay": "paid less/paid more,lowest paid/best paid",
        "rating|stars": "rated lower/rated higher,worst rated/best rated",
    }.items()
}


def pluralize(noun: str) -> str:
    *modifiers, word = singularize(noun).split()
    regular = re.sub(r"(?<=[^aeiou])y$", "ie", word) + ("es" if re.search(r"(s|x|ch|sh)$", word) else "s")
    return " ".join([*modifiers, _PLURALS.get(word, regular)])


def singularize(noun: str) -> str:
    *modifiers, word = noun.split()
    regular = re.sub(r"(?<=ss)es$|(?<=x)es$|(?<=[cs]h)es$|(?<=.[^siu])s$", "", re.sub(r"(?<=..)ies$", "y", word))
    return " ".join([*modifiers, _SINGULARS.get(word, regular)])


def add_article(noun: str) -> str:
    return f"{'an' if re.match('[aeio]|u(?!ni|s)', noun) else 'a'} {noun}"


class Vocabulary:
    def __init__(self, schema: Schema, rng: random.Random) -> None:
        self._schema, self._rng = schema, rng
        self.get_phrases = functools.cache(lambda link: Phrases.from_label(schema.links[link].name))

    def choose(self, *options: str) -> str:
        return self._rng.choice(options)

    def draw_bool(self, probability: float) -> bool:
        return self._rng.random() < probability

    def get_words(self, link: int) -> list[str]:
        return split_local_name(self._schema.links[link].name) or ["value"]

    def sample_class_noun(self, domain: int) -> str:
        words = split_local_name(self._schema.domains[domain].name.split(" or ")[0]) or ["item"]
        synonyms = [noun for entry in find_entries(singularize(words[0])) for noun in entry.nouns]
        if len(words) == 1 and singularize(words[0]) not in _BROAD_WORDS and synonyms and self.draw_bool(0.1):
            return self.choose(*synonyms)
        return singularize(" ".join(words[-1:] if self.draw_bool(0.15) else words))

    def sample_link_noun(self, link: int) -> str:
        words, nouns = self.get_words(link), self.get_phrases(link).nouns
        owner, target = self._schema.links[link][1:3]
        if self._schema.is_class(target) and (not nouns or PREPOSITIONS & {*words} or words[-1] == "id"):
            return self.choose(*nouns[1:]) if owner == target and nouns[1:] else self.sample_class_noun(target)
        # Within a compound, a synonym often has the wrong sense: "unit price" is not "team price".
        if len(words) == 1 and words[0] not in _BROAD_WORDS and nouns and self.draw_bool(0.25):
            return self.choose(*nouns)
        if self.is_unit_count(link) and self.draw_bool(0.4):
            return self.choose("units", "units sold", "units ordered")
        repeats_class = stem_word(words[0]) in map(stem_word, split_local_name(self._schema.domains[owner].name))
        return " ".join(words[1:] if words[1:] and repeats_class and self.draw_bool(0.6) else words)

    def sample_path_noun(self, path: Path) -> str:
        """Return a noun for the nodes at the end of `path`."""
        step = path[-1]
        return self.sample_link_noun(step) if step >= 0 else self.sample_class_noun(self._schema.get_target(step))

    def sample_term_noun(self, term: Term) -> str:
        first, second = self.sample_path_noun(term.path), self.sample_path_noun(term.operand or term.path)
        if term.operator == "*" and self.draw_bool(0.8):
            is_stock = "stock" in self.get_words(term.operand[-1])
            return (
                self.choose("stock value", "inventory value") if is_stock else self.choose("revenue", "sales", "value")
            )
        forms = {
            None: (first,),
            "*": (f"{first} times {second}",),
            "+": (f"{first} plus {second}", f"sum of {first} and {second}"),
            "-": (f"difference between {first} and {second}", f"{first} minus {second}"),
            "/": (f"ratio of {first} to {second}", f"{first} per {singularize(second)}"),
        }
        return self.choose(*forms[term.operator])

    def is_unit_count(self, column: Step) -> bool:
        return self.get_words(column) in (["quantity"], ["qty"])

    def is_revenue(self, price: Step, quantity: Step) -> bool:
        """Whether the product of the columns `price` and `quantity` is an amount of money."""
        names = [" ".join(self.get_words(column)) for column in (price, quantity)]
        return bool(_PRICE.search(names[0]) and _QUANTITY.search(names[1]) and not _PRICE.search(names[1]))

    def find_scale(self, column: Step) -> Scale | None:
        words = self.get_words(column)
        return next((scale for key, scale in _SCALES.items() if {*key.split("|")} & {*words}), None)

    def sample_participle(self, column: Step) -> str:
        """Return the event that the date or year `column` records, such as "born", or ''."""
        words = [word for word in self.get_words(column) if word not in ("date", "year", "time", "at", "on", "of")]
        if len(words) != 1:
            return ""
        verbs = [verb for entry in find_entries(words[0]) for verb in entry.head_verbs]
        participles = [word for word in (*words, *verbs) if re.fullmatch(r"\w+ed|born|built", word)]
        return self.choose(*participles) if participles else ""

    def spell_number(self, number: float) -> str:
        if number in range(len(_SMALL_NUMBERS)) and self.draw_bool(0.4):
            return _SMALL_NUMBERS[int(number)]
        return (
            f"{int(number):,}"
            if number >= 10_000 and number.is_integer() and self.draw_bool(0.5)
            else format_cell(number)
        )

    def spell_period(self, period: Period) -> str:
        if not period.month:
            return str(period.year)
        month = f"{MONTH_NAMES[period.month - 1].title()}"
        if not period.day:
            return f"{month} {period.year}"
        return self.choose(str(period), f"{period.day} {month} {period.year}", f"{month} {period.day}, {period.year}")
