"""The public multi-hop questions, as the build reads them."""

import gzip
import json
import random
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.common import get_data_path
from graphstore.io.storage import StoragePath
from pipelines.build.questions import read_records
from pipelines.multihop.task import TASK
from pipelines.readers.inputs import FileSplit
from pipelines.readers.records import Record
from trainers.metrics.multihop import score_answer

TRAIN = "hotpotqa/hotpot_train_v1.1.subset.json.gz"
DEV = "hotpotqa/hotpot_dev_distractor_v1.subset.json.gz"
FULLWIKI = "hotpotqa/hotpot_dev_fullwiki_v1.subset.json.gz"


def read_questions(path: str) -> list[Record]:
    file = StoragePath.from_path(get_data_path(path))
    return list(read_records(TASK, FileSplit(file, TASK.question_layout(file, None), "test", 0), skip_bad=False))


class SquadQuestion(NamedTuple):
    question: str
    answers: list[str]
    """Empty if the question is unanswerable."""
    title: str
    paragraph: str
    article: list[str]


def read_squad_questions(is_held_out: bool) -> list[SquadQuestion]:
    """Return the questions of the odd articles if `is_held_out`, else of the even ones, in a seeded order."""
    with gzip.open(get_data_path("squad2/dev-v2.0.subset.json.gz")) as file:
        articles = json.load(file)["data"][is_held_out::2]
    questions = []
    for article in articles:
        title, texts = article["title"].replace("_", " "), [item["context"] for item in article["paragraphs"]]
        questions += [
            SquadQuestion(item["question"], [answer["text"] for answer in item["answers"]], title, text, texts)
            for paragraph, text in zip(article["paragraphs"], texts, strict=True)
            for item in paragraph["qas"]
        ]
    random.Random(0).shuffle(questions)
    return questions


def is_right_answer(text: str, answers: Sequence[str]) -> bool:
    """Whether `text` has a token F1 of at least 0.5 with one of `answers`."""
    return any(score_answer(text, answer).f1 >= 0.5 for answer in answers)
