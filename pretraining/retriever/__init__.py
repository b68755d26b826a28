"""Trains the weights in pipelines/multihop/retrieval/weights."""
