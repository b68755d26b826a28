"""Batching and models of the `kb` task."""
