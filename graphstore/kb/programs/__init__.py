"""The program language over a typed KB."""
