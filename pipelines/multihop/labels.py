"""Resolve supporting facts and answers to the gold cognitive graph. No input graph depends on this module."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from graphstore.errors import format_excerpt
from graphstore.format.multihop import QUESTION, WHOLE_PARAGRAPH, Link, Paragraph
from pipelines.readers.records import Record

_WORD_PAIR = re.compile(r"[^\W_]{2}")
_MAX_ANSWER_SPANS = 1000

SentenceId = tuple[int, int]
"""`(paragraph_index, sentence_index)`."""
Span = tuple[int, int, int, int]
"""`(paragraph_index, sentence_index, start, end)`."""
TitleLookup = Callable[[str], Iterable[tuple[int, Paragraph]]]
"""Returns `(origin, paragraph)` for each paragraph with a title."""


@dataclass
class GoldEvidence:
    """The resolved supporting facts. `paragraphs` lists those of the graph, then those that retrieval missed."""

    paragraphs: list[Paragraph]
    origins: list[int]
    referenced_indices: set[int] = field(default_factory=set)
    """The indices of the paragraphs that facts refer to, even if the sentence index is out of range."""
    facts: set[SentenceId] = field(default_factory=set)
    """The valid supporting facts."""
    warnings: dict[str, str] = field(default_factory=dict)
    """The first detail message for each warning reason."""

    @property
    def paragraph_indices(self) -> list[int]:
        return sorted({index for index, _ in self.facts})

    def list_sentences(self, indices: Iterable[int]) -> list[SentenceId]:
        return [
            (index, sentence)
            for index in indices
            for sentence in range(len(self.paragraphs[index].sentence_offsets) - 1)
        ]


def resolve_facts(
    record: Record, paragraphs: list[Paragraph], origins: list[int], look_up_title: TitleLookup
) -> GoldEvidence:
    """Resolve the supporting facts of `record`, given the graph's `paragraphs` and their `origins`."""
    gold = GoldEvidence(list(paragraphs), list(origins))
    for fact, text in zip(record["supporting_facts"], record["fact_texts"], strict=True):
        title, sentence = fact["title"], fact["sentence"]
        candidates = [
            (sentence >= len(paragraph.sentence_offsets) - 1, paragraph.text != text, paragraph, origin)
            for origin, paragraph in look_up_title(title)
        ]
        if not candidates:
            gold.warnings.setdefault("unknown_supporting_title", f"no paragraph has the title {format_excerpt(title)}")
            continue
        lacks_sentence, _, paragraph, origin = min(candidates)
        if origin not in gold.origins:
            gold.paragraphs.append(paragraph)
            gold.origins.append(origin)
        gold.referenced_indices.add(index := gold.origins.index(origin))
        if lacks_sentence:
            gold.warnings.setdefault(
                "unknown_supporting_sentence", f"{format_excerpt(title)} has no sentence {sentence}"
            )
        else:
            gold.facts.add((index, sentence))
    return gold


def is_connected(indices: set[int], links: Iterable[Link]) -> bool:
    """Whether the paragraphs at `indices` are connected by the `links` between them, in either direction."""
    components = {index: {index} for index in indices}
    for link in links:
        if link.source in components and link.target in components and link.target not in components[link.source]:
            merged = components[link.source] | components[link.target]
            components.update(dict.fromkeys(merged, merged))
    return len(components[min(indices)]) == len(indices)


def _find_whole_words(answer: str, text: str) -> Iterator[int]:
    """Yield the offset of each occurrence of `answer` in `text` that does not start or end inside a word."""
    start = text.find(answer)
    while start >= 0:
        end = start + len(answer)
        if not (start and _WORD_PAIR.match(text, start - 1)) and not _WORD_PAIR.match(text, end - 1):
            yield start
        start = text.find(answer, end)


def _to_lower_case(text: str) -> str:
    return text.replace("\u0130", "i").lower()  # The only letter whose lower case is longer, which shifts offsets.


def _find_answer_spans(
    gold: GoldEvidence, answers: Sequence[str], search_scopes: Iterable[Sequence[SentenceId]]
) -> list[Span]:
    """Return the spans of `answers` in the first of `search_scopes` with a match, preferring exact case."""
    for scope in search_scopes:
        for normalize_case in (str, _to_lower_case):
            spans = []
            for index, sentence in scope:
                sentence_start, sentence_end = gold.paragraphs[index].sentence_offsets[sentence : sentence + 2]
                text = normalize_case(gold.paragraphs[index].text[sentence_start:sentence_end])
                for answer in answers:
                    starts = (sentence_start + start for start in _find_whole_words(normalize_case(answer), text))
                    spans += [(index, sentence, start, start + len(answer)) for start in starts]
                if len(spans) >= _MAX_ANSWER_SPANS:
                    break
            if spans:
                return sorted(set(spans))[:_MAX_ANSWER_SPANS]
    return []


def _select_gold_hops(
    gold: GoldEvidence, sentences: set[SentenceId], links: Iterable[Link], gold_links: Iterable[Link]
) -> list[Link]:
    gold_indices = gold.paragraph_indices
    hops = [link for link in links if link.target in gold_indices]
    known = {(link.source, link.sentence, link.target) for link in hops}
    for link in gold_links:
        source, target = QUESTION if link.source == QUESTION else gold_indices[link.source], gold_indices[link.target]
        if (source, link.sentence, target) not in known:
            hops.append(link._replace(source=source, target=target))
    return sorted(link for link in hops if link.source == QUESTION or link[:2] in sentences)


def build_label_columns(
    record: Record, gold: GoldEvidence, links: list[Link], gold_links: list[Link]
) -> dict[str, Sequence[int | tuple[int, ...]]]:
    """Return the label columns for `record`.

    `links` are those of the graph. `gold_links` result from linking the gold paragraphs alone, where a weaker mention
    suffices.
    """
    whole_paragraphs = sorted(index for index, sentence in gold.facts if sentence == WHOLE_PARAGRAPH)
    gold_sentences = {fact for fact in gold.facts if fact[1] != WHOLE_PARAGRAPH}
    supporting = gold_sentences | set(gold.list_sentences(whole_paragraphs))
    hops = _select_gold_hops(gold, supporting, links, gold_links)

    answers = [" ".join(answer.split()) for answer in record["answers"] or ()]
    spans = []
    if answers and answers[0].lower() not in ("yes", "no"):
        fallback_paragraphs = gold.paragraph_indices if record["supporting_facts"] else range(len(gold.paragraphs))
        spans = _find_answer_spans(gold, answers, (sorted(supporting), gold.list_sentences(fallback_paragraphs)))
        if not spans:
            gold.warnings["answer_not_found"] = f"{format_excerpt(answers[0])} is in no paragraph that should hold it"

    # A paragraph-level fact is narrowed to its sentences with a hop or an answer, if there are any.
    evidence = {hop[:2] for hop in hops} | {span[:2] for span in spans}
    for index in whole_paragraphs:
        sentences = gold.list_sentences([index])
        gold_sentences.update(evidence.intersection(sentences) or sentences)
    return {
        "gold_paragraphs": gold.paragraph_indices,
        "gold_sentences": sorted(gold_sentences),
        "gold_hops": hops,
        "gold_answer_spans": spans,
    }
