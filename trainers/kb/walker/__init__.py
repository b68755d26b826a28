"""The `walker` model: score propagation from the topics along question-gated relations."""
