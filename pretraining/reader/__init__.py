"""Fits the log-linear models of the `multihop` task."""
