"""Converts each task's rows to PyTorch Geometric's `Data`, with the node and edge order of `show`."""

import numpy as np
import torch
from torch_geometric.data import Data, Dataset

from graphstore.format import multihop, numeric
from graphstore.registry import import_reference
from trainers.registry import get_task_entry
from trainers.views.rows import Row, RowDataset


def _build_node_mask(node_count: int, indices: torch.Tensor) -> torch.Tensor:
    """Return a boolean mask of shape [node_count] that is True at `indices`, ignoring those out of range."""
    return torch.isin(torch.arange(node_count), indices)


def convert_kb_row(row: Row) -> Data:
    node_count = len(row["nodes"])
    return Data(
        num_nodes=node_count,
        edge_index=torch.stack([row["heads"], row["tails"]]),
        edge_type=row["relations"],
        entity=row["nodes"],
        distance=row["distances"],
        y=_build_node_mask(node_count, row["answer_nodes"]),
    )


def convert_numeric_row(row: Row) -> Data:
    node_types, question_node_count = row["node_types"], row["question_nodes"]
    sentences = numeric.compute_sentence_keys(row["node_sentences"].numpy(), question_node_count)
    relations = torch.from_numpy(numeric.build_relation_matrix(node_types.numpy(), sentences).astype(np.int64))
    edge_index = (relations != numeric.NO_EDGE).nonzero().T.contiguous()
    return Data(
        num_nodes=len(node_types),
        edge_index=edge_index,
        edge_type=relations[edge_index[0], edge_index[1]],
        node_type=node_types,
        value=row["node_values"],
        span=torch.stack([row["node_starts"], row["node_ends"]], 1),
        in_question=torch.arange(len(node_types)) < question_node_count,
        passage=row["passage"],
    )


def convert_multihop_row(row: Row) -> Data:
    paragraphs = row["paragraphs"]
    links = torch.tensor(
        [[link[key] for key in ("source", "target", "match")] for link in row["links"]], dtype=torch.int64
    )
    sources, targets, matches = links.reshape(-1, 3).T.contiguous()
    gold_indices = row["gold_paragraphs"]
    return Data(
        num_nodes=len(paragraphs) + 1,
        edge_index=torch.stack([sources.where(sources != multihop.QUESTION, len(paragraphs)), targets]),
        edge_type=matches,
        title=[*(paragraph["title"] for paragraph in paragraphs), ""],
        text=[*(paragraph["text"] for paragraph in paragraphs), row["question"]],
        y=_build_node_mask(len(paragraphs) + 1, gold_indices[gold_indices < len(paragraphs)]),
    )


class GraphDataset(Dataset):
    def __init__(self, task: str, rows: RowDataset) -> None:
        super().__init__()
        self._convert_row, self._rows = import_reference(get_task_entry(task).pyg_converter), rows

    def len(self) -> int:
        return len(self._rows)

    def get(self, idx: int) -> Data:
        row = self._rows[idx]
        return self._convert_row(row).update(
            {"id": row["id"], "question": row["question"], "answers": row["answers"] or []}
        )
