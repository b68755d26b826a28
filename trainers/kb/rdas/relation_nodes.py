"""The message-passing graph of RDAS. It is derived at batch time, so that one build serves every ablation."""

from typing import NamedTuple

import numpy as np

from trainers.kb.batching import Graphs


class MessageGraph(NamedTuple):
    """The N entities come first, then the M relation nodes."""

    anchors: np.ndarray  # [M]: the endpoint of each relation node's triple that is nearer to the topic
    relations: np.ndarray  # [M]
    backward: np.ndarray  # [M]: 1 where the triple points towards the topic
    sources: np.ndarray  # [edges], node indices in [0, N + M)
    targets: np.ndarray  # [edges]


def build_message_graph(graphs: Graphs, relation_nodes: bool, direction: bool) -> MessageGraph:
    """Build the message-passing graph of `graphs`.

    `relation_nodes` inserts a node into each triple, and `direction` drops the edges that lead towards the topics.
    """
    heads, tails, entity_count = graphs.heads, graphs.tails, len(graphs.entities)
    head_distances, tail_distances = graphs.distances[heads], graphs.distances[tails]
    if not relation_nodes:
        sources, targets = np.concatenate([heads, tails]), np.concatenate([tails, heads])
        keep = graphs.distances[sources] <= graphs.distances[targets] if direction else slice(None)
        # Deduplicate parallel edges.
        sources, targets = np.divmod(np.unique(sources[keep] * entity_count + targets[keep]), entity_count)
        return MessageGraph(heads[:0], heads[:0], heads[:0], sources, targets)

    backward = (tail_distances < head_distances).astype(np.int64)
    near, far = np.where(backward, tails, heads), np.where(backward, heads, tails)
    if not direction:
        relation_indices = entity_count + np.arange(len(heads))
        has_two_ends = near != far
        entity_ends = np.concatenate([near, far[has_two_ends]])
        relation_ends = np.concatenate([relation_indices, relation_indices[has_two_ends]])
        return MessageGraph(
            near,
            graphs.relations,
            np.zeros_like(backward),
            np.concatenate([entity_ends, relation_ends]),
            np.concatenate([relation_ends, entity_ends]),
        )

    # With outward edges only, a relation node between equidistant entities has no out-edge, so it is omitted.
    # Any other has one in-edge, from its anchor, so nodes with equal anchor, relation and direction are merged.
    is_outward = head_distances != tail_distances
    steps = 2 * graphs.relations[is_outward] + backward[is_outward]
    step_count = int(steps.max(initial=0)) + 1
    merged_keys, merged_indices = np.unique(near[is_outward] * step_count + steps, return_inverse=True)
    anchors, steps = np.divmod(merged_keys, step_count)
    sources = np.concatenate([anchors, entity_count + merged_indices])
    targets = np.concatenate([entity_count + np.arange(len(merged_keys)), far[is_outward]])
    return MessageGraph(anchors, steps >> 1, steps & 1, sources, targets)
