"""Loading, a training step and inference. Times are for a batch, a step and a question."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GraphSAGE

import hopgraph
from benchmarks.speed import shapes
from benchmarks.speed.case import Baseline, Case, Measurement, Trial, extrapolate_time, measure_seconds
from benchmarks.speed.instruments import EncoderCalls, run_instrumented_training
from benchmarks.speed.shapes import Shape
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from tests.reference.rdas import ReferenceRdas, build_reference_graph
from trainers.inference.evaluation import load_model
from trainers.inference.predictor import run_model
from trainers.kb.batching import Graphs, answer_mask
from trainers.model import Model
from trainers.registry import MODELS
from trainers.training.run import Run

IMPORTS = (
    "torch._dynamo",
    "trainers.training.launch",
    "transformers.models.bert.modeling_bert",
    "transformers.models.roberta.modeling_roberta",
    *(name.partition(":")[0] for models in MODELS.values() for name in models.values()),
)
MAX_WAIT_FRACTION = 0.05
_LOADED_ROWS, _PYG_BATCHES = 32, 40
_BATCH_ROWS = 64
"""The batch size of `evaluate` and `predict`."""


def _convert_to_pyg(rows: pa.RecordBatch) -> Iterator[Data]:
    """Convert `rows` directly from Arrow's buffers, with no Python lists."""
    for row in range(rows.num_rows):
        names = ("nodes", "distances", "heads", "relations", "tails", "answer_nodes")
        nodes, distances, heads, relations, tails, answers = (
            torch.tensor(rows[name][row].values.to_numpy(), dtype=torch.int64) for name in names
        )
        is_answer = torch.zeros(len(nodes)).index_fill_(0, answers[answers >= 0], 1)
        yield Data(nodes, torch.stack([heads, tails]), relations, is_answer, distance=distances)


def _prepare_loading(shape: Shape, size: int) -> Trial:
    reader = SplitReader.open(Dataset(shape.get_dataset(size)), "train" if shape.is_public else "dev")

    def run_epoch() -> None:
        for rows in reader.read_shuffled_batches(_LOADED_ROWS, seed=[0]):
            graphs = Graphs.of(rows)
            for array in (graphs.entities, graphs.distances, graphs.relations, graphs.heads, graphs.tails):
                torch.from_numpy(array if array.flags.writeable else array.copy())
            torch.from_numpy(graphs.owners), torch.from_numpy(answer_mask(rows))

    def run_pyg_epoch() -> Measurement:
        start_time = time.perf_counter()
        batches = itertools.islice(reader.read_batches(_LOADED_ROWS), _PYG_BATCHES)
        graphs = [graph for rows in batches for graph in _convert_to_pyg(rows)]
        list(DataLoader(graphs, _LOADED_ROWS, shuffle=True))
        return Measurement((time.perf_counter() - start_time) * len(reader) / len(graphs))

    return Trial(run_epoch, baselines=[Baseline("PyG `DataLoader`", run_pyg_epoch, "peer")])


def _prepare_open(shape: Shape, size: int) -> Trial:
    dataset, split = shape.get_dataset(size), "test" if shape.task == "kb" else "dev"

    def run_epoch() -> None:
        rows = hopgraph.open(dataset).torch(split)
        list(torch.utils.data.DataLoader(rows, _LOADED_ROWS, shuffle=True, collate_fn=rows.collate))

    return Trial(
        run_epoch, baselines=[Baseline("`to_pylist`", lambda: hopgraph.open(dataset).table(split).to_pylist())]
    )


def _create_pyg_model(
    model: Model, dataset: Dataset
) -> tuple[torch.nn.Module, Callable[[pa.RecordBatch], list[Data]], Callable[[Batch], torch.Tensor]]:
    """Return a plain PyG model of similar cost, its function from rows to graphs, and its loss function."""
    if type(model).__name__ == "Rdas":
        reference = ReferenceRdas(model)
        labels = [dataset.side_table(path)["label"].to_pylist() for path in (kb.ENTITIES, kb.RELATIONS)]
        return (
            reference,
            lambda rows: [build_reference_graph(row, *labels, model) for row in rows.to_pylist()],
            reference.loss,
        )
    width, hops = model.settings.width, dataset.manifest["options"]["hops"]
    parts = torch.nn.ModuleList([torch.nn.Embedding(hops + 1, width), GraphSAGE(width, width, hops, 1)])

    def loss(batch: Batch) -> torch.Tensor:
        scores = parts[1](parts[0](batch.distance), torch.cat([batch.edge_index, batch.edge_index.flip(0)], 1))
        return torch.nn.functional.binary_cross_entropy_with_logits(scores[:, 0], batch.y)

    return parts, lambda rows: list(_convert_to_pyg(rows)), loss


def _measure_pyg(model: Model, dataset: Dataset, batches: Sequence[pa.RecordBatch]) -> float:
    """Return PyG's seconds per batch. Unlike our times, they exclude batching."""
    module, graphs, loss = _create_pyg_model(model, dataset)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def step(batch: Batch) -> None:
        with torch.set_grad_enabled(model.training):
            total = loss(batch).mean()
        if model.training:
            optimizer.zero_grad()
            total.backward()
            optimizer.step()

    return extrapolate_time(step, [Batch.from_data_list(graphs(rows)) for rows in batches], 0.5)().seconds / len(
        batches
    )


def _create_baseline(
    task: str, name: str, measure_pyg: Callable[[], float], encoders: Callable[[], tuple[EncoderCalls, int]]
) -> Baseline:
    def measure_layers() -> Measurement:
        encoder_calls, count = encoders()
        return Measurement(extrapolate_time(encoder_calls.replay_call, encoder_calls.calls, 1)().seconds / count)

    if task == "kb":
        return Baseline("plain PyG" if name == "rdas" else "PyG GraphSAGE", lambda: Measurement(measure_pyg()), "peer")
    return Baseline("encoder alone", measure_layers, bounds="the encoder")


def _prepare_step(name: str, shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    get_trainer = functools.cache(lambda: run_instrumented_training(dataset, **shape.get_training_options(size, name)))
    baseline = _create_baseline(
        shape.task,
        name,
        lambda: _measure_pyg(get_trainer().model, Dataset(dataset), get_trainer().last_rows),
        lambda: (get_trainer().encoders, get_trainer().steps),
    )
    return Trial(lambda: get_trainer().get_measurement(), baselines=[baseline])


def load_test_batches(shape: Shape, size: int, name: str | None = None) -> tuple[Model, Dataset, list[pa.RecordBatch]]:
    """Return the trained model `name`, its data set, and the batches of the test split."""
    dataset = Dataset(shape.get_dataset(size))
    batches = list(SplitReader.open(dataset, "test").read_batches(_BATCH_ROWS))
    return load_model(Run(shape.get_run(size, name)), dataset), dataset, batches


def measure_prediction(model: Model, dataset: Dataset, batches: Sequence[pa.RecordBatch]) -> float:
    with model.limit_threads():
        run_model(model, dataset.task, batches[0].slice(0, 1))
        return measure_seconds(lambda: [run_model(model, dataset.task, rows) for rows in batches])


def _prepare_inference(name: str, shape: Shape, size: int) -> Trial:
    model, dataset, batches = load_test_batches(shape, size, name)
    batches, encoders = batches[:8], EncoderCalls(model)
    count = sum(rows.num_rows for rows in batches)
    with model.limit_threads():
        run_model(model, dataset.task, batches[0].slice(0, 1))

    def run_inference() -> Measurement:
        with model.limit_threads(), encoders.record_calls():
            return Measurement(
                measure_seconds(lambda: [run_model(model, dataset.task, rows) for rows in batches]) / count
            )

    def measure_pyg() -> float:
        return _measure_pyg(model, dataset, batches[:1]) / batches[0].num_rows

    return Trial(run_inference, baselines=[_create_baseline(shape.task, name, measure_pyg, lambda: (encoders, count))])


def list_cases() -> Iterator[Case]:
    for shape in (shapes.KB, shapes.METAQA):
        yield shape.create_case("an epoch of batches", _prepare_loading)
    for shape in shapes.TYPICAL:
        yield shape.create_case("an epoch of `open().torch`", _prepare_open)
    for shape in shapes.TRAINED:
        for name in MODELS[shape.task]:
            yield shape.create_case(
                f"`{name}` step", functools.partial(_prepare_step, name), max_fractions={"waiting": MAX_WAIT_FRACTION}
            )
            yield shape.create_case(f"`{name}` inference", functools.partial(_prepare_inference, name))
