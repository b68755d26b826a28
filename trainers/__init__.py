"""Training, inference and scoring of models on a built data set."""
