"""Reference implementations of signed sums, multi-span likelihoods, rank selection and QDGAT's graph layers."""

import itertools

import torch
from torch.nn import functional

from graphstore.format.numeric import CONSTANTS, format_number


def enumerate_sums(operands, answer):
    values = [*CONSTANTS, *operands]
    sums = set()
    for size in (1, 2, 3):
        for chosen in itertools.combinations(range(len(values)), size):
            for signs in itertools.product((1, -1), repeat=size):
                if (
                    format_number(sum(sign * values[index] for sign, index in zip(signs, chosen, strict=True)))
                    == answer
                ):
                    sums.add((*(sign * (index + 1) for sign, index in zip(signs, chosen, strict=True)), 0, 0)[:3])
    return sums


def multi_span_likelihood(tags, spans):
    """`tags` has log-probabilities of O, B and I, shape [word_count, 3]. `spans` are `(first, last, group)`."""
    taggings = []
    for mask in itertools.product((False, True), repeat=len(spans)):
        marked = list(itertools.compress(spans, mask))
        if {group for *_, group in marked} == {group for *_, group in spans}:
            tagging = [0] * len(tags)
            for first, last, _ in marked:
                tagging[first : last + 1] = [1] + [2] * (last - first)
            taggings.append(sum(tags[word, tag] for word, tag in enumerate(tagging)))
    return torch.stack(taggings).logsumexp(0)


def compute_rank_probabilities(probabilities, values):
    """Sum over all subsets of marked nodes the probability that each node ranks first or second in four orders.

    `values` are distinct, or None for a node without a value. The result has shape [8, node_count].
    """
    picked = torch.zeros(2, 4, len(values), dtype=probabilities.dtype)
    for mask in itertools.product((False, True), repeat=len(values)):
        probability = torch.where(torch.tensor(mask), probabilities, 1 - probabilities).prod()
        in_text = list(itertools.compress(range(len(values)), mask))
        by_value = sorted((node for node in in_text if values[node] is not None), key=values.__getitem__)
        for order, nodes in enumerate((by_value[::-1], by_value, in_text, in_text[::-1])):
            for rank, node in enumerate(nodes[:2]):
                picked[rank, order, node] += probability
    return picked.flatten(0, 1)


def propagate(layer, initial_nodes, question, relations):
    """Apply `layer` to one graph, one edge at a time."""
    nodes = initial_nodes
    for step in range(layer.steps):
        factors = [1, 1, 1]
        if layer.directed:
            factors = layer.factors(layer.step_questions[step](functional.elu(layer.question(question)))).chunk(3)
        features = torch.cat([nodes, initial_nodes], -1)
        projections = (layer.queries, layer.keys, layer.values)
        queries, keys, values = (linear(features) * factor for linear, factor in zip(projections, factors, strict=True))
        messages = []
        for i, relation_types in enumerate(relations.tolist()):
            edges = [(j, relation_type) for j, relation_type in enumerate(relation_types) if relation_type >= 0]
            scores = [
                layer.relations[:, relation_type].flatten() @ torch.cat([queries[i], keys[j]])
                for j, relation_type in edges
            ]
            weights = functional.leaky_relu(torch.stack(scores), 0.2).softmax(0) if edges else []
            terms = (weight * values[j] for weight, (j, _) in zip(weights, edges, strict=True))
            messages.append(sum(terms, torch.zeros_like(initial_nodes[i])))
        nodes = layer.update(torch.cat([nodes, torch.stack(messages)], -1))
    return nodes
