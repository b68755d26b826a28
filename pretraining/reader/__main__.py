"""Fit the shipped weights of trainers/multihop, from the data sets in $HOPGRAPH_DATA.

    python -m pretraining.reader [--scale N]

The encoders are frozen. `--scale` multiplies the number of public questions that they read.
"""

import argparse
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from benchmarks.multihop_common import TRAIN, is_right_answer
from pretraining.reader.examples import (
    Example,
    generate_date_comparisons,
    iterate_policy_examples,
    iterate_squad_examples,
    read_multihop_examples,
)
from pretraining.reader.fitting import Choice, fit_weights
from trainers.metrics.multihop import score_answer
from trainers.model import create_untrained_model
from trainers.multihop.answerability import extract_coverage_features
from trainers.multihop.batching import YES_NO, get_span_text, join_paragraphs
from trainers.multihop.chain import comparison, selection
from trainers.multihop.chain.untrained import UntrainedChain
from trainers.multihop.linear import WEIGHTS_FILE, Weights, load_weights, save_weights

CREDIT = (
    "HotpotQA (Yang et al. 2018, CC BY-SA 4.0), 2WikiMultihopQA (Ho et al. 2020, Apache-2.0), "
    "SQuAD 2.0 (Rajpurkar et al. 2018, CC BY-SA 4.0), and model-labelled questions"
)
_DISTRACTOR_COUNT = 3
_REMOVAL_INTERVAL = 5
"""One in this many answerable questions is also read without the paragraphs that contain its answer."""
_UNANSWERABLE_WEIGHT = 0.1
"""The prior odds that a question to a trained model has no evidence."""


class RankedExample(NamedTuple):
    example: Example
    relevance: selection.Relevance


def iterate_comparison_choices(examples: Sequence[Example], answer_form: str) -> Iterator[Choice]:
    for example in examples:
        question, (answer,) = example.question, example.answers
        if question.answer_form != answer_form or not (pair := comparison.find_comparison(question, example.gold)):
            continue
        if answer_form == "yes_no" and answer in YES_NO:
            yield Choice.from_label(comparison.extract_agreement_features(pair), answer == "yes")
        first, second = (score_answer(paragraph.title, answer).f1 for paragraph in pair.paragraphs)
        if answer_form == "alternative" and first != second:
            yield Choice.from_label(comparison.extract_option_features(pair), first > second)


def iterate_bridge_choices(examples: Sequence[Example]) -> Iterator[Choice]:
    for example in examples:
        for bridge in selection.list_bridges(example.question, example.gold)[:1]:
            is_answer = selection.is_bridge_entity(example.question, bridge, example.answers[0])
            yield Choice.from_label(selection.extract_bridge_features(example.question, bridge), is_answer)


def iterate_answerability_choices(examples: Sequence[Example]) -> Iterator[Choice]:
    """Pair each question with its evidence, with the best other paragraphs, and with another question's evidence."""
    examples = [example for example in examples if example.answers and example.gold]
    for example, other in itertools.pairwise(examples):
        for source, indices, weight in (
            (example, example.gold, 1.0),
            (example, example.list_distractors(len(example.gold)), _UNANSWERABLE_WEIGHT),
            (other, other.gold, _UNANSWERABLE_WEIGHT),
        ):
            text = join_paragraphs(source.question.paragraphs_with_headings, indices)
            yield Choice.from_label(extract_coverage_features(example.question.text, text), weight == 1, weight)


def iterate_chain_choices(ranked: Sequence[RankedExample]) -> Iterator[Choice]:
    for example, relevance in ranked:
        if example.gold and len(relevance) > 1:
            chains, gold = selection.extract_chain_features(example.question, relevance), set(example.gold)
            is_right = [gold == set(chain) if example.has_complete_gold else gold <= set(chain) for chain in chains]
            yield Choice(list(chains.values()), is_right)


def remove_evidence(example: Example, relevance: selection.Relevance) -> RankedExample:
    """Return `example` as an unanswerable question, without the paragraphs that contain its answer."""
    paragraphs = example.question.paragraphs
    remaining = {index: logit for index, logit in relevance.items() if example.answers[0] not in paragraphs[index].text}
    return RankedExample(Example(example.question, [], []), remaining)


def rank_examples(model: UntrainedChain, examples: Sequence[Example]) -> list[RankedExample]:
    ranked = []
    for example in examples:
        count = _DISTRACTOR_COUNT if example.has_complete_gold else len(example.question.paragraphs)
        indices = sorted(example.gold + example.list_distractors(count))
        ranked.append(RankedExample(example, model.compute_relevance(example.question, indices)))
    return ranked


def fit_reader_models(weights: Weights, model: UntrainedChain, ranked: list[RankedExample]) -> None:
    """Add the models that use the reader's outputs to `weights`. Each uses those that were fitted before it."""
    removable = [item for item in ranked if item.example.answers and item.example.question.answer_form == "span"]
    removed = [remove_evidence(*item) for item in removable[::_REMOVAL_INTERVAL]]
    spans, yes_no = [], []
    for example, relevance in ranked + removed:
        if relevance:
            reading = model.read_paragraphs(example.question, relevance)[0]
            texts = [get_span_text(example.question.paragraphs, candidate.span) for candidate in reading.candidates]
            if example.question.answer_form == "yes_no":
                yes_no.append((reading, [*(answer in example.answers for answer in YES_NO), not example.answers]))
            else:
                spans.append((reading, [is_right_answer(text, example.answers) for text in texts]))
    choices = [Choice(list(map(item.extract_span_features, item.candidates)), labels) for item, labels in spans]
    weights["span"] = fit_weights("span", choices, 3.0)

    choices = []
    for reading, labels in spans:
        candidate, probability = reading.select_candidate()
        features = reading.extract_confidence_features(candidate, probability)
        choices.append(Choice.from_label(features, labels[reading.candidates.index(candidate)]))
    weights["confidence"] = fit_weights("confidence", choices)
    choices = [
        Choice(model.extract_yes_no_features(reading, reading.select_candidate()[0]), labels)
        for reading, labels in yes_no
    ]
    weights["yes_no"] = fit_weights("yes_no", choices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=int, default=1, choices=range(1, 6))
    scale = parser.parse_args().scale
    hotpot, wiki = map(read_multihop_examples, (TRAIN, "2wiki/train.subset.json.gz"))
    squad = list(itertools.islice(iterate_squad_examples(90 * scale), 160 * scale))
    policies = list(iterate_policy_examples())
    # The lexical models are features of the others, so they are fitted on other questions.
    lexical = hotpot[70 * scale :] + wiki[30 * scale :]
    comparisons = lexical + generate_date_comparisons(wiki)

    weights = load_weights()  # The models read this dictionary, so each stage sees the new weights.
    weights["option"] = fit_weights("option", list(iterate_comparison_choices(comparisons, "alternative")))
    weights["agreement"] = fit_weights("agreement", list(iterate_comparison_choices(comparisons, "yes_no")), 3.0)
    weights["bridge"] = fit_weights("bridge", list(iterate_bridge_choices(lexical)), 10.0)
    choices = list(iterate_answerability_choices(lexical + squad + policies))
    weights["answerable"] = fit_weights("answerable", choices, 0.1)
    model = create_untrained_model(UntrainedChain, {}, None)
    assert isinstance(model, UntrainedChain)
    with torch.inference_mode():
        ranked = rank_examples(model, squad + hotpot[: 28 * scale] + wiki[: 16 * scale] + policies)
        unread = rank_examples(model, hotpot[28 * scale : 70 * scale] + wiki[16 * scale : 30 * scale])
        weights["chain"] = fit_weights("chain", list(iterate_chain_choices(ranked + unread)))
        fit_reader_models(weights, model, ranked)
    save_weights(weights, WEIGHTS_FILE, CREDIT)


if __name__ == "__main__":
    main()
