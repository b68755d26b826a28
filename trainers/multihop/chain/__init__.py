"""The `chain` model."""
