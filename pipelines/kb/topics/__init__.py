"""Entity linking: finding the topic entities of a question."""
