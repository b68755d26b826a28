"""Parse documents into blocks of text: one module per format."""
