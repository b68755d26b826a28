"""The `kb` task: triples and questions to subgraphs."""
