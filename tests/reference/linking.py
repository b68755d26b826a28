"""The reference linker: it compares every title with every run of words, one question at a time."""

import html
import math
import re
import unicodedata
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import QUESTION, Link, Match, Paragraph
from graphstore.text.english import INDEX_STOP_WORDS
from pipelines.multihop.linking import near


class Word(NamedTuple):
    folded: str
    start: int
    end: int


def strip_accents(word):
    return "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))


def tokenize_text(text, start=0, end=None):
    text = re.sub(r"&amp;", "&    ", text)
    matches = re.compile(r"(?:[^\W_]|[\u0300-\u036f])+").finditer(text, start, len(text) if end is None else end)
    return [Word(strip_accents(word[0]).lower(), *word.span()) for word in matches]


def fold_words(text):
    return [word.folded for word in tokenize_text(html.unescape(text))]


def classify_match(words, title):
    name = strip_title_qualifier(title)
    if words == fold_words(title):
        return Match.TITLE
    return Match.NAME if words in (fold_words(name), fold_words(name.replace("&", " and "))) else None


def is_lower_case(paragraph, word):
    return (
        paragraph.text[word.start].islower()
        and not (paragraph.text if paragraph.title else paragraph.text[1:]).islower()
    )


def is_written_as_name(text, words, first, last):
    before, after = text[: words[first].start], text[words[last].end :]
    if not text[words[first].start].isupper() or (after[:1] in (" ", "-") and after[1:2].isupper()):
        return False
    if before.endswith(('"', "'")):
        return not after.startswith(" ")
    ends_name = first > 1 and words[first - 1].end + 1 == len(before) and text[words[first - 1].start].isupper()
    return first > 0 and not ends_name


def find_exact_mentions(paragraph, words, titles):
    matches = []
    for first in range(len(words)):
        for last in range(first, len(words)):
            run = [word.folded for word in words[first : last + 1]]
            for target, title in enumerate(titles):
                if (match := classify_match(run, title)) is None:
                    continue
                if set(run) <= INDEX_STOP_WORDS or len(" ".join(run)) == 1:
                    if not is_written_as_name(paragraph.text, words, first, last):
                        continue
                elif first == last and match != Match.TITLE and is_lower_case(paragraph, words[first]):
                    continue
                matches.append((first, last, target, match))
    return [m for m in matches if not any(o[0] <= m[0] and m[1] <= o[1] and o[:2] != m[:2] for o in matches)]


def is_variant(word, term):
    if word == term or not term.isalpha() or min(len(word), len(term)) < near.AFFIX_LENGTH:
        return word == term
    if (
        word[: near.AFFIX_LENGTH] == term[: near.AFFIX_LENGTH]
        and Indel.normalized_similarity(word, term) >= near.MIN_SIMILARITY
    ):
        return True
    same_end = len(term) >= near.MIN_SUFFIX_MATCH_LENGTH and word[-near.AFFIX_LENGTH :] == term[-near.AFFIX_LENGTH :]
    return same_end and Levenshtein.distance(word, term) <= 1


def find_near_mentions(paragraph, words, target, weights, exact):
    phrases = []
    for index, word in enumerate(words):
        if terms := {term for term in weights if is_variant(word.folded, term)}:
            if not phrases or word.start - words[max(phrases[-1])].end > near.MAX_GAP_CHARACTERS:
                phrases.append({})
            phrases[-1][index] = terms
    for phrase in phrases:
        first, last, present = min(phrase), max(phrase), [weights[term] for term in set().union(*phrase.values())]
        strength = sum(present) / sum(weights.values()) * math.sqrt(max(present))
        if all(is_lower_case(paragraph, words[index]) for index in phrase):
            strength *= near.LOWER_CASE_WEIGHT if len(present) > 1 else 0
        if (
            round(strength, 9) >= near.MIN_STRENGTH
            and any(len(words[index].folded) > 2 for index in phrase)
            and not any(other[0] <= first and last <= other[1] for other in exact)
        ):
            yield first, last, target, Match.SPELLING if len(present) == len(weights) else Match.SHORT_FORM


def link_context(question, paragraphs):
    titles = [paragraph.title for paragraph in paragraphs]
    terms = [set(fold_words(strip_title_qualifier(title))) - INDEX_STOP_WORDS for title in titles]

    def count_documents(term):
        contains_term = (
            any(is_variant(word.folded, term) for word in tokenize_text(paragraph.text)) for paragraph in paragraphs
        )
        return sum(term in title_terms or in_text for title_terms, in_text in zip(terms, contains_term, strict=True))

    weights = [{term: 1 / count_documents(term) for term in title_terms} for title_terms in terms]
    links = []
    for source, paragraph in [(QUESTION, Paragraph.from_question(question)), *enumerate(paragraphs)]:
        title, text, offsets = paragraph
        for sentence in range(len(offsets) - 1):
            words = tokenize_text(text, offsets[sentence], offsets[sentence + 1])
            matches = list(exact := find_exact_mentions(paragraph, words, titles))
            for target in set(range(len(titles))) - {mention[2] for mention in exact}:
                matches += find_near_mentions(paragraph, words, target, weights[target], exact)
            for first, last, target, match in matches:
                start, end = words[first].start, words[last].end
                if text[end : end + 1] == ")" and "(" in text[start:end]:
                    end += 1
                if source == QUESTION or titles[target] != title:
                    links.append(Link(source, sentence, start, end, target, match))
    return sorted(links)
