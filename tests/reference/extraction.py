"""Subgraph extraction with sets and dictionaries."""

from collections import defaultdict


def subgraph(triples, topics, hops, max_fanout):
    """Return the distance of each node from `topics`, and the set of triples followed."""
    groups = defaultdict(list)
    for head, relation, tail in triples:
        groups[head, relation, "out"].append((tail, (head, relation, tail)))
        groups[tail, relation, "in"].append((head, (head, relation, tail)))
    distances, followed = dict.fromkeys(topics, 0), set()
    for hop in range(hops):
        frontier = {node for node, distance in distances.items() if distance == hop}
        for (node, _, _), members in groups.items():
            if node in frontier and (hop == 0 or len(members) <= max_fanout):
                for neighbour, triple in members:
                    distances.setdefault(neighbour, hop + 1)
                    followed.add(triple)
    return distances, followed
