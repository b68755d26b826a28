"""Linking a question's topics by name. The result depends only on the question's text and the KB."""

import functools
import itertools
import operator
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.corpus.titles import TitleIndex
from graphstore.errors import format_excerpt
from graphstore.kb.extraction import Adjacency
from graphstore.kb.lookup import NameIndex
from graphstore.text.english import ARTICLES, STOP_WORDS, create_word_set
from graphstore.text.naming import stem_word
from graphstore.text.words import TokenizedTexts
from pipelines.kb.names.tables import Rank
from pipelines.kb.options import MAX_TOPICS
from pipelines.kb.topics.similar import SimilarNames

_NON_NAME_WORDS = STOP_WORDS | create_word_set("find describe know person people someone thing things")
_OPENING_QUOTES, _CLOSING_QUOTES = "\"'\u2018\u201c\u00ab", "\"'\u2019\u201d\u00bb"
_QUOTED = re.compile(f"(?<!\\w)[{_OPENING_QUOTES}].{{1,300}}?[{_CLOSING_QUOTES}](?!\\w)")
_MIN_WORD_MARGIN = 2
"""A partial name is unambiguous if every other name that contains it is at least this many words longer."""


class LinkingFailure(NamedTuple):
    """The reason why a question has no graph."""

    reason: str
    detail: str
    suggestions: Sequence[str] = ()


class Topic(NamedTuple):
    entity: int
    start: int
    end: int


class LinkedTopics(list[Topic]):
    """A question's topics. `unknown_names` are the other names in the question, which the KB lacks."""

    unknown_names: Sequence[str] = ()


@dataclass
class _Mention:
    words: range
    start: int
    end: int
    entities: list[int]
    """More than one if candidates are tied."""
    is_exact: bool
    is_literal: bool


class _Question:
    """A tokenized question, with the orthographic features of each word."""

    def __init__(
        self,
        text: str,
        words: TokenizedTexts,
        word_indices: np.ndarray,
        tokens: list[str],
        schema_stems: frozenset[str],
    ) -> None:
        self.text, self.words, self.word_indices, self.tokens = text, words, word_indices, tokens
        base = words.text_starts[words.text_of[word_indices]]
        self.starts = (words.starts[word_indices] - base).tolist()
        self.ends = (words.ends[word_indices] - base).tolist()
        self.is_content = [word not in _NON_NAME_WORDS and stem_word(word) not in schema_stems for word in tokens]
        # Capitalization is uninformative if every word has it, and at the start of a sentence.
        is_cased = any(text[start].islower() for start in self.starts)
        self.is_capitalized = [
            is_cased and index > 0 and text[start].isupper() and not (word == "i" or self._starts_sentence(index))
            for index, (start, word) in enumerate(zip(self.starts, tokens, strict=True))
        ]

    def _get_gap_before(self, index: int) -> str:
        return self.text[self.ends[index - 1] : self.starts[index]]

    def _starts_sentence(self, index: int) -> bool:
        return not self.is_content[index] and self._get_gap_before(index) in (". ", "? ", "! ")

    def get_excerpt(self, words: Sequence[int]) -> str:
        return self.text[self.starts[words[0]] : self.ends[words[-1]]]

    def is_answer_type(self, index: int) -> bool:
        """Return whether word `index` names the answer type, as "film" does in "which film"."""
        return index > 0 and self.tokens[index - 1] in ("what", "which", "many")

    def count_content_words(self, mention: _Mention) -> int:
        return sum(self.is_content[index] for index in mention.words)

    def count_marked_words(self, mention: _Mention) -> int:
        """Count the words of `mention` that are marked as a name: all if it is quoted, else the capitalized ones."""
        before, after = self.text[mention.start - 1 : mention.start], self.text[mention.end : mention.end + 1]
        if before and after and before in _OPENING_QUOTES and after in _CLOSING_QUOTES:
            return len(mention.words)
        return sum(self.is_capitalized[index] for index in mention.words)

    def find_runs(self, mask: Sequence[bool]) -> Iterator[list[int]]:
        """Yield the runs of words in `mask` that contain a content word. A comma or a bracket ends a run."""
        run: list[int] = []
        for index, is_selected in enumerate([*mask, False]):
            if run and not (is_selected and self._get_gap_before(index) in (" ", "-", "_", ". ", ".", "'")):
                if any(self.is_content[word] for word in run):
                    yield run
                run = []
            if is_selected:
                run.append(index)


class Linker:
    """Links questions to entities. The title trie finds every KB name in a question, but most are common words.

    The topics are the mentions written as names: capitalized, quoted, or with several content words. Numbers and
    categories, such as a genre, are added to them. A question with none of these gets its single most likely mention.
    """

    def __init__(
        self, adjacency: Adjacency, names: NameIndex, trie: pa.RecordBatch, word_table: pa.RecordBatch
    ) -> None:
        self._names, self._adjacency = names, adjacency
        self._trie, self._similar = TitleIndex(trie), SimilarNames(names, word_table)
        self._schema_stems = frozenset(names.metadata["wording"])
        self._categories = frozenset(names.metadata["categories"])
        self._is_misspelled_name = functools.lru_cache(1 << 14)(self._similar.is_misspelling)

    def describe_unknown(self, name: str) -> LinkingFailure:
        nearest = self._similar.find_nearest(name)
        return LinkingFailure(
            "unknown_topic",
            f"{format_excerpt(name)} is not in the knowledge base{_format_suggestions(nearest)}",
            nearest,
        )

    def describe_ambiguous(self, name: str, entities: Sequence[int]) -> LinkingFailure:
        ids = self._names.get_ids(entities[:5])
        choices = ", ".join(format_excerpt(name, 200) for name in ids) + (", ..." if len(entities) > len(ids) else "")
        return LinkingFailure(
            "ambiguous_topic", f"{format_excerpt(name)} fits several entities; put one in brackets: {choices}", ids
        )

    def link_topics(self, questions: Sequence[str]) -> list[LinkedTopics | LinkingFailure]:
        """Return the topics of each of `questions`, or the reason why it has none."""
        words = TokenizedTexts(questions)
        hits = self._trie.scan(words, words.text_of)
        hits = hits.filter_by_mask(np.lexsort((hits.targets, hits.end_indices, hits.start_indices)))
        word_bounds = words.text_of.searchsorted(np.arange(len(questions) + 1))
        hit_bounds = hits.start_indices.searchsorted(word_bounds).tolist()
        tokens, spellings = words.get_spellings(np.arange(len(words))), self._names.get_spellings(hits.targets)
        matches = list(
            zip(hits.start_indices.tolist(), hits.end_indices.tolist(), hits.targets.tolist(), spellings, strict=True)
        )
        results = []
        for question_index, (low, high) in enumerate(itertools.pairwise(word_bounds.tolist())):
            question = _Question(
                questions[question_index], words, np.arange(low, high), tokens[low:high], self._schema_stems
            )
            question_matches = matches[hit_bounds[question_index] : hit_bounds[question_index + 1]]
            by_span = itertools.groupby(question_matches, lambda hit: hit[:2])
            mentions = [
                self._resolve_mention(question, range(first - low, last - low + 1), {hit[2]: hit[3] for hit in group})
                for (first, last), group in by_span
            ]
            results.append(self._select_topics(question, _remove_overlaps(question, mentions)))
        return results

    def _get_best_candidates(self, row: int) -> tuple[int, list[int]]:
        """Return the best rank of the name in `row`, and its entities. A node that is only an alias is skipped."""
        (rank, entity), *rest = candidates = self._names.get_candidates(row)
        alias_count = sum(other_rank == Rank.ALIAS for other_rank, _ in rest)
        if rank == Rank.ID and rest and self._adjacency.get_degree(entity) <= alias_count:
            candidates = rest
        return candidates[0][0], [entity for rank, entity in candidates if rank == candidates[0][0]]

    def _resolve_mention(self, question: _Question, words: range, spellings: dict[int, str]) -> _Mention:
        start, end = question.starts[words[0]], question.ends[words[-1]]
        matches = []
        for row, name in spellings.items():
            # The name may begin or end in punctuation.
            offset = question.text.find(name, max(end - len(name), 0), start + len(name))
            span = (offset, offset + len(name)) if offset >= 0 else (start, end)
            rank, entities = self._get_best_candidates(row)
            sort_key = (
                rank >= Rank.DUPLICATE and rank,
                offset < 0,
                span[0] - span[1],
                rank,
                -self._adjacency.get_degree(entities[0]),
            )
            matches.append((sort_key, _Mention(words, span[0], span[1], entities, offset >= 0, rank == Rank.LITERAL)))
        return min(matches, key=lambda match: match[0])[1]

    def _match_partial_name(self, question: _Question, run: list[int], literal: _Mention | None) -> _Mention | None:
        """Match `run` to the names that contain it, as "Curie" to "Marie Curie".

        If the run is a `literal`, as a surname may be, only the neighbours of that literal are candidates.
        """
        extra_counts: dict[int, int] = {}
        content_indices = [index for index in run if question.is_content[index]]
        containing = self._similar.find_containing(question.words, question.word_indices[run].tolist())
        if not containing and content_indices != run:
            containing = self._similar.find_containing(question.words, question.word_indices[content_indices].tolist())
        for row, extra_count in containing.items():
            rank, entities = self._get_best_candidates(row)
            for entity in entities if rank != Rank.DUPLICATE else ():
                extra_counts[entity] = min(extra_count, extra_counts.get(entity, extra_count))
        if literal:
            neighbours = {
                neighbour
                for entity in literal.entities
                for neighbour in self._adjacency.get_neighbours(entity)[0][:100].tolist()
            }
            extra_counts = {entity: extra_count for entity, extra_count in extra_counts.items() if entity in neighbours}
        if not extra_counts:
            return None
        min_count = min(extra_counts.values())
        limit = min_count + (_MIN_WORD_MARGIN if min_count else 1)
        entities = sorted(
            (entity for entity in extra_counts if extra_counts[entity] < limit), key=extra_counts.__getitem__
        )
        span = question.starts[run[0]], question.ends[run[-1]]
        return _Mention(range(run[0], run[-1] + 1), *span, entities, False, False)

    def _add_partial_matches(
        self, question: _Question, mentions: list[_Mention]
    ) -> tuple[list[_Mention], list[list[int]]]:
        """Return `mentions` with partial-name matches added, and the runs of words that match no name."""
        has_capitals, unknown_runs = any(question.is_capitalized), []
        if not has_capitals and any(question.count_content_words(mention) > 1 for mention in mentions):
            return mentions, []
        for run in question.find_runs(question.is_capitalized if has_capitals else question.is_content):
            overlapping = [
                mention for mention in mentions if mention.words[0] <= run[-1] and run[0] <= mention.words[-1]
            ]
            uncovered = [
                index
                for index in run
                if question.is_content[index] and not any(index in other.words for other in overlapping)
            ]
            literal = overlapping[0] if len(overlapping) == 1 and overlapping[0].is_literal and not uncovered else None
            literal = None if question.tokens[run[0]].isdecimal() else literal
            is_fragmented = len(overlapping) > 1 and all(run[0] <= other.words[0] for other in overlapping)
            if not (uncovered or literal or is_fragmented):
                continue
            partial_match = self._match_partial_name(question, run, literal)
            if partial_match and not has_capitals and len(run) == 1 and not literal:  # Probably a common word.
                is_alone = not any(map(question.count_content_words, mentions)) and not question.is_answer_type(run[0])
                if not (is_alone and len(partial_match.entities) == 1 and question.text.islower()):
                    partial_match = None
            if partial_match:
                mentions = [*(mention for mention in mentions if mention not in overlapping), partial_match]
            elif uncovered:
                unknown_runs.append(run)
                if has_capitals:  # "Glass" is no topic in "Glass Orchard", but "Ida Fenn" is one in "Captain Ida Fenn".
                    mentions = [
                        other
                        for other in mentions
                        if other not in overlapping or (len(other.words) > 1 and uncovered[-1] < other.words[0])
                    ]
        return sorted(mentions, key=lambda mention: mention.start), unknown_runs

    def _select_topics(self, question: _Question, mentions: list[_Mention]) -> LinkedTopics | LinkingFailure:
        mentions, unknown_runs = self._add_partial_matches(question, mentions)
        has_capitals = any(question.is_capitalized)

        def is_name(mention: _Mention) -> bool:
            content_count = question.count_content_words(mention)
            if question.count_marked_words(mention):
                return bool(content_count)
            return content_count > 1 and (mention.is_exact or not has_capitals)

        def is_constraint(mention: _Mention) -> bool:
            is_number = question.tokens[mention.words[0]].isdecimal() and mention.end - mention.start > 2
            starts_question = mention.start == 0 and mention.is_exact and question.text[0].isupper() and has_capitals
            return bool(question.count_content_words(mention)) and (
                is_number or starts_question or mention.entities[0] in self._categories
            )

        def get_priority(mention: _Mention) -> tuple[int, ...]:
            first = mention.words[0]
            has_own_capital = mention.is_exact and not question.text[mention.start].islower() and first == 0
            # As in "the film X".
            is_appositive = question.tokens[first - 1] in ARTICLES and any(
                other.words[0] == first + 1 for other in mentions
            )
            stands_alone = not (question.is_answer_type(first) or is_appositive)
            return (
                question.count_marked_words(mention),
                stands_alone,
                question.count_content_words(mention) > 0,
                has_own_capital or question.tokens[first].isdecimal(),
                mention.end - mention.start,
                first,
            )

        name_mentions = list(filter(is_name, mentions))
        if not name_mentions and unknown_runs and has_capitals:
            return self.describe_unknown(question.get_excerpt(max(unknown_runs, key=len)))
        if not name_mentions and (
            any(map(question.count_marked_words, mentions)) or not any(map(is_constraint, mentions))
        ):
            candidates = [
                other
                for other in mentions
                if question.count_content_words(other)
                or question.count_marked_words(other)
                or _is_verbatim_name(question, other)
            ]
            name_mentions = [max(candidates, key=get_priority)] if candidates else []
        selected = [mention for mention in mentions if mention in name_mentions or is_constraint(mention)]
        if not selected:
            nearest = (
                self._similar.find_nearest(question.get_excerpt(max(unknown_runs, key=len))) if unknown_runs else []
            )
            return LinkingFailure(
                "no_topic", f"the question names no entity of the knowledge base{_format_suggestions(nearest)}", nearest
            )
        topics: dict[int, Topic] = {}
        for mention in selected:
            if len(mention.entities) > 1 and not mention.is_literal:
                return self.describe_ambiguous(question.text[mention.start : mention.end], mention.entities)
            entity = max(mention.entities, key=self._adjacency.get_degree)
            topics.setdefault(entity, Topic(entity, mention.start, mention.end))
        if len(topics) > MAX_TOPICS:
            return LinkingFailure(
                "too_many_topics", f"a question may have up to {MAX_TOPICS} topics, not {len(topics)}"
            )
        linked = LinkedTopics(topics.values())
        linked.unknown_names = list(self._find_unknown_names(question, mentions, unknown_runs if has_capitals else []))
        return linked

    def _find_unknown_names(
        self, question: _Question, mentions: list[_Mention], capitalized_runs: list[list[int]]
    ) -> Iterator[str]:
        """Yield text outside `mentions` that is capitalized, quoted, a number of 3+ digits, or a misspelled name."""
        covered = {index for mention in mentions for index in mention.words}
        # A run that contains a mention is a title and a name, as in "Captain Ida Fenn".
        yield from (question.get_excerpt(run) for run in capitalized_runs if covered.isdisjoint(run))
        covered.update(*capitalized_runs)
        is_uncovered = [index not in covered for index in range(len(question.tokens))]
        for match in _QUOTED.finditer(question.text):
            indices = [index for index, start in enumerate(question.starts) if match.start() < start < match.end()]
            if all(is_uncovered[index] for index in indices) and any(question.is_content[index] for index in indices):
                yield question.get_excerpt(indices)
        for run in question.find_runs(list(map(operator.and_, is_uncovered, question.is_content, strict=True))):
            yield from (word for index in run if (word := question.tokens[index]).isdecimal() and len(word) > 2)
            spans: list[Sequence[int]] = [*itertools.pairwise(run), *([run] if len(run) > 2 else [])]
            if run[0] == 0 and question.text[question.starts[0]].isupper():
                spans.append(run[:1])
            yield from filter(self._is_misspelled_name, map(question.get_excerpt, spans))


def _is_verbatim_name(question: _Question, mention: _Mention) -> bool:
    """Return whether `mention` matches exactly, and is neither a function word nor the answer type."""
    first = mention.words[0]
    if question.is_answer_type(first):
        return False
    if question.text[mention.start].isupper():
        return mention.is_exact and (len(mention.words) > 1 or question.tokens[first] not in _NON_NAME_WORDS)
    return mention.is_exact and any(question.tokens[index] not in _NON_NAME_WORDS for index in mention.words)


def _remove_overlaps(question: _Question, mentions: list[_Mention]) -> list[_Mention]:
    """Of overlapping `mentions`, keep the one with the most marked words, and then the longest."""

    def get_priority(mention: _Mention) -> tuple[int, ...]:
        marked_count = question.count_marked_words(mention)
        return (
            marked_count,
            marked_count and mention.is_exact,
            question.count_content_words(mention),
            mention.end - mention.start,
            mention.start,
        )

    covered: set[int] = set()
    selected = []
    for mention in sorted(mentions, key=get_priority, reverse=True):
        if covered.isdisjoint(mention.words):
            covered.update(mention.words)
            selected.append(mention)
    return sorted(selected, key=lambda mention: mention.start)


def _format_suggestions(nearest: Sequence[str]) -> str:
    return f"; the nearest names are {', '.join(map(format_excerpt, nearest))}" if nearest else ""
