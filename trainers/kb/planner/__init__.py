"""`planner`: a semantic parser from questions to programs."""
