"""Retrieval from a corpus: hybrid seeds, hops, and the learned ranker."""
