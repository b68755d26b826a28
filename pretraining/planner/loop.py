"""The pretraining loop. Its batches mix databases, which those of `hopgraph train` cannot."""

import itertools

import torch
from torch.nn.utils.rnn import pad_sequence

from pretraining.planner.examples import TrainingBatches
from pretraining.planner.muon import Muon
from trainers.kb.planner.batching import move_batch
from trainers.kb.planner.network import PlannerNetwork

_WARMUP, _DECAY, _WEIGHT_DECAY = 0.01, 0.6, 0.05
_LABEL_SMOOTHING, _MATCH_DROPOUT = 0.02, 0.05
_ACCUMULATED_BATCHES = 2
_TEXT_VECTORS: dict[tuple[int, ...], torch.Tensor] = {}


def _look_up_vectors(network: PlannerNetwork, token_ids: torch.Tensor) -> torch.Tensor:
    """Return the output of the frozen text encoder, which is computed once for each text."""
    texts = [tuple(filter(None, row)) for row in token_ids.tolist()]
    missing = sorted(set(texts) - _TEXT_VECTORS.keys(), key=len)
    for group in [missing[start : start + 64] for start in range(0, len(missing), 64)]:
        with torch.no_grad():
            vectors = network.text_encoder.eval()(pad_sequence(list(map(torch.tensor, group)), batch_first=True))
        _TEXT_VECTORS.update((text, rows[: len(text)].half()) for text, rows in zip(group, vectors, strict=True))
    return pad_sequence([_TEXT_VECTORS[text] for text in texts], batch_first=True).float()


def train_network(network: PlannerNetwork, batches: TrainingBatches, batch_count: int, learning_rate: float) -> None:
    """Train all of `network` but its text encoder on the first `batch_count` of `batches`."""
    parameters = [parameter for name, parameter in network.named_parameters() if not name.startswith("text_encoder")]
    matrices = {parameter: None for parameter in parameters if parameter.dim() == 2 and min(parameter.shape) >= 64}
    adam = torch.optim.AdamW([item for item in parameters if item not in matrices], betas=(0.9, 0.98), fused=True)
    muon, losses = Muon(matrices, _WEIGHT_DECAY), []
    for index, pair in enumerate(itertools.islice(batches, batch_count), 1):
        batch, traces = (move_batch(part, torch.device("cpu")) for part in pair)
        batch.matches[..., 0] *= torch.rand(batch.token_ids.shape)[..., None] > _MATCH_DROPOUT
        names = _look_up_vectors(network, batch.names).sum(1) / (batch.names > 0).sum(1, keepdim=True)
        encoding = network.encode(batch, _look_up_vectors(network, batch.token_ids), names)
        loss = network.compute_loss(encoding, traces, _LABEL_SMOOTHING).mean()
        loss.backward()
        losses.append(loss.item())
        if index % _ACCUMULATED_BATCHES == 0:
            progress = index / batch_count
            rate = adam.param_groups[0]["lr"] = learning_rate * min(progress / _WARMUP, 1, (1 - progress) / _DECAY)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            adam.step()
            muon.update_weights(rate)
            network.zero_grad()
        if index % 200 == 0:
            print(f"batch {index}: loss {sum(losses[-200:]) / 200:.3f}", flush=True)
