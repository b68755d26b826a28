"""The commands that make the shipped weights."""
