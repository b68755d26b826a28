"""Find the mentions of titles in questions and paragraphs."""
