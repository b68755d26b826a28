"""English patterns for the names and the relation nouns in a question."""

import re
from collections.abc import Callable, Sequence

from graphstore.text.english import FUNCTION_WORDS, PREPOSITIONS, create_word_set
from trainers.inference.wording import extract_content_words

SLOTS = [chr(0xE000 + index) for index in range(64)]
"""Placeholders for the topics, so that no pattern matches a word of an entity name."""
_SLOT = f"[{SLOTS[0]}-{SLOTS[-1]}]"
_ANY_SLOT = re.compile(_SLOT)
_POSSESSIVE = "['\u2019]s?(?!\\w)"

_ADVERBS = create_word_set("now today nowadays again ever too else anyway altogether overall present general thanks")

_ASKED_FOR = re.compile(rf"(?i)\bthe (\w+) of\b|{_POSSESSIVE} (\w+)\W*$")
_STEP_NOUN = re.compile(rf"(?i)\bthe (?:\w+ )??(\w+) of\b|{_POSSESSIVE} (\w+)")
_TOKEN = re.compile(r"\w+|\S")


def replace_mentions(question: str, mentions: Sequence[tuple[int, int]]) -> str:
    """Return `question` with each span of `mentions` replaced by its slot."""
    text, position = "", 0
    question = _ANY_SLOT.sub(" ", question)
    for (start, end), slot in sorted(zip(mentions, SLOTS, strict=False)):
        if end > start >= position:
            text, position = text + question[position:start] + slot, end
    return text + question[position:]


def extract_requested_nouns(text: str) -> list[str]:
    """Return the words of `text` in the position of a relation name, as in "the salary of X" and "X's salary"."""
    return [word.casefold() for groups in _ASKED_FOR.findall(text) for word in groups if word]


def extract_step_nouns(text: str) -> list[str]:
    """Return the nouns of a chain such as "the city of X's manager", each of which may name a step."""
    return [(before or after).casefold() for before, after in _STEP_NOUN.findall(text)]


def _is_object(before: str, word: str, after: str) -> bool:
    """Whether `word` is a grammatical object, as in "lives in paris" and "knows rust"."""
    if word in _ADVERBS or word.endswith(("ly", "ed", "ing")):
        return False
    if before in PREPOSITIONS:
        return not after or after in FUNCTION_WORDS
    return not after and bool(extract_content_words(before))


def find_unlinked_name(text: str, is_unseen: Callable[[str], bool]) -> str | None:
    """Return a phrase of `text` that is not a topic and is unseen, but has the case or position of a name."""
    tokens = ["", *_TOKEN.findall(text.rstrip("?.! ")), ""]
    has_lower_case = any(map(str.islower, tokens))
    for index, word in enumerate(tokens[1:-1], 1):
        before, after = tokens[index - 1], tokens[index + 1]
        if not (extract_content_words(word) and is_unseen(word.casefold())):
            continue
        if has_lower_case and word[0].isupper() and before not in ("", *".?!:"):
            end = next(end for end in range(index, len(tokens)) if not tokens[end][:1].isupper())
            if not _ANY_SLOT.match("".join(tokens[end : end + 2]).lstrip(".")):  # Otherwise an honorific, as in "Dr X".
                return " ".join(tokens[index:end])
        elif word.isdecimal() or _is_object(before, word, after):
            return word
    return None
