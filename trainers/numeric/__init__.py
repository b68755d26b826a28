"""Batching and models of the `numeric` task."""
