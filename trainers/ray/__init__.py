"""The launcher: the only code that imports Ray."""
