"""Trains the shipped weights of `planner`."""
