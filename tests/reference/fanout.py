"""The fanout search as one loop over the whole sample."""

import numpy as np

from graphstore.kb.extraction import ExtractionLimits
from graphstore.kb.lookup import RaggedArray
from pipelines.kb import fanout as tuned
from pipelines.kb.labels import look_up_answers
from pipelines.kb.topics.finding import find_topics


def choose_fanout(index, options, sample):
    [questions] = sample.combine_chunks().to_batches()
    linked = find_topics(index.names, index.linker, questions)
    linked, is_linked = linked.exclude_failures(linked.failures)
    topics = index.adjacency.arrange_topics(linked.entities)[0]
    answers = look_up_answers(index.names, questions.filter(is_linked))[1]

    def count_answers(allowed):
        best_indices = RaggedArray(answers.name_offsets, answers.select_best(allowed)[0])
        return best_indices.count_marked(best_indices.values >= 0)

    targets, known_counts = answers.by_question, count_answers(answers.entities >= 0)
    is_found, counts_by_fanout = np.zeros(len(targets.values), bool), {}
    fanout, (is_unresolved, pruned, truncated) = tuned.INITIAL_FANOUT, np.ones((3, len(known_counts)), bool)
    while np.mean(~is_unresolved) < tuned.TARGET_COVERAGE:
        rerun = pruned.copy()  # A search that pruned no group gives the same result at every larger fanout.
        limits = ExtractionLimits(options.hops, fanout, options.max_nodes)
        graphs = index.adjacency.extract(
            topics.filter_by_mask(rerun), targets.filter_by_mask(rerun), limits, locate_only=True
        )
        is_found[targets.expand_row_mask(rerun)] = graphs.target_nodes >= 0
        pruned[rerun], truncated[rerun] = graphs.pruned, graphs.truncated
        counts_by_fanout[fanout] = count_answers(is_found)
        is_unresolved = (counts_by_fanout[fanout] < known_counts) & pruned & ~truncated
        fanout *= 2
    reachable_counts = np.where(is_unresolved, known_counts, np.max(list(counts_by_fanout.values()), axis=0))
    return max(
        counts_by_fanout,
        key=lambda fanout: min(float(np.mean(counts_by_fanout[fanout] == reachable_counts)), tuned.TARGET_COVERAGE),
    )
