"""The data set format: schemas, each task's row, the shard writer and reader, and the manifest."""
