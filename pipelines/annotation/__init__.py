"""Typed numbers and named entities in English text."""
