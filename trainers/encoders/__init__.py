"""Transformer encoders, for the models that read text."""
