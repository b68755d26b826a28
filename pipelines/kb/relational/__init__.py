"""Relational input: tables with keys, read into the typed view of a KB."""
