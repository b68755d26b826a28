"""Each task's scorer and predictions file. Nothing here imports torch."""
