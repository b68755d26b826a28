"""How often `ask`'s word overlap checks cause an abstention: on a question's own text, and on another question's.

python -m benchmarks.ask_wording DATASET...    (numeric, with a train and a test split)
"""

import random
import sys

from benchmarks.common import print_table
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.inference.numeric import TrainingQuestionIndex


def measure_abstentions(dataset: Dataset) -> list[object]:
    groups = SplitReader.open(dataset, "test").read_row_groups(["question", "passage"])
    rows = [row for rows in groups for row in rows.to_pylist()]
    gold_texts, check = [row["passage"] for row in rows], TrainingQuestionIndex(dataset).find_missing_words
    abstention_counts = (
        sum(bool(check(row["question"], text)) for row, text in zip(rows, texts, strict=True))
        for texts in (gold_texts, random.Random(0).sample(gold_texts, len(gold_texts)))
    )
    return [dataset.root.name, f"{len(rows):,}", *(f"{count / len(rows):.1%}" for count in abstention_counts)]


if __name__ == "__main__":
    print_table(
        ["data set", "questions", "own text", "another's"],
        (measure_abstentions(Dataset(path)) for path in sys.argv[1:]),
    )
