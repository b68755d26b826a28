"""`python -m pretraining.retriever` trains the hybrid and the lexical-only ranker, and writes their weights.

The data are the train files of HotpotQA (Yang et al. 2018, CC BY-SA 4.0), 2WikiMultihopQA (Ho et al. 2020, Apache-2.0)
and MuSiQue (Trivedi et al. 2022, CC BY 4.0), and model-labelled questions on the TTS Handbook (CC0) and the
CivicActions Guidebook (CC BY 4.0). Those questions share no quotation with the ones in benchmarks/questions.
"""

import argparse
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from benchmarks.multihop_common import read_questions
from benchmarks.retrieval_pools import HANDBOOKS, TRAIN_FILES, Example, Pool, build_handbook_pool, build_wikipedia_pool
from pipelines.multihop.retrieval.ranker import Weights, get_weights_path
from pretraining.retriever.states import State, collect_states
from pretraining.retriever.training import fit_ranker

QUESTIONS = Path(__file__).with_name("handbook_questions.jsonl")
POOL_NAMES = ("train", "civicactions", "tts")
EMBEDDED_QUESTION_COUNTS = (250, 100, 100)
"""For each of `TRAIN_FILES`, the questions whose paragraphs are embedded. All train the lexical features."""
_JOINED_QUESTION_COUNT, _HANDBOOK_REPEAT_COUNT = 30, 2


def join_questions(pool: Pool, rng: np.random.Generator) -> Pool:
    """Extend `pool` with questions that join two of its one-paragraph questions."""
    singles = [example for example in pool.examples if len(example.evidence) == 1]
    pairs = rng.permutation(len(singles))[: 2 * _JOINED_QUESTION_COUNT].reshape(-1, 2)
    joined = [
        Example(f"{first.question} {second.question}", first.evidence + second.evidence)
        for first, second in ([singles[index] for index in pair] for pair in pairs)
    ]
    return Pool(pool.retriever, pool.examples + joined)


def build_training_pool(name: str, lexical_only: bool, embed_all: bool) -> Pool:
    if name in HANDBOOKS:
        return join_questions(build_handbook_pool(name, QUESTIONS, lexical_only), np.random.default_rng(0))
    counts = [None] * len(TRAIN_FILES) if lexical_only or embed_all else EMBEDDED_QUESTION_COUNTS
    files = zip(map(read_questions, TRAIN_FILES.values()), counts, strict=True)
    return build_wikipedia_pool(name, [record for file, count in files for record in file[:count]], [], lexical_only)


def collect_pool_states(pool: Pool, weights: Weights | None) -> list[State]:
    """Return the states of searches that follow `weights`. Without weights, a quarter of the questions suffices."""
    rng, examples = np.random.default_rng(0), pool.examples[:: 1 if weights else 4]
    return [state for example in examples for state in collect_states(pool.retriever, example, weights, rng)]


def fit_rankers(states: Mapping[tuple[str, bool], list[State]]) -> dict[bool, Weights]:
    """Fit one ranker to all `states`, which are keyed by pool name and `lexical_only`, and adapt it to each mode."""
    by_mode = {False: list[State](), True: list[State]()}
    for (name, lexical_only), pool_states in states.items():
        by_mode[lexical_only] += pool_states * (_HANDBOOK_REPEAT_COUNT if name in HANDBOOKS and not lexical_only else 1)
    shared_weights = fit_ranker([*by_mode[False], *by_mode[True]], epoch_count=10)
    return {mode: fit_ranker(by_mode[mode], epoch_count=2, initial=shared_weights) for mode in by_mode}


def main() -> None:
    parser = argparse.ArgumentParser("python -m pretraining.retriever", description=__doc__)
    parser.add_argument(
        "--embed-all", action="store_true", help="also embed TTS and all train paragraphs: 4 times the time"
    )
    embed_all = parser.parse_args().embed_all
    keys = [key for key in itertools.product(POOL_NAMES, (True, False)) if embed_all or key != ("tts", False)]
    pools = {key: build_training_pool(*key, embed_all) for key in keys}
    # The first round only has to give a usable policy, whose mistakes the second round learns to recover from.
    first_pools = [pool for (name, _), pool in pools.items() if name in POOL_NAMES[:2]]
    policy = fit_ranker([state for pool in first_pools for state in collect_pool_states(pool, None)], epoch_count=12)
    rankers = fit_rankers({key: collect_pool_states(pool, policy) for key, pool in pools.items()})
    for lexical_only, weights in rankers.items():
        safetensors.numpy.save_file(dict(weights), get_weights_path(has_embeddings=not lexical_only))


if __name__ == "__main__":
    main()
