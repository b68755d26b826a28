"""Trains the shipped question router: `python -m pretraining.router`. It takes a minute on one core."""

import argparse
import random
from pathlib import Path

import torch
from safetensors.torch import save_file

from pretraining.planner.corpus import CORPUS_DIRECTORY, read_corpus_file
from pretraining.router.examples import TemplateExamples, iterate_corpus_examples
from trainers.inference.kb.router import WEIGHTS_FILE, QuestionForm, Router

CREDITS = (
    "Trained on generated questions and on the model-labelled questions in pretraining/planner/corpus, over the token "
    "vectors of sentence-transformers/all-MiniLM-L6-v2 (Apache-2.0)."
)
_HELD_OUT_INTERVAL = 20
_BATCH_SIZE, _LEARNING_RATE = 128, 6e-3


def train_router(router: Router, examples: list[tuple[list[int], QuestionForm]], epochs: int) -> None:
    batches = []
    for _ in range(epochs):
        ordered = sorted(examples, key=lambda example: len(example[0]) + 4 * random.random())
        epoch = [ordered[start : start + _BATCH_SIZE] for start in range(0, len(ordered), _BATCH_SIZE)]
        batches += random.sample(epoch, len(epoch))
    optimizer = torch.optim.AdamW(router.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, len(batches), pct_start=0.1)
    for batch in batches:
        token_lists, forms = zip(*batch, strict=True)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(router(token_lists), torch.tensor(forms), label_smoothing=0.02).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WEIGHTS_FILE)
    parser.add_argument("--generate", type=int, default=16_000, help="questions to sample from templates")
    parser.add_argument("--epochs", type=int, default=4)
    arguments, rng = parser.parse_args(), random.Random(0)
    random.seed(0)
    torch.manual_seed(0)
    databases = [item for path in sorted(CORPUS_DIRECTORY.glob("*.txt")) for item in read_corpus_file(path, [])]
    held_out = list(iterate_corpus_examples(databases[::_HELD_OUT_INTERVAL], rng))
    del databases[::_HELD_OUT_INTERVAL]
    templates, router = TemplateExamples([item.database.schema for item in databases], rng), Router()
    examples = [
        *iterate_corpus_examples(databases, rng),
        *(templates.sample_example() for _ in range(arguments.generate)),
    ]
    train_router(router, [(router.tokenize(text), form) for text, form in examples], arguments.epochs)
    save_file(
        {name: tensor.half() for name, tensor in router.state_dict().items()}, arguments.out, {"credits": CREDITS}
    )
    predicted = router.eval().classify_questions([text for text, _ in held_out])
    print(f"{len(examples):,} examples. Held-out corpus questions by true form, as", *QuestionForm.__members__)
    for form in QuestionForm:
        outputs = [output for output, (_, expected) in zip(predicted, held_out, strict=True) if expected == form]
        print(form.name, *map(outputs.count, QuestionForm))


if __name__ == "__main__":
    main()
