"""Slow, obvious versions of the tuned algorithms."""
