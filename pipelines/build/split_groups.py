"""The groups of questions that `--split` keeps in one split: connected components over shared keys.

Groups are assigned to splits in the order of their rank, a seeded 64-bit hash that also identifies the group.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_WORD = re.compile(r"[^\W_]+")
_LINK_SCHEMA = pa.schema(
    {"link": pa.large_string(), "group": pa.uint64(), "rank": pa.uint64(), "has_gold_path": pa.bool_()}
)


class SplitKeys(NamedTuple):
    group: str | None
    """A result of `hash_group`, or None for a question that is assigned to a split on its own."""
    links: Sequence[str] = ()
    """Groups that share one of these keys are merged."""
    has_gold_path: bool = False
    """A link that only questions with gold paths share merges nothing: their paths already tell them apart."""


type KeyFunction = Callable[[pa.Table], Iterable[SplitKeys]]
"""Returns the keys of each question in a staged table."""


def normalize_text(text: str) -> str:
    """Return the words of `text`, normalized in case, Unicode form, punctuation and white space."""
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text).casefold())) or text


def get_staged_keys(questions: pa.Table) -> Iterable[SplitKeys]:
    return map(SplitKeys, questions["group"].to_pylist())


def rank_groups(all_keys: Iterable[SplitKeys], first_index: int, seed: int) -> tuple[np.ndarray, pa.RecordBatch]:
    """Return the rank of each question's group before merging, and the distinct links of the groups.

    Args:
        all_keys: The keys of consecutive train questions.
        first_index: The index of the first of them among all train questions.
        seed: Determines the ranks.
    """
    ranks = []
    links: dict[tuple[object, ...], None] = {}
    for question_index, keys in enumerate(all_keys, first_index):
        name = question_index if keys.group is None else f"group {keys.group}"
        ranks.append(rank := int.from_bytes(hashlib.sha256(f"{seed} {name}".encode()).digest()[:8]))
        if keys.group is not None:
            links |= dict.fromkeys((link, int(keys.group, 16), rank, keys.has_gold_path) for link in keys.links)
    columns = [[row[index] for row in links] for index in range(len(_LINK_SCHEMA))]
    return np.array(ranks, np.uint64), pa.record_batch(columns, _LINK_SCHEMA)


def find_merges(links: pa.Table) -> pa.Table:
    """Return the edges between the groups that share a link. `links` has all rows of each of its links.

    A row has a `group`, its `rank`, and the `linked_rank` of a group to merge it with, which also has a row.
    """
    link_ids = links["link"].combine_chunks().dictionary_encode().indices.to_numpy()
    groups, ranks, has_gold_path = (links[name].to_numpy() for name in ("group", "rank", "has_gold_path"))
    linked_ranks = ranks[np.unique(link_ids, return_index=True)[1]][link_ids]
    is_merging = (np.bincount(link_ids, ~has_gold_path) > 0) & (np.bincount(link_ids, ranks != linked_ranks) > 0)
    edges = np.unique(np.column_stack([groups, ranks, linked_ranks])[is_merging[link_ids]], axis=0)
    return pa.table(list(edges.T), ["group", "rank", "linked_rank"])


def merge_groups(ranks: np.ndarray, merges: pa.Table) -> np.ndarray:
    """Return `ranks`, where each component of the edges `merges` takes the rank of its smallest `group`."""
    from scipy.sparse import coo_array, csgraph  # A slow import, which most builds do not need.

    nodes, node_rows, sources = np.unique(merges["rank"].to_numpy(), return_index=True, return_inverse=True)
    edges = np.ones(len(sources), bool), (sources, nodes.searchsorted(merges["linked_rank"].to_numpy()))
    components = csgraph.connected_components(coo_array(edges, shape=(len(nodes),) * 2), directed=False)[1]
    order = np.argsort(merges["group"].to_numpy()[node_rows])
    roots = order[np.unique(components[order], return_index=True)[1]]
    indices = np.minimum(nodes.searchsorted(ranks), len(nodes) - 1)
    return np.where(nodes[indices] == ranks, nodes[roots[components]][indices], ranks)


def assign_splits(ranks: np.ndarray, ratios: Sequence[float]) -> np.ndarray:
    """Return the index in `ratios`, the relative sizes of the splits, for each question's group rank in `ranks`.

    In the order of their ranks, each group goes to the last split that has capacity for it, or else to the first.
    """
    order = np.argsort(ranks)
    sizes = np.unique(ranks, return_counts=True)[1]
    group_splits = np.zeros(len(sizes), np.int8)
    for split_index in range(len(ratios) - 1, 0, -1):
        capacity = round(len(ranks) * ratios[split_index] / sum(ratios))
        candidates = np.flatnonzero(group_splits == 0)
        while len(candidates := candidates[sizes[candidates] <= capacity]):
            fitting_count = np.cumsum(sizes[candidates[:capacity]]).searchsorted(capacity, side="right")
            group_splits[candidates[:fitting_count]] = split_index
            capacity -= int(sizes[candidates[:fitting_count]].sum())
            candidates = candidates[fitting_count:]
    split_indices = np.empty(len(ranks), np.int8)
    split_indices[order] = np.repeat(group_splits, sizes)
    return split_indices
