"""A corpus that all questions share: reading it, indexing it, and retrieving from it."""
