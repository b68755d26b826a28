"""Reference implementation of the walker's scores, by exhaustive enumeration of walks."""

import math


def score_best_walks(triples, start, steps, topic_returns, lengths):
    """Return the best log score of each node reachable from `start`. `steps` is [hops][2 * relation + backward]."""
    edges = [(head, 2 * relation, tail) for head, relation, tail in triples]
    edges += [(tail, 2 * relation + 1, head) for head, relation, tail in triples]
    best_scores, walks = {}, [(start, 0.0)]
    for step, length in enumerate(lengths):
        walks = [
            (target, score + steps[step][gate_index] + (topic_returns[step] if target == start else 0))
            for node, score in walks
            for source, gate_index, target in edges
            if source == node
        ]
        for node, score in walks:
            best_scores[node] = max(best_scores.get(node, -math.inf), score + length)
    return best_scores
