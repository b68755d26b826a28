"""Semi-joins and joins along the steps of a typed KB. Each takes time linear in its link and its result."""

from collections.abc import Mapping

import numpy as np

from graphstore.arrays import concatenate_ranges
from graphstore.kb.programs.language import ProgramError
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.schema import Path, Step

MAX_JOIN_ROWS = 100_000_000
MISSING = -1

type Masks = Mapping[Path, np.ndarray]
"""For some paths from a root, which nodes at the path's end are allowed."""
type Bindings = dict[Path, np.ndarray]
"""A table of joined nodes, with one column for each path."""


def get_step_edges(database: Database, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """Return the origin and the destination of each edge of `step`."""
    heads, tails = database.get_edges(step if step >= 0 else ~step)
    return (heads, tails) if step >= 0 else (tails, heads)


def follow_step(database: Database, step: Step, mask: np.ndarray) -> np.ndarray:
    """Return the mask of the nodes that `step` reaches from those in `mask`."""
    origins, destinations = get_step_edges(database, step)
    reached = np.zeros(database.get_size(database.schema.get_target(step)), bool)
    reached[destinations[mask.take(origins)]] = True
    return reached


def find_origins(database: Database, path: Path, mask: np.ndarray) -> np.ndarray:
    """Return the mask of the nodes from which `path` reaches one in `mask`."""
    for step in reversed(path):
        mask = follow_step(database, ~step, mask)
    return mask


def join_step(
    database: Database, step: Step, nodes: np.ndarray, mask: np.ndarray | None, keep_unmatched: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return `(indices, destinations)`: each pair of an index into `nodes` and a node in `mask` that `step` reaches.

    `nodes` may contain `MISSING`. With `keep_unmatched`, a node without a destination is paired with `MISSING`.
    """
    origins, destinations = get_step_edges(database, step)
    if mask is not None:
        is_allowed = mask.take(destinations)
        origins, destinations = origins[is_allowed], destinations[is_allowed]
    size = database.get_size(database.schema.get_target(~step))
    lookup = np.full(size + 1, MISSING, np.int32)  # The last element is that of a missing node.
    if database.schema.is_single_valued((step,)):
        lookup[origins] = destinations
        destinations = lookup.take(nodes)
        indices = np.arange(len(nodes)) if keep_unmatched else np.flatnonzero(destinations != MISSING)
        return indices, destinations.take(indices)
    counts = np.bincount(nodes + 1, minlength=size + 1)
    edge_counts = counts.take(origins + 1)
    if (row_count := int(edge_counts.sum())) > MAX_JOIN_ROWS:
        raise ProgramError(f"the program joins {row_count:,} rows; the limit is {MAX_JOIN_ROWS:,}")
    if counts[1:].max(initial=0) <= 1:
        lookup[nodes] = np.arange(len(nodes))
        indices, destinations = lookup.take(origins[edge_counts > 0]), destinations[edge_counts > 0]
    else:
        indices = np.argsort(nodes, kind="stable").take(concatenate_ranges(np.cumsum(counts)[origins], edge_counts))
        destinations = destinations.repeat(edge_counts)
    if keep_unmatched:
        unmatched = np.flatnonzero(np.bincount(indices, minlength=len(nodes)) == 0)
        return np.append(indices, unmatched), np.append(destinations, np.full(len(unmatched), MISSING))
    return indices, destinations


def join_path(database: Database, bindings: Bindings, path: Path, masks: Masks, keep_missing: bool = False) -> Bindings:
    """Add a column to `bindings` for each prefix of `path` beyond the longest that it has.

    With `keep_missing`, rows that lack the target of a forward step remain.
    """
    bound_length = max(length for length in range(len(path) + 1) if path[:length] in bindings)
    for length in range(bound_length, len(path)):
        step, prefix = path[length], path[: length + 1]
        indices, nodes = join_step(database, step, bindings[prefix[:-1]], masks.get(prefix), keep_missing and step >= 0)
        bindings = {key: column.take(indices) for key, column in bindings.items()} | {prefix: nodes}
    return bindings


def reach_distinct(
    database: Database, groups: np.ndarray, nodes: np.ndarray, path: Path, masks: Masks
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct pairs of a group and a node that `path` reaches from the distinct `(groups, nodes)`."""
    for length, step in enumerate(path, 1):
        indices, nodes = join_step(database, step, nodes, masks.get(path[:length]))
        groups = groups.take(indices)
        if not database.schema.is_single_valued((~step,)):
            pairs = np.unique(groups.astype(np.int64) << 32 | nodes)
            groups, nodes = pairs >> 32, pairs & 0xFFFF_FFFF
    return groups, nodes


def get_common_prefix(*paths: Path) -> Path:
    first, last = min(paths), max(paths)
    return first[: next((index for index, step in enumerate(first) if step != last[index]), len(first))]
