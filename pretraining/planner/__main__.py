"""Trains the shipped weights of `planner`: `python -m pretraining.planner SPIDER_DIRECTORY`. It runs on a CPU."""

import argparse
from pathlib import Path

import torch

from pretraining.planner.calibration import find_outcome, fit_calibration, format_outcomes, iterate_held_out
from pretraining.planner.encoder import SOURCE_MODEL, convert_encoder
from pretraining.planner.examples import TrainingBatches, read_corpus, read_spider_labels
from pretraining.planner.loop import train_network
from trainers.kb.planner.network import PlannerNetwork
from trainers.kb.planner.weights import WEIGHTS_DIRECTORY, load_weights, save_weights

CREDITS = (
    f"The text encoder is part of {SOURCE_MODEL} (Apache-2.0). The rest is trained on the train questions of Spider "
    "(Yu and others, EMNLP 2018; CC BY-SA 4.0), on generated questions, and on the model-labelled questions in "
    "pretraining/planner/corpus."
)
_BATCH_SIZE = 24
_HELD_OUT_INTERVAL = 20
"""Every corpus database at this interval is used only for calibration."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spider", type=Path, help="the directory of databases.tar.gz, train.jsonl.gz and dev.jsonl.gz")
    parser.add_argument("--out", type=Path, default=WEIGHTS_DIRECTORY)
    parser.add_argument("--generate", type=int, default=8, help="questions to generate for each Spider database")
    parser.add_argument("--batches", type=int, default=3_500, help="of 24 questions each")
    parser.add_argument("--rate", type=float, default=4e-3, help="the peak learning rate")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    network = PlannerNetwork(dropout=0.0)
    network.text_encoder.load_state_dict(convert_encoder())
    corpus = read_corpus()
    held_out = corpus[::_HELD_OUT_INTERVAL]
    del corpus[::_HELD_OUT_INTERVAL]
    databases = [*corpus, *read_spider_labels(arguments.spider, arguments.generate)]
    batches = TrainingBatches(databases, network.text_encoder.create_lexicon(), _BATCH_SIZE)
    print(f"{len(batches.entries):,} questions over {len(databases)} databases", flush=True)
    train_network(network, batches, arguments.batches, arguments.rate)

    save_weights(network.eval().state_dict(), arguments.out, CREDITS)
    network.load_state_dict(load_weights(arguments.out))  # Calibration must see the quantized weights.
    outcomes = list(map(find_outcome, iterate_held_out(network, arguments.spider, held_out)))
    network.calibration = fit_calibration(outcomes)
    save_weights(network.state_dict(), arguments.out, CREDITS)
    print(*format_outcomes(outcomes, network.calibration), sep="\n")


if __name__ == "__main__":
    main()
