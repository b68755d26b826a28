"""The rows of `python -m benchmarks`: a module for each table, and what runs and reports them."""
