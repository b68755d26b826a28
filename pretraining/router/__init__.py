"""Trains the classifier that tells plain path questions from the others."""
