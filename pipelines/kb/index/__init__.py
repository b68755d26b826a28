"""The KB's side tables, and subgraph extraction from them."""
