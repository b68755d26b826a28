import pyarrow as pa

from graphstore.format import kb
from tests.reference.extraction import subgraph


def sample_triples(rng, entity_count, relation_count, count):
    """Return up to `count` sorted distinct triples, with hubs, self-loops and parallel edges."""

    def sample_entity():
        return min(rng.randrange(entity_count), rng.randrange(entity_count))

    return sorted({(sample_entity(), rng.randrange(relation_count), sample_entity()) for _ in range(count)})


def random_rows(rng, count, relation_count=4, hops=2, max_topics=2):
    """Return `count` valid `kb` rows with random graphs."""
    rows = []
    for position in range(count):
        entity_count = rng.randint(max_topics, 14)
        topics = rng.sample(range(entity_count), rng.randint(1, max_topics))
        distances, triples = subgraph(
            sample_triples(rng, entity_count, relation_count, rng.randint(0, 25)), topics, hops, 99
        )
        nodes, triples = list(distances), sorted(triples)
        answers = rng.sample(range(len(nodes)), rng.randint(1, min(len(nodes), 3)))
        rows.append(
            {
                "id": str(position),
                "position": position,
                "question": "A B "
                + " ".join(rng.choices(["what", "home", "port", "carries", "zzz"], k=rng.randint(1, 6))),
                "mention_starts": [2 * i for i in range(len(topics))],
                "mention_ends": [2 * i + 1 for i in range(len(topics))],
                "nodes": nodes,
                "distances": list(distances.values()),
                "heads": [nodes.index(head) for head, _, _ in triples],
                "relations": [relation for _, relation, _ in triples],
                "tails": [nodes.index(tail) for _, _, tail in triples],
                "answers": [str(nodes[answer]) for answer in answers],
                "answer_entities": [nodes[answer] for answer in answers],
                "answer_nodes": answers,
            }
        )
    return pa.RecordBatch.from_pylist(rows, kb.SCHEMA)
