"""`hopgraph demo` and its samples. In the namespace `hopgraph`, the function `demo` replaces this package."""
