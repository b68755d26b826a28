"""Tokenization, stemming, stop words and name normalization."""
