"""CSR matrix helpers for `rdas` and `walker`."""

import warnings

import numpy as np
import torch


def compute_row_offsets(row_indices: np.ndarray, row_count: int) -> np.ndarray:
    """Return the CSR offsets [row_count + 1] of entries with the given `row_indices`, which need not be sorted."""
    return np.append(0, np.bincount(row_indices, minlength=row_count).cumsum())


def create_csr_tensor(
    offsets: np.ndarray, columns: np.ndarray, values: torch.Tensor, shape: tuple[int, int]
) -> torch.Tensor:
    """Create an unvalidated CSR tensor of `shape` from row `offsets` [rows + 1], `columns` and `values` [entries]."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            torch.from_numpy(offsets), torch.from_numpy(columns), values, shape, check_invariants=False
        )
