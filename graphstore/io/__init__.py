"""Storage paths, file systems, the local cache, atomic writes and the directory lease."""
