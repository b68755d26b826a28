"""Reference implementations: BM25 by its formula, and shared names by exhaustive comparison."""

import math

from graphstore.format.multihop import Match
from graphstore.text.english import INDEX_STOP_WORDS
from tests.reference.linking import tokenize_text


def compute_bm25_scores(texts, question):
    documents = [[word.folded for word in tokenize_text(text) if word.folded not in INDEX_STOP_WORDS] for text in texts]
    mean_length = sum(map(len, documents)) / len(documents)

    def compute_weight(word, document):
        frequency, count = sum(word in other for other in documents), document.count(word)
        idf = math.log(1 + (len(documents) - frequency + 0.5) / (frequency + 0.5))
        return idf * count / (count + 1.5 * (0.25 + 0.75 * len(document) / mean_length)) if count else 0

    return [sum(compute_weight(word.folded, document) for word in tokenize_text(question)) for document in documents]


def link_shared_names(mentions, max_document_frequency, linked_pairs):
    """`mentions` are `(paragraph, sentence, start, end, is_certain, name)`, in text order."""
    links = {}
    for source, sentence, start, end, _, name in mentions:
        postings = {other[0] for other in mentions if other[5] == name}
        if len(postings) <= max_document_frequency and any(other[4] for other in mentions if other[5] == name):
            for target in postings - {source}:
                if (source, target) not in linked_pairs:
                    links.setdefault((source, end, target), [source, sentence, start, end, target, Match.SHARED_NAME])
    return sorted(links.values())
