"""A model on a GPU: how fast it trains and predicts, and how far its outputs are from the CPU's.

    python -m benchmarks.cuda DATASET MODEL [--minutes M] [--set KEY=VALUE]...

It trains in this process, and scores the test split. The CPU's outputs are in float32.
"""

import argparse
import itertools
import json
import tempfile
import time

import torch

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.inference.evaluation import load_model
from trainers.inference.predictor import run_model
from trainers.training.run import Run

_BATCH_ROWS = 16


def compute_outputs(
    run: str, dataset: str, device: str, precision: str, rows: int
) -> tuple[torch.Tensor, list[object]]:
    """Return the loss and the answers of each of the first `rows` test rows."""
    data = Dataset(dataset)
    model = load_model(Run(run), data).to(device)
    model.settings = model.settings.model_copy(update={"precision": precision})
    losses, answers = [], []
    for batch in itertools.islice(SplitReader.open(data, "test").read_batches(_BATCH_ROWS), rows // _BATCH_ROWS):
        torch.manual_seed(0)
        with torch.no_grad(), model.autocast():
            losses.append(model.loss(batch).float().cpu())
        answers += [
            prediction.get("answers", prediction.get("answer")) for prediction in run_model(model, data.task, batch)
        ]
    return torch.cat(losses), answers


def measure_agreement(run: str, dataset: str, rows: int) -> dict[str, float]:
    expected_losses, expected_answers = compute_outputs(run, dataset, "cpu", "fp32", rows)
    metrics = {}
    for precision in ("fp32", "bf16"):
        losses, answers = compute_outputs(run, dataset, "cuda", precision, rows)
        metrics[f"{precision}_loss_error"] = float((losses - expected_losses).norm() / expected_losses.norm())
        equal_count = sum(actual == expected for actual, expected in zip(answers, expected_answers, strict=True))
        metrics[f"{precision}_same_answers"] = equal_count / len(answers)
    return metrics


def measure_model(dataset: str, model: str, minutes: float, settings: dict[str, str], rows: int) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as run:
        settings = {"evaluations": "1", "dev_rows": "16"} | settings
        trained = hopgraph.train(
            dataset, model=model, out=run, max_minutes=minutes, settings=settings, no_ray=True, progress=False
        )
        trained_row_count = trained["step"] * Run(run).description["settings"]["batch_size"]
        start_time = time.perf_counter()
        scores = hopgraph.evaluate(run, split="test", progress=False)
        return {
            "model": model,
            "device": torch.cuda.get_device_name(),
            "epochs": trained["epoch"],
            "trained_per_second": trained_row_count / trained["seconds"],
            "evaluated_per_second": scores["rows"] / (time.perf_counter() - start_time),
            "peak_gb": torch.cuda.max_memory_allocated() / 1e9,
            **{name: value for name, value in scores.items() if isinstance(value, float)},
            **measure_agreement(run, dataset, rows),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("model")
    parser.add_argument("--minutes", type=float, default=1.0)
    parser.add_argument("--rows", type=int, default=128, help="the number of rows to compare with the CPU")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.exit(2, "PyTorch finds no GPU here\n")
    settings = dict(setting.split("=", 1) for setting in options.set)
    print(json.dumps(measure_model(options.dataset, options.model, options.minutes, settings, options.rows)))


if __name__ == "__main__":
    main()
