"""Sparse dot products, computed only for the topic-relation pairs that occur in a batch."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from trainers.kb.sparse import compute_row_offsets, create_csr_tensor
from trainers.kb.walker.walk import TopicRelationPairs


def _sum_weighted_rows(
    table: torch.Tensor, row_indices: np.ndarray, weights: torch.Tensor, bag_indices: np.ndarray, bag_count: int
) -> torch.Tensor:
    """Return the weighted sum of `table[row_indices]` per bag, as [bag_count, d]. `row_indices` are ordered by bag."""
    indices, offsets = torch.from_numpy(row_indices), torch.from_numpy(compute_row_offsets(bag_indices, bag_count))
    return embedding_bag(indices, table, offsets[:-1], mode="sum", per_sample_weights=weights)


class _PairProducts(torch.autograd.Function):
    """A custom backward pass, because autograd's converts between sparse layouts, which dominates its run time."""

    @staticmethod
    def forward(ctx: Any, queries: torch.Tensor, vectors: torch.Tensor, pairs: TopicRelationPairs) -> torch.Tensor:
        ctx.pairs = pairs
        ctx.save_for_backward(queries, vectors)
        shape = queries.shape[1], len(vectors)
        offsets, columns = compute_row_offsets(pairs.topic_indices, shape[0]), pairs.relation_indices
        pattern = create_csr_tensor(offsets, columns, vectors.new_zeros(len(columns)), shape)
        return torch.stack([torch.sparse.sampled_addmm(pattern, matrix, vectors.T).values() for matrix in queries])

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        (queries, vectors), pairs = ctx.saved_tensors, ctx.pairs
        step_count, topic_count, _ = queries.shape
        rows = (np.arange(step_count)[:, None] * topic_count + pairs.topic_indices).ravel()
        columns = np.tile(pairs.relation_indices, step_count)
        # NumPy uses radix sort for dtypes of up to 16 bits.
        order = np.argsort(columns.astype(np.min_scalar_type(len(vectors))), kind="stable")
        weights = gradient.flatten()
        query_gradient = _sum_weighted_rows(vectors, columns, weights, rows, step_count * topic_count)
        vector_gradient = _sum_weighted_rows(
            queries.flatten(0, 1), rows[order], weights[torch.from_numpy(order)], columns, len(vectors)
        )
        return query_gradient.view_as(queries), vector_gradient, None


def compute_pair_products(queries: torch.Tensor, vectors: torch.Tensor, pairs: TopicRelationPairs) -> torch.Tensor:
    """Return the dot products [n, P] of `queries` [n, K, d] and relation `vectors` [R, d] for the P `pairs`."""
    with torch.autocast(vectors.device.type, enabled=False):
        if not vectors.is_cpu:  # On a GPU, one dense product is faster than many sparse ones.
            return (queries.float() @ vectors.float().T)[:, pairs.topic_indices, pairs.relation_indices]
        return _PairProducts.apply(queries.float().contiguous(), vectors.float().contiguous(), pairs)
