"""The build: converts raw input files to a data set."""
