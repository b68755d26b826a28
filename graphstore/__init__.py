"""The code that builds and training share: the data set format, storage, text processing and indexes."""
