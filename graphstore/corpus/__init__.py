"""The memory-mapped indexes of a corpus, and their queries."""
