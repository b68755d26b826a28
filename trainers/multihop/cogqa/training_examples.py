"""CogQA's training graphs: the gold paragraphs, sampled distractors, and the target spans of each."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from rapidfuzz import fuzz

from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import QUESTION, Link, Span
from trainers.multihop.batching import GoldLabels, Question, sample_distractors
from trainers.multihop.cogqa.graph import CognitiveGraph, ComparisonPair

_NAME_SIMILARITY_THRESHOLD = 70


@dataclass
class TrainingExample:
    graph: CognitiveGraph
    weights: list[float]
    """The loss weight of each hop node. A distractor's weight also covers the unsampled paragraphs."""
    hops: list[Link]
    answers: list[Span]
    comparison: ComparisonPair | None = None
    """Derived from the labels, which is more accurate than the rule that inference uses."""
    is_second: bool = False
    """Whether the answer is the second compared node, or yes."""


def _find_title_spans(gold: GoldLabels) -> Iterator[Span]:
    """Yield a target span per gold sentence of a comparison, which has no answer span: the title or the first word."""
    for paragraph, sentence in sorted(gold.sentences):
        gold_paragraph = gold.all_paragraphs[paragraph]
        text, start = gold_paragraph.get_sentence(sentence), gold_paragraph.sentence_offsets[sentence]
        alignment = fuzz.partial_ratio_alignment(
            strip_title_qualifier(gold_paragraph.title), text, score_cutoff=_NAME_SIMILARITY_THRESHOLD
        )
        if text.strip():
            first, last = (alignment.dest_start, alignment.dest_end) if alignment else (0, len(text.split()[0]))
            yield Span(paragraph, sentence, start + first, start + last)


def build_training_example(question: Question, gold: GoldLabels, negative_count: int) -> TrainingExample:
    """Build the graph of `question` from the labels `gold` and up to `negative_count` distractors."""
    graph = CognitiveGraph(question)
    graph.paragraphs = list(gold.all_paragraphs)
    positives = [graph.get_or_add_hop_node(paragraph) for paragraph in gold.paragraphs]
    distractors = sample_distractors(question, gold, negative_count if positives else 0)
    hops = [hop for hop in gold.hops if hop.source != QUESTION]
    for paragraph in distractors:
        graph.get_or_add_hop_node(paragraph)
    # At inference, a mentioned paragraph is first encoded with no clue.
    without_clues = {paragraph for paragraph in question.mentions if torch.rand(()) < 0.5}
    # A linked distractor also gets its clue, so that the presence of a clue does not leak the label.
    for link in (*hops, *(link for link in question.get_outgoing_links(gold.paragraphs) if link.target in distractors)):
        if link.target not in without_clues:
            graph.add_edge(link.source, link.sentence, graph.get_or_add_hop_node(link.target))

    unsampled_count = len(question.paragraphs) - len(graph.nodes)
    weights = [1.0] * len(positives) + [1 + max(unsampled_count, 0) / max(len(distractors), 1)] * len(distractors)
    compared = graph.select_compared_nodes(positives)
    similarities = [
        fuzz.token_set_ratio(graph.get_mention_text(node).lower(), gold.answer.lower()) for node in compared
    ]
    if len(compared) == 2 and gold.yes_no:
        kind, is_second = "yes_no", gold.yes_no == "yes"
    elif (
        len(compared) == 2 and question.answer_form == "alternative" and max(similarities) > _NAME_SIMILARITY_THRESHOLD
    ):
        kind, is_second = "alternative", similarities[1] > similarities[0]
    else:
        return TrainingExample(graph, weights, hops, gold.spans)
    title_spans = list(_find_title_spans(gold))
    return TrainingExample(graph, weights, hops, title_spans, ComparisonPair(kind, compared), is_second)
