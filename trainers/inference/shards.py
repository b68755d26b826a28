"""A worker's part of `predict`."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from graphstore.errors import HopgraphError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.inference.evaluation import restore_best_model
from trainers.inference.predictions import SCHEMA, PredictionPlan, Shard
from trainers.inference.predictor import BATCH_SIZE, Predictor
from trainers.metrics.scoring import Prediction, get_predicted_answers
from trainers.training.run import BEST, Run


def _format_prediction(prediction: Prediction) -> dict[str, object]:
    details = {key: value for key, value in prediction.items() if key not in ("answers", "answer", "score")}
    details_json = json.dumps(details, ensure_ascii=False)
    return {"answers": get_predicted_answers(prediction), "score": prediction["score"], "details": details_json}


def _predict_shard(predictor: Predictor, dataset: Dataset, shard: Shard) -> pa.Table:
    rejects = shard.rejects.to_pylist()
    for record in rejects:
        fields = {key: record[key] for key in ("id", "position", "question")}
        if decision := predictor.decide_reject(fields | {"reason": record["rejected"]}):
            record["status"] = decision.status
            if not predictor.model.needs_graph:
                record.update(_format_prediction(decision.prediction), rejected=None)
    tables = [pa.Table.from_pylist(rejects, SCHEMA)]
    for rows in SplitReader.from_shards(dataset, [shard.source] if shard.source else []).read_batches(BATCH_SIZE):
        records = rows.select(["id", "position", "question"]).to_pylist()
        for record, prediction, decision in zip(records, *predictor.predict(rows), strict=True):
            record.update(_format_prediction(prediction), split=shard.split, status=decision.status)
        tables.append(pa.Table.from_pylist(records, SCHEMA))
    return pa.concat_tables(tables).sort_by("position")


def write_shards(plan: PredictionPlan, device: torch.device) -> list[str]:
    """Predict the shards of `plan` on `device`, and return the model's warnings on the data set."""
    dataset, run = Dataset(plan.dataset), Run(plan.run)
    model = restore_best_model(run).to(device)
    warnings = model.bind(dataset)
    if (plan.run / BEST).compute_sha256() != plan.weights:  # The launcher computed it before any model was loaded.
        raise HopgraphError(f"{plan.run} is still being trained, and its {BEST} has changed; predict when it is done")
    predictor = plan.create_predictor(model, run, dataset)
    for shard in plan.shards:
        if not shard.is_complete(plan.get_output_file(shard)):  # An earlier attempt of this task may have written it.
            sink = pa.BufferOutputStream()
            pq.write_table(_predict_shard(predictor, dataset, shard), sink, compression="zstd")
            plan.get_output_file(shard).write_bytes(sink.getvalue())
    return warnings
