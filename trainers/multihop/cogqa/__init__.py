"""The `cogqa` model."""
