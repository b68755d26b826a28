"""Batching and models of the `multihop` task."""
