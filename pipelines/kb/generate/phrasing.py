"""Sampling English phrasings of a relation path, using only the names of the relations."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphstore.text.english import FUNCTION_WORDS, PREPOSITIONS
from graphstore.text.naming import split_local_name, stem_word
from pipelines.kb.names.lexicon import Entry, find_entries

_GENERIC_WH_WORDS = ("who", "what")
_OPENINGS = (
    *("tell me", "do you know", "can you tell me", "i would like to know", "i want to know", "please tell me"),
    *("and", "so", "any idea", "find out", "show me", "i wonder"),
)
_REQUESTS = ("name", "list", "give me", "show", "find", "tell me", "i need")
_GENERIC_CLASS_NAMES = ("people", "person", "one", "item", "ones", "things", "others")
_FILLERS = ("exactly", "actually", "also", "all", "a", "the", "his", "her", "its", "their", "ever", "again", "now")
_PASSIVE = re.compile(r"(\w+ed|born|known|made|\w+en|held|built|sung|sold|paid|\w+ of)\b")
_BE = ("is", "was", "are", "were")


def _inflect_verb(word: str) -> list[str]:
    root = stem_word(word)
    return [root, root + "s", root + "ed"] if root != word else [word]


def _has_verbs(entries: list[Entry]) -> bool:
    return any(entry.head_verbs or entry.tail_verbs for entry in entries)


def _select_verb_entries(entries: list[list[Entry]]) -> list[Entry]:
    """Select the entries that supply verbs. In "birth place" the last word is the answer type, the first the event."""
    *leading, last = entries
    if leading and any(entry.wh_words for entry in last):
        return next(filter(_has_verbs, leading), last)
    return [] if leading and last is find_entries("name") else last


def _list_nouns(words: list[str], entries: list[list[Entry]]) -> list[str]:
    nouns = [" ".join(words)]
    for index, word_entries in enumerate(entries):
        others = [other for entry in word_entries for other in entry.nouns]
        # "first name" and "surname" replace the whole name, and "day" replaces one word of "birth date".
        nouns += [
            other
            if " " in other or (other != words[-1] and other.endswith(words[-1]))
            else " ".join([*words[:index], other, *words[index + 1 :]])
            for other in others
        ]
    if len(words) == 2:
        nouns += [
            f"{last} of {words[0]}" for last in (words[1], *(other for entry in entries[1] for other in entry.nouns))
        ]
    return nouns


@dataclass(frozen=True)
class Phrases:
    """The phrasings of one relation."""

    name: str
    nouns: list[str]
    head_verbs: list[str]
    """Verbs whose subject is the triple's head."""
    tail_verbs: list[str]
    wh_words: list[str]

    @classmethod
    def from_label(cls, label: str) -> Phrases:
        words = split_local_name(label) or ["relation"]
        content_words = [word for word in words if word not in FUNCTION_WORDS] or words
        if words[1:-1] == ["of"]:  # "place of birth" is "birth place".
            words = content_words = words[::-2]
        name, entries = " ".join(words), [find_entries(word) for word in content_words]
        compound_entries = find_entries("".join(words)) if len(words) > 1 else []
        compound_entries = [] if compound_entries is entries[0] else compound_entries
        nouns = _list_nouns(content_words, entries)
        compound_nouns = [noun for entry in compound_entries for noun in entry.nouns]
        head_verbs, tail_verbs = (
            [verb for entry in _select_verb_entries(entries) for verb in entry[side]] for side in (1, 2)
        )
        candidates = (
            [word for entry in word_entries for word in entry.wh_words]
            for word_entries in [compound_entries, *entries[::-1]]
        )
        wh_words: list[str] = next(filter(None, candidates), [])
        if len(words) > 1 and words[-1] == "of":  # "capital of" is the inverse of "capital".
            head_verbs, tail_verbs = [*(f"{noun} of" for noun in nouns[:3]), *tail_verbs], head_verbs
            nouns, wh_words = [], wh_words if compound_entries else []
        elif len(words) > 1 and words[-1] == "by":
            head_verbs = [name, *head_verbs]
            tail_verbs = [*_inflect_verb(content_words[0]), content_words[0], *tail_verbs]
            nouns = nouns[1:] or [stem_word(content_words[0]) + "er"]
        elif name in tail_verbs and name not in head_verbs:  # "manages" is the inverse of "manager".
            nouns, head_verbs, tail_verbs = [], [name, *tail_verbs], head_verbs
        elif words[-1] in PREPOSITIONS or words[0].endswith("ed") or (name.endswith("s") and not any(entries)):
            head_verbs = [name, name, *head_verbs]
        elif not any(entries) and re.search(r"...(er|or)$", name):
            tail_verbs = _inflect_verb(content_words[-1])
        return cls(
            name,
            [*dict.fromkeys(nouns), *compound_nouns * 2],
            head_verbs + [verb for entry in compound_entries for verb in entry.head_verbs],
            tail_verbs,
            wh_words,
        )


class Step(NamedTuple):
    phrases: Phrases
    backward: bool
    class_names: Sequence[str]
    """The classes of the step's target nodes, if the KB states them."""
    wh_words: Sequence[str] = ()
    """Question words implied by the target values, such as "when" for a date."""


class QuestionTemplateSampler:
    """Samples phrases and questions. A `source` parameter is the noun phrase for the node where a step starts."""

    def __init__(self, rng: random.Random) -> None:
        self._rng, self._choose = rng, rng.choice

    def _draw_bool(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _sample_noun(self, step: Step) -> str:
        nouns = step.phrases.nouns or [step.phrases.name]
        return nouns[0] if self._draw_bool(0.3) else self._choose(nouns)

    def _sample_class_name(self, step: Step) -> str:
        if step.class_names and self._draw_bool(0.75):
            return self._choose(step.class_names) + self._choose(("", "", "s"))
        return self._choose(_GENERIC_CLASS_NAMES)

    def _get_verbs(self, step: Step) -> tuple[list[str], list[str]]:
        """Return the verbs whose subject is the source of `step`, and those whose subject is its target."""
        verbs = step.phrases.head_verbs, step.phrases.tail_verbs
        return verbs[::-1] if step.backward else verbs

    def _sample_wh_phrase(self, step: Step) -> str:
        wh_words = list(step.wh_words or ([] if step.backward else step.phrases.wh_words))
        if wh_words and self._draw_bool(0.55):
            return self._choose(wh_words)
        if not step.backward and step.phrases.nouns and self._draw_bool(0.6):
            return f"{self._choose(('which', 'what'))} {self._sample_noun(step).split()[-1]}"
        if wh_words or self._draw_bool(0.5):
            determiner = self._choose(("which", "what"))
            return f"{determiner} {self._sample_class_name(step) if step.class_names or not wh_words else ''}"
        return self._choose(_GENERIC_WH_WORDS)

    def _sample_clause(self, step: Step, source: str) -> str:
        """Sample a relative clause that describes the target of `step`, as in "that X directed"."""
        forms = [
            f"{self._choose(('that', '', 'which', 'where'))} {source} {self._choose(('', 'was', 'is'))} {verb}"
            for verb in self._get_verbs(step)[0]
        ]
        forms += [
            f"{self._choose(('that', 'who', '', 'that is', 'who was'))} {verb} {source}"
            for verb in self._get_verbs(step)[1]
        ]
        if step.backward and (not forms or self._draw_bool(0.3)):
            noun = self._sample_noun(step)
            forms = [f"whose {noun} is {source}", f"with {noun} {source}", f"with {source} as {noun}", f"of {source}"]
        return self._choose(forms or [f"of {source}"])

    def sample_noun_phrase(self, step: Step, source: str) -> str:
        """Sample a noun phrase for the target of `step`."""
        if not step.backward and step.phrases.nouns and not (any(self._get_verbs(step)) and self._draw_bool(0.35)):
            noun = self._sample_noun(step)
            return self._choose(
                [f"the {noun} of {source}", f"{source}'s {noun}", f"the {noun} {self._choose(('of', 'for'))} {source}"]
            )
        noun = (
            self._sample_noun(step).split()[-1]
            if not step.backward and self._draw_bool(0.5)
            else self._sample_class_name(step)
        )
        return f"the {noun} {self._sample_clause(step, source)}"

    def _sample_verb_question(self, wh_phrase: str, source: str, verb: str) -> str:
        *action, last = verb.split()
        takes_be = _PASSIVE.match(verb) or verb in PREPOSITIONS
        auxiliary = self._choose(_BE[:2] if takes_be else ("did", "did", "does", "do", "has"))
        if last not in PREPOSITIONS:
            lead = self._choose(("", "", "in", "for")) if " " in wh_phrase and not wh_phrase.startswith("how") else ""
            return f"{lead} {wh_phrase} {auxiliary} {source} {verb}"
        bare = " ".join(action)
        if wh_phrase in ("where", "when") or wh_phrase.startswith("how"):
            return f"{wh_phrase} {auxiliary} {source} {bare if self._draw_bool(0.7) else verb}"
        forms = (f"{wh_phrase} {auxiliary} {source} {verb}", f"{last} {wh_phrase} {auxiliary} {source} {bare}")
        return self._choose([*forms, *forms, f"{source} {self._choose(('', auxiliary))} {verb} {wh_phrase}"])

    def sample_question(self, step: Step, source: str) -> str:
        """Sample a question that asks for the target of `step`."""
        source_verbs, target_verbs = self._get_verbs(step)
        if (verbs := [*source_verbs, *target_verbs]) and self._draw_bool(0.65):
            index = self._rng.randrange(len(verbs))
            if index < len(source_verbs):
                return self._sample_verb_question(self._sample_wh_phrase(step), source, verbs[index])
            return f"{self._sample_wh_phrase(step)} {self._choose(('', '', *_BE))} {verbs[index]} {source}"
        noun_phrase, noun, be = self.sample_noun_phrase(step, source), self._sample_noun(step), self._choose(_BE)
        wh_words = [*_GENERIC_WH_WORDS, "what", *(step.wh_words or ([] if step.backward else step.phrases.wh_words))]
        forms = [f"{self._choose(wh_words)} {be} {noun_phrase}"] * 3
        forms += [f"{self._choose(_REQUESTS)} {noun_phrase}", noun_phrase]
        if step.backward:
            has = self._choose(("has", "have", "had"))
            forms += [
                f"{self._sample_wh_phrase(step)} {has} {self._choose((f'{noun} {source}', f'{source} as {noun}'))}",
                f"whose {noun} {be} {source}",
                f"{self._sample_wh_phrase(step)} {be} {self._choose(('in', 'of', 'from'))} {source}",
            ]
        else:
            which = self._choose(("what", "which"))
            forms += [
                f"{which} {noun} does {source} have",
                f"{source} {noun}",
                f"{which} {noun} {be} {source} {self._choose(('', 'in'))}",
            ]
            forms += [f"{word} {be} {source}" for word in wh_words if word.startswith("how ") and word != "how many"]
        return self._choose(forms)

    def sample_two_step_question(self, first: Step, second: Step, source: str, modifier: str = "") -> str | None:
        """Express two steps with one verb, as in "in which year did X win". `modifier` restricts the middle node."""
        if second.backward or not (verbs := self._get_verbs(first)[0]):
            return None
        class_names = [*second.class_names, *second.phrases.nouns[:1], self._sample_noun(second)]
        wh_phrase = f"{self._choose(('which', 'what'))} {self._choose(class_names)}"
        wh_words = [word for word in second.wh_words or second.phrases.wh_words if word != "where"]
        if wh_words and self._draw_bool(0.4):
            wh_phrase = self._choose(wh_words)
        verb = self._choose(verbs)
        prepositions = [preposition for preposition in second.phrases.head_verbs if preposition in PREPOSITIONS]
        if verb.split()[-1] not in PREPOSITIONS and first.phrases.nouns and (modifier or self._draw_bool(0.5)):
            article = self._choose(("the", "the", "a", "his", "her"))
            noun = self._choose([*first.class_names, self._sample_noun(first)])
            verb += f" {article} {modifier} {noun}"
        elif modifier:
            return None
        if prepositions and verb.split()[-1] not in PREPOSITIONS and self._draw_bool(0.3):
            # As in "what did X win the prize for".
            verb, wh_phrase = f"{verb} {self._choose(prepositions)}", self._choose((wh_phrase, "what"))
        return self._sample_verb_question(wh_phrase, source, verb)

    def sample_shared_value_question(self, step: Step, source: str) -> str:
        """Sample a question for `step` followed by its inverse."""
        noun = self._sample_noun(step)
        wh_phrase = self._choose(("who", "who else", "what", f"which {self._choose(_GENERIC_CLASS_NAMES)}"))
        same = [f"{verb} the same {noun.split()[-1]} as" for verb in self._get_verbs(step)[0][:6]]
        forms = [f"has the same {noun} as", f"shares a {noun} with", f"shared the {noun} with", *same]
        return f"{wh_phrase} {self._choose(forms)} {source}"

    def sample_intersection_phrase(self, steps: Sequence[Step], sources: Sequence[str]) -> str:
        """Sample a noun phrase for the common targets of two `steps`."""
        class_name = self._sample_class_name(steps[0])
        if self._draw_bool(0.45):
            preposition, other = self._choose(("in", "of", "for", "from")), self._choose(("in", "of", "for"))
            return self._choose(
                (
                    f"the {sources[0]} {class_name} {preposition} {sources[1]}",
                    f"the {class_name} {other} {sources[0]} {preposition} {sources[1]}",
                    f"the {sources[0]} {sources[1]} {class_name}",
                )
            )
        if self._draw_bool(0.3):
            return f"the {sources[0]} {class_name} {self._sample_clause(steps[1], sources[1])}"
        clauses = [self._sample_clause(step, source) for step, source in zip(steps, sources, strict=True)]
        return f"the {class_name} {clauses[0]} {self._choose(('and', 'and', ''))} {clauses[1]}"

    def sample_request(self, noun_phrase: str) -> str:
        if self._draw_bool(0.5):
            return f"{self._choose(('which', 'what'))} {noun_phrase.removeprefix('the ')}"
        return f"{self._choose(('who is', 'what is', 'what are', *_REQUESTS))} {noun_phrase}"

    def sample_topic_phrase(self, topic: str, class_names: Sequence[str]) -> str:
        return (
            f"the {self._choose([*class_names, *_GENERIC_CLASS_NAMES[1:4]])} {topic}"
            if self._draw_bool(0.15)
            else topic
        )

    def add_noise(self, question: str) -> str:
        words = question.split()
        if self._draw_bool(0.1):  # Real questions contain words that correspond to no relation.
            words.insert(self._rng.randrange(1, len(words) + 1), self._choose(_FILLERS))
        if self._draw_bool(0.08):
            words.insert(0, self._choose(_OPENINGS))
        return " ".join(words) + self._choose(("?", "?", ""))
