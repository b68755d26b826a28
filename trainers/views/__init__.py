"""PyTorch and PyTorch Geometric views of a split, for external training code."""
