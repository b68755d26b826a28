"""The span extraction heads."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphstore.format.numeric import ENTITY
from trainers.encoders.layers import IMPOSSIBLE, compute_log_probabilities, find_top_cells, score_spans
from trainers.numeric.batching import AnnotatedText, pad_arrays
from trainers.numeric.qdgat.heads import AnswerCandidate, Derivations, EncoderOutput

MAX_SPAN_WORDS = 40
SHAPES = ("plain", "number", "entity", "punctuated")
_PLAIN, _NUMBER, _ENTITY, _PUNCTUATED = range(len(SHAPES))
_PUNCTUATION = frozenset(",.;:!?()")
_LENGTH_CLASSES = np.searchsorted([1, 2, 3, 4, 6, 9, 14], np.arange(MAX_SPAN_WORDS), side="right")
_OUTSIDE, _BEGIN, _INSIDE = range(3)


def _get_character_span(text: AnnotatedText, first: int, last: int) -> tuple[int, int]:
    return text.word_starts.item(first), text.word_ends.item(last)


def classify_spans(text: AnnotatedText) -> np.ndarray:
    """Return the `SHAPES` index of each span of `text`, as [first word, last word - first word]."""
    word_count = len(text.word_starts)
    last_words = (np.arange(word_count)[:, None] + np.arange(MAX_SPAN_WORDS)).clip(max=word_count - 1)
    punctuation_counts = np.cumsum(text.find_words_after(_PUNCTUATION))
    shapes = np.where(punctuation_counts[last_words] > punctuation_counts[:, None], _PUNCTUATED, _PLAIN)
    end_offset = text.node_last_words - text.node_first_words
    is_valid = (end_offset >= 0) & (end_offset < MAX_SPAN_WORDS)
    shapes[text.node_first_words[is_valid], end_offset[is_valid]] = np.where(
        text.nodes["types"][is_valid] == ENTITY, _ENTITY, _NUMBER
    )
    return shapes


class Pointer(nn.Module):
    """Start and end logits [questions, tokens, 2], linear in [U; U * g] for tokens U and question vector g."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(2, width, 2) * 0.02)

    def forward(self, encoded: EncoderOutput) -> torch.Tensor:
        return encoded.tokens @ (self.weights[0] + self.weights[1] * encoded.question[:, :, None])


class SpanShapes(nn.Module):
    """Question-conditioned scores of span length and type. Start and end scores alone may mix two candidates."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # The initial bias favors short spans and complete nodes.
        initial_bias = torch.cat([-0.7 * torch.arange(int(_LENGTH_CLASSES.max()) + 1), torch.tensor([0, 1, 2, -1])])
        self.weights = nn.Linear(width, len(initial_bias))
        self.weights.load_state_dict({"weight": torch.zeros(len(initial_bias), width), "bias": initial_bias})

    def forward(self, encoded: EncoderOutput, texts: list[AnnotatedText], word_count: int) -> torch.Tensor:
        """Return scores [questions, word_count, MAX_SPAN_WORDS]. `texts` has one text per question, or one for all."""
        weights = self.weights(encoded.question).float()
        shapes = np.zeros((len(texts), word_count, MAX_SPAN_WORDS), int)
        for row, text in enumerate(texts):
            shapes[row, : len(text.word_starts)] = classify_spans(text)
        is_shape = encoded.to_tensor(shapes[..., None] == np.arange(len(SHAPES)))
        by_shape = is_shape * weights[:, None, None, -len(SHAPES) :]
        return by_shape.sum(-1) + weights[:, None, encoded.to_tensor(_LENGTH_CLASSES)]


class SpanHead:
    """Extracts one span of the passage or the question, from their shared `logits` [questions, tokens, 2]."""

    def __init__(self, encoded: EncoderOutput, logits: torch.Tensor, kind: str, shapes: SpanShapes | None) -> None:
        group = encoded.group
        self.encoded, self.kind = encoded, kind
        in_question = kind == "question_span"
        self.texts: list[AnnotatedText] = group.questions if in_question else [group.passage] * group.size
        distinct_texts = group.questions if in_question else [group.passage]
        boundary_tokens = [
            pad_arrays([getattr(text, name) for text in self.texts], -1) for name in ("first_tokens", "last_tokens")
        ]
        tokens = encoded.to_tensor(np.stack(boundary_tokens, -1))
        token_offset = group.question_start if in_question else group.passage_start
        word_logits = logits.gather(1, tokens.clamp(min=0) + token_offset).float().masked_fill(tokens < 0, IMPOSSIBLE)
        scores = score_spans(word_logits[..., 0], word_logits[..., 1], MAX_SPAN_WORDS)
        if shapes:
            scores = scores + shapes(encoded, distinct_texts, word_logits.shape[1])
        self.scores = compute_log_probabilities(scores.flatten(1)).view(scores.shape)
        """Log-probabilities [questions, first word, last word - first word]."""

    def score_derivations(self) -> Derivations:
        rows, first_words, last_words = self.encoded.group.find_gold_spans(self.kind)
        is_valid = (last_words >= first_words) & (last_words - first_words < MAX_SPAN_WORDS)
        return rows[is_valid], self.scores[rows[is_valid], first_words[is_valid], (last_words - first_words)[is_valid]]

    def decode_answers(self, row: int, max_count: int) -> list[AnswerCandidate]:
        text, source = self.texts[row], self.kind.removesuffix("_span")
        answers = []
        for (first, end_offset), score in find_top_cells(self.scores[row], max_count) if len(text.word_starts) else []:
            start, end = offsets = _get_character_span(text, first, first + end_offset)
            explanation = f"characters {start} to {end} of the {source}"
            answers.append(AnswerCandidate([text.text[start:end]], score, explanation, [offsets]))
        return answers


class MultiSpanHead:
    """BIO tagging of the passage's words."""

    def __init__(self, encoded: EncoderOutput, tagger: nn.Module) -> None:
        self.encoded, self.tagger = encoded, tagger

    def _tag_words(self, rows: np.ndarray) -> torch.Tensor:
        """Return the tag log-probabilities [len(rows), words, 3] of the questions `rows`."""
        group, to_tensor = self.encoded.group, self.encoded.to_tensor
        words = self.encoded.tokens[
            to_tensor(rows[:, None]), to_tensor(group.passage.first_tokens + group.passage_start)
        ]
        return compute_log_probabilities(self.tagger(words))

    def score_derivations(self) -> Derivations:
        """Marginalize over taggings. With r the odds of tagging an occurrence, a span contributes prod(1 + r) - 1."""
        group, to_tensor = self.encoded.group, self.encoded.to_tensor
        rows, first_words, last_words = group.find_gold_spans("multi_span")
        question_rows, rows = np.unique(rows, return_inverse=True)
        if not len(question_rows):
            return question_rows, self.encoded.tokens.new_zeros(0, dtype=torch.float32)
        spans, span_indices = np.unique(
            np.stack([rows, group.flatten_labels("multi_span_groups")[1]]), axis=1, return_inverse=True
        )
        tags = self._tag_words(question_rows).double()
        log_odds = tags - tags[..., _OUTSIDE, None]
        inside = log_odds[..., _INSIDE].cumsum(1)
        occurrence_log_odds = log_odds[rows, first_words, _BEGIN] + inside[rows, last_words] - inside[rows, first_words]
        totals = occurrence_log_odds.new_zeros(spans.shape[1]).index_add(
            0, to_tensor(span_indices.ravel()), functional.softplus(occurrence_log_odds.clamp(min=-600))
        )
        span_log_odds = totals + (-torch.expm1(-totals)).log()
        return question_rows, tags[..., _OUTSIDE].sum(1).index_add(0, to_tensor(spans[0]), span_log_odds).float()

    def decode_answers(self, row: int, max_count: int) -> list[AnswerCandidate]:
        scores, tags = self._tag_words(np.array([row]))[0].max(-1)
        word_tags = tags.cpu().numpy()
        passage = self.encoded.group.passage
        # Extend a span to its whole node, because independent tags often select a first name without the surname.
        for first, last in zip(passage.node_first_words, passage.node_last_words, strict=True):
            if first < last and word_tags[first] == _BEGIN:
                word_tags[first + 1 : last + 1] = _INSIDE
        stops = np.flatnonzero(np.append(word_tags, _OUTSIDE) != _INSIDE)
        first_words = np.flatnonzero(word_tags == _BEGIN)
        offsets_by_text: dict[str, tuple[int, int]] = {}
        last_words = stops[stops.searchsorted(first_words, side="right")] - 1
        for first, last in zip(first_words.tolist(), last_words.tolist(), strict=True):
            text = passage.get_span_text(first, last).casefold()
            offsets_by_text.setdefault(text, _get_character_span(passage, first, last))
        offsets = list(offsets_by_text.values())
        spans = [passage.text[start:end] for start, end in offsets]
        return [AnswerCandidate(spans, float(scores.sum()), "spans of the passage", offsets)] if spans else []
