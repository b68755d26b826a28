"""The `rdas` model: a gated graph network over entities and relation nodes."""
