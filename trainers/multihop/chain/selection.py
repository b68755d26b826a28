"""Features of the log-linear models with which the untrained `chain` selects paragraphs and scores answers."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphstore.corpus.titles import strip_title_qualifier
from graphstore.format.multihop import Link, Match, Span
from trainers.multihop.answerability import extract_coverage_features
from trainers.multihop.batching import Question, get_span_text, join_paragraphs
from trainers.multihop.chain.comparison import compute_option_logits, compute_yes_logit
from trainers.multihop.linear import Features, compute_logit, compute_probabilities
from trainers.multihop.overlap import extract_stems

_MAX_READ_PARAGRAPHS = 3
_MIN_READ_PROBABILITY = 0.15
"""A paragraph outside the best chain is read if the chains that contain it have this total probability."""
_MAX_MARGIN = 20.0

type Relevance = dict[int, float]
"""The cross-encoder's logit, by paragraph index."""
type ChainProbabilities = dict[tuple[int, ...], float]


class Candidate(NamedTuple):
    """An answer span that the reader proposes."""

    span: Span
    log_probability: float
    margin: float
    """The reader's logit of the span minus its logit of "no answer"."""


def _rate_mention(link: Link | None) -> float:
    return 0.0 if link is None else 1.0 if link.match <= Match.SPELLING else 0.5


def extract_chain_features(question: Question, relevance: Relevance) -> dict[tuple[int, ...], Features]:
    """Return the features of the `chain` model for each paragraph in `relevance` and for each pair of them."""
    links: dict[tuple[int, int], float] = {}
    for link in question.get_outgoing_links(relevance):
        links[link.source, link.target] = max(links.get((link.source, link.target), 0), _rate_mention(link))
    overlap, mentions, max_relevance = question.overlap, question.mentions, max(relevance.values())
    coverages, word_count = overlap.paragraph_scores, len(question.text.split())
    chains: dict[tuple[int, ...], Features] = {
        (index,): {
            "relevance": (logit - max_relevance) / 2,
            "coverage": 2 * coverages[index],
            "mention": _rate_mention(mentions.get(index)),
        }
        for index, logit in relevance.items()
    }
    for first, second in itertools.combinations(sorted(relevance, key=lambda index: -relevance[index]), 2):
        first_mention, second_mention = mentions.get(first), mentions.get(second)
        is_disjoint = bool(first_mention and second_mention) and (
            max(mentions[first].start, mentions[second].start) >= min(mentions[first].end, mentions[second].end)
        )
        forward, backward = links.get((first, second), 0), links.get((second, first), 0)
        gain = overlap.term_matrix[[first, second]].any(0) @ overlap.weights - coverages[first]
        chains[first, second] = chains[first,] | {
            "pair": 2.0,
            "pair_question_length": 2 * math.log(max(word_count, 1) / 12),
            "pair_relevance": (relevance[second] - relevance[first]) / 5,
            "pair_max_relevance": max_relevance / 5,
            "pair_gain": 4 * gain,
            "pair_forward_link": 2 * forward,
            "pair_backward_link": 2 * backward,
            "pair_bridge": 2 * forward * _rate_mention(first_mention) * (second_mention is None),
            "pair_mentions": 2 * is_disjoint * _rate_mention(first_mention) * _rate_mention(second_mention),
        }
    return chains


def score_chains(question: Question, relevance: Relevance) -> ChainProbabilities:
    """Return the probability of each chain of one or two paragraphs in `relevance`, highest first."""
    chains = extract_chain_features(question, relevance)
    probabilities = compute_probabilities("chain", list(chains.values())).tolist()
    return dict(sorted(zip(chains, probabilities, strict=True), key=lambda item: -item[1]))


def _sum_chains(chains: ChainProbabilities, index: int) -> float:
    return sum(probability for chain, probability in chains.items() if index in chain)


def select_paragraphs(chains: ChainProbabilities) -> list[int]:
    """Return the indices of the paragraphs to read: the best of `chains`, and other probable ones."""
    indices = dict.fromkeys(index for chain in chains for index in chain)
    probable = [index for index in indices if _sum_chains(chains, index) >= _MIN_READ_PROBABILITY]
    return list(dict.fromkeys([*next(iter(chains)), *probable]))[:_MAX_READ_PARAGRAPHS]


def list_bridges(question: Question, paragraph_indices: Sequence[int]) -> list[Link]:
    """Return the links among `paragraph_indices` whose target `question` does not mention."""
    links = question.get_outgoing_links(paragraph_indices)
    return [link for link in links if link.target in paragraph_indices and link.target not in question.mentions]


def extract_bridge_features(question: Question, bridge: Link) -> Features:
    """Return the features of the `bridge` model: whether the target of `bridge` is the answer, not an intermediate."""
    source, target = question.paragraphs[bridge.source], question.paragraphs[bridge.target]
    words = re.findall(r"\w+", question.text.lower())
    source_stems, target_stems = extract_stems(f"{source.title} {source.text}"), extract_stems(target.text)
    stems = [stem for word in words for stem in extract_stems(word)]
    features = {f"word|{word}": 1.0 for word in words} | {f"start|{' '.join(words[:n])}": 1.0 for n in (1, 2)}
    return features | {
        "bias": 3.0,
        "question_length": 3 * math.log(max(len(words), 1) / 12),
        "source_is_mentioned": 3 * _rate_mention(question.mentions.get(bridge.source)),
        "target_gain": 9 * len(set(stems) & target_stems - source_stems) / max(len(stems), 1),
        "head_in_link_sentence": 3.0 * bool(set(stems[:2]) & extract_stems(source.get_sentence(bridge.sentence))),
        "head_in_definition": 3.0 * bool(set(stems[:2]) & extract_stems(" ".join(target.sentences[:1]))),
    }


def _matches_name(answer: str, name: str) -> bool:
    answer_stems, name_stems = extract_stems(answer), extract_stems(strip_title_qualifier(name))
    return 2 * len(answer_stems & name_stems) >= max(len(answer_stems), len(name_stems), 1)


def is_bridge_entity(question: Question, bridge: Link, answer: str) -> bool:
    """Whether `answer` names the target of `bridge`, by its title or by the text of the link."""
    anchor = question.paragraphs[bridge.source].text[bridge.start : bridge.end]
    return _matches_name(answer, anchor) or _matches_name(answer, question.paragraphs[bridge.target].title)


class Reading(NamedTuple):
    """The outputs of the ranker and the reader for one question."""

    question: Question
    relevance: Relevance
    chains: ChainProbabilities
    paragraph_indices: list[int]
    """The paragraphs that were read."""
    candidates: list[Candidate]

    def get_chain(self, candidate: Candidate) -> tuple[int, ...]:
        """Return the most probable chain that was read and contains `candidate`."""
        read = set(self.paragraph_indices)
        return next(chain for chain in self.chains if candidate.span.paragraph in chain and read.issuperset(chain))

    def extract_span_features(self, candidate: Candidate) -> Features:
        """Return the features of the `span` model, which selects one of `candidates`."""
        question, index, chain = self.question, candidate.span.paragraph, self.get_chain(candidate)
        answer, bridges = get_span_text(question.paragraphs, candidate.span), list_bridges(question, chain)
        bridge = next((link for link in bridges if is_bridge_entity(question, link, answer)), None)
        stems, is_alternative = extract_stems(answer), question.answer_form == "alternative"
        repeats_question = len(stems & extract_stems(question.text)) / max(len(stems), 1)
        option_logit = compute_option_logits(question, chain).get(index, 0.0)
        return {
            "log_probability": candidate.log_probability / 2,
            "paragraph_probability": math.log(_sum_chains(self.chains, index) + 1e-3),
            "is_bridge": 2.0 * bool(bridge),
            "bridge_logit": compute_logit("bridge", extract_bridge_features(question, bridge)) if bridge else 0.0,
            "in_bridge_target": 2.0 * (not bridge and any(link.target == index for link in bridges)),
            "repeats_question": 2 * repeats_question * (not is_alternative),
            "is_option": 2 * repeats_question * is_alternative,
            "option_logit": option_logit * repeats_question,
            "length": math.log1p(len(answer.split())),
        }

    def select_candidate(self) -> tuple[Candidate, float]:
        """Return the best of `candidates`, which must not be empty, and its probability among them."""
        probabilities = compute_probabilities("span", list(map(self.extract_span_features, self.candidates)))
        return self.candidates[probabilities.argmax()], float(probabilities.max())

    def _extract_evidence_features(self, candidate: Candidate) -> Features:
        chain = self.get_chain(candidate)
        text = join_paragraphs(self.question.paragraphs_with_headings, chain)
        coverage = extract_coverage_features(self.question.text, text)
        return {
            "bias": 3.0,
            "relevance": min(max(self.relevance[index] for index in chain), 5) / 3,
            "missing_words": 2 * coverage["missing_words"],
            "missing_names": 2 * coverage["missing_names"],
        }

    def extract_confidence_features(self, candidate: Candidate, probability: float) -> Features:
        """Return the features of the `confidence` model: whether `candidate`, selected with `probability`, is right.

        The reader was trained on single paragraphs, so its margin means less for a chain of two.
        """
        chain, span_features = self.get_chain(candidate), self.extract_span_features(candidate)
        margin = float(np.clip(candidate.margin, -_MAX_MARGIN, _MAX_MARGIN)) / 4
        is_pair = len(chain) > 1
        pair_probability = sum(value for members, value in self.chains.items() if len(members) > 1) * is_pair
        return self._extract_evidence_features(candidate) | {
            "margin": margin,
            "pair": 2 * pair_probability,
            "pair_margin": pair_probability * margin,
            "pair_chain_probability": 2 * self.chains[chain] * is_pair,
            "selection_probability": 2 * probability,
            "option_logit": span_features["option_logit"],
            "bridge_logit": span_features["bridge_logit"],
        }

    def extract_yes_no_features(self, candidate: Candidate, entailment: float, contradiction: float) -> list[Features]:
        """Return the features of the `yes_no` model for yes, no and no answer.

        `candidate` locates the evidence. `entailment` and `contradiction` are log-odds against neutral.
        """
        prior = compute_yes_logit(self.question, self.get_chain(candidate))
        shared = self._extract_evidence_features(candidate) | {"comparison": 2.0 * bool(prior)}
        yes = {"inference": entailment / 3, "opposite": contradiction / 3, "prior": prior / 2, "yes": 1.0}
        no = {"inference": contradiction / 3, "opposite": entailment / 3, "prior": -prior / 2}
        return [shared | yes, shared | no, {}]
