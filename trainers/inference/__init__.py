"""The prediction path of `ask`, `evaluate` and `predict`, including abstention."""
