"""Speed, memory and accuracy. Run a module as `python -m benchmarks.NAME`."""
