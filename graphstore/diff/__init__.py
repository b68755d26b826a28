"""Compares the content of two data sets in bounded memory."""
