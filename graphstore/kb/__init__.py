"""The memory-mapped KB index and its queries: name lookup, subgraph extraction and walks."""
