"""The `qdgat` model and its parts."""
