"""Link questions and their inline paragraphs. A batch shares one index and one scan, with a scope per question."""

from collections.abc import Sequence

import numpy as np

from graphstore.corpus.titles import TitleIndex, TitleMatches, build_title_table
from graphstore.format.multihop import QUESTION, Link, Paragraph
from graphstore.text.windows import batch_by_length
from pipelines.multihop.linking.mentions import SourceTexts, find_mentions, sort_links
from pipelines.multihop.linking.near import find_near_mentions

CHARACTER_BATCH_SIZE = 1 << 18
"""Large enough to amortize numpy's overhead per call, and small enough for the CPU cache."""

Context = tuple[str, Sequence[Paragraph]]
"""A question and its paragraphs."""


def _count_characters(context: Context) -> int:
    return len(context[0]) + sum(len(paragraph.title) + len(paragraph.text) for paragraph in context[1])


def _link_batch(contexts: Sequence[Context]) -> list[list[Link]]:
    paragraphs = [paragraph for _, context_paragraphs in contexts for paragraph in context_paragraphs]
    titles, counts = (
        [paragraph.title for paragraph in paragraphs],
        [len(context_paragraphs) for _, context_paragraphs in contexts],
    )
    scopes = np.concatenate([np.repeat(np.arange(len(contexts)), counts), np.arange(len(contexts))])
    sources = SourceTexts([*paragraphs, *(Paragraph.from_question(question) for question, _ in contexts)])
    exact = find_mentions(sources, TitleIndex(build_title_table(titles, scopes)), scopes[sources.words.text_of])
    links = sources.build_links(TitleMatches.concatenate([exact, find_near_mentions(sources, titles, scopes, exact)]))

    source_titles = np.array([*titles, *[None] * len(contexts)], object)
    links = links[source_titles[links[:, 0]] != source_titles[links[:, 4]]]
    context_indices = scopes[links[:, 0]]
    paragraph_offsets = np.cumsum([0, *counts])[context_indices]
    links[:, 0] = np.where(links[:, 0] < len(titles), links[:, 0] - paragraph_offsets, QUESTION)
    links[:, 4] -= paragraph_offsets
    sorted_links = list(map(Link._make, sort_links(np.column_stack([context_indices, links]))[:, 1:].tolist()))
    ends = np.cumsum(np.bincount(context_indices, minlength=len(contexts))).tolist()
    return [sorted_links[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def link_contexts(contexts: Sequence[Context]) -> list[list[Link]]:
    """Return the sorted links of each of `contexts`. Paragraphs with the same title never link to each other."""
    return [
        links
        for batch in batch_by_length(contexts, _count_characters, CHARACTER_BATCH_SIZE)
        for links in _link_batch(batch)
    ]
