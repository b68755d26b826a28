"""Reading input files into records, and detecting their formats."""
