"""Inference for the `kb` task."""
